"""The compiled loop that takes rows into records."""

import itertools
import math

from numba import types

from fastema._engine import blocks
from fastema._jit.compile import builder, inline, routine
from fastema._jit.memory import (
    WORD,
    allocate,
    copy_words,
    fetch,
    free,
    invoke,
    read,
    set_word,
    word,
    write,
)
from fastema._jit.primitives import keep_loops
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
    copy_rows,
    first_input,
    record_of,
    ring_of,
    width_of,
)
from fastema._simd.vectors import LANES

# The words of a batch. The addresses of its inputs follow, then those of its outputs, which are all
# float64 matrices of (rows, series) in C order.
SLOTS = 0  # for each row, or -1 to leave it out. With no address, all have the same
TICKS = 1
DATA = 2

_AHEAD = 8  # rows


@inline
def _append(plan: Plan, record: int, batch: int, row: int, count: int, first: int) -> None:
    """Put rows of a batch in the ring, which has room, for the series from `first` on."""
    number, ring = word(record, ROWS), ring_of(plan, record)
    for k in range(count if plan.times else 0):
        tick = word(word(batch, TICKS), row + k)
        for lane in range(plan.lanes):
            set_word(cell(plan, ring, 0, number + k - 1), lane, word(record, TICK))
            set_word(cell(plan, ring, 0, number + k), lane, tick)
        set_word(record, TICK, tick)
    for k in range(plan.inputs):
        matrix = word(batch, DATA + k) + row * plan.series * WORD
        rows = range(number, number + count)
        copy_rows(plan, record, first_input(plan) + k, rows, matrix, first, True)
    set_word(record, ROWS, number + count)


@inline
def _rebuild(code: int, record: int, row: int) -> None:
    """Compute again what the steps keep of the rows before this one."""
    keep_loops()
    plan = read(code, Plan)[0]
    address, start = code + PLAN_BYTES + plan.outputs * PLACE_BYTES, word(record, OLDEST)
    for _ in range(plan.steps):
        step = read(address, Step)[0]
        if step.has_memo:
            low = start if plan.times else 0
            write(record + step.state * WORD, (low, low, low))
        for earlier in range(max(row - step.before, 0), row):
            invoke(step.kernel, code, address, record, earlier)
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
        invoke(step.kernel, code, address, record, row)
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
def _run_end(slots: int, start: int, rows: int) -> int:
    """The end of the rows from `start` on that have its slot."""
    stop = start + 1
    while stop < rows and word(slots, stop) == word(slots, start):
        stop += 1
    return stop


@inline
def _joins(plan: Plan) -> bool:
    """Whether the first rows of a run are copied to join the ring's, or else taken singly."""
    return plan.columns > 0 and plan.units == 1 and not plan.times


@inline
def _join(plan: Plan, record: int, source: int, column: int, held: int, target: int) -> None:
    """Copy the last rows that the ring holds, and after them `history` rows from `source`."""
    end = word(record, ROWS)
    copy_rows(plan, record, column, range(end - held, end), target, 0, False)
    copy_words(source, target + held * plan.series * WORD, plan.history * plan.series)


@inline
def _compute_run(plan: Plan, record: int, batch: int, start: int, stop: int, first: int) -> None:
    """Compute one key's rows with the kernels that functions use, but for any taken singly."""
    (run, steps), arrays = read(plan.run, blocks.Plan), plan.inputs + plan.outputs
    joined_bytes = 2 * plan.history * plan.series * WORD * _joins(plan)
    head_bytes = (blocks.ARRAYS + arrays) * WORD
    size = blocks.workspace(run, stop - start, 1).end
    arguments = allocate(head_bytes + plan.inputs * joined_bytes + size)
    if not arguments:
        raise MemoryError
    joined = arguments + head_bytes
    space = blocks.workspace(run, stop - start, joined + plan.inputs * joined_bytes)
    set_word(arguments, blocks.TICKS, word(batch, TICKS))

    # The head has `held` rows of the ring before it, and the rest has the head. This is a loop so
    # that `walk` is compiled once.
    for is_head in (True, False):
        copy_words(batch + DATA * WORD, arguments + blocks.ARRAYS * WORD, arrays)
        origin, held, rows = start, plan.history, stop - start
        if is_head:
            if not _joins(plan):
                continue
            held = min(plan.history, word(record, ROWS) - word(record, OLDEST))
            origin, rows = 0, held + plan.history
            for k in range(plan.inputs):
                source = word(batch, DATA + k) + start * plan.series * WORD
                _join(plan, record, source, k, held, joined + k * joined_bytes)
                set_word(arguments, blocks.ARRAYS + k, joined + k * joined_bytes)
        bundle = blocks.Bundle(
            outer=0,
            inner=first,
            width=width_of(plan, first),
            bounds=0,
            origin=origin,
            rows=rows,
            out_origin=start - held if is_head else start,
            out_first=held,
            out_end=rows,
            state=record + plan.state * WORD,
            state_stride=plan.lanes * WORD,
        )
        blocks.walk(run, steps, arguments, space, bundle, held, rows)
    free(arguments)


@inline
def _take_run(
    code: int, journal: int, record: int, batch: int, start: int, stop: int, first: int
) -> None:
    keep_loops()
    plan = read(code, Plan)[0]
    _compute_run(plan, record, batch, start, stop, first)
    for k in range(plan.outputs):
        last = record + (plan.last + k * plan.lanes) * WORD
        copy_words(_result(plan, batch, k, stop - 1, first), last, width_of(plan, first))
    if plan.columns:  # nothing reads across the seam that this leaves
        set_word(record, OLDEST, word(record, ROWS))
        set_word(record, STALE, 1)
        make_room(plan, journal, record, plan.history)
    _append(plan, record, batch, stop - plan.history, plan.history, first)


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
        is_long = stop - start >= plan.shortest_run
        singly = stop if not is_long else start if _joins(plan) else start + plan.history
        for unit in range(plan.units if slot >= 0 else 0):
            record, first = record_of(plan, arrays, slot, unit), unit * plan.lanes
            if plan.columns and unit + _AHEAD < plan.units:
                _fetch_ring(plan, record_of(plan, arrays, slot, unit + _AHEAD))
            note(plan, journal, record)
            for row in range(start, singly):
                if plan.columns:
                    make_room(plan, journal, record, 1)
                _append(plan, record, batch, row, 1, first)
                _compute(plan, code, record)
                for k in range(plan.outputs):
                    last = record + (plan.last + k * plan.lanes) * WORD
                    copy_words(last, _result(plan, batch, k, row, first), width_of(plan, first))
            if is_long:
                _take_run(code, journal, record, batch, start, stop, first)
        start = stop


@builder(*itertools.product((1, LANES), (False, True)))
def taker(lanes: int, has_ring: bool) -> int:
    """Compile `take(arrays, batch, rows, only_slot)`.

    The turn must have begun, with a log that has room for each record that each row changes. It
    gives 0 if memory ran out.
    """

    def take(arrays: int, batch: int, rows: int, only_slot: int) -> int:
        keep_loops()
        plan = read(word(arrays, CODE), Plan)[0]
        known = Plan(lanes, plan.columns * has_ring, *plan[2:])  # constants, where they can be
        _take(known, arrays, batch, rows, only_slot)
        return 1

    return routine(take, 4, (lanes, has_ring))
