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

_DIRECT = 5  # vectors in a lane's share, up to which they are merged afresh for each row
_DIRECT_CHECKED = 3  # the same where each row costs more to lift
_CHUNK = 64  # vectors between two looks for missing values, unless the window is longer


class Window(NamedTuple):
    back: int  # row i's window is rows i - back to i + ahead
    ahead: int  # -1 if it ends before the row
    least: int  # values needed for a result


@inline
def reach(p: Window) -> tuple[int, int]:
    return p.back, max(p.ahead, 0)


def _pass(name: str, aggregate: Aggregate, checked: bool, direct: bool) -> Callable[..., None]:
    """Make `slide`. Unless it is `checked`, each window must lie inside the inputs."""
    empty, lift, merge, finish = aggregate
    most = _DIRECT_CHECKED if checked else _DIRECT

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
        lanes = merge(shifted(lanes, previous, apart), lanes, apart / LANES)
        if rest & apart:
            return merge(summary(inputs, oldest - (rest & -2 * apart)), lanes, apart / LANES)
        return lanes

    def slide(
        p: Window, inputs: Views, out: View, scratch: int, start: int, stop: int, span: int
    ) -> None:
        out_of_line()
        rows, nothing = height(out), filled_each(out, empty)
        back, ahead = min(p.back, span), min(p.ahead, span)  # the rest lies outside the data
        window = back + ahead + 1
        share, rest = window // rows, window % rows
        extent = Extent(window, p.back - back + 1, rows, p.least, share + 16)

        few = direct or (checked and share <= most)
        eighths = quarters = halves = nothing  # the last vector's lanes before each doubling
        row = start - rows if rows > 1 else start  # so a first vector only fills those
        while row < stop:
            suffix, k = nothing, 0 if few else share - 1
            while k > 0:
                suffix = merge(summary(inputs, row + ahead - (share - k) * rows), suffix, 1.0)
                k -= 1
                push(scratch, k, suffix)

            # The prefix starts half a step early, since a distance of 0 would make 0 * inf.
            prefix, into_prefix = nothing, filled(out, 0.5)
            to_prefix = filled(out, share - 1.5)
            block_stop = stop if few else min(row + (share - 1) * rows, stop)
            while True:
                prefetch(inputs, row + ahead)
                if rows == 1:
                    prefetch(out, row)
                values = load_each(inputs, row + ahead, checked)
                if few:
                    lanes = lift(*values) if share else nothing
                    for back_by in range(1, most):  # a constant, so that it is unrolled
                        if back_by >= share:
                            break
                        older = summary(inputs, row + ahead - back_by * rows)
                        lanes = merge(older, lanes, 1.0)
                else:
                    prefix = merge(prefix, lift(*values), into_prefix)
                    lanes = merge(pull(scratch, k, nothing), prefix, to_prefix)
                    k, into_prefix, to_prefix = k + 1, into_prefix + 1.0, to_prefix - 1.0
                if rows > 1:
                    oldest = row + ahead - share * rows
                    if share:
                        lanes, eighths = double(lanes, eighths, 4, inputs, oldest, rest), lanes
                    elif rest & 4:
                        lanes = lift(*values)
                    lanes, quarters = double(lanes, quarters, 2, inputs, oldest, rest), lanes
                    lanes, halves = double(lanes, halves, 1, inputs, oldest, rest), lanes
                if row >= start:
                    result = finish(lanes, values[0], extent)
                    if checked:
                        store(out, row, result)
                    else:
                        store_inside(out, row, result)
                row += rows
                if row >= block_stop:
                    break

    return inline(renamed(slide, f"{name} {checked} {direct}"))


@inline
def _has_nan(view: View, start: int, stop: int) -> bool:
    for row in range(start, stop, height(view)):
        values = load_inside(view, row)
        if any_lane(values != values):
            return True
    return False


def sliding_rows(
    name: str, complete: Aggregate, present: Aggregate
) -> Callable[[Window, Block], None]:
    """Make the kernel for a statistic, from two aggregates.

    `present` leaves out missing values and counts the others. `complete` is quicker, and gives NaN
    for a window that lacks any value.
    """
    directly, in_blocks = _pass(name, complete, False, True), _pass(name, complete, False, False)
    carefully = _pass(name, present, True, False)

    def kernel(p: Window, block: Block) -> None:
        start, stop, scratch, _, inputs, (out,) = block
        first, end = inputs[0].first, inputs[0].end
        for view in inputs:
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
                carefully(p, inputs, out, scratch, start, limit, span)
                gaps = gaps and inside and _has_nan(inputs[0], start + p.ahead, limit + p.ahead)
            else:
                if direct:
                    directly(p, inputs, out, scratch, start, limit, span)
                else:
                    in_blocks(p, inputs, out, scratch, start, limit, span)
                gaps = tolerant and _has_nan(out, start, limit)
                if gaps:
                    continue  # do these rows again
            start = limit

    return kernel
