"""Rings, and the journal with which a stream takes back its last *turn*: one update.

A record is copied to the log before a turn first changes it. The turn then writes only to rows of
the ring that the old record does not use. If there are too few, it goes on in a new ring, and the
old one is *retired*: it is freed when the next turn begins.
"""

from fastema._jit.compile import inline
from fastema._jit.memory import WORD, allocate, copy_words, free, set_word, word, write
from fastema._jit.primitives import keep_loops
from fastema._online.layout import (
    KEPT,
    OLDEST,
    PACKED,
    RING,
    ROOM,
    ROWS,
    STALE,
    TURN,
    Plan,
    cell,
    first_input,
)

# The words of the journal.
NUMBER = 0  # of the turn
TOKEN = 1  # which the caller must show to undo it, or 0
LOG = 2  # its address. An entry is a record's address, then its words
LOG_END = 3
RETIRED = 4  # the first of a linked list of rings
KEYS = 5  # their number before the turn
JOURNAL_WORDS = 6

_LINK = 2 * WORD  # bytes before a ring: its allocation's address, and the next in that list
_NOTHING_KEPT = 2**62
_LEAST_ROOM = 8


@inline
def free_ring(ring: int) -> None:
    if ring:
        free(word(ring, -2))


@inline
def begin(journal: int, token: int, log: int, keys: int) -> None:
    """Start a turn. The one before can no longer be undone."""
    ring = word(journal, RETIRED)
    while ring:
        ring, done = word(ring, -1), ring
        free_ring(done)
    set_word(journal, NUMBER, word(journal, NUMBER) + 1)
    write(journal + TOKEN * WORD, (token, log, log, 0, keys))  # up to KEYS


@inline
def note(plan: Plan, journal: int, record: int) -> None:
    """Call this before changing a record."""
    if plan.columns and word(record, TURN) == word(journal, NUMBER):
        return
    entry = word(journal, LOG_END)
    set_word(entry, 0, record)
    copy_words(record, entry + WORD, plan.words)
    set_word(journal, LOG_END, entry + (plan.words + 1) * WORD)
    if plan.columns:
        set_word(record, TURN, word(journal, NUMBER))
        set_word(record, KEPT, word(record, OLDEST))


@inline
def undo(plan: Plan, journal: int) -> None:
    """Put back each record as it was before this turn."""
    entry = word(journal, LOG_END)
    while entry > word(journal, LOG):
        entry -= (plan.words + 1) * WORD
        record = word(entry, 0)
        if plan.columns and word(record, RING) != word(entry + WORD, RING):
            free_ring(word(record, RING))
        copy_words(entry + WORD, record, plan.words)
    for place, value in (TOKEN, 0), (LOG_END, entry), (RETIRED, 0):
        set_word(journal, place, value)


@inline
def new_ring(plan: Plan, rows: int) -> tuple[int, int]:
    """A ring with a quarter more room than these rows, so that it is seldom replaced."""
    room = _LEAST_ROOM
    while room < rows + rows // 4:
        room *= 2
    row_bytes = plan.lanes * WORD  # and its alignment
    memory = allocate(_LINK + (plan.columns * room + 1) * row_bytes)
    if not memory:
        raise MemoryError
    ring = (memory + _LINK + row_bytes - 1) & -row_bytes
    set_word(ring, -2, memory)
    return ring, room


@inline
def _replace_ring(plan: Plan, journal: int, record: int, more: int) -> None:
    keep_loops()
    oldest, rows, packed = word(record, OLDEST), word(record, ROWS), word(record, PACKED)
    old, new = (word(record, RING), word(record, ROOM)), new_ring(plan, rows + more - oldest)
    given = first_input(plan) + plan.inputs
    for column in range(given + plan.skips_gaps):
        start, stop = (oldest, rows) if column < given else (max(packed - plan.history, 0), packed)
        for row in range(start, stop):
            copy_words(cell(plan, old, column, row), cell(plan, new, column, row), plan.lanes)
    if word(record, KEPT) == _NOTHING_KEPT:
        free_ring(old[0])
    elif old[0]:
        set_word(old[0], -1, word(journal, RETIRED))
        set_word(journal, RETIRED, old[0])
    for place, value in (RING, new[0]), (ROOM, new[1]), (KEPT, _NOTHING_KEPT), (STALE, 1):
        set_word(record, place, value)


@inline
def make_room(plan: Plan, journal: int, record: int, more: int) -> None:
    """See that a noted record's ring has room for some more rows, and not far too much.

    It also keeps the row before the oldest, which a sorted list has yet to take out.
    """
    rows, room = word(record, ROWS) + more, word(record, ROOM)
    crowded = rows - min(word(record, KEPT), word(record, OLDEST)) >= room
    if crowded or room > 8 * max(rows - word(record, OLDEST), _LEAST_ROOM):
        _replace_ring(plan, journal, record, more)
