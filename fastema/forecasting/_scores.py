"""Kernels that measure series: their sizes, and the errors of their forecasts."""

import math

from fastema._data.arrays import Array
from fastema._jit.compile import Compiled, build, builder, inline
from fastema._simd.vectors import ALONG, LANES, VectorType, at_most, is_finite, sum_lanes, where
from fastema._simd.views import View, filled, load, moved, views_of
from fastema.forecasting._tasks import FLOATS, READ, SHARED, TABLE, next_series

MSE, MAE, COUNT = range(3)

_ALONG = VectorType(ALONG)
_TOP_EXPONENT = 450  # of scaled values: 2^900 leaves room for sums, and much more for small errors


@inline
def _part(whole: View, origin: int, rows: int) -> View:
    return moved(whole, whole.origin + origin * whole.stride, 0, rows)


def _find_scales(
    counter: int, batch: int, x: Array, extents: Array, inits: Array, scales: Array
) -> None:
    (whole,) = views_of((x,), 0, _ALONG)
    k = next_series(counter, batch, extents, -1)
    while k >= 0:
        series, sizes = _part(whole, extents[k, 0], extents[k, 1]), filled(whole, 0.0)
        for row in range(0, series.end, LANES):
            values = load(series, row)
            sizes = where(is_finite(values) & (abs(values) > sizes), abs(values), sizes)
        size = sum_lanes(sizes / LANES, LANES)
        size = abs(inits[k]) if abs(inits[k]) > size else size
        scales[k] = math.ldexp(1.0, min(_TOP_EXPONENT - math.frexp(size)[1], 1000))
        k = next_series(counter, batch, extents, k)


def _score(
    counter: int, batch: int, x: Array, extents: Array, scales: Array, fitted: Array, scores: Array
) -> None:
    all_actual, all_forecasts = views_of((x, fitted), 0, _ALONG)
    k = next_series(counter, batch, extents, -1)
    while k >= 0:
        origin, rows, scale = extents[k, 0], extents[k, 1], scales[k]
        series, forecasts = _part(all_actual, origin, rows), _part(all_forecasts, origin, rows)
        squares = sizes = counts = filled(series, 0.0)
        for row in range(0, rows, LANES):
            actual, forecast = load(series, row), load(forecasts, row)
            both = (actual == actual) & (forecast == forecast)
            # An infinity on either side is an infinite error.
            error = where(both, at_most(abs(actual * scale - forecast * scale), math.inf), 0.0)
            squares, sizes = squares + error * error, sizes + error
            counts += where(both, 1.0, 0.0)
        scores[COUNT, k] = count = sum_lanes(counts, LANES)
        scores[MSE, k] = sum_lanes(squares, LANES) / count
        scores[MAE, k] = sum_lanes(sizes, LANES) / count
        k = next_series(counter, batch, extents, k)


@builder()
def scaler() -> Compiled:
    """Compile the kernel that finds each series a power of two under which no square overflows."""
    return build(_find_scales, *SHARED, FLOATS, FLOATS, _nrt=False)


@builder()
def scorer() -> Compiled:
    """Compile the kernel that scores scaled series, on the rows with a value and a forecast."""
    return build(_score, *SHARED, FLOATS, READ, TABLE, _nrt=False)
