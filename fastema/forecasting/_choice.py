"""Picks each series' candidate from a sweep."""

import math

import numpy as np

from fastema._data.arrays import Array
from fastema.forecasting._methods import Candidate
from fastema.forecasting._panel import Forecasts, Panel
from fastema.forecasting._scores import COUNT, EXPONENT, MAE, MSE, SCORES, rescaled


def picked(panel: Panel, candidates: list[Candidate]) -> tuple[Forecasts, Array]:
    """The forecasts with the least squared error on the rows that all have, and their scores.

    Candidates are computed twice, first to find their common rows, so that none is kept.
    """
    uncommon = np.zeros(panel.values.shape, bool)
    for candidate in candidates:
        forecasts = candidate(panel)
        uncommon |= np.isnan(forecasts.fitted)
    actual = np.where(uncommon, math.nan, panel.values)

    best, scores = panel.blank(forecasts.parameters.shape[1]), np.zeros((len(SCORES), panel.count))
    scores[[MSE, MAE]] = math.nan
    for candidate in candidates:
        forecasts = candidate(panel)
        own = panel.scores(forecasts.fitted, actual)
        mse, _ = rescaled(own, scores[EXPONENT])
        better = (own[COUNT] > 0) & ~(mse >= scores[MSE])
        if better.any():
            panel.copy(forecasts, best, better)
            scores[:, better] = own[:, better]
    return best, scores
