"""Finds each series of new data among those that a forecast was made for."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fastema._containers import Unwrapped
from fastema._containers.base import key_names
from fastema._data.arrays import Array
from fastema._interfaces.stream.keys import identities

ABSENT = -1


def _places(known: Sequence[Hashable], wanted: Sequence[Hashable]) -> Array:
    """Where each label is among those known, or `ABSENT`."""
    if known == wanted:
        return np.arange(len(known))
    places = {label: k for k, label in enumerate(known)}
    return np.array([places.get(label, ABSENT) for label in wanted], np.int64)


def _column_places(known: list[Hashable], wanted: list[Hashable]) -> Array:
    if known != wanted:  # a NaN label would not equal itself
        known, wanted = (
            [None if isinstance(v, float) and math.isnan(v) else v for v in labels]
            for labels in (known, wanted)
        )
    if known != wanted and len(set(known)) < len(known):
        raise ValueError("x must have the forecast's columns in the same order, as some repeat")
    if wanted and set(known).isdisjoint(wanted):
        raise ValueError(
            f"x must have some of the forecast's columns, such as {known[:3]}, got {wanted[:3]}"
        )
    return _places(known, wanted)


class Columns(NamedTuple):
    """The series that one row of some data has."""

    shape: tuple[int, ...]
    labels: list[Hashable] | None

    @classmethod
    def of(cls, data: Unwrapped) -> "Columns":
        shape = data.values.shape
        return cls(shape[: data.axis] + shape[data.axis + 1 :], data.labels)

    def places_in(self, known: "Columns") -> Array:
        """By label if both have labels, and else by position."""
        if self.labels is not None and known.labels is not None:
            return _column_places(known.labels, self.labels)
        count = math.prod(self.shape)
        if self.shape != known.shape and not count == math.prod(known.shape) == 1:
            raise ValueError(
                f"x must have the forecast's series, with rows of shape {known.shape}, "
                f"got rows of shape {self.shape}"
            )
        return np.arange(count)


def _kind(key: Hashable) -> Hashable:
    if isinstance(key, tuple):
        return tuple(map(_kind, key))
    return float if isinstance(key, int) else type(key)


def _is_shuffled(names: list[Hashable], known: list[Hashable]) -> bool:
    """Whether these are the same distinct names in another order."""
    return names != known and {*names} == {*known} and len(names) == len(known) == len({*known})


class Groups(NamedTuple):
    """The keys that some data has."""

    keys: Array
    names: list[Hashable]  # of each part of a key, or None

    @classmethod
    def of(cls, data: Unwrapped, used: Array) -> "Groups | None":
        """`used` flags the keys that have rows."""
        return data.by and cls(data.by.labels[used], key_names(data.arguments.by))

    def places_in(self, known: "Groups") -> Array:
        """Equal keys match, whichever container or type brought them. Parts match by name."""
        old, new = (identities(groups.keys)[0].tolist() for groups in (known, self))
        if _is_shuffled(self.names, known.names):
            order = [*map(self.names.index, known.names)]
            new = [tuple(key[k] for k in order) for key in new]
        places = _places(old, new)
        # All keys may be new, but those of another type can only be a mistake.
        if (
            old
            and new
            and places.max() == ABSENT
            and {*map(_kind, old)}.isdisjoint(map(_kind, new))
        ):
            raise ValueError(
                f"by must give keys of the forecast's type, such as {known.keys[:3].tolist()}, "
                f"got {self.keys[:3].tolist()}"
            )
        return places
