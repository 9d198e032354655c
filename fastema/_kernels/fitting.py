"""Scores of one-step forecasts, for series that lie end to end in an array of shape (1, n, 1).

`extents[series]` is a series' first row and its length. A task is `batch` rows of `scores`, each
of which receives the mean squared error, the mean absolute error and the number of rows scored.
Values are first multiplied by `scales[series]`, a power of two.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastema._kernels.exponential import FIELDS, ema, evenly, fresh
from fastema._kernels.jit import TICKET, build, claim, inline
from fastema._kernels.lanes import LANES, Vector, accumulate, at_most, where
from fastema._kernels.smoothing import ALPHA
from fastema._kernels.tracks import DENSE, OPEN, SINGLE, filled, load, offsets, spare, store_inside

MSE, MAE, COUNT = range(3)

Sums = tuple[Vector, Vector, Vector]

_BLOCK = 2048  # rows of a trial's averages that exist at once
_dense, _single = OPEN[DENSE], OPEN[SINGLE]


@inline
def _add(sums: Sums, actual: Vector, forecast: Vector, scale: float) -> Sums:
    """Count the rows that have both. An infinity on either side is an infinite error."""
    both = (actual == actual) & (forecast == forecast)
    error = where(both, at_most(abs(actual * scale - forecast * scale), math.inf), 0.0)
    return sums[MSE] + error * error, sums[MAE] + error, sums[COUNT] + where(both, 1.0, 0.0)


@inline
def _report(scores: Any, row: int, sums: Sums) -> None:
    track, count = _single(scores, row, 0, 0, 1, 0, 3), accumulate(sums[COUNT], 0.0)[1]
    store_inside(track, MSE, accumulate(sums[MSE], 0.0)[1] / count)
    store_inside(track, MAE, accumulate(sums[MAE], 0.0)[1] / count)
    store_inside(track, COUNT, count)


def _score(
    ticket: Any, batch: int, scores: Any, x: Any, extents: Any, scales: Any, fitted: Any
) -> None:
    task = claim(ticket)
    while task >= 0:
        for series in range(task * batch, min((task + 1) * batch, len(scores))):
            origin, rows = extents[series, 0], extents[series, 1]
            actual = _dense(x, 0, origin, 0, 1, 0, rows)
            forecast = _dense(fitted, 0, origin, 0, 1, 0, rows)
            zero = filled(actual, 0.0)
            sums = zero, zero, zero
            for i in range(0, rows, LANES):
                sums = _add(sums, load(actual, i), load(forecast, i), scales[series])
            _report(scores, series, sums)
        task = claim(ticket)


def _try_alphas(
    ticket: Any,
    batch: int,
    scores: Any,
    x: Any,
    extents: Any,
    scales: Any,
    inits: Any,
    least: Any,
    alphas: Any,
    rule: tuple[bool, bool, bool],
    out: Any,
) -> None:
    adjust, seeded, ages = rule
    scratch, state = np.empty((1, _BLOCK + 2 * LANES)), np.empty((1, FIELDS, 1))
    task = claim(ticket)
    while task >= 0:
        for trial in range(task * batch, min((task + 1) * batch, len(scores))):
            origin, rows, init = extents[trial, 0], extents[trial, 1], inits[trial]
            p = evenly(ALPHA, alphas[trial], adjust, seeded, init, ages, least[trial])
            for field, value in enumerate(fresh(p, init)):
                state[0, field, 0] = value
            memory = _single(state, 0, 0, 0, 1, 0, FIELDS)
            actual = _dense(x, 0, origin, 0, 1, 0, rows)
            zero = filled(actual, 0.0)
            sums = zero, zero, zero
            sums = _add(
                sums, load(actual, 0), where(offsets(actual) == 0, init, math.nan), scales[trial]
            )
            for start in range(0, rows, _BLOCK):
                stop = min(start + _BLOCK, rows)
                if out.size:
                    means = _dense(out, 0, origin, 0, 1, start, stop)
                else:
                    means = spare(actual, scratch, 0, start, stop)
                ema(p, memory, actual, actual, means, start, stop, scratch)
                for i in range(start, stop, LANES):
                    sums = _add(sums, load(actual, i + 1), load(means, i), scales[trial])
            _report(scores, trial, sums)
        task = claim(ticket)


_READ = types.Array(types.float64, 3, "C", readonly=True)
_WRITTEN = types.float64[:, :, ::1]
_SHARED = TICKET, types.int64, _WRITTEN, _READ, types.int64[:, ::1], types.float64[::1]


@functools.cache
def scorer() -> Callable[..., None]:
    """Compile the kernel that scores each series against the forecasts `fitted`."""
    return build(_score, *_SHARED, _READ)


@functools.cache
def trier() -> Callable[..., None]:
    """Compile the kernel that scores *trials*: EMAs with a series and settings of their own.

    It keeps their averages only if `out` is not empty.
    """
    floats, rule = types.float64[::1], types.UniTuple(types.boolean, 3)
    return build(_try_alphas, *_SHARED, floats, types.int64[::1], floats, rule, _WRITTEN)
