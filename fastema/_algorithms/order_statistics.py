"""Quantiles and ranks over a window.

A short window of rows costs a vector operation for each of its rows, for eight results at once.
Any other window is kept in a sorted list.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from fastema._algorithms.sorted_list import (
    SIZE,
    SortedList,
    clear,
    count_below,
    insert,
    neighbours,
    remove,
    sorted_list,
)
from fastema._algorithms.spans import Bounds, Window, length
from fastema._algorithms.two_stacks import Cursor, Span
from fastema._describe.stages import Block
from fastema._jit.compile import inline
from fastema._jit.memory import read, write
from fastema._simd.scans import first
from fastema._simd.vectors import (
    Operand,
    Vector,
    any_lane,
    at_least,
    at_most,
    floor,
    is_finite,
    where,
)
from fastema._simd.views import (
    View,
    filled,
    get,
    height,
    load,
    offsets,
    pull,
    pull_lanes,
    push,
    store,
)

QUANTILE, RANK = range(2)  # the kinds of query. Its number is `q`, or `pct`

N = TypeVar("N", Vector, float)


@inline
def _between(low: Vector, high: Vector, fraction: Operand) -> Vector:
    """Linear interpolation, also towards an infinity."""
    width = high - low
    inside = where(is_finite(width), low + fraction * width, (1 - fraction) * low + fraction * high)
    return where((low == high) | (fraction == 0), low, inside)


@inline
def _rank(p: Span, below: N, up_to: N, count: N) -> N:
    rank = (below + up_to + 1.0) * 0.5
    return rank / count if p.query.number else rank


@inline
def _replace(ordered: int, size: int, old: Vector, new: Vector) -> None:
    """In each lane's sorted values, take `old` out and put `new` in, with no branch."""
    below, (here,) = where(True, -math.inf, new), pull(ordered, 0, (new,))
    for k in range(size):
        (above,) = pull(ordered, k + 1, (new,))
        kept = where(here < old, here, above)
        push(ordered, k, (at_most(at_least(new, below), kept),))
        below, here = kept, above


def quantile_across(p: Window, block: Block) -> None:
    """Each lane keeps its window sorted. Missing values sort last, as infinities."""
    (x,), (out,), ordered, window = block.inputs, block.outputs, block.scratch, length(p)
    begin, count, missing = max(block.start - p.back, x.first), filled(x, 0.0), filled(x, math.nan)
    size = max(min(window, x.end - begin), 0)
    for k in range(size + 2):
        push(ordered, k, (filled(x, math.inf),))

    for newest in range(min(begin, block.start + p.ahead), block.stop + p.ahead):
        new = load(x, newest) if newest >= begin else missing
        old = load(x, newest - window) if newest - window >= begin else missing
        count += where(new == new, 1.0, 0.0) - where(old == old, 1.0, 0.0)
        used = min(size, newest - begin + 1)
        _replace(ordered, used, at_most(old, math.inf), at_most(new, math.inf))
        if newest - p.ahead >= block.start:
            place = p.query.number * at_least(count - 1.0, 0.0)
            index = floor(place)
            if any_lane(count != window):
                low, high = pull_lanes(ordered, index), pull_lanes(ordered, index + 1.0)
            else:
                k = int(p.query.number * max(window - 1, 0))
                (low,), (high,) = pull(ordered, k, (new,)), pull(ordered, k + 1, (new,))
            results = _between(low, high, place - index)
            store(out, newest - p.ahead, where(count >= max(p.least, 1), results, math.nan))


def rank_by_counting(p: Window, block: Block) -> None:
    """The rank of each window's last row, as in pandas."""
    (x,), (out,), rows = block.inputs, block.outputs, height(block.inputs[0])
    for row in range(block.start, block.stop, rows):
        subject = load(x, row + p.ahead)
        if p.ahead > 0 and row + p.ahead + rows > x.end:  # the window ends with the data
            beyond = offsets(x) >= x.end - row - p.ahead
            subject = where(beyond, first(load(x, x.end - 1)), subject)
        below = up_to = count = filled(x, 0.0)
        for other in range(max(row - p.back, x.first - rows + 1), min(row + p.ahead + 1, x.end)):
            values = load(x, other)
            below = where(values < subject, below + 1.0, below)
            up_to = where(values <= subject, up_to + 1.0, up_to)
            count = where(values == values, count + 1.0, count)
        defined = (count >= p.least) & (up_to > 0)
        store(out, row, where(defined, _rank(p, below, up_to, count), math.nan))


@inline
def _change(values: SortedList, x: View, start: int, stop: int, entering: bool) -> None:
    for row in range(start, stop):
        value = get(x, row)
        if value == value and entering:
            insert(values, value)
        elif value == value:
            remove(values, value)


@inline
def _answer(p: Span, values: SortedList, x: View, newest: int) -> Vector:
    count = values.head[SIZE]
    if count < max(p.least, 1):
        return filled(x, math.nan)
    if p.query.kind == QUANTILE:
        place = p.query.number * (count - 1)
        low, high = neighbours(values, int(place))
        return _between(filled(x, low), filled(x, high), place - int(place))
    subject = get(x, newest)
    below, up_to = count_below(values, subject, False), count_below(values, subject, True)
    return filled(x, _rank(p, below, up_to, count) if subject == subject else math.nan)


def _stepper(bounds: Bounds) -> Callable[..., tuple[int, int]]:
    following, has_floats = bounds.following, bounds.has_floats

    @inline
    def step(
        p: Span, block: Block, row: int, values: SortedList, low: int, high: int
    ) -> tuple[int, int]:
        """Write one row's result, given the list of rows `low` to `high`. Return its new bounds."""
        (x,), (out,) = block.inputs, block.outputs
        new_low, new_high = following(has_floats(p), p, block.times, row, low, high)
        _change(values, x, low, min(new_low, high), False)
        _change(values, x, max(high, new_low), new_high, True)
        store(out, row, _answer(p, values, x, new_high - 1))
        return new_low, new_high

    return step


def over_block(bounds: Bounds) -> Callable[[Span, Block], None]:
    """Make the kernel that keeps one series' window in a sorted list."""
    step = _stepper(bounds)
    first_row, has_floats, most = bounds.first, bounds.has_floats, bounds.most

    def kernel(p: Span, block: Block) -> None:
        values = sorted_list(block.scratch, most(p, block.room))
        clear(values)
        low = high = first_row(has_floats(p), p, block.times, block.start)
        for row in range(block.start, block.stop):
            low, high = step(p, block, row, values, low, high)

    return kernel


class _Held(NamedTuple):
    """The rows that a stream's list has. It is ahead of the memo after an update was undone."""

    low: int
    high: int
    newest: float  # whose row in the ring may since have been used again


_READY = -1  # in place of a cursor's `split`, once there is a list


def online(bounds: Bounds) -> Callable[[Span, int, Block], None]:
    """The same for a stream."""
    step, most = _stepper(bounds), bounds.most

    def kernel(p: Span, memo: int, block: Block) -> None:
        (low, high, ready), (held, address) = read(memo, Cursor)[0], read(block.scratch, _Held)
        (x,), values = block.inputs, sorted_list(address, most(p, block.room))
        if ready != _READY or held.high > high + 1:
            clear(values)
            high = low
        else:
            if held.high > max(high, held.low) and held.newest == held.newest:
                remove(values, held.newest)
            _change(values, x, low, min(held.low, high), True)
        low, high = step(p, block, block.start, values, low, high)
        write(memo, (low, high, _READY))
        write(block.scratch, _Held(low, high, get(x, high - 1)))

    return kernel
