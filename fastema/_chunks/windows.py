"""Windows across chunks: a chunk borrows the rows in reach on either side of it.

Its *tail* is the rows that later windows can reach, and its *head* those that earlier ones can.
The tail of several chunks is the tail of their tails, so short and empty ones need no special care.
"""

import functools

import numpy as np

from fastema._chunks.rows import Rows, joined
from fastema._engine.average import Array, Request
from fastema._engine.evaluate import averages_of, evaluate
from fastema._kernels import period

TAIL, HEAD = "back", "ahead"  # the settings that say how far each reaches


def reach(request: Request, side: str) -> int:
    """The most rows in a key's tail or head, if the request is not timed."""
    return max(getattr(average, side) for average in request.members)


def edge(request: Request, rows: Rows | None, side: str) -> Rows | None:
    """The tail or the head of each key's rows."""
    if rows is None or not (size := len(rows.values)):
        return None
    if rows.keys is None and rows.times is None:
        count = min(reach(request, side), size)
        return rows.take(np.arange(count) + (size - count if side == TAIL else 0))

    order = rows.order(request)
    if order.times is None:
        positions, farthest = np.arange(size), reach(request, side) - 1
    else:
        positions = order.times.unsigned
        reaches = (period.kept(a.settings, side, positions) for a in averages_of(request, order))
        farthest = functools.reduce(np.maximum, reaches)
    bounds = order.edges(size)
    ends = np.repeat(positions[bounds[1:] - 1 if side == TAIL else bounds[:-1]], np.diff(bounds))
    keyed, near = positions[bounds[0] :], np.zeros(size, bool)
    with np.errstate(over="ignore"):
        near[bounds[0] :] = (ends - keyed if side == TAIL else keyed - ends) <= (
            np.broadcast_to(farthest, size)[bounds[0] :]
        )
    return rows.take(np.flatnonzero(near if order.places is None else near[order.places]))


def extend(request: Request, side: str, *edges: Rows | None) -> Rows | None:
    """The edge of several stretches of rows together, from that of each, the farthest first."""
    return edge(request, joined(*(edges if side == TAIL else edges[::-1])), side)


def finish(request: Request, rows: Rows, tail: Rows | None, head: Rows | None) -> Array:
    """A chunk's results, given the tail of all rows before it and the head of all after."""
    size = len(rows.values)
    if rows.keys is None and rows.times is None:
        back, ahead = reach(request, TAIL), reach(request, HEAD)
        if size > 4 * (back + ahead):  # redo the ends, rather than copy the whole chunk
            results, ends = evaluate(request, rows.values), np.arange(back + ahead)
            if tail is not None:
                results[:back] = finish(request, rows.take(ends), tail, None)[:back]
            if head is not None:
                last = rows.take(ends + size - len(ends))
                results[size - ahead :] = finish(request, last, None, head)[back:]
            return results
    padded = (size and joined(tail, rows, head)) or rows
    start = 0 if tail is None or not size else len(tail.values)
    return evaluate(request, padded.values, 0, padded.order(request))[start : start + size]
