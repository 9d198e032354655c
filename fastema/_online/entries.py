"""What Python calls. Each holds the GIL throughout, so it is done whole or not at all.

The *gate* lets single values and plain arrays in with no lock. It is shut while Python works on the
arrays.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from numba import types

from fastema._jit.compile import build, builder, c_function, inline
from fastema._jit.memory import (
    ADDRESS,
    ADDRESSES,
    WORD,
    as_int,
    fetch,
    floats_at,
    invoke,
    read,
    set_word,
    word,
    write,
)
from fastema._jit.objects import (
    OBJECT,
    float_of,
    integer_of,
    item_of,
    new_float,
    new_tuple,
    set_item,
    shared,
    type_of,
)
from fastema._jit.primitives import keep_loops
from fastema._online import journal, keys
from fastema._online.keys import ABSENT
from fastema._online.layout import (
    CODE,
    COUNT,
    FLOAT_TICKS,
    JOURNAL,
    ROWS,
    TICK,
    UNTIMED,
    WHOLE_TICKS,
    Plan,
    record_of,
)
from fastema._online.rows import DATA, TICKS


class Gate(NamedTuple):
    arrays: int  # or 0 while it is shut
    take: int  # the address of that routine
    log: int  # with room for one slot
    batch: int  # of one row, with cells of its own
    keyed: int
    plain_times: int  # whether numbers are times as they are
    none: int  # Python's objects
    float_type: int
    double_type: int
    int_type: int
    str_type: int


PREPARED, PEEK = 1, 2  # flags for `push`
INTEGERS, PLAIN, ANY = range(3)  # the keys to `encode`

_AHEAD = 8  # rows
_NO_CODE = -(2**63)
_NUMBER = types.int64
_FOUR = types.UniTuple(_NUMBER, 4)


@inline
def _is_late(plan: Plan, record: int, tick: int) -> bool:
    """`tick` is an address."""
    if not word(record, ROWS):
        return False
    if plan.times == FLOAT_TICKS:
        return read(tick, types.float64)[0] < read(record + TICK * WORD, types.float64)[0]
    return word(tick, 0) < word(record, TICK)


@inline
def _put_number(gate: Gate, item: int, target: int, whole: bool) -> bool:
    """Write an int, or unless it must be `whole` a float, and return whether it was one."""
    kind = type_of(item)
    if not whole and (kind == gate.float_type or kind == gate.double_type):
        write(target, float_of(item))
        return True
    if kind != gate.int_type:
        return False
    value, fits = integer_of(item)
    if whole:
        write(target, value)
    else:
        write(target, float(value))
    return fits


@inline
def _is_plain(gate: Gate, key: int) -> bool:
    return type_of(key) == gate.str_type or type_of(key) == gate.int_type


@inline
def _slot_of(gate: Gate, key: int) -> int:
    if not gate.keyed:
        return 0 if key == gate.none else ABSENT
    if not _is_plain(gate, key):
        return ABSENT
    return keys.find(gate.arrays, keys.code_of(key, gate.int_type), key, True)


@inline
def _put_time(gate: Gate, plan: Plan, slot: int, time: int, prepared: bool) -> bool:
    """Write a row's tick, and return whether its time needs no help and is not late."""
    if plan.times == UNTIMED:
        return time == gate.none
    cell, whole = word(gate.batch, TICKS), plan.times == WHOLE_TICKS
    if not ((prepared or gate.plain_times) and _put_number(gate, time, cell, whole)):
        return False
    finite = whole or math.isfinite(read(cell, types.float64)[0])
    return finite and not _is_late(plan, record_of(plan, gate.arrays, slot, 0), cell)


def _push(handle: int, arguments: int, count: int) -> int:
    """`push(x, time, key, token)` takes one row of one series, and returns its result.

    That is None if it needs Python's help. `handle` is an int: the gate's address plus flags. If
    the row is PREPARED, `time` is in ticks, and `x` and the result are tuples.
    """
    keep_loops()
    flags = integer_of(handle)[0]
    gate = read(flags & -WORD, Gate)[0]
    arrays = gate.arrays
    if not (arrays and count == 4):
        return shared(gate.none)
    x, time, key, token = read(arguments, _FOUR)[0]
    plan, batch, prepared = read(word(arrays, CODE), Plan)[0], gate.batch, bool(flags & PREPARED)
    slot = _slot_of(gate, key)
    if slot == ABSENT or not _put_time(gate, plan, slot, time, prepared):
        return shared(gate.none)
    for k in range(plan.inputs):
        if not _put_number(gate, item_of(x, k) if prepared else x, word(batch, DATA + k), False):
            return shared(gate.none)

    journal.begin(word(arrays, JOURNAL), token, gate.log, word(arrays, COUNT))
    taken = invoke(gate.take, arrays, batch, 1, slot)
    if flags & PEEK or not taken:
        journal.undo(plan, word(arrays, JOURNAL))
    results = floats_at(word(batch, DATA + plan.inputs), plan.outputs)
    if not (prepared and taken):
        return new_float(results[0]) if taken else shared(gate.none)
    items = new_tuple(plan.outputs)
    for k in range(plan.outputs):
        set_item(items, k, new_float(results[k]))
    return items


def _extend(address: int, batch: int, rows: int, token: int) -> bool:
    """Take a batch with no keys, if the gate is open."""
    gate = read(address, Gate)[0]
    if not gate.arrays:
        return False
    journal.begin(word(gate.arrays, JOURNAL), as_int(token), gate.log, 1)
    if not invoke(gate.take, gate.arrays, as_int(batch), rows, 0):
        raise MemoryError
    return True


def _begin(arrays: int) -> int:
    """Start a turn. Return its token, which is no object's address."""
    token = -1 - word(word(arrays, JOURNAL), journal.NUMBER)
    journal.begin(word(arrays, JOURNAL), token, 0, word(arrays, COUNT))
    return token


def _take(address: int, arrays: int, log: int, batch: int, rows: int) -> None:
    write(word(arrays, JOURNAL) + journal.LOG * WORD, (as_int(log), as_int(log)))  # and its end
    if not invoke(read(address, Gate)[0].take, arrays, as_int(batch), rows, 0):
        raise MemoryError


def _undo(arrays: int, token: int) -> bool:
    """Take back the last turn and the keys that it added, if this is its token."""
    keep_loops()
    plan, turn = read(word(arrays, CODE), Plan)[0], word(arrays, JOURNAL)
    if word(turn, journal.TOKEN) != token:
        return False
    journal.undo(plan, turn)
    while word(arrays, COUNT) > word(turn, journal.KEYS):
        keys.remove(plan, arrays, word(arrays, COUNT) - 1)
    return True


def _find_late(arrays: int, slots: int, ticks: int, rows: int, late: int) -> int:
    """Write the rows that are late to `late`, and return their number."""
    plan, found = read(word(arrays, CODE), Plan)[0], 0
    for row in range(rows):
        slot = word(slots, row)
        fetch(record_of(plan, arrays, word(slots, min(row + 2 * _AHEAD, rows - 1)), 0))
        record = record_of(plan, arrays, slot, 0)
        if slot >= 0 and _is_late(plan, record, as_int(ticks) + row * WORD):
            set_word(late, found, row)
            found += 1
    return found


def _encode(address: int, given: int, kind: int, codes: int, rows: int) -> None:
    """Write the codes of INTEGERS, or of ANY objects, or of those objects that are PLAIN."""
    gate = read(address, Gate)[0]
    for row in range(rows):
        key = word(given, row)
        if kind == INTEGERS:
            set_word(codes, row, key if -keys.LIMIT <= key < keys.LIMIT else _NO_CODE)
            continue
        fetch(word(given, min(row + 2 * _AHEAD, rows - 1)) + WORD)
        wanted = kind == ANY or _is_plain(gate, key)
        set_word(codes, row, keys.code_of(key, gate.int_type) if wanted else _NO_CODE)


def _find(arrays: int, given: int, codes: int, rows: int) -> int:
    """Put the slots of some keys in place of their codes, and return how many are absent."""
    absent = 0
    for row in range(rows):
        if row + 2 * _AHEAD < rows:
            keys.look_ahead(arrays, word(codes, row + 2 * _AHEAD), word(codes, row + _AHEAD))
        slot = keys.find(arrays, word(codes, row), word(given, row), False)
        set_word(codes, row, slot)
        absent += slot == ABSENT
    return absent


def _remove(arrays: int, slots: int, rows: int) -> None:
    """The slots must descend."""
    keep_loops()
    for row in range(rows):
        keys.remove(read(word(arrays, CODE), Plan)[0], arrays, word(slots, row))


def _entry(function: Callable[..., object], *arguments: types.Type) -> Callable[..., int]:
    return build(function, *arguments, nogil=False, _nrt=False).call


class Entries(NamedTuple):
    push: int  # the address of a C function for `builtin`
    extend: Callable[..., object]
    begin: Callable[..., int]
    take: Callable[..., object]
    undo: Callable[..., object]
    enter: Callable[..., object]
    remove: Callable[..., object]


@builder()
def entries() -> Entries:
    return Entries(
        push=c_function(_push, 3),
        extend=_entry(_extend, _NUMBER, ADDRESSES, _NUMBER, OBJECT),
        begin=_entry(_begin, _NUMBER),
        take=_entry(_take, _NUMBER, _NUMBER, ADDRESS, ADDRESSES, _NUMBER),
        undo=_entry(_undo, _NUMBER, _NUMBER),
        enter=_entry(keys.enter, _NUMBER, _NUMBER),
        remove=_entry(_remove, _NUMBER, ADDRESS, _NUMBER),
    )


@builder()
def late_finder() -> Callable[..., int]:
    return _entry(_find_late, _NUMBER, ADDRESS, ADDRESS, _NUMBER, ADDRESS)


@builder()
def finder() -> Callable[..., int]:
    return _entry(_find, _NUMBER, ADDRESS, ADDRESS, _NUMBER)


@builder()
def encoder() -> Callable[..., int]:
    return _entry(_encode, _NUMBER, ADDRESS, _NUMBER, ADDRESS, _NUMBER)
