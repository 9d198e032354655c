"""The compiled loop that takes rows into records."""

import itertools
import math

from numba import types

from fastema._engine import blocks
from fastema._jit.compile import builder, c_function, inline
from fastema._jit.memory import (
    WORD,
    allocate,
    call,
    copy_words,
    fetch,
    free,
    read,
    set_word,
    word,
    write,
)
from fastema._jit.primitives import keep_loops, out_of_line
from fastema._online.journal import make_room, note
from fastema._online.layout import (
    CODE,
    JOURNAL,
    OLDEST,
    PACKED,
    PLACE_BYTES,
    PLAN_BYTES,
    ROWS,
    STALE,
    TICK,
    Place,
    Plan,
    Step,
    cell,
    first_input,
    record_of,
    ring_of,
)
from fastema._simd.vectors import LANES

# The words of a batch. The addresses of its inputs follow, then those of its outputs, which are all
# float64 matrices of (rows, series) in C order.
SLOTS = 0  # for each row, or -1 to leave it out. With no address, all have the same
TICKS = 1
DATA = 2

_AHEAD = 8  # rows


@inline
def _width(plan: Plan, first: int) -> int:
    """The series of the record that starts with this one."""
    return 1 if plan.lanes == 1 else min(plan.lanes, plan.series - first)


@inline
def _append(plan: Plan, journal: int, record: int, batch: int, row: int, first: int) -> None:
    """Put a row of a batch in the ring, for the series from `first` on."""
    number, width = word(record, ROWS), _width(plan, first)
    if plan.columns:
        make_room(plan, journal, record)
    ring = ring_of(plan, record)
    if plan.times:
        tick = word(word(batch, TICKS), row)
        for lane in range(plan.lanes):
            set_word(cell(plan, ring, 0, number - 1), lane, word(record, TICK))
            set_word(cell(plan, ring, 0, number), lane, tick)
        set_word(record, TICK, tick)
    for k in range(plan.inputs):
        source = word(batch, DATA + k) + (row * plan.series + first) * WORD
        target = cell(plan, ring, first_input(plan) + k, number)
        copy_words(source, target, width)
        for lane in range(width, plan.lanes):
            set_word(target, lane, 0)
    set_word(record, ROWS, number + 1)


@inline
def _rebuild(code: int, record: int, row: int) -> None:
    """Compute again what the steps keep of the rows before this one."""
    out_of_line()
    plan = read(code, Plan)[0]
    address, start = code + PLAN_BYTES + plan.outputs * PLACE_BYTES, word(record, OLDEST)
    for _ in range(plan.steps):
        step = read(address, Step)[0]
        if step.has_memo:
            low = start if plan.times else 0
            write(record + step.state * WORD, (low, low, low))
        for earlier in range(max(row - step.before, 0), row):
            call(step.kernel, code, address, record, earlier)
        address += step.size
    set_word(record, STALE, 0)


@inline
def _compute(plan: Plan, code: int, record: int) -> None:
    """Compute the row that is due, which is `lag` before the newest, and keep its results."""
    row, ring = word(record, ROWS) - 1 - plan.lag, ring_of(plan, record)
    if row < 0:
        return
    oldest = max(row + 1 - plan.history, 0)
    if plan.skips_gaps:
        value, row = read(cell(plan, ring, 0, row), types.float64)[0], word(record, PACKED)
        if math.isnan(value):
            set_word(record, OLDEST, oldest)
            return
        write(cell(plan, ring, 1, row), value)
        set_word(record, PACKED, row + 1)
    if plan.columns and word(record, STALE):
        _rebuild(code, record, row)

    address = code + PLAN_BYTES + plan.outputs * PLACE_BYTES
    for _ in range(plan.steps):
        step = read(address, Step)[0]
        call(step.kernel, code, address, record, row)
        if step.has_memo and plan.times:
            oldest = min(oldest, word(record, step.state))
        address += step.size
    if plan.columns:
        set_word(record, OLDEST, oldest)
    for k in range(plan.outputs):
        place = read(code + PLAN_BYTES + k * PLACE_BYTES, Place)[0]
        if row >= place.delay:
            home = ring if place.in_ring else (plan.cells, 2)
            source = cell(plan, home, place.column, row - place.delay)
            copy_words(source, record + (plan.last + k * plan.lanes) * WORD, plan.lanes)


@inline
def _result(plan: Plan, batch: int, output: int, row: int, first: int) -> int:
    return word(batch, DATA + plan.inputs + output) + (row * plan.series + first) * WORD


@inline
def _take_run(
    code: int, journal: int, record: int, batch: int, start: int, stop: int, first: int
) -> None:
    """Take rows whose history is in the batch itself, with the kernels that functions use."""
    out_of_line()
    plan = read(code, Plan)[0]
    run, steps = read(plan.run, blocks.Plan)
    arrays, origin = plan.inputs + plan.outputs, start - plan.history
    size = blocks.workspace(run, stop - origin, 1).end
    memory = allocate((blocks.ARRAYS + arrays) * WORD + size)
    if not memory:
        raise MemoryError
    set_word(memory, blocks.TICKS, word(batch, TICKS))
    copy_words(batch + DATA * WORD, memory + blocks.ARRAYS * WORD, arrays)
    space = blocks.workspace(run, stop - origin, memory + (blocks.ARRAYS + arrays) * WORD)
    width = _width(plan, first)
    bundle = blocks.Bundle(
        outer=0,
        inner=first,
        width=width,
        bounds=0,
        origin=origin,
        rows=stop - origin,
        out_origin=origin,
        out_first=plan.history,
        out_end=stop - origin,
        state=record + plan.state * WORD,
        state_stride=plan.lanes * WORD,
    )
    blocks.walk(run, steps, memory, space, bundle, plan.history, stop - origin)
    free(memory)

    for k in range(plan.outputs):
        last = record + (plan.last + k * plan.lanes) * WORD
        copy_words(_result(plan, batch, k, stop - 1, first), last, width)
    if plan.columns:  # nothing reads across the seam that this leaves
        set_word(record, OLDEST, word(record, ROWS))
        set_word(record, STALE, 1)
    for row in range(stop - plan.history, stop):
        _append(plan, journal, record, batch, row, first)


@inline
def _run_end(slots: int, start: int, rows: int) -> int:
    """The end of the rows from `start` on that have its slot."""
    stop = start + 1
    while stop < rows and word(slots, stop) == word(slots, start):
        stop += 1
    return stop


@inline
def _fetch_ring(plan: Plan, record: int) -> None:
    """Start to fetch where the next row goes, and the top of a window's stack."""
    ring = ring_of(plan, record)
    fetch(cell(plan, ring, first_input(plan), word(record, ROWS)))
    top = (word(record, OLDEST) & (ring[1] - 1)) * plan.stack_width * plan.lanes * WORD
    for k in range(plan.stack_width if plan.lanes > 1 else 1):
        fetch(cell(plan, ring, plan.stack, 0) + top + k * plan.lanes * WORD)


@inline
def _look_ahead(plan: Plan, arrays: int, slots: int, row: int, rows: int) -> None:
    """Start to fetch the records of later rows, and the rings of those that have arrived."""
    if row + 2 * _AHEAD >= rows:
        return
    record = record_of(plan, arrays, word(slots, row + 2 * _AHEAD), 0)
    fetch(record)
    fetch(record + plan.words // 2 * WORD)
    fetch(record + (plan.words - 1) * WORD)
    if plan.columns and word(slots, row + _AHEAD) >= 0:
        _fetch_ring(plan, record_of(plan, arrays, word(slots, row + _AHEAD), 0))


@inline
def _take(plan: Plan, arrays: int, batch: int, rows: int, only_slot: int) -> None:
    code, journal, slots = word(arrays, CODE), word(arrays, JOURNAL), word(batch, SLOTS)
    start = 0
    while start < rows:
        slot, stop = only_slot, rows
        if slots:
            _look_ahead(plan, arrays, slots, start, rows)
            slot, stop = word(slots, start), _run_end(slots, start, rows)
        singly = stop if stop - start < plan.shortest_run else start + plan.history
        for unit in range(plan.units if slot >= 0 else 0):
            record, first = record_of(plan, arrays, slot, unit), unit * plan.lanes
            if plan.columns and unit + _AHEAD < plan.units:
                _fetch_ring(plan, record_of(plan, arrays, slot, unit + _AHEAD))
            note(plan, journal, record)
            for row in range(start, singly):
                _append(plan, journal, record, batch, row, first)
                _compute(plan, code, record)
                for k in range(plan.outputs):
                    last = record + (plan.last + k * plan.lanes) * WORD
                    copy_words(last, _result(plan, batch, k, row, first), _width(plan, first))
            if singly < stop:
                _take_run(code, journal, record, batch, singly, stop, first)
        start = stop


@builder(*itertools.product((1, LANES), (False, True)))
def taker(lanes: int, has_ring: bool) -> int:
    """Compile the C function `take(arrays, batch, rows, only_slot)`.

    The turn must have begun, with a log that has room for each record that each row changes. It
    gives 0 if memory ran out.
    """

    def take(arrays: int, batch: int, rows: int, only_slot: int) -> int:
        keep_loops()
        plan = read(word(arrays, CODE), Plan)[0]
        known = Plan(lanes, plan.columns * has_ring, *plan[2:])  # constants, where they can be
        _take(known, arrays, batch, rows, only_slot)
        return 1

    return c_function(take, 4, (lanes, has_ring))
