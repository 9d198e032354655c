"""From the keys that `by=` gives to numbered groups."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from fastema._engine.arrays import is_missing, unmasked
from fastema._engine.average import Array
from fastema._kernels.keys import numberer


class Keys(NamedTuple):
    """Row i has the key `labels[codes[i]]`, or none if its code is -1. A label may have no rows."""

    codes: Array  # int64
    labels: Any  # a sequence of distinct keys


def keys_of(by: Any) -> Keys:
    """Number the keys of a one-dimensional array-like."""
    if isinstance(by, Keys):
        return by
    if isinstance(
        by, list | tuple
    ):  # NumPy would turn 1 and "1" into one key, and tuples into rows
        by = np.fromiter(by, object, len(by))
    array, mask = unmasked(by, "by")
    if array.ndim == 0:
        raise TypeError(f"by must give a key for each row (names need a frame), got {by!r}")
    if array.ndim > 1:
        raise ValueError(f"by must have one dimension, got shape {array.shape}")
    codes, labels = _number(array)
    return Keys(codes if mask is False else np.where(mask, -1, codes), labels)


def _number(array: Array) -> tuple[Array, Array]:
    kind = array.dtype.kind
    if kind in "iu" and len(array):
        low, high = int(array.min()), int(array.max())
        if high - low < len(array) + 256 and high < 2**63:  # dense integers need no hashing
            codes = array.astype(np.int64, copy=False)
            return codes - low if low else codes, np.arange(high - low + 1) + low
    if kind in "biufmMSU" and array.itemsize > 0 and not (kind == "f" and array.itemsize > 8):
        plain = np.ascontiguousarray(array + 0 if kind == "f" else array)  # -0.0 + 0 is 0.0
        word = np.dtype(f"u{min(array.itemsize & -array.itemsize, 8)}")
        words = np.require(plain.view(word), requirements="A")
        codes, firsts = np.empty(len(array), np.int64), np.empty(len(array), np.int64)
        count = numberer(word)(words.reshape(-1, array.itemsize // word.itemsize), codes, firsts)
        labels = plain[firsts[:count]]
        missing = labels != labels
    else:
        numbers: defaultdict[Any, int] = defaultdict(lambda: len(numbers))
        try:
            codes = np.fromiter(map(numbers.__getitem__, array.tolist()), np.int64, len(array))
        except TypeError as error:
            raise TypeError(f"by must hold hashable keys, got {error}") from None
        labels = np.fromiter(numbers, object, len(numbers))
        missing = np.fromiter(map(is_missing, numbers), bool, len(numbers))
    if missing.any():
        return np.where(missing, -1, np.cumsum(~missing) - 1)[codes], labels[~missing]
    return codes, labels
