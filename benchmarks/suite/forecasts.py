"""The work of fitting forecasts."""

import warnings
from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np

import fastema as fe

from .peers import Call
from .workloads import Work, reading

_SAMPLE = 20  # series; a peer takes most of a minute to fit Holt-Winters to a thousand


def _statsmodels(model: Callable[[np.ndarray], object], x: np.ndarray, horizon: int) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # a few fits do not quite converge
        return np.array([model(column).fit().forecast(horizon) for column in x.T])


def _sampled(make: Callable[[np.ndarray], Call], x: np.ndarray) -> Call:
    """A peer's call on the last few columns. It fits one at a time, so its time scales up."""
    call = make(x[:, -_SAMPLE:])
    call.share = _SAMPLE / x.shape[1]
    return call


def forecast() -> Work:
    steps, errors = np.random.default_rng(0).standard_normal((2, 200, 1000))
    x = 100 + steps.cumsum(axis=0) + errors

    def statsmodels(sm: ModuleType) -> Call:
        model = partial(sm.tsa.SimpleExpSmoothing, initialization_method="known")
        return partial(_statsmodels, lambda column: model(column, initial_level=column[0]), x, 1)

    def statsforecast(apart: ModuleType) -> Call:
        return apart.forecasts(x, 1, "SimpleExponentialSmoothingOptimized")

    return Work(
        reading(partial(fe.forecast, x, "ema", adjust=False), lambda result: result.next),
        {"statsmodels": statsmodels, "statsforecast": statsforecast},
        tolerance=1e-4,
    )


def holt_winters() -> Work:
    """Daily sales with a weekly season, two weeks ahead."""
    rng, days, season, horizon = np.random.default_rng(0), np.arange(350), 7, 14
    steps, errors = rng.standard_normal((2, len(days), 1000))
    week = rng.uniform(-30, 30, (season, 1000))[days % season]
    x = 100 + (0.05 + steps / 2).cumsum(axis=0) + week + 3 * errors

    def statsmodels(sm: ModuleType) -> Call:
        kind = {"trend": "add", "seasonal": "add", "seasonal_periods": season}
        model = partial(sm.tsa.ExponentialSmoothing, **kind)
        return _sampled(lambda some: partial(_statsmodels, model, some, horizon), x)

    def statsforecast(apart: ModuleType) -> Call:
        return _sampled(lambda some: apart.forecasts(some, horizon, "HoltWinters", season), x)

    call = partial(fe.forecast, x, "holt_winters", season=season, horizon=horizon)
    return Work(
        reading(call, lambda result: result.ahead),
        {"statsmodels": statsmodels, "statsforecast": statsforecast},
        tolerance=0.05,  # each library has its own start values
    )
