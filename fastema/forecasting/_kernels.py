"""Scores of one-step forecasts, for series that lie end to end in one array.

`extents[series]` is a series' first row and its length. A task is `batch` rows of `scores`, each
of which receives the mean squared error, the mean absolute error and the number of rows scored.
Values are first multiplied by `scales[series]`, a power of two.
"""

import math

from numba import types

from fastema._algorithms.decay import Decay
from fastema._algorithms.exponential import State, initial, over_rows
from fastema._data.arrays import Array
from fastema._describe.stages import Block
from fastema._jit.compile import Compiled, build, builder, inline
from fastema._jit.memory import ADDRESS, WORD, allocate, claim, free
from fastema._jit.primitives import keep_loops
from fastema._operators.exponential import Start, decay_of
from fastema._operators.smoothing import rates
from fastema._simd.scans import cumulative_sum
from fastema._simd.vectors import ALONG, LANES, Vector, VectorType, at_most, where
from fastema._simd.views import View, filled_each, load, moved, offsets, store, views_of

MSE, MAE, COUNT = range(3)

Sums = tuple[Vector, ...]

_BLOCK = 2048  # rows of a trial's averages that exist at once
_ALONG = VectorType(ALONG)


@inline
def _add(sums: Sums, actual: Vector, forecast: Vector, scale: float) -> Sums:
    """Count the rows that have both. An infinity on either side is an infinite error."""
    both = (actual == actual) & (forecast == forecast)
    error = where(both, at_most(abs(actual * scale - forecast * scale), math.inf), 0.0)
    return sums[MSE] + error * error, sums[MAE] + error, sums[COUNT] + where(both, 1.0, 0.0)


@inline
def _part(whole: View, origin: int, first: int, end: int) -> View:
    """A view whose row 0 is the row `origin` of another. Slices would count references."""
    return moved(whole, whole.origin + origin * whole.stride, first, end)


@inline
def _report(view: View, sums: Sums) -> None:
    squares, sizes = cumulative_sum(sums[MSE], 0.0)[1], cumulative_sum(sums[MAE], 0.0)[1]
    count, place = cumulative_sum(sums[COUNT], 0.0)[1], offsets(view)
    store(view, 0, where(place == COUNT, count, where(place == MSE, squares, sizes) / count))


def _score(
    counter: int, batch: int, scores: Array, x: Array, extents: Array, scales: Array, fitted: Array
) -> None:
    all_actual, all_forecasts, report = views_of((x, fitted, scores), 0, _ALONG)
    task = claim(counter)
    while task >= 0:
        for series in range(task * batch, min((task + 1) * batch, len(scores))):
            origin, rows = extents[series, 0], extents[series, 1]
            actual = _part(all_actual, origin, 0, rows)
            forecast = _part(all_forecasts, origin, 0, rows)
            sums = filled_each(actual, (0.0, 0.0, 0.0))
            for row in range(0, rows, LANES):
                sums = _add(sums, load(actual, row), load(forecast, row), scales[series])
            _report(_part(report, 3 * series, 0, 3), sums)
        task = claim(counter)


@inline
def _smooth(p: Decay, state: State, block: Block) -> State:
    keep_loops()
    return over_rows(p, state, block)


def _try_alphas(
    counter: int,
    batch: int,
    scores: Array,
    x: Array,
    extents: Array,
    scales: Array,
    inits: Array,
    least: Array,
    alphas: Array,
    rule: tuple[bool, bool, bool],
    out: Array,
) -> None:
    keep_loops()
    adjust, seeded, ignore_na = rule
    whole, kept, report = views_of((x, out, scores), 0, _ALONG)
    scratch, task = moved(kept, allocate(_BLOCK * WORD), 0, _BLOCK), claim(counter)
    if not scratch.origin:
        raise MemoryError
    while task >= 0:
        for trial in range(task * batch, min((task + 1) * batch, len(scores))):
            origin, rows, init = extents[trial, 0], extents[trial, 1], inits[trial]
            smoothing, scale = rates(None, alphas[trial], None, None, None), scales[trial]
            p = decay_of(smoothing, adjust, Start(seeded, init), ignore_na, least[trial], True)
            actual = _part(whole, origin, 0, rows)
            state = State(*filled_each(actual, initial(p)))
            sums = filled_each(actual, (0.0, 0.0, 0.0))
            sums = _add(sums, load(actual, 0), where(offsets(actual) == 0, init, math.nan), scale)
            for start in range(0, rows, _BLOCK):
                stop = min(start + _BLOCK, rows)
                means = _part(
                    kept if out.size else scratch, origin if out.size else -start, start, stop
                )
                state = _smooth(p, state, Block(start, stop, 0, 0, 0, actual, (actual,), (means,)))
                for row in range(start, stop, LANES):
                    sums = _add(sums, load(actual, row + 1), load(means, row), scale)
            _report(_part(report, 3 * trial, 0, 3), sums)
        task = claim(counter)
    free(scratch.origin)


_FLOATS = types.float64[::1]
_READ = _FLOATS.copy(readonly=True)
_SHARED = ADDRESS, types.int64, types.float64[:, ::1], _READ, types.int64[:, ::1], _FLOATS


@builder()
def scorer() -> Compiled:
    """Compile the kernel that scores each series against the forecasts `fitted`."""
    return build(_score, *_SHARED, _READ, _nrt=False)


@builder()
def trier() -> Compiled:
    """Compile the kernel that scores *trials*: EMAs with a series and settings of their own.

    It keeps their averages only if `out` is not empty.
    """
    rule = types.UniTuple(types.boolean, 3)
    return build(
        _try_alphas, *_SHARED, _FLOATS, types.int64[::1], _FLOATS, rule, _FLOATS, _nrt=False
    )
