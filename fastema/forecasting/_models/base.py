"""What a model provides, and how it reads a series and reports its forecasts."""

import math
from collections.abc import Callable
from typing import NamedTuple

from numba import types

from fastema._data.arrays import Array
from fastema._jit.compile import inline
from fastema._jit.primitives import primitive
from fastema._simd.vectors import Lanes, Vector, where
from fastema._simd.views import push

PARAMETERS = ("alpha", "beta", "gamma", "phi")

Parameters = tuple[Vector, ...]  # a vector for each of `PARAMETERS`
Errors = tuple[Vector, int]  # the sum of the squared errors, and the number of rows scored

FLUSH_EVERY = 256  # rows


class Model(NamedTuple):
    """A recurrence, as functions for kernels. Fitting and forecasting both go through `smooth`."""

    settings: type  # a named tuple of what is the same for all series
    # (settings, series) -> start: what is the same for all trials of a series
    start: Callable[..., tuple[object, ...]]
    # (settings, start, given, point) -> Parameters: those at a point of the search's unit cube
    parameters: Callable[..., Parameters]
    # (settings, start, series, parameters) -> Errors: run the recurrence, and `record` forecasts
    smooth: Callable[..., Errors]


class Series(NamedTuple):
    """One series, with room for its forecasts. Rows after the last count as missing."""

    values: Array
    scale: float  # a power of two, by which values are multiplied as they are read
    init: float  # the forecast for the first row, or NaN
    fitted: Array  # like `values`, or empty while trials run
    ahead: Array  # for the rows after the last, or empty likewise
    tables: Array  # scratch space: two rows, with a column for each row of a season
    ring: int  # the address of scratch space for a vector for each row of a season


@inline
def end_of(series: Series) -> int:
    """The end of the rows to forecast."""
    return len(series.values) + len(series.ahead)


@inline
def count_present(series: Series) -> int:
    present = 0
    for value in series.values:
        present += value == value
    return present


@inline
def value_at(series: Series, row: int) -> float:
    return series.values[row] * series.scale if row < len(series.values) else math.nan


@primitive(types.boolean, Lanes)
def _is_single(e: Lanes, vector: Vector) -> bool:
    return e.context.get_constant(types.boolean, e.lanes == 1)


@inline
def record(series: Series, row: int, forecast: Vector) -> None:
    """Keep a row's forecast. For trials, this compiles to nothing."""
    if _is_single(forecast):
        rows = len(series.values)
        if row < rows:
            push(series.fitted.ctypes.data, row, (forecast,))
        else:
            push(series.ahead.ctypes.data, row - rows, (forecast,))


@inline
def rate_at(point: Vector, lowest: float, highest: Vector | float) -> Vector:
    """Map [0, 1] to a range of smoothing rates, exactly at both ends.

    Errors change with the logarithm of a rate, so most of the room goes to small ones, and some to
    those near the top. The linear term keeps a slope at 0, for Newton's method to follow.
    """
    square = point * point
    curve = square * square * point * (5.0 - 4.0 * point)
    share = curve + 0.002 * (point - curve)
    return lowest * (1.0 - share) + highest * share


@inline
def alpha_alone(
    p: object, start: tuple[float, ...], given: object, point: Parameters
) -> Parameters:
    """`Model.parameters` for a model that has only alpha, whose least value is `start[0]`."""
    alpha = rate_at(point[0], start[0], 1.0)
    return alpha, alpha, alpha, alpha


@inline
def given_or(given: float, trials: Vector) -> Vector:
    return where(given == given, given, trials)
