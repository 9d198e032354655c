"""From the keys that `by=` gives to numbered groups."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from fastema import _threads
from fastema._data.arrays import Array, is_missing, unmasked
from fastema._data.key_kernels import numberer

_SAMPLE = 4096  # rows


class Keys(NamedTuple):
    """Row i has the key `labels[codes[i]]`, or none if its code is -1. A label may have no rows."""

    codes: Array  # int64
    labels: Array  # distinct keys; records, if keys have several parts

    def used(self) -> Array:
        """The codes that have rows, ascending."""
        seen = np.zeros(len(self.labels) + 1, bool)
        seen[self.codes] = True
        return np.flatnonzero(seen[:-1])

    def trimmed(self) -> "Keys":
        """The same keys, less the labels that have no rows."""
        used = self.used()
        if len(used) == len(self.labels):
            return self
        codes = np.full(len(self.labels) + 1, -1)
        codes[used] = np.arange(len(used))
        return Keys(codes[self.codes], self.labels[used])

    def listed(self) -> list[Hashable]:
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


class _Column(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> Self: ...


C = TypeVar("C", bound=_Column)


def in_pieces(number: Callable[[C], tuple[Array, Array]], column: C) -> Keys:
    """Share out `number`, which hashes rows without the GIL and codes keys as they first appear.

    The codes are those of one call. It pays if the keys are few, as the pieces' must be merged.
    """
    count = min(_threads.get_num_threads(), len(column) // 2**17)
    if count < 2 or len(number(column[:_SAMPLE])[1]) > 0.9 * _SAMPLE:
        return Keys(*number(column))
    cuts = [slice(len(column) * k // count, len(column) * (k + 1) // count) for k in range(count)]
    pieces: list[tuple[Array, Array]] = [(np.empty(0), np.empty(0))] * count
    _threads.each(lambda k: pieces.__setitem__(k, number(column[cuts[k]])), count)
    merged, labels = _hashed(np.concatenate([labels for _, labels in pieces]))
    tables = np.split(merged, np.cumsum([len(labels) for _, labels in pieces]))
    codes = np.empty(len(column), np.int64)

    def recode(k: int) -> None:
        np.take(np.append(tables[k], -1), pieces[k][0], out=codes[cuts[k]], mode="wrap")

    _threads.each(recode, count)
    return Keys(codes, labels)


def keys_of(by: object) -> Keys:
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
    return Keys(*(_number(array) if mask is None else _number_present(array, ~mask)))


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
            low = 0 if 0 < low <= high - low else low  # a few unused labels save a pass
            codes = array.astype(np.int64, copy=False)
            return codes - low if low else codes, np.arange(high - low + 1) + low
    return _hashed(array) if kind in "OTV" else in_pieces(_hashed, array)


def _hashed(array: Array) -> tuple[Array, Array]:
    """Number keys as they first appear."""
    kind = array.dtype.kind
    if kind in "biufmMSU" and array.itemsize > 0 and not (kind == "f" and array.itemsize > 8):
        plain = array + 0 if kind == "f" else array  # -0.0 + 0 is 0.0
        codes, firsts = _by_bits(plain)
        labels = plain[firsts]
        missing = labels != labels
    elif kind == "O" and len(array) > 2 * _SAMPLE and _shares_objects(array):
        codes, firsts = _by_bits(np.frombuffer(array.tobytes(), np.uintp))  # by their addresses
        merged, labels = _hashed(array[firsts])
        return merged[codes], labels
    else:
        numbers: defaultdict[Hashable, int] = defaultdict(itertools.count().__next__)
        try:
            codes = np.fromiter(map(numbers.__getitem__, array.tolist()), np.int64, len(array))
        except TypeError as error:
            raise TypeError(f"by must hold hashable keys, got {error}") from None
        labels = np.fromiter(numbers, object, len(numbers))
        missing = np.fromiter(map(is_missing, numbers), bool, len(numbers))
    if missing.any():
        return np.where(missing, -1, np.cumsum(~missing) - 1)[codes], labels[~missing]
    return codes, labels


def _shares_objects(array: Array) -> bool:
    """Whether rows with equal keys seem to hold the same object, as after reading a file."""
    return len(set(map(id, array[:_SAMPLE]))) < 0.9 * _SAMPLE


def _by_bits(array: Array) -> tuple[Array, Array]:
    """Number items by their bytes. Return the codes, and the first row with each."""
    word = np.dtype(f"u{min(array.itemsize & -array.itemsize, 8)}")
    words = np.require(np.ascontiguousarray(array).view(word), requirements="A")
    codes, firsts = np.empty(len(array), np.int64), np.empty(len(array), np.int64)
    count = numberer(word).call(words.reshape(-1, array.itemsize // word.itemsize), codes, firsts)
    return codes, firsts[:count]
