"""The compiled table from key to slot: open addressing with linear probing.

Slots are dense. Each has a *code*: an integer key itself, or for any other key its hash, moved out
of the integers' range. So integer keys need no Python object.
"""

import numpy as np

from fastema._jit.compile import inline
from fastema._jit.memory import WORD, copy_words, fetch, set_word, small_integers_at, word
from fastema._jit.objects import are_equal, hash_of, integer_of, type_of
from fastema._jit.primitives import keep_loops
from fastema._online.journal import free_ring
from fastema._online.layout import CODES, COUNT, INDEX, MASK, OBJECTS, RING, Plan, record_of

LIMIT = 2**62  # of the magnitude of an integer that is its own code
ABSENT = -1

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@inline
def _home(code: int, mask: int) -> int:
    """Fibonacci hashing: the product's top bits, which spread consecutive integers evenly."""
    top = np.int64(np.uint64(code) * _MIXER >> np.uint64(33))
    return top * (mask + 1) >> 31  # type: ignore[return-value]


@inline
def _entry(arrays: int, place: int) -> int:
    return np.int64(small_integers_at(word(arrays, INDEX), place + 1)[np.uint64(place)])  # type: ignore[return-value]


@inline
def code_of(key: int, integer_type: int) -> int:
    """The code of a Python object."""
    if type_of(key) == integer_type:
        value, fits = integer_of(key)
        if fits and -LIMIT <= value < LIMIT:
            return value
    return hash_of(key) % LIMIT + LIMIT


@inline
def find(arrays: int, code: int, key: int, same_type: bool) -> int:
    """A key's slot, or ABSENT. Comparing text only with its `same_type` runs no Python code."""
    mask = word(arrays, MASK)
    place = _home(code, mask)
    while _entry(arrays, place) != ABSENT:
        slot, place = _entry(arrays, place), (place + 1) & mask
        if word(word(arrays, CODES), slot) != code:
            continue
        if code < LIMIT:
            return slot
        held = word(word(arrays, OBJECTS), 2 * slot)
        comparable = not same_type or type_of(held) == type_of(key)
        if held == key or (comparable and are_equal(held, key)):
            return slot
    return ABSENT


@inline
def look_ahead(arrays: int, far: int, near: int) -> None:
    """Start to fetch the index entry for one code, and the slot for one whose entry has arrived."""
    mask = word(arrays, MASK)
    fetch(word(arrays, INDEX) + 4 * _home(far, mask))
    slot = _entry(arrays, _home(near, mask))
    fetch(word(arrays, CODES) + slot * WORD)
    if near >= LIMIT:
        fetch(word(arrays, OBJECTS) + 2 * slot * WORD)


@inline
def _place_of(arrays: int, slot: int) -> int:
    mask = word(arrays, MASK)
    place = _home(word(word(arrays, CODES), slot), mask)
    while _entry(arrays, place) != slot:
        place = (place + 1) & mask
    return place


@inline
def _point(arrays: int, place: int, slot: int) -> None:
    small_integers_at(word(arrays, INDEX), place + 1)[place] = slot


def enter(arrays: int, stop: int) -> bool:
    """Add the slots up to `stop`, whose codes are in place. Return whether any codes are equal."""
    keep_loops()
    mask, codes, repeats = word(arrays, MASK), word(arrays, CODES), False
    for slot in range(word(arrays, COUNT), stop):
        fetch(word(arrays, INDEX) + 4 * _home(word(codes, min(slot + 16, stop - 1)), mask))
        place = _home(word(codes, slot), mask)
        while _entry(arrays, place) != ABSENT:
            repeats |= word(codes, _entry(arrays, place)) == word(codes, slot)
            place = (place + 1) & mask
        _point(arrays, place, slot)
    set_word(arrays, COUNT, stop)
    return repeats


@inline
def remove(plan: Plan, arrays: int, slot: int) -> None:
    """Forget a slot. The last one moves into its place."""
    mask, codes, last = word(arrays, MASK), word(arrays, CODES), word(arrays, COUNT) - 1

    # Later entries of the same cluster move back, so that no search stops early at the hole.
    hole = _place_of(arrays, slot)
    place = (hole + 1) & mask
    while _entry(arrays, place) != ABSENT:
        other = _entry(arrays, place)
        if (place - _home(word(codes, other), mask)) & mask >= (place - hole) & mask:
            _point(arrays, hole, other)
            hole = place
        place = (place + 1) & mask
    _point(arrays, hole, ABSENT)

    for unit in range(plan.units if plan.columns else 0):
        free_ring(word(record_of(plan, arrays, slot, unit), RING))
    if slot < last:
        _point(arrays, _place_of(arrays, last), slot)
        set_word(codes, slot, word(codes, last))
        records = record_of(plan, arrays, last, 0), record_of(plan, arrays, slot, 0)
        copy_words(*records, plan.units * plan.words)
        for column in range(2):  # a swap, so that each object keeps its count of references
            objects = word(arrays, OBJECTS) + column * WORD
            moved, dropped = word(objects, 2 * last), word(objects, 2 * slot)
            set_word(objects, 2 * slot, moved)
            set_word(objects, 2 * last, dropped)
    set_word(arrays, COUNT, last)
