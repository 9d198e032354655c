"""Which rows a result covers: a number of them, a length of time, or all so far."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fastema._describe.parameters import Ticks
from fastema._jit.compile import inline
from fastema._simd.vectors import (
    SINGLE_VECTOR,
    Vector,
    at_least,
    at_most,
    binade,
    broadcast,
    first_lane,
)
from fastema._simd.views import View, get

# Where a period ends.
AT_ROW, BEFORE_TIME, AHEAD = range(3)

_JUST_UNDER_ONE = 1 - 2.0**-53  # a product with it is the next float down


class Query(NamedTuple):
    """What is asked of the rows, for a kernel that can tell several things."""

    kind: int
    number: float  # such as `ddof`, or a quantile's `q`
    subject: int  # how far ahead of the result's row lies the value that a z-score judges


NO_QUERY = Query(0, 0.0, 0)


class Window(NamedTuple):
    back: int  # row i's window is rows i - back to i + ahead
    ahead: int  # -1 if it ends before the row
    least: int  # values needed for a result
    query: Query


class Edge(NamedTuple):
    """How far a period reaches on one side of its row's time."""

    length: float  # in ticks
    farthest: np.uint64  # for integer times: the largest difference that lies inside
    closed: bool

    @classmethod
    def of(cls, ticks: Ticks, closed: bool) -> "Edge":
        farthest = math.floor(ticks.length) if closed else math.ceil(ticks.length) - 1
        length = float(min(ticks.length, Fraction(10**308)))
        return cls(length, np.uint64(min(farthest, 2**64 - 1)), closed)


class Period(NamedTuple):
    back: Edge
    ahead: Edge
    end: int
    epsilon: float  # of float times, or 0 for integers
    least: int
    query: Query


class Expanding(NamedTuple):
    least: int
    query: Query


@inline
def subject_reach(p: Window | Period | Expanding) -> tuple[int, int]:
    return max(-p.query.subject, 0), max(p.query.subject, 0)


@inline
def reach(p: Window) -> tuple[int, int]:
    back, ahead = subject_reach(p)
    return max(p.back, back), max(p.ahead, ahead)


@inline
def length(p: Window) -> int:
    return p.back + p.ahead + 1


def duration(p: Period) -> tuple[float, float | None]:
    return p.back.length, p.ahead.length if p.end == AHEAD else None


class Bounds(NamedTuple):
    """How a kernel that takes a row at a time finds each window, as rows `low` to `high`.

    Each function starts with `(floats, p, times, row)`, where `floats` is `has_floats(p)`. A kernel
    that passes a constant there gets a loop for one kind of times.
    """

    has_floats: Callable[..., bool]
    first: Callable[..., int]  # gives `low`
    following: Callable[..., tuple[int, int]]  # given the last row's `low` and `high`, this one's
    cut_off: Callable[..., int]  # given `low`, the rows of the window that lie before the data
    most: Callable[..., int]  # of `p` and the rows of scratch space: a bound on a window's rows


@inline
def _first_row(floats: bool, p: Window, times: View, row: int) -> int:
    return max(row - p.back, times.first)


@inline
def _following_rows(
    floats: bool, p: Window, times: View, row: int, low: int, high: int
) -> tuple[int, int]:
    return _first_row(floats, p, times, row), min(row + p.ahead + 1, times.end)


BY_ROWS = Bounds(
    inline(lambda p: False),
    _first_row,
    _following_rows,
    inline(lambda floats, p, times, row, low: low - (row - p.back)),
    inline(lambda p, room: min(length(p), room)),
)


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
def farthest_floats(p: Period, edge: Edge, time: Vector, way: float) -> Vector:
    """The largest difference from a float `time`, back (-1) or ahead (1), that lies in its window.

    Times that differ from the edge by their own rounding lie on it. Two rounded times are less than
    an ulp off together. A grid such as `start + k * step` is rounded twice, and near zero it keeps
    the errors of its start; so it gets more, while that is nothing beside the window. Coarser
    floats may well be exact, and then differences a whole ulp apart must not be confused.

    `Times.widened` must cover this.
    """
    size = at_most(at_least(abs(time), abs(time + way * edge.length)), 1e308)
    ulp = binade(size) * p.epsilon
    slack = at_least(0.999 * ulp, at_most(2 * ulp + 2.0**-42 * edge.length, 2.0**-20 * edge.length))
    if edge.closed:
        return edge.length + slack
    return at_least(edge.length - slack, 0.0) * _JUST_UNDER_ONE


@inline
def _farthest(floats: bool, p: Period, edge: Edge, time: float, way: float) -> np.uint64:
    if not floats:
        return edge.farthest
    return _bits(first_lane(farthest_floats(p, edge, broadcast(time, SINGLE_VECTOR), way)))


@inline
def _first_in_time(floats: bool, p: Period, times: View, row: int) -> int:
    low, back = row, _farthest(floats, p, p.back, get(times, row), -1.0)
    while low > times.first and _difference(floats, times, row, low - 1) <= back:
        low -= 1
    return low


@inline
def _following_in_time(
    floats: bool, p: Period, times: View, row: int, low: int, high: int
) -> tuple[int, int]:
    now = get(times, row)
    back = _farthest(floats, p, p.back, now, -1.0)
    while _difference(floats, times, row, low) > back:
        low += 1
    if p.end == AT_ROW:
        return low, row + 1
    if p.end == BEFORE_TIME:
        while _difference(floats, times, row, high) != 0:
            high += 1
        return low, high
    ahead, high = _farthest(floats, p, p.ahead, now, 1.0), max(high, row + 1)
    while high < times.end and _difference(floats, times, high, row) <= ahead:
        high += 1
    return low, high


BY_TIME = Bounds(
    inline(lambda p: p.epsilon != 0),
    _first_in_time,
    _following_in_time,
    inline(lambda floats, p, times, row, low: 0),
    inline(lambda p, room: room),
)
