"""The two-stack algorithm over a window of time, for eight consecutive rows at once.

Their windows mostly share a row. The last block is split there, scans give the suffixes before it
and the prefixes from it on, and each lane picks the two that make up its own window.

Where they share none, each row that any of them has is merged in turn. All those rows have just
come into the window or are about to leave it, so that too is O(1) a row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastema._algorithms.aggregates import Aggregate, Extent, Summary
from fastema._algorithms.spans import AT_ROW, BEFORE_TIME, BY_TIME, Edge, Period, farthest_floats
from fastema._describe.stages import Block
from fastema._jit.compile import inline
from fastema._simd.scans import first, last, onward, permuted, shifted
from fastema._simd.vectors import (
    LANES,
    Mask,
    Vector,
    any_lane,
    at_least,
    count_lanes,
    everywhere,
    like,
    ticks_exceed,
    where,
    where_each,
)
from fastema._simd.views import (
    View,
    filled_each,
    gather,
    get,
    load,
    load_each,
    offsets,
    prefetch,
    pull_rows,
    push,
    store,
)

_first_low, _following, _has_floats = BY_TIME.first, BY_TIME.following, BY_TIME.has_floats

# A scan's summary starts seven rows before its lane. Prefixes start this many before the split, so
# that no distance between two summaries is 0.
_EARLY = 7.5

_Scan = tuple[int, Summary]  # a row, and the prefixes of the eight before it


class _Rows(NamedTuple):
    """A row for each lane, such as the first of its window."""

    lanes: Vector  # counted from the vector's first row
    least: int  # a bound on those, counted from row 0: mostly that of the row before the vector
    most: int


class _Edge(NamedTuple):
    """One edge of each lane's window. Its two flags are constants, so each kind gets its loops."""

    floats: bool  # whether the times are
    ahead: bool  # or else it lies back
    now: Vector  # each lane's time
    farthest: np.uint64  # the largest difference from that which lies inside, for integers
    farthest_floats: Vector


@inline
def _edge(floats: bool, p: Period, side: Edge, now: Vector, ahead: bool) -> _Edge:
    farthest = farthest_floats(p, side, now, 1.0 if ahead else -1.0) if floats else now
    return _Edge(floats, ahead, now, side.farthest, farthest)


@inline
def _passes(edge: _Edge, time: Vector) -> Mask:
    """Whether an edge lies past a row: one too far back for its window, or not too far ahead."""
    later, earlier = (time, edge.now) if edge.ahead else (edge.now, time)
    if edge.floats:
        beyond = later - earlier > edge.farthest_floats
    else:
        beyond = ticks_exceed(later, earlier, edge.farthest)
    return ~beyond if edge.ahead else beyond


@inline
def _last_row_at(edge: _Edge, times: View, start: int) -> int:
    """The first row from `start` on that the last lane's edge does not pass."""
    edge = _Edge(edge.floats, edge.ahead, last(edge.now), edge.farthest, last(edge.farthest_floats))
    passed = 2 * LANES  # it moves by about half that
    while passed == 2 * LANES and start < times.end:
        near = count_lanes(~onward(~_passes(edge, load(times, start))))
        far = count_lanes(~onward(~_passes(edge, load(times, start + LANES))))
        passed = near + far * (near == LANES)
        start += passed
    return min(start, times.end)


@inline
def _rows_at(edge: _Edge, times: View, row: int, start: int) -> _Rows:
    """The same for each lane. The CPU is far quicker in a loop whose end it knows early."""
    stop = _last_row_at(edge, times, max(start, row + LANES) if edge.ahead else start)
    lanes, moving, other = like(edge.now, start - row), everywhere(edge.now), start
    while other < (times.end if edge.floats else stop):
        passes = _passes(edge, like(edge.now, get(times, other)))
        moving = moving & (passes | (offsets(times) >= other - row) if edge.ahead else passes)
        if edge.floats:  # an edge never moves back, though the allowance for rounding may
            moving = onward(moving)
            if other >= stop and not any_lane(moving):
                break
        lanes, other = where(moving, lanes + 1.0, lanes), other + 1
    return _Rows(lanes, start, other)


@inline
def _windows(
    floats: bool, p: Period, block: Block, row: int, low: int, high: int
) -> tuple[_Rows, _Rows]:
    """Where each lane's window starts and ends, given where that of the row before does."""
    times, places = block.times, offsets(block.times)
    now = load(times, row)
    if row + LANES > block.stop:
        now = where(places < block.stop - row, now, get(times, block.stop - 1))
    lows = _rows_at(_edge(floats, p, p.back, now, False), times, row, low)
    if p.end == AT_ROW:
        return lows, _Rows(places + 1.0, row + 1, row + LANES)
    if p.end == BEFORE_TIME:
        at_now = _Edge(floats, False, now, np.uint64(0), like(now, 0.0))
        return lows, _rows_at(at_now, times, row, high)
    return lows, _rows_at(_edge(floats, p, p.ahead, now, True), times, row, max(high, row + 1))


def sliding_times(aggregate: Aggregate) -> Callable[[Period, Block], None]:
    """Make the kernel for an aggregate that leaves out missing values."""
    empty, lift, merge, finish, commutes, _ = aggregate

    @inline
    def before(older: Summary, newer: Summary, distance: Vector | float) -> Summary:
        """`merge`, for rows that are taken from the newest back."""
        return merge(newer, older, 1.0, 1.0) if commutes else merge(older, newer, distance, 1.0)

    @inline
    def stack_suffixes(block: Block, low: int, split: int) -> None:
        """The suffix of row `split - k` goes to lane `-k % 8` of vector `(k - 1) // 8`.

        These rows are those of one window, which is what the scratch space has room for.
        """
        suffix = nothing = filled_each(block.times, empty)
        for k, row in enumerate(range(split - LANES, low - LANES, -LANES)):
            lanes = lift(*load_each(block.inputs, row, True))
            lanes = before(lanes, shifted(lanes, nothing, -1), 1.0)
            lanes = before(lanes, shifted(lanes, nothing, -2), 2.0)
            lanes = before(lanes, shifted(lanes, nothing, -4), 4.0)
            lanes = before(lanes, suffix, LANES - offsets(block.times))
            push(block.scratch, k, lanes)
            suffix = first(lanes)

    @inline
    def prefixes_from(block: Block, row: int, split: int, prefix: Summary) -> Summary:
        """The prefixes of eight rows from `row` on, given the one before."""
        lanes, nothing = lift(*load_each(block.inputs, row, True)), filled_each(block.times, empty)
        lanes = merge(shifted(lanes, nothing, 1), lanes, 1.0, 1.0)
        lanes = merge(shifted(lanes, nothing, 2), lanes, 2.0, 1.0)
        lanes = merge(shifted(lanes, nothing, 4), lanes, 4.0, 1.0)
        return merge(prefix, lanes, offsets(block.times) + (row - 7 - split + _EARLY), 1.0)

    @inline
    def prefixes_to(
        block: Block, row: int, highs: _Rows, split: int, scan: _Scan
    ) -> tuple[Summary, _Scan]:
        """Scan on to the end of the last window. Each lane picks its prefix as that goes by."""
        (end, prefixes), picked = scan, scan[1]
        while True:
            if end >= highs.least:
                places = highs.lanes - (end - row - LANES + 1)
                picked = where_each(places >= 0, permuted(prefixes, at_least(places, 0.0)), picked)
            if end >= highs.most:
                return picked, (end, prefixes)
            end, prefixes = end + LANES, prefixes_from(block, end, split, last(prefixes))

    @inline
    def row_by_row(block: Block, row: int, lows: _Rows, highs: _Rows) -> tuple[Summary, Vector]:
        """The summaries of windows that share no row, and the rows back to where they start."""
        places, ahead = offsets(block.times), highs.most - row - LANES
        summary = nothing = filled_each(block.times, empty)
        while any_lane(places + (ahead + 1) < highs.lanes):
            ahead += 1
        while any_lane(places + ahead >= lows.lanes):
            inside = (places + ahead >= lows.lanes) & (places + ahead < highs.lanes)
            single = lift(*load_each(block.inputs, row + ahead, True))
            summary, ahead = before(where_each(inside, single, nothing), summary, 1.0), ahead - 1
        return summary, like(places, -1 - ahead)

    @inline
    def with_suffixes(block: Block, depths: Vector, prefixes: Summary) -> Summary:
        """For windows that start this many rows before the split."""
        nothing = filled_each(block.times, empty)
        suffixes = pull_rows(block.scratch, at_least(depths - 1.0, 0.0), nothing)
        return merge(where_each(depths > 0, suffixes, nothing), prefixes, depths - _EARLY, 1.0)

    def kernel(p: Period, block: Block) -> None:
        x, (out,), times = block.inputs[0], block.outputs, block.times
        low = _first_low(_has_floats(p), p, times, block.start)
        low, high = _following(_has_floats(p), p, times, block.start, low, low)
        split, scan = -1, (-1, filled_each(out, empty))
        for row in range(block.start, block.stop, LANES):
            prefetch(block.inputs, row)
            prefetch(times, row)
            if _has_floats(p):
                lows, highs = _windows(True, p, block, row, low, high)
            else:
                lows, highs = _windows(False, p, block, row, low, high)
            low, high = lows.most, highs.most
            if low >= highs.least:
                summary, back = row_by_row(block, row, lows, highs)
            else:
                if low > split:
                    split = highs.least - 1
                    scan = split, filled_each(out, empty)
                    stack_suffixes(block, lows.least, split)
                if p.end == AT_ROW:  # each lane's prefix is in that very lane
                    prefixes = prefixes_from(block, row, split, last(scan[1]))
                    scan = row + LANES, prefixes
                else:
                    prefixes, scan = prefixes_to(block, row, highs, split, scan)
                summary = with_suffixes(block, (split - row) - lows.lanes, prefixes)
                back = offsets(times) - lows.lanes
            if p.end == AT_ROW:
                newest = load(x, row)
            else:
                newest = gather(x, at_least(highs.lanes + (row - 1), x.first))
            ulps = highs.lanes - lows.lanes + 16.0
            extent = Extent(0, 1, back, 1, p.least, ulps, p.query, x, row)
            store(out, row, finish(summary, newest, extent))

    return kernel
