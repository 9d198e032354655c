"""The two-stack algorithm for eight consecutive rows at a time, whose windows end with them.

Blocks start with a vector. Prefixes and suffixes come from scans, and each lane picks the suffix at
which its own window starts.
"""

from collections.abc import Callable

from fastema._algorithms.aggregates import Aggregate, Extent, Summary
from fastema._algorithms.spans import AT_ROW, BY_TIME, Period
from fastema._describe.stages import Block
from fastema._jit.compile import inline
from fastema._simd.scans import first, last, shifted
from fastema._simd.vectors import LANES, Vector, any_lane, at_least, ticks_exceed, where, where_each
from fastema._simd.views import (
    filled,
    filled_each,
    get,
    load,
    load_each,
    offsets,
    prefetch,
    pull_rows,
    push,
    store,
)

_first_low = BY_TIME.first


@inline
def applies(p: Period, rows: int) -> bool:
    """For vectors of this many rows."""
    return rows > 1 and p.end == AT_ROW and p.epsilon == 0


@inline
def _lows(p: Period, block: Block, row: int, low: int) -> tuple[Vector, int]:
    """The first row of each lane's window, counted from `row`; and the last lane's, from 0."""
    times, lanes = block.times, offsets(block.times)
    now = load(times, row)
    if row + LANES > block.stop:
        now = where(lanes < block.stop - row, now, get(times, block.stop - 1))
    lows, outside = filled(times, low - row), lanes >= 0
    while True:
        outside = outside & ticks_exceed(now, get(times, low), p.back.farthest)
        if not any_lane(outside):
            return lows, low
        lows, low = where(outside, lows + 1.0, lows), low + 1


def sliding_times(aggregate: Aggregate) -> Callable[[Period, Block], None]:
    """Make the kernel for an aggregate that leaves out missing values."""
    empty, lift, merge, finish, commutes, _ = aggregate

    @inline
    def before(older: Summary, newer: Summary, distance: Vector | float) -> Summary:
        """`merge`, for rows that are taken from the newest back."""
        return merge(newer, older, 1.0, 1.0) if commutes else merge(older, newer, distance, 1.0)

    @inline
    def stack_suffixes(block: Block, low: int, split: int) -> None:
        """The suffix of row `split - k` goes to lane `-k % 8` of vector `(k - 1) // 8`."""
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
    def own_rows(block: Block, row: int, lows: Vector, is_cut: bool) -> Summary:
        """Each lane's rows within the vector. The summary starts seven rows before the lane."""
        lanes, nothing = lift(*load_each(block.inputs, row, True)), filled_each(block.times, empty)
        if is_cut:  # some window starts within the vector
            single, reach = lanes, offsets(block.times) - lows
            for back in range(1, LANES):
                single = shifted(single, nothing, 1)
                lanes = before(where_each(reach >= back, single, nothing), lanes, 1.0)
            return lanes
        lanes = merge(shifted(lanes, nothing, 1), lanes, 1.0, 1.0)
        lanes = merge(shifted(lanes, nothing, 2), lanes, 2.0, 1.0)
        return merge(shifted(lanes, nothing, 4), lanes, 4.0, 1.0)

    def kernel(p: Period, block: Block) -> None:
        x, (out,), places = block.inputs[0], block.outputs, offsets(block.times)
        prefix = nothing = filled_each(out, empty)
        low, split = _first_low(False, p, block.times, block.start), -1
        for row in range(block.start, block.stop, LANES):
            prefetch(block.inputs, row)
            prefetch(block.times, row)
            earliest = low
            lows, low = _lows(p, block, row, low)
            if low > split:
                split, prefix = row, nothing
                stack_suffixes(block, earliest, split)

            # The prefix starts 7.5 rows before the split, so that no distance is 0.
            own = own_rows(block, row, lows, low > row)
            prefixes = merge(prefix, own, places + (row - split + 0.5), 1.0)
            depths = (split - row) - lows
            suffixes = pull_rows(block.scratch, at_least(depths - 1.0, 0.0), nothing)
            suffixes = where_each(depths > 0, suffixes, nothing)
            summary = merge(suffixes, prefixes, depths - 7.5, 1.0)
            back = places - lows
            extent = Extent(0, 1, back, 1, p.least, back + 17.0, p.query, x, row)
            store(out, row, finish(summary, load(x, row), extent))
            prefix = last(prefixes)

    return inline(kernel)
