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
    labels: Array  # distinct keys; records, if keys have several parts

    def used(self) -> Array:
        """The codes that have rows, ascending."""
        seen = np.zeros(len(self.labels) + 1, bool)
        seen[self.codes] = True
        return np.flatnonzero(seen[:-1])

    def listed(self) -> list[Any]:
        """The labels as plain, hashable values, equal for equal keys whatever held them."""
        parts = [list(p) if p.dtype.kind in "mM" else p.tolist() for p in parts_of(self.labels)]
        return parts[0] if self.labels.dtype.names is None else list(zip(*parts, strict=True))


def parts_of(labels: Array) -> list[Array]:
    """Labels as one array for each part of a key."""
    return [labels[name] for name in labels.dtype.names] if labels.dtype.names else [labels]


def joined(parts: list[Keys]) -> Keys:
    """The keys that several make together. A row that lacks any part has no key."""
    lengths = [len(part.codes) for part in parts]
    if len(set(lengths)) != 1:
        raise ValueError(f"by must have one or more parts of equal length, got lengths {lengths}")
    if len(parts) == 1:
        return parts[0]
    codes, columns = parts[0].codes, parts_of(parts[0].labels)
    for part in parts[1:]:
        size, present = max(len(part.labels), 1), (codes | part.codes) >= 0
        pairs = codes * size + part.codes
        codes, labels = _number_present(pairs, present)
        columns = [column[labels // size] for column in columns]
        columns += [column[labels % size] for column in parts_of(part.labels)]
    plain = [c.astype(object) if c.dtype.kind == "T" else c for c in columns]
    return Keys(codes, np.asarray(np.rec.fromarrays(plain)))


def keys_of(by: Any) -> Keys:
    """Number the keys of a one-dimensional array-like."""
    if isinstance(by, Keys):
        return by
    if isinstance(by, list | tuple):  # NumPy would make one key of 1 and "1", and rows of tuples
        by = np.fromiter(by, object, len(by))
    array, mask = unmasked(by, "by")
    if array.ndim == 0:
        raise TypeError(f"by must give a key for each row (names need a frame), got {by!r}")
    if array.ndim > 1:
        raise ValueError(f"by must have one dimension, got shape {array.shape}")
    return Keys(*(_number(array) if mask is False else _number_present(array, ~mask)))


def _number_present(array: Array, present: Array) -> tuple[Array, Array]:
    if present.all():
        return _number(array)
    codes = np.full(len(array), -1)
    codes[present], labels = _number(array[present])
    return codes, labels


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
