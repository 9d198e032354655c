"""What a stream remembers, and the update that moves it on."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from fastema._data.arrays import Array
from fastema._data.keys import Keys
from fastema._data.times import Clock, Times, finer, recounted
from fastema._describe.definitions import Request
from fastema._engine.carry import Carry, first_late
from fastema._engine.table import Table
from fastema._interfaces.parts import Part


class Past(NamedTuple):
    shape: tuple[int, ...]  # of one row
    columns: list[Hashable] | None
    keyed: bool
    clock: Clock | None
    table: Table = Table()  # the carry of each key, or under None that of all rows


def _on_clock(past: Past, clock: Clock) -> Past:
    if past.clock == clock or not past.table.levels:
        return past._replace(clock=clock)
    labels, (state, recent) = past.table.whole()
    recent = recent._replace(times=recent.times and recounted(recent.times, clock))
    return past._replace(clock=clock, table=Table().updated(labels, Carry(state, recent)))


def _late(row: int) -> ValueError:
    return ValueError(
        f"times may not go back in a stream, but row {row} is earlier than one before it with "
        "its key; sort the rows by time, or drop late ones"
    )


def advance(
    past: Past, request: Request, inputs: list[Array], keys: Keys | None, times: Times | None
) -> tuple[list[Array], Past]:
    """Each output for matrices of (rows, series) that follow `past`, and the past after them."""
    if times is not None:
        request.operators(times.clock)  # refuses the wrong kind of times
        times = recounted(times, finer(past.clock or times.clock, times.clock))
        past = _on_clock(past, times.clock)
    part = Part(request, inputs, keys, times)
    if part.order.late is not None:
        raise _late(part.order.late)
    (operator,) = request.operators(past.clock)
    if part.is_empty:
        return part.blank(operator), past

    carry = past.table.get(part.labels, lambda: part.fresh(operator))
    if (key := first_late(carry.recent, part.rows)) is not None:
        place, places = part.rows.bounds[key], part.order.places
        raise _late(place if places is None else int(np.argmax(places == place)))
    (operator,) = request.operators(past.clock, int(carry.recent.bounds[-1]) + len(inputs[0]))
    results, after = part.execute(operator, carry)
    assert after is not None
    return results, past._replace(table=past.table.updated(part.labels, after))
