"""The work of fitting forecasts."""

import warnings
from functools import partial
from typing import Any

import numpy as np

import fastema as fe

from .workloads import Work, reading


def forecast() -> Work:
    steps, errors = np.random.default_rng(0).standard_normal((2, 200, 1000))
    x = 100 + steps.cumsum(axis=0) + errors

    def fit(sm: Any) -> list[Any]:
        model = partial(sm.tsa.SimpleExpSmoothing, initialization_method="known")
        with warnings.catch_warnings(action="ignore"):  # a few fits do not quite converge
            return [model(column, initial_level=column[0]).fit() for column in x.T]

    def next_values(fits: list[Any]) -> np.ndarray:
        return np.concatenate([fitted.forecast() for fitted in fits])

    return Work(
        reading(partial(fe.forecast, x, "ema", adjust=False), lambda result: result.next),
        {"statsmodels": lambda sm: reading(partial(fit, sm), next_values)},
        tolerance=1e-4,
    )
