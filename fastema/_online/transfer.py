"""Copies the rows in rings to and from a `Carry`'s recent rows."""

import math
from collections.abc import Callable

from numba import types

from fastema._jit.compile import build, builder, inline
from fastema._jit.memory import ADDRESS, ADDRESSES, WORD, read, set_word, word, write
from fastema._jit.primitives import keep_loops
from fastema._online.journal import new_ring
from fastema._online.layout import (
    CODE,
    COUNT,
    OLDEST,
    PACKED,
    RING,
    ROOM,
    ROWS,
    Plan,
    cell,
    copy_rows,
    first_input,
    record_of,
    ring_of,
)
from fastema._online.rows import DATA, TICKS


@inline
def _copy_ticks(plan: Plan, ring: tuple[int, int], rows: range, ticks: int, inward: bool) -> None:
    for k, row in enumerate(rows):
        if inward:
            for lane in range(plan.lanes):
                set_word(cell(plan, ring, 0, row), lane, word(ticks, k))
        else:
            set_word(ticks, k, word(cell(plan, ring, 0, row), 0))


@inline
def _pack(plan: Plan, record: int, ring: tuple[int, int]) -> None:
    packed = 0
    for row in range(word(record, ROWS) - plan.lag):
        value = read(cell(plan, ring, 0, row), types.float64)[0]
        if not math.isnan(value):
            write(cell(plan, ring, 1, packed), value)
            packed += 1
    set_word(record, PACKED, packed)


@inline
def _unpack(plan: Plan, record: int, ring: tuple[int, int], target: int) -> None:
    """Put the last values present in place of the rows that have been computed."""
    computed = word(record, ROWS) - plan.lag - word(record, OLDEST)
    for k in range(computed):
        row = word(record, PACKED) - computed + k
        value = read(cell(plan, ring, 1, row), types.float64)[0] if row >= 0 else math.nan
        write(target + k * plan.series * WORD, value)


def _transfer(arrays: int, bounds: int, batch: int, inward: bool) -> None:
    keep_loops()
    plan = read(word(arrays, CODE), Plan)[0]
    for slot in range(word(arrays, COUNT)):
        start, stop = word(bounds, slot), word(bounds, slot + 1)
        for unit in range(plan.units):
            record, first = record_of(plan, arrays, slot, unit), unit * plan.lanes
            if inward:
                address, room = new_ring(plan, stop - start + 1)
                set_word(record, RING, address)
                set_word(record, ROOM, room)
            ring, oldest = ring_of(plan, record), word(record, OLDEST)
            rows = range(oldest, oldest + stop - start)
            if plan.times:
                _copy_ticks(plan, ring, rows, word(batch, TICKS) + start * WORD, inward)
            for k in range(plan.inputs):
                matrix = word(batch, DATA + k) + start * plan.series * WORD
                copy_rows(plan, record, first_input(plan) + k, rows, matrix, first, inward)
            if plan.skips_gaps and inward:
                _pack(plan, record, ring)
            elif plan.skips_gaps:
                _unpack(
                    plan, record, ring, word(batch, DATA) + (start * plan.series + first) * WORD
                )


@builder()
def transferrer() -> Callable[..., object]:
    """Compile `transfer(arrays, bounds, batch, inward)`, for all slots.

    Rows that go inward get new rings, of records that have none but know their number of rows.
    """
    arguments = types.int64, ADDRESS, ADDRESSES, types.boolean
    return build(_transfer, *arguments, nogil=False, _nrt=False).call
