"""An aggregate over a sliding window of rows, by the van Herk/Gil-Werman algorithm.

The rows are cut into blocks nearly as long as the window. Each window is then a suffix of one block
and a prefix of the next, so one pass backwards and one forwards give all windows, in O(1) a row.

With lanes along a series, each lane does that for every eighth row of the window. Three doublings
then merge eight neighbouring lanes, and pick up the `window % 8` oldest rows on the way.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastema._algorithms.aggregates import Aggregate, Extent, Summary
from fastema._describe.stages import Block
from fastema._jit.compile import inline
from fastema._simd.scans import shifted
from fastema._simd.vectors import any_lane
from fastema._simd.views import (
    Views,
    filled,
    filled_each,
    height,
    load_each,
    prefetch,
    pull,
    push,
    store,
    store_inside,
)

_DIRECT = 3  # vectors in a lane's share, up to which they are merged afresh for each row
_CHUNK = 64  # vectors between two looks for missing values, unless the window is longer


class Window(NamedTuple):
    back: int  # row i's window is rows i - back to i + ahead
    ahead: int  # -1 if it ends before the row
    least: int  # values needed for a result


@inline
def reach(p: Window) -> tuple[int, int]:
    return p.back, max(p.ahead, 0)


def _pass(aggregate: Aggregate, checked: bool) -> Callable[..., bool]:
    """Make `slide`. Unless it is `checked`, each window must lie inside the inputs."""
    empty, lift, merge, finish = aggregate

    @inline
    def summary(inputs: Views, row: int) -> Summary:
        return lift(*load_each(inputs, row, checked))

    @inline
    def double(
        lanes: Summary, previous: Summary, apart: int, inputs: Views, oldest: int, rest: int
    ) -> Summary:
        """Halve the distance between the rows in each lane, to `apart`.

        `oldest` is the row before all lanes' shares, and the window has `rest` more from there back.
        """
        lanes = merge(shifted(lanes, previous, apart), lanes, float(apart))
        if rest & apart:
            return merge(summary(inputs, oldest - (rest & -2 * apart)), lanes, float(apart))
        return lanes

    @inline
    def slide(p: Window, block: Block, start: int, stop: int, span: int, direct: bool) -> bool:
        """Write rows `start` to `stop`, and return whether a missing value may have been met."""
        inputs, (out,), scratch = block.inputs, block.outputs, block.scratch
        rows, nothing = height(out), filled_each(out, empty)
        back, ahead = min(p.back, span), min(p.ahead, span)  # the rest lies outside the data
        window = back + ahead + 1
        share, rest = window // rows, window % rows
        extent = Extent(window, p.back - back + 1, p.least, share + 16)

        probe = filled(out, 0.0)
        eighths = quarters = halves = nothing  # the last vector's lanes before each doubling
        row = start - rows if rows > 1 else start  # so a first vector only fills those
        while row < stop:
            suffix, k = nothing, 0 if direct else share - 1
            while k > 0:
                suffix = merge(
                    summary(inputs, row + ahead - (share - k) * rows), suffix, float(rows)
                )
                k -= 1
                push(scratch, k, suffix)

            # The prefix starts half a step early, since a distance of 0 would make 0 * inf.
            prefix, into_prefix = nothing, filled(out, rows / 2)
            to_prefix = filled(out, (share - 1.5) * rows)
            block_stop = stop if direct else min(row + (share - 1) * rows, stop)
            while True:
                prefetch(inputs, row + ahead)
                if rows == 1:
                    prefetch(out, row)
                values = load_each(inputs, row + ahead, checked)
                if direct:
                    lanes = lift(*values) if share else nothing
                    if share > 1:
                        lanes = merge(summary(inputs, row + ahead - rows), lanes, float(rows))
                    if share > 2:
                        lanes = merge(summary(inputs, row + ahead - 2 * rows), lanes, float(rows))
                else:
                    prefix = merge(prefix, lift(*values), into_prefix)
                    lanes = merge(pull(scratch, k, nothing), prefix, to_prefix)
                    k, into_prefix, to_prefix = k + 1, into_prefix + rows, to_prefix - rows
                if rows > 1:
                    oldest = row + ahead - share * rows
                    lanes, eighths = double(lanes, eighths, 4, inputs, oldest, rest), lanes
                    lanes, quarters = double(lanes, quarters, 2, inputs, oldest, rest), lanes
                    lanes, halves = double(lanes, halves, 1, inputs, oldest, rest), lanes
                if row >= start:
                    result = finish(lanes, values[0], extent)
                    if checked:
                        store(out, row, result)
                    else:
                        store_inside(out, row, result)
                    probe += values[0] if checked else result
                row += rows
                if row >= block_stop:
                    break
        return any_lane(probe != probe)

    return slide


def sliding_rows(complete: Aggregate, present: Aggregate) -> Callable[[Window, Block], None]:
    """Make the kernel for a statistic, from two aggregates.

    `present` leaves out missing values and counts the others. `complete` is quicker, and gives NaN
    for a window that lacks any value.
    """
    quickly, carefully = _pass(complete, False), _pass(present, True)

    def kernel(p: Window, block: Block) -> None:
        (out,), start, stop = block.outputs, block.start, block.stop
        first, end = block.inputs[0].first, block.inputs[0].end
        for view in block.inputs:
            first, end = max(first, view.first), min(end, view.end)
        rows, window = height(out), p.back + p.ahead + 1
        span = max(end, stop) - min(first, start)
        direct = min(p.back, span) + min(p.ahead, span) + 1 < (_DIRECT + 1) * rows
        chunk = max(_CHUNK, 2 * (window // rows - 1)) * rows

        # Rows `low` to `high` have all of their window inside the inputs.
        low = max(first + p.back + (rows if rows > 1 else 0), out.first)
        high = min(end - p.ahead, stop)
        tolerant, gaps = p.least < window, False  # whether windows with gaps have results
        while start < stop:
            inside = low <= start <= high - rows
            limit = min(start + chunk, stop if inside or start >= low else min(low, stop))
            if inside:
                limit = min(limit, high) if tolerant else high
                limit -= (limit - start) % rows
            if p.least > min(window, start + rows + p.ahead - first):  # too few rows so far
                store(out, start, filled(out, math.nan))
                limit = start + rows
            elif gaps or not inside:
                gaps = carefully(p, block, start, limit, span, direct) and tolerant and inside
            else:
                if direct:  # a constant, so that each way gets a loop of its own
                    gaps = quickly(p, block, start, limit, span, True) and tolerant
                else:
                    gaps = quickly(p, block, start, limit, span, False) and tolerant
                if gaps:
                    continue  # do these rows again
            start = limit

    return kernel
