"""Forecasts by moving averages and by exponential smoothing."""

import math
from typing import Literal

from fastema._containers import Unwrapped, unwrap
from fastema._data.arrays import Array
from fastema._describe.definitions import Request
from fastema._engine.evaluate import starts_of
from fastema._types import Axis, Column, Data
from fastema.forecasting._arguments import horizon_of, method_of
from fastema.forecasting._choice import picked
from fastema.forecasting._panel import Panel
from fastema.forecasting._result import Forecast, result_of

__all__ = ["Forecast", "forecast"]


def forecast(
    x: Data,
    method: Literal["sma", "wma", "ema", "holt", "holt_winters", "croston"],
    *args: object,
    horizon: int = 1,
    by: Column = None,
    axis: Axis = 0,
    **options: object,
) -> Forecast:
    """Forecast each row from the rows before it, score those errors, and forecast the rows ahead.

    Each series gets its own parameters and scores, which are NaN if it is too short to score.

    Parameters
    ----------
    x : array-like, or a pandas, polars or xarray object in memory
        Real numbers, a row for each step of time. Missing rows are forecast, but not scored.
    method : {"sma", "wma", "ema", "holt", "holt_winters", "croston"}
        A moving average; a level with a trend; those with a season; or intermittent demand.
    *args, **options
        The method's arguments:

        - An average's own, less `center`, `times`, `lag` and `out`. For "ema" with no smoothing,
          alpha is fitted.
        - For "holt": ``damped=False``, `alpha`, `beta` and `phi`.
        - For "holt_winters": `season`, in rows; ``trend=True``, ``damped=False``,
          ``seasonal="add"`` or ``"mul"``, `alpha`, `beta`, `gamma` and `phi`.
        - For "croston": ``alpha=0.1``.

        `alpha`, `beta` and `gamma` smooth the level, trend and season, and `phi` damps the trend.
        Those that are None are fitted, within bounds that keep the recurrence stable. From a sweep,
        the candidate with the least `mse` is picked, all scored on the same rows; the first wins a
        tie.
    horizon : int
        How many rows `ahead` has for each series.
    by : array-like, column name or list of names, optional
        Each row's key. Each key is a series of its own; a row with no key gives NaN.
    axis : int
        The axis along which time runs.

    Returns
    -------
    Forecast
        A named tuple of `fitted`, `next`, `params`, `mse` and `mae`, with `ahead` and `apply`.

    Examples
    --------
    >>> fe.forecast([2, 4, 9, 5], "sma", window=2)
    Forecast(fitted=array([nan, nan, 3. , 6.5]), next=7.0, params={'window': 2},
             mse=19.125, mae=3.75)
    >>> round(fe.forecast([0, 10, 3], "ema", adjust=False).params["alpha"], 4)
    0.3
    >>> fe.forecast([1, 6, 3, 8, 5, 10], "holt_winters", season=2, horizon=3).ahead
    array([ 7., 12.,  9.])
    """
    checked, request = method_of(method, args, options)
    horizon = horizon_of(horizon)
    data = unwrap(x, axis, by, timed=True)  # a time index sets the order of the rows
    init = math.nan if request is None else _init(data.aligned(request), data)
    panel = Panel(data, horizon, init)
    if checked.sweeps:
        forecasts, scores = picked(panel, checked.candidates())
    else:
        forecasts = checked.candidates()[0](panel)
        scores = panel.scores(forecasts.fitted)
    return result_of(checked, panel, forecasts, scores, axis, by)


def _init(request: Request, data: Unwrapped) -> Array | float:
    """An average's forecast for the first row: for each column, or for all; NaN if it has none."""
    starts, operator = starts_of(request, data.values.shape, data.axis), request.operators()[0]
    if starts is not None:
        return starts.flatten()
    return dict(zip(operator.fields, operator.initial, strict=True)).get("last", math.nan)
