"""Contiguous floats, with as little work in Python as can be."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastema._engine import schedule
from fastema._engine.arrays import FLOAT32, FLOAT64, allocate
from fastema._engine.average import Array, Average, Request
from fastema._engine.compute import compute
from fastema._engine.order import Order
from fastema._kernels.line import pusher, resumer, walker

_AS_GIVEN = Order()


def _longest(average: Average) -> int:
    """The length from which threads or folding may pay."""
    return schedule.FOLDED if average.folds_gaps else schedule.THREADED // average.cost


def shortcut(request: Request, x: Array, axis: int) -> Array | None:
    """The result for a contiguous vector or matrix, or None if it needs more of the engine."""
    n, dtype, flags = x.size, x.dtype, x.flags
    plain = n and (dtype is FLOAT64 or dtype is FLOAT32) and flags.aligned and flags.forc
    if not plain or request.timed or request.init is not None:
        return None
    if x.ndim == 2 and axis == 0 and not request.sweep:
        out = allocate(n, dtype, x).reshape(x.shape, order="C" if flags.c_contiguous else "F")
        cubes = (x[None], out[None]) if flags.c_contiguous else (x.T[..., None], out.T[..., None])
        compute(request.members[0], *cubes, _AS_GIVEN)
        return out
    if x.ndim != 1 or axis not in (0, -1):
        return None
    if not request.sweep:
        out = allocate(n, dtype, x)
        _prepared(request.members[0], dtype)(x, out)
        return out
    fills = [_prepared(average, dtype) for average in request.members]
    results = allocate(n * len(fills), dtype, x).reshape(-1, n)
    schedule.sweep(lambda k: fills[k](x, results[k]), len(fills), n)
    return results.T


@functools.lru_cache(512)
def _prepared(average: Average, dtype: np.dtype[Any]) -> Callable[[Array, Array], None]:
    p, slots, skips, longest = average.settings, average.slots, average.skips, _longest(average)
    fresh, reach = np.array(average.fresh), average.back + average.ahead
    block = schedule.chain_block(reach, False) if average.chained else 0
    walk = None

    def fill(x: Array, out: Array) -> None:
        nonlocal walk
        if len(x) >= longest or average.once_filled or (skips and np.isnan(x).any()):
            compute(average, x[None, :, None], out[None, :, None], _AS_GIVEN)
        else:
            walk = walk or walker(average.kernel, average.settings_type, dtype)
            walk(p, fresh, x, out, slots, reach, block)

    return fill


class Line:
    """The state of one float64 series, laid out to take in values and chunks at little cost."""

    WIDEST = 2**16  # the longest window for which it sets room aside

    def __init__(self, average: Average, kept: Array) -> None:
        """`kept` is the average's state if it has one, and else the last rows."""
        self._longest, self._average = _longest(average), average
        self._p, self._slots, self._back = average.settings, average.slots, average.back
        self._state, rows = kept[: len(average.fresh)].copy(), kept[len(average.fresh) :]
        self._past = np.concatenate([[len(rows)], rows, np.empty(2 * average.back - len(rows))])

    @functools.cached_property
    def push(self) -> Callable[[float], float]:
        """Takes in one value, and returns its result."""
        bind = pusher(self._average.kernel, self._average.settings_type)
        return bind(self._p, self._state, self._past, self._slots)

    @functools.cached_property
    def _resume(self) -> Callable[..., None]:
        return resumer(self._average.kernel, self._average.settings_type)

    def takes(self, x: Array) -> bool:
        return 0 < len(x) < self._longest and x.flags.aligned and x.flags.c_contiguous

    def extend(self, x: Array) -> Array:
        out = allocate(len(x), FLOAT64, x)
        self._resume(self._p, self._state, self._past, x, out, self._slots)
        return out

    def kept(self) -> Array:
        end = 1 + int(self._past[0])
        return np.concatenate([self._state, self._past[max(end - self._back, 1) : end]])
