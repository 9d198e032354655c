"""One short, contiguous series, without the planning that would cost more than its arithmetic."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastema._engine import schedule
from fastema._engine.arrays import FLOAT32, FLOAT64, allocate
from fastema._engine.average import Array, Average, Request
from fastema._kernels.line import pusher, resumer, walker


def _longest(average: Average) -> int:
    """The length from which threads or folding may pay."""
    return schedule.FOLDED if average.folds_gaps else schedule.THREADED // average.cost


@functools.lru_cache(512)
def shortcut(request: Request, dtype: np.dtype[Any]) -> Callable[[Array], Array | None]:
    """A function of a 1-D array of this dtype: the result, or None if it needs the engine."""
    if (
        request.sweep
        or request.timed
        or request.init is not None
        or dtype not in (FLOAT64, FLOAT32)
    ):
        return lambda _: None
    (average,) = request.members
    run, p, slots, skips = average.kernel, average.settings, average.slots, average.skips
    longest, fresh, reach = _longest(average), np.array(average.fresh), average.back + average.ahead
    block = schedule.chain_block(reach, False) if average.chained else 0
    walk = None

    def compute(x: Array) -> Array | None:
        nonlocal walk
        if not (0 < len(x) < longest and x.flags.aligned and x.flags.c_contiguous):
            return None
        if skips and np.isnan(x).any():
            return None
        walk = walk or walker(run, average.settings_type, dtype)
        out = allocate(len(x), dtype, x)
        walk(p, fresh.copy(), x, out, slots, reach, block)
        return out

    return compute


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
    def _push(self) -> Callable[..., float]:
        return pusher(self._average.kernel, self._average.settings_type)

    @functools.cached_property
    def _resume(self) -> Callable[..., None]:
        return resumer(self._average.kernel, self._average.settings_type)

    def takes(self, x: Array) -> bool:
        return 0 < len(x) < self._longest and x.flags.aligned and x.flags.c_contiguous

    def push(self, value: float) -> float:
        return self._push(self._p, self._state, self._past, value, self._slots, self._back)

    def extend(self, x: Array) -> Array:
        out = allocate(len(x), FLOAT64, x)
        self._resume(self._p, self._state, self._past, x, out, self._slots, self._back)
        return out

    def kept(self) -> Array:
        end = 1 + int(self._past[0])
        return np.concatenate([self._state, self._past[max(end - self._back, 1) : end]])
