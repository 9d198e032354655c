"""Copies the rows in rings to and from a `Carry`'s recent rows."""

import math
from collections.abc import Callable

from numba import types

from fastema._jit.compile import build, builder, inline
from fastema._jit.memory import ADDRESS, ADDRESSES, WORD, copy_words, read, set_word, word, write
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
    first_input,
    record_of,
    ring_of,
)
from fastema._online.rows import DATA, TICKS


@inline
def _copy(in_ring: int, outside: int, count: int, inward: bool) -> None:
    if inward:
        copy_words(outside, in_ring, count)
    else:
        copy_words(in_ring, outside, count)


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
            ring, width = ring_of(plan, record), min(plan.lanes, plan.series - first)
            for place in range(start, stop):
                row = word(record, OLDEST) + place - start
                for lane in range(plan.lanes if plan.times else 0):
                    outside = word(batch, TICKS) + place * WORD
                    _copy(cell(plan, ring, 0, row) + lane * WORD, outside, 1, inward)
                for k in range(plan.inputs):
                    in_ring = cell(plan, ring, first_input(plan) + k, row)
                    outside = word(batch, DATA + k) + (place * plan.series + first) * WORD
                    _copy(in_ring, outside, width, inward)
                    for lane in range(width, plan.lanes):
                        set_word(in_ring, lane, 0)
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
