"""Where a stream keeps what, as compiled code sees it.

Each key has a slot, and each slot a *record* for each of its series, or for eight at a time as
lanes across. A record holds its last results and its stages' states. If the operator reads earlier
rows, the record also owns a *ring*: some columns of `room` vectors, where row r lies at r % room.
Signals that no one reads later pass through *cells*, a ring of two rows that all records share.
"""

from typing import NamedTuple

from fastema._jit.compile import inline
from fastema._jit.memory import WORD, copy_words, set_word, word

# The first words of a record. Rows are numbered from the first that it ever held.
ROWS = 0  # that it has taken in
TICK = 1  # the last one's time
SHORT_HEAD = 2
# The next ones, if it has a ring.
RING = 2  # its address, or 0
ROOM = 3
OLDEST = 4  # the first row that later results read
KEPT = 5  # the first row that undoing this turn would need
TURN = 6  # in which it last changed
STALE = 7  # 1 if the ring has only ticks and inputs, from which the rest is yet to be computed
PACKED = 8  # for an operator that skips gaps: the values present, which number its rows
LONG_HEAD = 9

# The words of `arrays`, which every compiled entry point gets. The first are arrays' addresses.
CODE = 0
JOURNAL = 1
RECORDS = 2
INDEX = 3  # a hash table of slots
CODES = 4  # for each slot, its key as an integer
OBJECTS = 5  # for each slot, its key as it is compared and as it is shown
MASK = 6  # one less than the size of the index
COUNT = 7  # of the keys

UNTIMED, WHOLE_TICKS, FLOAT_TICKS = range(3)


class Plan(NamedTuple):
    """The head of the code. The `Place` of each output follows, then each `Step`."""

    lanes: int  # these two come first, for `taker` to make constants of them
    columns: int  # of a ring, or 0
    series: int
    units: int  # records in a slot
    words: int  # in a record
    last: int  # the word of a record at which its last results start
    state: int
    inputs: int
    outputs: int
    steps: int
    times: int  # their kind. Column 0 holds them, if there are any, and the inputs come next
    lag: int
    history: int  # the rows before its own that a result reads, whatever their times
    skips_gaps: int  # then the column after the input has its values present
    stack: int  # the first of those that a step has as scratch space, or 0
    stack_width: int
    cells: int  # an address
    run: int  # the address of the engine's code for a run of one key's rows, or 0
    shortest_run: int  # that is worth it


class Place(NamedTuple):
    in_ring: int  # or else in the cells
    column: int
    delay: int


class Step(NamedTuple):
    """The places of its times, inputs and outputs follow."""

    kernel: int
    settings: int
    state: int  # the word of a record at which its state starts, or its memo
    has_memo: int
    scratch: int  # its first column in the ring
    before: int  # the rows of its results that later steps read
    size: int  # in bytes, with its places


PLAN_BYTES, PLACE_BYTES, STEP_BYTES = (len(kind._fields) * WORD for kind in (Plan, Place, Step))


@inline
def record_of(plan: Plan, arrays: int, slot: int, unit: int) -> int:
    return word(arrays, RECORDS) + (slot * plan.units + unit) * plan.words * WORD


@inline
def first_input(plan: Plan) -> int:
    return int(plan.times != UNTIMED)


@inline
def ring_of(plan: Plan, record: int) -> tuple[int, int]:
    """The address and the room of the ring that has a record's times and inputs."""
    return (word(record, RING), word(record, ROOM)) if plan.columns else (plan.cells, 2)


@inline
def cell(plan: Plan, ring: tuple[int, int], column: int, row: int) -> int:
    address, room = ring
    return address + (column * room + (row & (room - 1))) * plan.lanes * WORD


@inline
def width_of(plan: Plan, first: int) -> int:
    """The series of the record that starts with this one."""
    return 1 if plan.lanes == 1 else min(plan.lanes, plan.series - first)


@inline
def copy_rows(
    plan: Plan, record: int, column: int, rows: range, matrix: int, first: int, inward: bool
) -> None:
    """Copy between a ring and its series of the matrix of (rows, series) at an address."""
    ring, width, row = ring_of(plan, record), width_of(plan, first), rows.start
    while row < rows.stop:
        # One series lies in one stretch, up to the ring's end.
        count = min(rows.stop - row, ring[1] - (row & (ring[1] - 1))) if plan.series == 1 else 1
        inside = cell(plan, ring, column, row)
        outside = matrix + ((row - rows.start) * plan.series + first) * WORD
        copy_words(outside if inward else inside, inside if inward else outside, count * width)
        for lane in range(width, plan.lanes):
            set_word(inside, lane, 0)
        row += count
