"""The compiled loop over tasks. It is compiled once, for all operators and arrays."""

from typing import NamedTuple

from numba import types

from fastema._engine.blocks import (
    BOUNDARIES,
    BOUNDS,
    CODE,
    ENTERING,
    OUT_BOUNDS,
    Bundle,
    Entering,
    Plan,
    Workspace,
    walk,
    workspace,
)
from fastema._jit.compile import Compiled, build, builder, inline
from fastema._jit.memory import (
    ADDRESS,
    ADDRESSES,
    WORD,
    allocate,
    as_int,
    claim,
    free,
    read,
    word,
    write,
)
from fastema._jit.primitives import keep_loops

_OWN, _BY_PIECE = int(Entering.OWN), int(Entering.BY_PIECE)


class _Task(NamedTuple):
    low: int  # its first series
    series: int
    offset: int  # of its piece, from the first row to compute
    rows: int  # of the inputs, for all keys
    out_rows: int


class _States(NamedTuple):
    """A matrix of words with a row for each field."""

    address: int
    field_step: int
    column_step: int


@inline
def _copy(source: _States, target: _States, fields: int, columns: int) -> None:
    for i in range(fields):
        for j in range(columns):
            value = word(source.address, i * source.field_step + j * source.column_step)
            write(target.address + (i * target.field_step + j * target.column_step) * WORD, value)


@inline
def _extent(bounds: int, key: int, rows: int) -> tuple[int, int]:
    """Where a key's rows start, and how many it has."""
    if not bounds:
        return 0, rows
    return word(bounds, key), word(bounds, key + 1) - word(bounds, key)


@inline
def _run_band(
    plan: Plan, steps: int, arguments: int, space: Workspace, task: _Task, start: int, stop: int
) -> None:
    """Give each series of a task its turn. Rows are counted from the first to compute."""
    matrix, inner = divmod(task.low, plan.inners)
    key, outer = divmod(matrix, plan.outers)
    done = 0
    while done < task.series:
        bounds = word(arguments, BOUNDS)
        origin, rows = _extent(bounds, key, task.rows)
        out_origin, out_rows = _extent(word(arguments, OUT_BOUNDS), key, task.out_rows)
        neighbours = task.series - done if plan.by_key else plan.inners - inner
        series = min(plan.lanes, task.series - done, neighbours)
        if plan.by_key:  # keys that share a vector are padded to the longest
            for other in range(key + 1, key + series):
                rows = out_rows = max(rows, _extent(bounds, other, 0)[1])

        # All rows here are the key's in the inputs, which start with any recent ones. Those from
        # `begin` to `limit` are computed; under a lag, the last ones wait for a later call.
        recent, waiting = rows - out_rows, max(plan.lag, 0)
        begin, limit = max(recent - waiting, 0), rows - waiting
        shift = recent - plan.lag  # row r's result goes to the key's row r - shift in the outputs
        out_first = max(begin + task.offset, shift)
        piece_end = begin + task.offset + plan.fold * min(plan.piece, rows)
        out_end = max(min(piece_end, limit), out_first)

        bundle = Bundle(
            outer=outer,
            inner=inner,
            width=series * plan.fold,
            bounds=bounds + key * WORD,
            origin=origin,
            rows=rows,
            out_origin=out_origin - shift,
            out_first=out_first,
            out_end=out_end,
            state=space.end + done * WORD,
            state_stride=task.series * plan.fold * WORD,
        )
        walk(plan, steps, arguments, space, bundle, begin + start, min(begin + stop, limit))

        done, inner = done + series, inner + series
        if inner >= plan.inners:
            inner, outer = 0, outer + 1
        if outer == plan.outers:
            outer, key = 0, key + (series if plan.by_key else 1)


@inline
def _run_task(
    plan: Plan, steps: int, arguments: int, space: Workspace, number: int, rows: int, out_rows: int
) -> None:
    piece, batch = divmod(number, (plan.series - 1) // plan.batch + 1)
    piece, low, folded = piece * plan.fold, batch * plan.batch, plan.fold > 1
    task = _Task(low, min(plan.batch, plan.series - low), piece * plan.piece, rows, out_rows)

    # The task's state has a column for each series, or if it is folded for each piece.
    columns, state_size = task.series * plan.fold, plan.fields * plan.series
    state = _States(space.end, columns, 1)
    entering = _States(word(arguments, ENTERING), 1, 0)
    if plan.entering >= _OWN:
        first = low + (piece * state_size if plan.entering == _BY_PIECE else 0)
        entering = _States(entering.address + first * WORD, plan.series, 0 if folded else 1)

    band = task.offset - plan.warm_up if folded else max(task.offset - plan.warm_up, 0)
    for phase in range(2):  # the warm-up, then the piece itself
        if phase == 0 or piece == 0:  # a series' first piece starts from the true state
            _copy(entering, state, plan.fields, task.series if phase else columns)
        limit = min(task.offset + phase * plan.piece, rows)
        while band < limit:
            _run_band(plan, steps, arguments, space, task, band, min(band + plan.band, limit))
            band = min(band + plan.band, limit)
        if word(arguments, BOUNDARIES):
            address = word(arguments, BOUNDARIES) + ((2 * piece + phase) * state_size + low) * WORD
            boundary = _States(address, plan.series, 2 * state_size if folded else 1)
            _copy(state, boundary, plan.fields, columns)


@inline
def _claim_apart(counter: int) -> int:
    """`claim`, from both ends in turn. The counter's third word is the first task.

    Threads that write to one fresh huge page together each have the system clear one.
    """
    turn, first, end = claim(counter), word(counter, 2), word(counter, 1)
    if turn < 0:
        return turn
    done, is_odd = divmod(turn - first, 2)
    return end - 1 - done if is_odd else first + done


def _drive(counter: int, arguments: int, rows: int, out_rows: int) -> int:
    keep_loops()
    plan, steps = read(word(arguments, CODE), Plan)
    states = plan.fields * plan.batch * plan.fold * WORD
    memory = allocate(workspace(plan, rows, 1).end + states)
    if not memory:
        raise MemoryError
    space = workspace(plan, rows, memory)
    shared = as_int(counter) != 0
    task = _claim_apart(counter) if shared else 0
    while task >= 0:
        _run_task(plan, steps, as_int(arguments), space, task, rows, out_rows)
        task = _claim_apart(counter) if shared else -1
    free(memory)
    return 1


@builder()
def driver() -> Compiled:
    """Compile `drive(counter, arguments, rows, out_rows)`. With no counter there is one task.

    Under `invoke`, it gives 0 if memory ran out.
    """
    arguments = ADDRESS, ADDRESSES, types.int64, types.int64
    return build(_drive, *arguments, _nrt=False)
