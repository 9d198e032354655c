"""Finds each series of new data among those that a forecast was made for."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fastema._containers import Unwrapped
from fastema._data.arrays import Array
from fastema._interfaces.stream.keys import identities

ABSENT = -1


def _places(known: Sequence[Hashable], wanted: Sequence[Hashable], what: str) -> Array:
    """Where each label is among those known, or `ABSENT`."""
    if known == wanted:
        return np.arange(len(known))
    places = {label: k for k, label in enumerate(known)}
    if len(places) < len(known):
        raise ValueError(f"x must have the forecast's {what} in the same order, as some repeat")
    if len(wanted) and places.keys().isdisjoint(wanted):
        raise ValueError(
            f"x must have some of the forecast's {what}, such as {known[:3]}, got {wanted[:3]}"
        )
    return np.array([places.get(label, ABSENT) for label in wanted], np.int64)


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
            return _places(known.labels, self.labels, "columns")
        count = math.prod(self.shape)
        if self.shape != known.shape and not count == math.prod(known.shape) == 1:
            raise ValueError(
                f"x must have the forecast's series, with rows of shape {known.shape}, "
                f"got rows of shape {self.shape}"
            )
        return np.arange(count)


def key_places(known: Array | None, wanted: Array | None) -> Array:
    """Equal keys match, whichever container or type brought them."""
    if known is None or wanted is None:
        return np.zeros(1, np.int64)
    return _places(identities(known)[0].tolist(), identities(wanted)[0].tolist(), "keys")
