"""The three ways to a forecast's parameter: it is given, picked from a sweep, or fitted.

Each returns the forecasts, the scores and the parameter of each series, NaN where there was no row
to choose it by.
"""

import math
from typing import cast

import numpy as np

from fastema._algorithms.exponential import Decay
from fastema._data.arrays import Array
from fastema._describe.definitions import Request
from fastema.forecasting._kernels import COUNT, MSE, trier
from fastema.forecasting._panel import Forecasts, Panel, scored
from fastema.forecasting._search import best_alphas

Choice = tuple[Forecasts, Array, Array]

_LONGEST = 10_000  # 1 / the least alpha that is fitted
_DISCARD = np.empty(0)


def given(panel: Panel, request: Request) -> Choice:
    forecasts = panel.forecasts(request.operators()[0])
    value = math.nan if request.name == "weights" else cast(float, request.values[0])
    return forecasts, panel.scores(forecasts.fitted), np.full(len(panel.inits), value)


def picked(panel: Panel, request: Request) -> Choice:
    """Candidates are computed twice, first to find their common rows, so that none is kept."""
    uncommon = np.zeros(panel.values.shape, bool)
    for average in request.operators():
        uncommon |= np.isnan(panel.forecasts(average).fitted)
    actual = np.where(uncommon, math.nan, panel.values)

    best = panel.shifted(lambda out: out.fill(math.nan))
    scores, values = np.full((3, len(panel.inits)), math.nan), np.full(len(panel.inits), math.nan)
    for value, average in zip(request.values, request.operators(), strict=True):
        forecasts = panel.forecasts(average)
        own = panel.scores(forecasts.fitted, actual)
        better = (own[COUNT] > 0) & ~(own[MSE] >= scores[MSE])
        if better.any():
            panel.copy(forecasts, best, better)
            scores[:, better], values[better] = own[:, better], value
    return best, scores, values


def fitted(panel: Panel, request: Request, seeded: bool) -> Choice:
    """Fit alpha under the other settings of `request`, an EMA's with an alpha of 1."""
    p = cast(Decay, request.operators()[0].nodes[0].settings)
    rule = p.adjust, seeded, p.ignore_na

    def run(series: Array, alphas: Array, least: Array, out: Array = _DISCARD) -> Array:
        settings = panel.scales[series], panel.inits[series], least[series], alphas, rule, out
        return scored(trier(), panel.values, panel.extents[series], *settings)[MSE]

    least = common = np.full(len(panel.inits), int(p.min_periods))
    longest = np.full(len(least), _LONGEST)
    if seeded:  # the first 1 / alpha values have no forecast: give them up to half of a series
        longest = (panel.scores(panel.values)[COUNT].astype(np.int64) // 2).clip(1, _LONGEST)
        common = np.maximum(least, longest)
    alphas = best_alphas(lambda series, alphas: run(series, alphas, common), 1 / longest)

    def fill(out: Array) -> None:
        series = np.flatnonzero(alphas == alphas)
        out.fill(math.nan)
        run(series, alphas[series], least, out.ravel())

    forecasts = panel.shifted(fill)
    return forecasts, panel.scores(forecasts.fitted), alphas
