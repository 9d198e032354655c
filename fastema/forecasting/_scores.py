"""Kernels that measure series: their sizes, and the errors of their forecasts."""

import math

import numpy as np

from fastema._data.arrays import Array
from fastema._jit.compile import Compiled, build, builder, inline
from fastema._simd.vectors import (
    ALONG_VECTOR,
    LANES,
    at_least,
    at_most,
    is_finite,
    sum_lanes,
    where,
)
from fastema._simd.views import View, filled, load, moved, views_of
from fastema.forecasting._tasks import FLOATS, READ, SHARED, TABLE, next_series

# The rows of a table of scores. Errors are multiplied by 2^EXPONENT, so that their squares fit.
SCORES = MSE, MAE, COUNT, EXPONENT = range(4)

_TOP_EXPONENT = 450  # of scaled values: 2^900 leaves room for sums, and much more for small errors
_RESCALED = 600  # the size of `EXPONENT` where it is not 0
_TINY = 2.0**-900  # a mean square under this may have lost digits


@inline
def _part(whole: View, origin: int, rows: int) -> View:
    return moved(whole, whole.origin + origin * whole.stride, 0, rows)


def _find_scales(
    counter: int, batch: int, x: Array, extents: Array, inits: Array, scales: Array
) -> None:
    (whole,) = views_of((x,), 0, ALONG_VECTOR)
    k = next_series(counter, batch, extents, -1)
    while k >= 0:
        series, sizes = _part(whole, extents[k, 0], extents[k, 1]), filled(whole, 0.0)
        for row in range(0, series.end, LANES):
            values = load(series, row)
            sizes = at_least(where(is_finite(values), abs(values), 0.0), sizes)
        size = sum_lanes(sizes / LANES, LANES)
        size = abs(inits[k]) if abs(inits[k]) > size else size
        scales[k] = math.ldexp(1.0, min(_TOP_EXPONENT - math.frexp(size)[1], 1000))
        k = next_series(counter, batch, extents, k)


@inline
def _means(series: View, forecasts: View, shrink: float, grow: float) -> tuple[float, float, float]:
    """The mean squared and absolute error, and their count. Values shrink, and errors grow."""
    squares = sizes = counts = filled(series, 0.0)
    for row in range(0, series.end, LANES):
        actual, forecast = load(series, row), load(forecasts, row)
        both = (actual == actual) & (forecast == forecast)
        error = abs(actual * shrink - forecast * shrink) * grow
        error = where(both, at_most(error, math.inf), 0.0)  # an infinity on both sides, too
        squares, sizes = squares + error * error, sizes + error
        counts += where(both, 1.0, 0.0)
    count = sum_lanes(counts, LANES)
    return sum_lanes(squares, LANES) / count, sum_lanes(sizes, LANES) / count, count


def _score(
    counter: int, batch: int, x: Array, extents: Array, fitted: Array, scores: Array
) -> None:
    all_actual, all_forecasts = views_of((x, fitted), 0, ALONG_VECTOR)
    k = next_series(counter, batch, extents, -1)
    while k >= 0:
        origin, rows, exponent = extents[k, 0], extents[k, 1], 0
        series, forecasts = _part(all_actual, origin, rows), _part(all_forecasts, origin, rows)
        mse, mae, count = _means(series, forecasts, 1.0, 1.0)
        if mse == math.inf or (mse < _TINY and mae > 0):
            exponent = _RESCALED if mse < _TINY else -_RESCALED
            scale = math.ldexp(1.0, exponent)
            mse, mae, count = _means(series, forecasts, min(scale, 1.0), max(scale, 1.0))
        scores[MSE, k], scores[MAE, k] = mse, mae
        scores[COUNT, k], scores[EXPONENT, k] = count, exponent
        k = next_series(counter, batch, extents, k)


@builder()
def scaler() -> Compiled:
    """Compile the kernel that finds each series a power of two under which no square overflows."""
    return build(_find_scales, *SHARED, FLOATS, FLOATS, _nrt=False)


@builder()
def scorer() -> Compiled:
    """Compile the kernel that scores series, on the rows with a value and a forecast."""
    return build(_score, *SHARED, READ, TABLE, _nrt=False)


def rescaled(scores: Array, exponents: Array | float = 0.0) -> tuple[Array, Array]:
    """The mean squared and absolute errors under other exponents: by default, their true values."""
    shifts = (exponents - scores[EXPONENT]).astype(np.int32)
    if not shifts.any():
        return scores[MSE], scores[MAE]
    with np.errstate(over="ignore", under="ignore"):
        return np.ldexp(scores[MSE], 2 * shifts), np.ldexp(scores[MAE], shifts)
