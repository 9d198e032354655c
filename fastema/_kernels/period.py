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
from numba.extending import overload

from fastema._kernels.jit import OPTIONS, build, inline, routine
from fastema._kernels.tracks import Rows, peek, poke

# Where a window over times ends.
AT_ROW, BEFORE_TIME, AHEAD = range(3)


class Period(NamedTuple):
    back: Any  # the most ticks that a row in the window may lie behind, in the times' dtype
    ahead: Any
    end: int
    least: int
    epsilon: float  # of float times, else 0
    left: bool  # whether each end is closed
    right: bool


@inline
def _rounding(time: float, length: float, epsilon: float) -> float:
    """How far from `length` a difference of float times near `time` may be, and still mean it.

    Two rounded times are less than an ulp off together. A grid such as `start + k * step` is
    rounded twice, and gets that allowance too while it is nothing beside the window. Coarser
    floats may well be exact, and then differences a whole ulp apart must not be confused.
    """
    bits = np.float64(min(abs(time), 1e308)).view(np.int64)
    ulp = np.int64(bits >> 52 << 52).view(np.float64) * epsilon
    return max(0.999 * ulp, min(2 * ulp + 2.0**-51 * length, 2.0**-20 * length))


def _edge(length: Any, closed: bool, time: Any, way: float, epsilon: float) -> Any:
    """The largest difference from `time`, back (-1) or ahead (1), that lies in its window."""


@overload(_edge, strict=False, jit_options={"forceinline": True, **OPTIONS})
def _edge_of(length: Any, *_: Any) -> Any:
    def whole(length: Any, closed: bool, time: Any, way: float, epsilon: float) -> Any:
        return length

    def rounded(length: Any, closed: bool, time: Any, way: float, epsilon: float) -> Any:
        slack = _rounding(max(abs(time), abs(time + way * length)), length, epsilon)
        return length + slack if closed else max(length - slack, 0.0)

    return rounded if isinstance(length, numba.types.Float) else whole


def kept(p: Period, side: str, times: Any) -> Any:
    """The most ticks that a later, or an earlier, row's window can reach past one of `times`."""
    length = getattr(p, side)
    return length + 4 * p.epsilon * (abs(times) + 2 * length) if p.epsilon else length


@routine
def sma_timed(
    p: Period, memory: Any, x: Rows, times: Rows, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    """The SMA over a duration. A block ends when the window's oldest row has entered it."""
    low = start
    back = (
        _edge(p.back, p.left, peek(times, min(start, x.end - 1)), -1.0, p.epsilon)
        if start
        else p.back
    )
    while low > 0 and peek(times, start) - peek(times, low - 1) <= back:
        low -= 1
    high = block = low  # the window is rows low to high; those before `block` are summed backwards
    pivot = total = count = 0.0
    for i in range(start, stop):
        now = peek(times, i)
        back, ahead = (
            _edge(p.back, p.left, now, -1.0, p.epsilon),
            _edge(p.ahead, p.right, now, 1.0, p.epsilon),
        )
        while now - peek(times, low) > back:
            low += 1
        while high < x.end and (
            (high <= i and (p.end != BEFORE_TIME or peek(times, high) != now))
            or (p.end == AHEAD and peek(times, high) - now <= ahead)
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
