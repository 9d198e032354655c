"""Arguments as keys of a cache, so that a call that was checked once need not be checked again."""

from datetime import timedelta
from numbers import Number
from types import NoneType
from typing import NamedTuple

import numpy as np

# Not tensors, which can change, nor tuples, where (1, True) would pass for (1, 1).
_IMMUTABLE = (NoneType, Number, np.bool_, str, bytes, range, timedelta)
_LONGEST = 512  # items, so that the cache stays small


class _Sequence(NamedTuple):
    kind: type
    items: tuple[object, ...]
    kinds: tuple[type, ...]


class _Vector(NamedTuple):
    dtype: np.dtype
    data: bytes


def frozen(value: object) -> object:
    """A short list, tuple or vector as what it holds now. Anything else stays as it is."""
    if (type(value) is list or type(value) is tuple) and len(value) <= _LONGEST:
        return _Sequence(type(value), tuple(value), tuple(map(type, value)))
    if (
        type(value) is np.ndarray
        and value.ndim == 1
        and value.dtype.kind in "fiu"
        and len(value) <= _LONGEST
    ):
        return _Vector(value.dtype, value.tobytes())
    return value


def thawed(key: object) -> object:
    """Undo `frozen`. It is a `TypeError` if the key could change, or stand for another value."""
    if isinstance(key, _Vector):
        return np.frombuffer(key.data, key.dtype)
    if isinstance(key, _Sequence):
        return key.kind(map(thawed, key.items))
    if not isinstance(key, _IMMUTABLE):
        raise TypeError
    return key
