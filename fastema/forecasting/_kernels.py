"""Scores of one-step forecasts, for series that lie end to end in one array.

`extents[series]` is a series' first row and its length. A task is `batch` rows of `scores`, each
of which receives the mean squared error, the mean absolute error and the number of rows scored.
Values are first multiplied by `scales[series]`, a power of two.
"""

import math

import numpy as np
from numba import types

from fastema._algorithms.exponential import initial, over_rows
from fastema._data.arrays import Array
from fastema._describe.stages import Block
from fastema._jit.compile import Compiled, build, builder, inline
from fastema._jit.memory import ADDRESS, claim
from fastema._jit.primitives import keep_loops
from fastema._operators.exponential import Start, decay_of
from fastema._operators.smoothing import rates
from fastema._simd.scans import cumulative_sum
from fastema._simd.vectors import ALONG, LANES, Vector, VectorType, at_most, where
from fastema._simd.views import filled_each, load, offsets, store, views_of

MSE, MAE, COUNT = range(3)

Sums = tuple[Vector, Vector, Vector]

_BLOCK = 2048  # rows of a trial's averages that exist at once
_ALONG = VectorType(ALONG)


@inline
def _add(sums: Sums, actual: Vector, forecast: Vector, scale: float) -> Sums:
    """Count the rows that have both. An infinity on either side is an infinite error."""
    both = (actual == actual) & (forecast == forecast)
    error = where(both, at_most(abs(actual * scale - forecast * scale), math.inf), 0.0)
    return sums[MSE] + error * error, sums[MAE] + error, sums[COUNT] + where(both, 1.0, 0.0)


@inline
def _report(scores: Array, sums: Sums) -> None:
    (view,) = views_of((scores,), 0, _ALONG)
    squares, sizes = cumulative_sum(sums[MSE], 0.0)[1], cumulative_sum(sums[MAE], 0.0)[1]
    count, place = cumulative_sum(sums[COUNT], 0.0)[1], offsets(view)
    store(view, 0, where(place == COUNT, count, where(place == MSE, squares, sizes) / count))


def _score(
    counter: int, batch: int, scores: Array, x: Array, extents: Array, scales: Array, fitted: Array
) -> None:
    task = claim(counter)
    while task >= 0:
        for series in range(task * batch, min((task + 1) * batch, len(scores))):
            origin, rows = extents[series, 0], extents[series, 1]
            own = x[origin : origin + rows], fitted[origin : origin + rows]
            actual, forecast = views_of(own, 0, _ALONG)
            sums = filled_each(actual, (0.0, 0.0, 0.0))
            for row in range(0, rows, LANES):
                sums = _add(sums, load(actual, row), load(forecast, row), scales[series])
            _report(scores[series], sums)
        task = claim(counter)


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
    scratch, task = np.empty(_BLOCK), claim(counter)
    while task >= 0:
        for trial in range(task * batch, min((task + 1) * batch, len(scores))):
            origin, rows, init = extents[trial, 0], extents[trial, 1], inits[trial]
            smoothing, scale = rates(None, alphas[trial], None, None, None), scales[trial]
            p = decay_of(smoothing, adjust, Start(seeded, init), ignore_na, least[trial], True)
            (actual,) = views_of((x[origin : origin + rows],), 0, _ALONG)
            state, sums = filled_each(actual, initial(p)), filled_each(actual, (0.0, 0.0, 0.0))
            sums = _add(sums, load(actual, 0), where(offsets(actual) == 0, init, math.nan), scale)
            for start in range(0, rows, _BLOCK):
                stop = min(start + _BLOCK, rows)
                space = out[origin + start : origin + stop] if out.size else scratch[: stop - start]
                (means,) = views_of((space,), start, _ALONG)
                state = over_rows(p, state, Block(start, stop, 0, 0, actual, (actual,), (means,)))
                for row in range(start, stop, LANES):
                    sums = _add(sums, load(actual, row + 1), load(means, row), scale)
            _report(scores[trial], sums)
        task = claim(counter)


_FLOATS = types.float64[::1]
_READ = _FLOATS.copy(readonly=True)
_SHARED = ADDRESS, types.int64, types.float64[:, ::1], _READ, types.int64[:, ::1], _FLOATS


@builder()
def scorer() -> Compiled:
    """Compile the kernel that scores each series against the forecasts `fitted`."""
    return build(_score, *_SHARED, _READ)


@builder()
def trier() -> Compiled:
    """Compile the kernel that scores *trials*: EMAs with a series and settings of their own.

    It keeps their averages only if `out` is not empty.
    """
    rule = types.UniTuple(types.boolean, 3)
    return build(_try_alphas, *_SHARED, _FLOATS, types.int64[::1], _FLOATS, rule, _FLOATS)
