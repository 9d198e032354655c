"""Numbering keys, sorting rows by those numbers in linear time, and moving rows."""

import itertools

import numba
import numpy as np
from numba import types

from fastema._data.arrays import Array
from fastema._jit.compile import Compiled, build, builder, inline
from fastema._jit.memory import ADDRESS, claim
from fastema._jit.primitives import keep_loops

_INTEGERS, _COUNTS = types.int64[::1], types.int64[:, ::1]
_CODES = types.Array(types.int64, 1, "C", readonly=True)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
WORDS = [np.dtype(f"u{size}") for size in (1, 2, 4, 8)]
_INDICES = [np.dtype(np.int32), np.dtype(np.int64)]

_DESCENDS, _KEYLESS, FIRST_KEY = range(3)  # the first columns of a counting sort's counts

MOVED = 2**15  # rows in one task of `mover`


@inline
def _find(words: Array, width: int, row: int, table: Array, firsts: Array) -> np.uint64:
    """The slot that holds this row's key, or the empty one where it belongs."""
    mixed = np.uint64(0)
    for k in range(width):
        mixed = (mixed ^ np.uint64(words[row, k])) * _MIXER
        mixed ^= mixed >> np.uint64(32)
    slot = (mixed * _MIXER) >> np.uint64(24)
    while True:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
        if table[slot] < 0:
            return slot
        other, same = np.uint64(firsts[np.uint64(table[slot])]), True
        for k in range(width):
            same &= words[row, k] == words[other, k]
        if same:
            return slot


@inline
def _fill(
    words: Array, table: Array, codes: Array, firsts: Array, start: int, keys: int
) -> tuple[int, int]:
    """Number rows from `start` until they end or `table` is crowded. Return the row and keys."""
    width = words.shape[1]
    for key in range(keys):
        table[_find(words, width, firsts[key], table, firsts)] = key
    crowded = len(table) // (4 if len(table) > 2**17 else 16)  # few collisions while that is cheap
    for row in range(max(start, 0), len(words)):
        slot = _find(words, width, row, table, firsts)
        if table[slot] < 0:
            if keys >= crowded:
                return row, keys
            table[slot], firsts[keys] = keys, row
            keys += 1
        codes[row] = table[slot]
    return len(words), keys


def _number(words: Array, codes: Array, firsts: Array) -> int:
    row, keys, size = 0, 0, 512
    while row < len(words):
        row, keys = _fill(words, np.full(size, -1), codes, firsts, row, keys)
        size *= 4
    return keys


@builder(*((word,) for word in WORDS))
def numberer(word: np.dtype) -> Compiled:
    """Compile `number(words, codes, firsts) -> keys`, where each row of `words` is one key.

    Keys are numbered as they first appear, and `firsts` receives the rows where they do.
    """
    words = types.Array(numba.from_dtype(word), 2, "C", readonly=True)
    return build(_number, words, _INTEGERS, _INTEGERS)


def _tally(counter: int, codes: Array, counts: Array, rows: int) -> None:
    keep_loops()
    piece = claim(counter)
    while piece >= 0:
        own, last, descends = counts[piece], codes[max(piece * rows - 1, 0)], False
        for code in codes[piece * rows : (piece + 1) * rows]:
            own[np.uint64(code + FIRST_KEY)] += 1
            descends, last = descends | (code < last), code
        own[_DESCENDS], piece = descends, claim(counter)


@builder()
def tallier() -> Compiled:
    """Compile `tally(counter, codes, counts, rows)`, the first pass of a counting sort.

    A task is a piece of that many rows. Its row of `counts`, which is zeros, receives whether any
    code is below the one before, and then how often each code from -1 up occurs.
    """
    return build(_tally, ADDRESS, _CODES, _COUNTS, types.int64, _nrt=False)


def _accumulate(counts: Array, bounds: Array) -> bool:
    keep_loops()
    total = 0
    for k in range(len(bounds)):
        column = _KEYLESS + k
        for piece in range(len(counts)):
            counts[piece, column], total = total, total + counts[piece, column]
        bounds[k] = total
    moves = bounds[0] > 0
    for piece in range(len(counts)):
        moves |= counts[piece, _DESCENDS] > 0
    return moves


@builder()
def accumulator() -> Compiled:
    """Compile `accumulate(counts, bounds)`, which turns each count into where its first row goes.

    `bounds` receives where each key starts, and the end. It returns whether any row has to move or
    has no key.
    """
    return build(_accumulate, _COUNTS, _INTEGERS, nogil=False, _nrt=False)


def _place(counter: int, codes: Array, starts: Array, rows: int, places: Array) -> None:
    keep_loops()
    piece = claim(counter)
    while piece >= 0:
        own, chosen, targets = starts[piece], codes[piece * rows :], places[piece * rows :]
        for row in range(min(rows, len(chosen))):
            code = np.uint64(chosen[row] + FIRST_KEY)
            targets[row] = own[code]
            own[code] += 1
        piece = claim(counter)


@builder(*((index,) for index in _INDICES))
def placer(index: np.dtype) -> Compiled:
    """Compile the last pass, `place(counter, codes, starts, rows, places)`."""
    places = numba.from_dtype(index)[::1]
    return build(_place, ADDRESS, _CODES, _COUNTS, types.int64, places, _nrt=False)


@builder(*itertools.product(_INDICES, WORDS, (False, True)))
def mover(index: np.dtype, dtype: np.dtype, back: bool) -> Compiled:
    """Compile `move(counter, places, rows, arranged)`, for arrays of shape (outer, rows, inner).

    It copies each row to its place, or `back` from there. A task is `MOVED` rows at an outer index.
    """

    def move(counter: int, places: Array, rows: Array, arranged: Array) -> None:
        keep_loops()
        pieces, inners = (len(places) - 1) // MOVED + 1, rows.shape[2]
        task = claim(counter)
        while task >= 0:
            start = task % pieces * MOVED
            here, there = rows[task // pieces, start:], arranged[task // pieces]
            chosen = places[start : start + MOVED]
            if inners == 1:
                for row in range(len(chosen)):
                    if back:
                        here[row, 0] = there[np.uint64(chosen[row]), 0]
                    else:
                        there[np.uint64(chosen[row]), 0] = here[row, 0]
            else:
                for row in range(len(chosen)):
                    for inner in range(inners):
                        if back:
                            here[row, inner] = there[np.uint64(chosen[row]), inner]
                        else:
                            there[np.uint64(chosen[row]), inner] = here[row, inner]
            task = claim(counter)

    element = numba.from_dtype(dtype)
    return build(
        move,
        ADDRESS,
        types.Array(numba.from_dtype(index), 1, "C", readonly=True),
        types.Array(element, 3, "A", readonly=not back),
        types.Array(element, 3, "A", readonly=back),
        variant=back,
        _nrt=False,
    )
