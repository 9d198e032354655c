"""Numbering keys, and sorting rows by those numbers in linear time."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from fastema._kernels.jit import build, inline

_INTEGERS = types.int64[::1]


@inline
def _find(words: Any, row: int, table: Any, firsts: Any) -> int:
    """The slot that holds this row's key, or the empty one where it belongs."""
    mixed = np.uint64(0)
    for k in range(words.shape[1]):
        mixed = (mixed ^ np.uint64(words[row, k])) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    slot = np.int64((mixed * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(24))
    while True:
        slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            return slot
        same = True
        for k in range(words.shape[1]):
            same &= words[row, k] == words[firsts[table[slot]], k]
        if same:
            return slot


def _number(words: Any, codes: Any, firsts: Any) -> int:
    table, keys = np.full(4096, -1), 0
    for row in range(len(words)):
        slot = _find(words, row, table, firsts)
        code = table[slot]
        if code < 0:
            code = table[slot] = keys
            firsts[keys] = row
            keys += 1
            if 4 * keys > len(table):
                table = np.full(4 * len(table), -1)
                for key in range(keys):
                    table[_find(words, firsts[key], table, firsts)] = key
        codes[row] = code
    return keys


@functools.cache
def numberer(word: np.dtype[Any]) -> Callable[..., int]:
    """Compile `number(words, codes, firsts) -> keys`, where each row of `words` is one key.

    Keys are numbered as they first appear, and `firsts` receives the rows where they do.
    """
    words = types.Array(numba.from_dtype(word), 2, "C", readonly=True)
    return build(_number, words, _INTEGERS, _INTEGERS)


def _place(codes: Any, edges: Any, places: Any) -> None:
    for code in codes:
        edges[code + 3] += 1
    for k in range(1, len(edges)):
        edges[k] += edges[k - 1]
    for row, code in enumerate(codes):
        places[row] = edges[code + 2]
        edges[code + 2] += 1


@functools.cache
def placer() -> Callable[..., None]:
    """Compile `place(codes, edges, places)`, a stable counting sort of codes from -1 up.

    `places` receives where each row goes. `edges` is zeros, three more than there are keys; key k
    then takes places `edges[k + 1]` to `edges[k + 2]`.
    """
    return build(_place, types.Array(types.int64, 1, "C", readonly=True), _INTEGERS, _INTEGERS)
