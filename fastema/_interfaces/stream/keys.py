"""From the keys that users give to the slots of a store."""

import datetime
import numbers
from collections.abc import Hashable, Iterable

import numpy as np

from fastema._containers.base import lists_columns, read_keys
from fastema._data.arrays import Array, is_missing
from fastema._data.keys import Keys, keys_of
from fastema._online.keys import LIMIT
from fastema._online.store import Store

_PLAIN = {str, int}


def objects(items: Iterable[object], count: int = -1) -> Array:
    return np.fromiter(items, object, count)


def shown(key: Hashable) -> Hashable:
    """A key in Python's own types, wherever those can hold it."""
    if type(key) is tuple:
        return tuple(map(shown, key))
    if isinstance(key, datetime.datetime | datetime.timedelta) and hasattr(key, "asm8"):  # pandas'
        if not getattr(key, "tzinfo", None):
            return shown(key.asm8)
        return key if key.nanosecond else key.to_pydatetime()  # type: ignore[union-attr]
    if isinstance(key, np.datetime64 | np.timedelta64):
        coarse = key.astype(f"{key.dtype.char}8[us]") if isinstance(key.item(), int) else key
        return coarse.item() if coarse == key and not isinstance(coarse.item(), int) else key
    return key.item() if isinstance(key, np.generic) else key


def compared(key: Hashable) -> Hashable:
    """What a `shown` key is compared by. Equal numbers are one key, as are a day and its start."""
    if type(key) in _PLAIN:
        return key
    if isinstance(key, tuple):
        return tuple(None if is_missing(part) else compared(part) for part in key)
    if isinstance(key, np.datetime64 | np.timedelta64):
        return key.astype(f"{key.dtype.char}8[ns]")
    if type(key) is datetime.date:
        return datetime.datetime(key.year, key.month, key.day)
    if isinstance(key, numbers.Number) and not isinstance(key, complex) and abs(key) < LIMIT:  # type: ignore[arg-type]
        return int(key) if int(key) == key else key  # type: ignore[call-overload]
    return key


def identities(labels: Array) -> tuple[Array, Array | None]:
    """Distinct labels as a store takes them: how each is compared, and how it is shown."""
    if labels.dtype.kind in "iu" and (
        not len(labels) or -LIMIT <= labels.min() <= labels.max() < LIMIT
    ):
        return labels, None
    listed = Keys(np.empty(0), labels).listed()
    if set(map(type, listed)) <= _PLAIN:
        return labels if labels.dtype == object else objects(listed, len(listed)), None
    as_shown = objects(map(shown, listed), len(listed))
    return objects(map(compared, as_shown), len(listed)), as_shown


def _slots_of_labels(store: Store, labels: Array, add: bool) -> Array:
    keys, as_shown = identities(labels)
    slots, absent = store.find(keys)
    if absent and add:
        new = np.flatnonzero(slots < 0)
        if as_shown is None:
            slots[new] = store.add(keys[new])
        else:  # labels that differ may be one key
            codes, distinct = keys_of(keys[new])
            firsts = np.unique(codes, return_index=True)[1]
            slots[new] = store.add(distinct, as_shown[new][firsts])[codes]
    return slots


def _as_it_is(by: object) -> Array | None:
    """Keys that the store can look up row by row, as an array."""
    if type(by) is list and not lists_columns(by):
        return objects(by, len(by))
    dtype = getattr(by, "dtype", None)
    plain = (
        isinstance(dtype, np.dtype) and dtype.kind in "iO" and not isinstance(by, np.ma.MaskedArray)
    )
    return np.asarray(by) if plain and np.ndim(by) == 1 else None  # type: ignore[arg-type]


def slots_of(store: Store, by: object, add: bool = True) -> Array:
    """Each row's slot, or -1 if it has no key; or unless new ones are added, an unknown key."""
    column = _as_it_is(by)
    if column is None:
        codes, labels = read_keys(by).trimmed()
        return np.append(_slots_of_labels(store, labels, add), -1)[codes]
    slots, absent = store.find(column, plain_only=True)
    if absent:
        others = np.flatnonzero(slots < 0)
        slots[others] = slots_of(store, keys_of(column[others]), add)
    return slots
