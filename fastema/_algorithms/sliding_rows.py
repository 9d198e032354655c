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

from fastema._algorithms.aggregates import Aggregate, Extent, Summary
from fastema._algorithms.spans import Window, length
from fastema._describe.stages import Block
from fastema._jit.compile import inline, renamed
from fastema._jit.primitives import keep_loops, out_of_line, rarely
from fastema._simd.scans import shifted
from fastema._simd.vectors import LANES, any_missing
from fastema._simd.views import (
    View,
    Views,
    common_rows,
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

_SHORT = 5  # vectors in a lane's share, up to which blocks cost more than they save
_CLEAN = 16  # vectors with no gap, unless the window is longer, that are worth the quicker pass
_CHUNK = 64  # vectors between two looks for such a run, unless the window is longer
_LONGEST_CHUNK = 16  # times that, after looks that found none

Kernel = Callable[[Window, Block], None]


@inline
def is_short(p: Window, rows: int) -> bool:
    """For vectors of this many rows."""
    return length(p) < (_SHORT + 1) * rows


def _pass(name: str, aggregate: Aggregate, complete: bool, short: bool) -> Callable[..., int]:
    """Make `slide`, for the values present, or for `complete` windows that lie inside the data."""
    empty, lift, merge, finish, _, spreads_nan = aggregate
    prepend, write = aggregate.prepender(), store_inside if complete else store
    by_block = complete and spreads_nan and not short  # whether gaps show in a block's prefix
    placed = out_of_line if short else keep_loops

    @inline
    def summary(inputs: Views, row: int) -> Summary:
        return lift(*load_each(inputs, row, not complete))

    @inline
    def double(
        lanes: Summary, previous: Summary, apart: int, inputs: Views, oldest: int, window: int
    ) -> Summary:
        """Halve the distance between the rows in each lane, to `apart`.

        `oldest` is the row before all shares, from which back the window has its other rows.
        """
        if short and rarely(window < 2 * apart):
            return lanes
        rows = float(window // (2 * apart))
        lanes = merge(shifted(lanes, previous, apart), lanes, apart / LANES, rows)
        if window & apart:
            single = summary(inputs, oldest - (window & (LANES - 1) & -2 * apart))
            return merge(single, lanes, apart / LANES, 1.0)
        return lanes

    def slide(
        p: Window, inputs: Views, out: View, scratch: int, start: int, stop: int, span: int
    ) -> int:
        """Write rows from `start` on, and return the row reached.

        That is `stop`, unless it meets a gap that is better dealt with in another way. Rows more
        than `span` away lie outside the data.
        """
        placed()
        rows, nothing = height(out), filled_each(out, empty)
        back, ahead = min(p.back, span), min(p.ahead, span)
        window = back + ahead + 1
        share, avoids = window // rows, complete and (p.least < window or not spreads_nan)

        eighths = quarters = halves = nothing  # the last vector's lanes before each doubling
        row = start - rows if rows > 1 else start  # so a first vector only fills those
        while row < stop:
            block_start, block_stop = row, stop
            if not short:
                # k counts down to 0, and up again with the prefix.
                suffix, k, taken = nothing, share - 1, filled(out, 0.0)
                while k > 0:
                    suffix = prepend(
                        summary(inputs, row + ahead - (share - k) * rows), suffix, taken
                    )
                    k, taken = k - 1, taken + 1.0
                    push(scratch, k, suffix)
                prefix, taken, left = nothing, filled(out, 0.0), filled(out, share - 1.0)
                # The prefix starts half a step early, as a distance of 0 would make 0 * inf.
                into_prefix, to_prefix = filled(out, 0.5), filled(out, share - 1.5)
                block_stop = min(row + (share - 1) * rows, stop)
            while True:
                newest = row + ahead
                prefetch(inputs, newest)
                prefetch(out, row)
                values = load_each(inputs, newest, not complete)
                if avoids and not by_block and rarely(any_missing(values)):
                    return max(row, start)
                lanes = lift(*values)
                if short:
                    for back_by in range(1, _SHORT):  # a constant, so that it is unrolled
                        if back_by >= share:
                            break
                        lanes = merge(summary(inputs, newest - back_by * rows), lanes, 1.0, 1.0)
                else:
                    prefix = merge(prefix, lanes, into_prefix, taken)
                    lanes = merge(pull(scratch, k, nothing), prefix, to_prefix, left)
                    k, taken, left = k + 1, taken + 1.0, left - 1.0
                    into_prefix, to_prefix = into_prefix + 1.0, to_prefix - 1.0
                if rows > 1:
                    oldest = newest - share * rows
                    lanes, eighths = double(lanes, eighths, 4, inputs, oldest, window), lanes
                    lanes, quarters = double(lanes, quarters, 2, inputs, oldest, window), lanes
                    lanes, halves = double(lanes, halves, 1, inputs, oldest, window), lanes
                if not rarely(row < start):
                    place, ulps = p.back - back + 1, share + 16
                    extent = Extent(
                        window, place, back, rows, p.least, ulps, p.query, inputs[0], row
                    )
                    lanes = nothing if short and not (complete or window) else lanes
                    write(out, row, finish(lanes, values[0], extent))
                row += rows
                if row >= block_stop:
                    break
            if by_block and (avoids or rows > 1) and rarely(any_missing(prefix)):
                return max(block_start if avoids else row, start)
        return stop

    return inline(renamed(slide, f"{name} {complete} {short}"))


@inline
def _has_gap(inputs: Views, start: int, stop: int) -> bool:
    """It looks at whole vectors, up to `stop` at most."""
    rows = height(inputs[0])
    for row in range(start, stop - rows + 1, rows):
        if any_missing(load_each(inputs, row, False)):
            return True
    return False


@inline
def _skip_gaps(p: Window, inputs: Views, out: View, row: int, stop: int) -> int:
    """Write NaN while each window has a gap. Return the row reached."""
    rows, newest = height(out), row + p.ahead
    back = rows  # from `row` to the last vector whose newest values have a gap
    while back + 2 * rows <= length(p) and not _has_gap(
        inputs, newest - back, newest - back + rows
    ):
        back += rows
    spoilt = row - back - rows + length(p)  # the end of the rows whose windows surely have one
    while row + rows <= min(spoilt, stop):
        prefetch(inputs, row + p.ahead)
        store_inside(out, row, filled(out, math.nan))
        spoilt = row + length(p) if any_missing(load_each(inputs, row + p.ahead, False)) else spoilt
        row += rows
    return row


def sliding_rows(name: str, complete: Aggregate, present: Aggregate, short: bool) -> Kernel:
    """Make the kernel for a statistic, for windows that are short or for the others.

    `present` leaves out missing values and counts the others. `complete` is quicker, and is for
    windows that lack no value.
    """
    quickly, carefully = _pass(name, complete, True, short), _pass(name, present, False, short)

    spreads_nan = complete.spreads_nan

    def kernel(p: Window, block: Block) -> None:
        start, stop, scratch = block.start, block.stop, block.scratch
        inputs, (out,) = block.inputs, block.outputs
        rows, window, (first, end) = height(out), length(p), common_rows(inputs)
        span = max(max(end, stop) - min(first, start), 2 * rows)

        # The first rows have too few before them.
        enough = first + p.least - 1 - p.ahead if p.least <= min(window, span) else stop + rows
        while start < stop and start + rows <= enough:
            store(out, start, filled(out, math.nan))
            start += rows

        # Rows `low` to `high` have all of their window inside the inputs.
        low = max(first + p.back + (rows if rows > 1 else 0), out.first)
        high = min(end - p.ahead, stop) if window else start
        avoids = p.least < window or not spreads_nan  # whether the quicker pass must avoid gaps
        clean, least_chunk = max(_CLEAN * rows, window), max(_CHUNK, window // rows) * rows
        chunk = least_chunk
        while start < stop:
            limit = high - (high - start) % rows
            oldest, newest = start - p.back, min(start + clean, high) + p.ahead
            if low <= start < limit and not (avoids and _has_gap(inputs, oldest, newest)):
                start, chunk = quickly(p, inputs, out, scratch, start, limit, span), least_chunk
                if not short and rows > 1 and not avoids and start < limit:
                    start = _skip_gaps(p, inputs, out, start, limit)
                    continue
            if start < stop:
                limit = min(low if start < low else start + chunk, stop)
                start = carefully(p, inputs, out, scratch, start, limit, span)
                chunk = min(2 * chunk, _LONGEST_CHUNK * least_chunk)

    return kernel
