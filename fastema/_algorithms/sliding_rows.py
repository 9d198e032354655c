"""An aggregate over a sliding window of rows, by the van Herk/Gil-Werman algorithm.

The rows are cut into blocks nearly as long as the window. Each window is then a suffix of one block
and a prefix of the next, so one pass backwards and one forwards give all windows, in O(1) a row. A
short window needs no blocks: it is merged afresh for each row.

With lanes along a series, each lane does that for its *share* of the window, which is every eighth
row. Three doublings then merge eight neighbouring lanes, and pick up the `window % 8` oldest rows
on the way.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastema._algorithms.aggregates import Aggregate, Extent, Summary
from fastema._describe.stages import Block
from fastema._jit.compile import inline, renamed
from fastema._jit.primitives import out_of_line
from fastema._simd.scans import shifted
from fastema._simd.vectors import LANES, any_lane
from fastema._simd.views import (
    View,
    Views,
    filled,
    filled_each,
    height,
    load_each,
    load_inside,
    prefetch,
    pull,
    push,
    store,
    store_inside,
)

_SHORT = 5  # vectors in a lane's share, up to which blocks cost more than they save
_CHUNK = 64  # vectors between two looks for missing values, unless the window is longer

Kernel = Callable[["Window", Block], None]


class Window(NamedTuple):
    back: int  # row i's window is rows i - back to i + ahead
    ahead: int  # -1 if it ends before the row
    least: int  # values needed for a result


@inline
def reach(p: Window) -> tuple[int, int]:
    return p.back, max(p.ahead, 0)


@inline
def is_short(p: Window, rows: int) -> bool:
    """For vectors of this many rows."""
    return p.back + p.ahead + 1 < (_SHORT + 1) * rows


def _pass(name: str, aggregate: Aggregate, checked: bool, short: bool) -> Callable[..., None]:
    """Make `slide`. Unless it is `checked`, each window must lie inside the inputs."""
    empty, lift, merge, finish = aggregate
    write = store if checked else store_inside

    @inline
    def summary(inputs: Views, row: int) -> Summary:
        return lift(*load_each(inputs, row, checked))

    @inline
    def double(
        lanes: Summary, previous: Summary, apart: int, inputs: Views, oldest: int, rest: int
    ) -> Summary:
        """Halve the distance between the rows in each lane, to `apart`.

        `oldest` is the row before all shares, and the window has `rest` rows from there back.
        """
        lanes = merge(shifted(lanes, previous, apart), lanes, apart / LANES)
        if rest & apart:
            return merge(summary(inputs, oldest - (rest & -2 * apart)), lanes, apart / LANES)
        return lanes

    def slide(
        p: Window, inputs: Views, out: View, scratch: int, start: int, stop: int, span: int
    ) -> None:
        """Write rows `start` to `stop`. Rows more than `span` away lie outside the data."""
        out_of_line()
        rows, nothing = height(out), filled_each(out, empty)
        back, ahead = min(p.back, span), min(p.ahead, span)
        window = back + ahead + 1
        share, rest = window // rows, window % rows
        extent = Extent(window, p.back - back + 1, rows, p.least, share + 16)

        eighths = quarters = halves = nothing  # the last vector's lanes before each doubling
        row = start - rows if rows > 1 else start  # so a first vector only fills those
        while row < stop:
            block_stop = stop
            if not short:
                suffix, k = nothing, share - 1  # k counts down to 0, and up again with the prefix
                while k > 0:
                    suffix = merge(summary(inputs, row + ahead - (share - k) * rows), suffix, 1.0)
                    k -= 1
                    push(scratch, k, suffix)
                # The prefix starts half a step early, since a distance of 0 would make 0 * inf.
                prefix, into_prefix, to_prefix = nothing, filled(out, 0.5), filled(out, share - 1.5)
                block_stop = min(row + (share - 1) * rows, stop)
            while True:
                newest = row + ahead
                prefetch(inputs, newest)
                if rows == 1:
                    prefetch(out, row)
                values = load_each(inputs, newest, checked)
                lanes = lift(*values)
                if short:
                    for back_by in range(1, _SHORT):  # a constant, so that it is unrolled
                        if back_by >= share:
                            break
                        lanes = merge(summary(inputs, newest - back_by * rows), lanes, 1.0)
                else:
                    prefix = merge(prefix, lanes, into_prefix)
                    lanes = merge(pull(scratch, k, nothing), prefix, to_prefix)
                    k, into_prefix, to_prefix = k + 1, into_prefix + 1.0, to_prefix - 1.0
                if rows > 1:
                    oldest = newest - share * rows
                    if share:
                        lanes, eighths = double(lanes, eighths, 4, inputs, oldest, rest), lanes
                    elif not rest & 4:
                        lanes = nothing
                    lanes, quarters = double(lanes, quarters, 2, inputs, oldest, rest), lanes
                    lanes, halves = double(lanes, halves, 1, inputs, oldest, rest), lanes
                if row >= start:
                    write(out, row, finish(lanes, values[0], extent))
                row += rows
                if row >= block_stop:
                    break

    return inline(renamed(slide, f"{name} {checked} {short}"))


@inline
def _has_nan(view: View, start: int, stop: int) -> bool:
    for row in range(start, stop, height(view)):
        values = load_inside(view, row)
        if any_lane(values != values):
            return True
    return False


@inline
def _common_rows(views: Views) -> tuple[int, int]:
    first, end = views[0].first, views[0].end
    for view in views:
        first, end = max(first, view.first), min(end, view.end)
    return first, end


def sliding_rows(name: str, complete: Aggregate, present: Aggregate, short: bool) -> Kernel:
    """Make the kernel for a statistic, for windows that are short or for the others.

    `present` leaves out missing values and counts the others. `complete` is quicker, and gives NaN
    for a window that lacks any value.
    """
    quickly, carefully = _pass(name, complete, False, short), _pass(name, present, True, short)

    def kernel(p: Window, block: Block) -> None:
        start, stop, scratch, _, _, inputs, (out,) = block
        rows, window, (first, end) = height(out), p.back + p.ahead + 1, _common_rows(inputs)
        span = max(max(end, stop) - min(first, start), 2 * rows)
        chunk = max(_CHUNK, 2 * (window // rows - 1)) * rows

        # Rows `low` to `high` have all of their window inside the inputs.
        low = max(first + p.back + (rows if rows > 1 else 0), out.first)
        high = min(end - p.ahead, stop)
        tolerant, gaps = p.least < window, False  # whether windows with gaps have results
        while start < stop:
            inside = low <= start <= high - rows
            limit = min(start + chunk, stop if start >= low else min(low, stop))
            if inside:
                limit = min(limit, high) if tolerant else high
                limit -= (limit - start) % rows
            if p.least > min(window, start + rows + p.ahead - first):  # too few rows so far
                store(out, start, filled(out, math.nan))
                limit = start + rows
            elif gaps or not inside:
                carefully(p, inputs, out, scratch, start, limit, span)
                gaps = gaps and inside and _has_nan(inputs[0], start + p.ahead, limit + p.ahead)
            else:
                quickly(p, inputs, out, scratch, start, limit, span)
                gaps = tolerant and _has_nan(out, start, limit)
                limit = start if gaps else limit  # then these rows are done again
            start = limit

    return kernel
