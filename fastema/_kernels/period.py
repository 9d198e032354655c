"""The simple moving average over a duration.

As over rows, a window is some rows summed backwards plus a block summed forwards, so nothing is
subtracted. Values are summed relative to one that lies in every window of the block, which makes
flat windows exact.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from fastema._kernels.jit import build, routine
from fastema._kernels.tracks import Rows, peek, poke

# Where a window over times ends.
AT_ROW, BEFORE_TIME, AHEAD = range(3)


class Period(NamedTuple):
    back: Any  # the most ticks that a row in the window may lie behind, in the times' dtype
    ahead: Any
    end: int
    least: int


@routine
def sma_timed(
    p: Period, memory: Any, x: Rows, times: Rows, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    """The SMA over a duration. A block ends when the window's oldest row has entered it."""
    low = start
    while low > 0 and peek(times, start) - peek(times, low - 1) <= p.back:
        low -= 1
    high = block = low  # the window is rows low to high; those before `block` are summed backwards
    pivot = total = count = 0.0
    for i in range(start, stop):
        now = peek(times, i)
        while now - peek(times, low) > p.back:
            low += 1
        while high < x.end and (
            (high <= i and (p.end != BEFORE_TIME or peek(times, high) != now))
            or (p.end == AHEAD and peek(times, high) - now <= p.ahead)
        ):
            value = peek(x, high) - pivot
            total += value if value == value else 0.0
            count += value == value
            high += 1
        if low >= block:
            block, total, count = high, 0.0, 0.0
            pivot = peek(x, high - 1) + 0.0 if high > low else 0.0
            pivot = pivot if math.isfinite(pivot) else 0.0
            scratch[0, 0] = scratch[1, 0] = 0.0
            for k in range(1, high - low + 1):
                value = peek(x, high - k) - pivot
                total += value if value == value else 0.0
                count += value == value
                scratch[0, k], scratch[1, k] = total, count
            total = count = 0.0
        number = count + scratch[1, block - low]
        mean = pivot + (total + scratch[0, block - low]) / number
        poke(out, i, mean if number >= p.least else math.nan)


def _differences(ticks: Any, gaps: Any) -> None:
    later, earlier, out = ticks[1:], ticks[:-1], gaps[1:]
    for i in range(len(later)):
        out[i] = later[i] - earlier[i]


@functools.cache
def differencer(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Compile `differences(ticks, gaps)`, which subtracts in `dtype` and then rounds to floats."""
    return build(_differences, numba.from_dtype(dtype)[::1].copy(readonly=True), numba.float64[::1])
