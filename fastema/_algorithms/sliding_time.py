"""An aggregate over a sliding duration, by the two-stack algorithm.

It is the algorithm of `sliding_rows` with blocks of any length. A window is a suffix of the last
block, whose summaries wait on a stack, and a prefix of this one. A block ends when that stack is
empty.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fastema._algorithms.aggregates import Aggregate, Extent
from fastema._describe.parameters import Ticks
from fastema._describe.stages import Block
from fastema._jit.compile import inline
from fastema._simd.views import View, filled_each, get, load_each, load_inside, pull, push, store

# Where a window ends.
AT_ROW, BEFORE_TIME, AHEAD = range(3)


class Edge(NamedTuple):
    """How far a window reaches on one side of its row's time."""

    length: float  # in ticks
    farthest: np.uint64  # for integer times: the largest difference that lies inside
    closed: bool

    @classmethod
    def of(cls, ticks: Ticks, closed: bool) -> "Edge":
        farthest = math.floor(ticks.length) if closed else math.ceil(ticks.length) - 1
        return cls(
            float(min(ticks.length, Fraction(10**308))), np.uint64(min(farthest, 2**64 - 1)), closed
        )


class Period(NamedTuple):
    back: Edge
    ahead: Edge
    end: int
    least: int  # values needed for a result
    epsilon: float  # of float times, or 0 for integers


def duration(p: Period) -> tuple[float, float | None]:
    return p.back.length, p.ahead.length if p.end == AHEAD else None


@inline
def _bits(value: float) -> np.uint64:
    """Floats that are not negative are in the same order as their bits."""
    return np.float64(value).view(np.uint64)


@inline
def _difference(floats: bool, times: View, later: int, earlier: int) -> np.uint64:
    """The time between two rows, in a form that can be compared with `_farthest`."""
    a, b = get(times, later), get(times, earlier)
    return _bits(abs(a - b)) if floats else _bits(a) - _bits(b)


@inline
def _farthest(floats: bool, p: Period, edge: Edge, time: float, way: float) -> np.uint64:
    """The largest difference from `time`, back (-1) or ahead (1), that lies in its window.

    Float times that differ from the edge by their own rounding lie on it. Two rounded times are
    less than an ulp off together. A grid such as `start + k * step` is rounded twice, and near zero
    it keeps the errors of its start; so it gets more, while that is nothing beside the window.
    Coarser floats may well be exact, and then differences a whole ulp apart must not be confused.
    """
    if not floats:
        return edge.farthest
    size = min(max(abs(time), abs(time + way * edge.length)), 1e308)
    ulp = np.uint64(_bits(size) & np.uint64(0x7FF << 52)).view(np.float64) * p.epsilon
    slack = max(0.999 * ulp, min(2 * ulp + 2.0**-42 * edge.length, 2.0**-20 * edge.length))
    if edge.closed:
        return _bits(edge.length + slack)
    return max(_bits(max(edge.length - slack, 0.0)), np.uint64(1)) - np.uint64(1)


@inline
def _is_reached(
    floats: bool, p: Period, times: View, row: int, other: int, ahead: np.uint64
) -> bool | np.bool_:
    """Whether the window of `row` reaches as far forward as row `other`."""
    if other <= row:
        return p.end != BEFORE_TIME or _difference(floats, times, row, other) != 0
    return p.end == AHEAD and other < times.end and _difference(floats, times, other, row) <= ahead


def sliding_time(aggregate: Aggregate) -> Callable[[Period, Block], None]:
    """Make the kernel for an aggregate that leaves out missing values."""
    empty, lift, merge, finish = aggregate

    @inline
    def slide(floats: bool, p: Period, block: Block) -> None:
        inputs, (out,), times, scratch = block.inputs, block.outputs, block.times, block.scratch
        low, back = block.start, _farthest(floats, p, p.back, get(times, block.start), -1.0)
        while low > 0 and _difference(floats, times, block.start, low - 1) <= back:
            low -= 1

        # The window is rows `low` to `high`. Those before `split` are on the stack.
        high = split = low
        prefix = nothing = filled_each(out, empty)
        for row in range(block.start, block.stop):
            now = get(times, row)
            back, ahead = (
                _farthest(floats, p, p.back, now, -1.0),
                _farthest(floats, p, p.ahead, now, 1.0),
            )
            while _difference(floats, times, row, low) > back:
                low += 1
            while _is_reached(floats, p, times, row, high, ahead):
                prefix = merge(prefix, lift(*load_each(inputs, high, False)), high - split + 0.5)
                high += 1
            if low >= split:
                split, suffix, prefix = high, nothing, nothing
                push(scratch, 0, suffix)
                for k in range(1, high - low + 1):
                    suffix = merge(lift(*load_each(inputs, high - k, False)), suffix, 1.0)
                    push(scratch, k, suffix)
            summary = merge(pull(scratch, split - low, nothing), prefix, split - low - 0.5)
            extent = Extent(high - low, 1, 1, p.least, high - low + 16)
            store(out, row, finish(summary, load_inside(inputs[0], max(high - 1, 0)), extent))

    def kernel(p: Period, block: Block) -> None:
        if p.epsilon:  # each kind of times gets a loop of its own
            slide(True, p, block)
        else:
            slide(False, p, block)

    return kernel
