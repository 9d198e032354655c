"""The moving average under any weights, as a direct convolution."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastema._kernels.jit import allocating, inline, routine
from fastema._kernels.lanes import snap, some, where
from fastema._kernels.tracks import Rows, filled, height, load, load_inside, store


class Taps(NamedTuple):
    weights: Any  # oldest first; they sum to 1
    back: int  # row i's window is rows i - back to i + ahead
    ahead: int
    least: int  # values needed for a result
    wary: bool  # whether a plain sum that is NaN can stand for a result that is not


@allocating
def taps_of(weights: Any, back: int, ahead: int, least: int) -> Taps:
    largest = np.abs(weights).max()
    if not largest < math.inf:
        raise ValueError("weights must all be finite, got NaN or an infinity")
    scaled = weights / max(largest, 1e-300)  # so that sums cannot overflow
    total = scaled.sum()
    if not abs(total) > 1e-12 * np.abs(scaled).sum():
        raise ValueError("weights must have a sum other than zero, as the result is divided by it")
    scaled /= total
    return Taps(scaled, back, ahead, least, least < len(scaled) or bool((scaled == 0).any()))


@inline
def _store(p: Taps, x: Rows, out: Rows, i: int, means: Any) -> None:
    """A mean within its own rounding of the newest value becomes that, so flat stays flat."""
    store(out, i, snap(means, load(x, i + p.ahead), len(p.weights) + 16))


@inline
def _carefully(p: Taps, x: Rows, out: Rows, i: int) -> None:
    """One vector of results over the values present. A zero weight hides an infinity."""
    total = divisor = size = count = filled(x, 0.0)
    low, high = max(x.first - height(x) + 1, i - p.back), min(x.end, i + p.ahead + 1)
    if high - low >= p.least:
        for row in range(low, high):
            values, weight = load(x, row), p.weights[row - i + p.back]
            here = values == values
            total += where(here & (weight != 0), weight * values, 0.0)
            divisor += where(here, weight, 0.0)
            size += where(here, abs(weight), 0.0)
            count += where(here, 1.0, 0.0)
    defined = (count >= p.least) & (abs(divisor) > 1e-12 * size)
    _store(p, x, out, i, where(defined, total / divisor, math.nan))


@routine
def convolve(
    p: Taps, memory: Any, x: Rows, side: Any, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    """Four vectors at a time, which hides the latency of each sum."""
    rows, i = height(x), start
    while i < stop:
        end = min(i + 4 * rows, stop)
        if i - p.back >= x.first and i + 4 * rows + p.ahead <= x.end:
            a = b = c = d = filled(x, 0.0)
            row = i - p.back
            for weight in p.weights:
                a += weight * load_inside(x, row)
                b += weight * load_inside(x, row + rows)
                c += weight * load_inside(x, row + 2 * rows)
                d += weight * load_inside(x, row + 3 * rows)
                row += 1
            if not (p.wary and some((a != a) | (b != b) | (c != c) | (d != d))):
                _store(p, x, out, i, a)
                _store(p, x, out, i + rows, b)
                _store(p, x, out, i + 2 * rows, c)
                _store(p, x, out, i + 3 * rows, d)
                i = end
        while i < end:
            _carefully(p, x, out, i)
            i += rows
