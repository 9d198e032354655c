"""The moving average under any weights, as a direct convolution."""

import math
from typing import NamedTuple

import numpy as np

from fastema._algorithms.spans import Window
from fastema._data.arrays import Array
from fastema._describe.stages import Block
from fastema._jit.compile import inline, jitable
from fastema._simd.vectors import Vector, any_lane, round_to, where
from fastema._simd.views import View, filled, height, load, load_inside, prefetch, store

_CANCELLED = 1e-12  # of the weights' absolute sum: a sum that counts as zero


class Taps(NamedTuple):
    weights: Array  # oldest first; they sum to 1
    window: Window
    check_nan: bool  # whether a plain sum that is NaN can stand for a result that is not


@jitable
def taps_of(weights: Array, window: Window) -> Taps:
    largest = np.abs(weights).max()
    if not largest < math.inf:
        raise ValueError("weights must all be finite, got NaN or an infinity")
    scaled = weights / max(largest, 1e-300)  # so that sums cannot overflow
    total = scaled.sum()
    if not abs(total) > _CANCELLED * np.abs(scaled).sum():
        raise ValueError("weights must have a sum other than zero, as the result is divided by it")
    scaled /= total
    return Taps(scaled, window, window.least < len(scaled) or bool((scaled == 0).any()))


@inline
def _store(p: Taps, out: View, row: int, means: Vector, newest: Vector) -> None:
    """A mean within its own rounding of the newest value becomes that, so flat stays flat."""
    store(out, row, round_to(means, newest, len(p.weights) + 16))


@inline
def _over_present(p: Taps, x: View, row: int) -> Vector:
    """One vector of means over the values present. A zero weight hides an infinity."""
    back, ahead, least, _ = p.window
    total = divisor = size = count = filled(x, 0.0)
    low, high = max(x.first - height(x) + 1, row - back), min(x.end, row + ahead + 1)
    for source in range(low, high if high - low >= least else low):
        values, weight = load(x, source), p.weights[source - row + back]
        present = values == values
        total += where(present & (weight != 0), weight * values, 0.0)
        divisor += where(present, weight, 0.0)
        size += where(present, abs(weight), 0.0)
        count += where(present, 1.0, 0.0)
    defined = (count >= least) & (abs(divisor) > _CANCELLED * size)
    return where(defined, total / divisor, math.nan)


def convolve(p: Taps, block: Block) -> None:
    """Four vectors at a time, which hides the latency of each sum."""
    (x,), (out,), (back, ahead, _, _) = block.inputs, block.outputs, p.window
    rows, row = height(x), block.start
    while row < block.stop:
        stop = min(row + 4 * rows, block.stop)
        if row - back >= x.first and row + 4 * rows + ahead <= x.end:
            a = b = c = d = filled(x, 0.0)
            source = row - back
            for weight in p.weights:
                a += weight * load_inside(x, source)
                b += weight * load_inside(x, source + rows)
                c += weight * load_inside(x, source + 2 * rows)
                d += weight * load_inside(x, source + 3 * rows)
                source += 1
            if not (p.check_nan and any_lane((a != a) | (b != b) | (c != c) | (d != d))):
                for k, means in (0, a), (rows, b), (2 * rows, c), (3 * rows, d):
                    prefetch(x, row + k + ahead)
                    _store(p, out, row + k, means, load_inside(x, row + k + ahead))
                row = stop
        while row < stop:
            _store(p, out, row, _over_present(p, x, row), load(x, row + ahead))
            row += rows
