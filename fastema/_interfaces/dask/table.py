"""Carries by key, in a table that never changes, as the tasks of a Dask graph need."""

import itertools
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from fastema._engine.carry import Carry, concatenate

Labels = list[Hashable]


class _Level(NamedTuple):
    places: dict[Hashable, int]  # in the order of the carry's keys
    carry: Carry


def _level(labels: Labels, carry: Carry) -> _Level:
    return _Level(dict(zip(labels, itertools.count())), carry)


def _merged(older: _Level, newer: _Level) -> _Level:
    kept = [label for label in older.places if label not in newer.places]
    if not kept:
        return newer
    carry = older.carry
    if len(kept) < len(older.places):
        carry = carry.select(np.array([older.places[label] for label in kept]))
    return _level([*kept, *newer.places], concatenate([carry, newer.carry]))


class Table(NamedTuple):
    """A log-structured merge tree: levels from old and large to new and small.

    An update makes a new table, which shares most of its memory with the old one. It costs, on
    average, time for its own keys and the logarithm of the others.
    """

    levels: tuple[_Level, ...] = ()

    def get(self, labels: Labels, fresh: Carry) -> Carry:
        """The carry for these keys. Those that are new get theirs from `fresh`."""
        newest = self.levels[-1] if self.levels else None
        if newest and len(newest.places) == len(labels) and list(newest.places) == labels:
            return newest.carry
        parts, found, missing = [], [], np.arange(len(labels))
        for places, carry in reversed(self.levels):
            wanted = map(labels.__getitem__, missing.tolist())
            at = np.fromiter(map(places.get, wanted, itertools.repeat(-1)), np.int64, len(missing))
            if at.max(initial=-1) >= 0:
                parts.append(carry.select(at[at >= 0]))
                found.append(missing[at >= 0])
                missing = missing[at < 0]
        if len(missing):
            parts.append(fresh.select(missing))
            found.append(missing)
        if len(parts) == 1:
            return parts[0]
        return concatenate(parts).select(np.concatenate(found).argsort())

    def updated(self, labels: Labels, carry: Carry) -> "Table":
        levels, newest = list(self.levels), _level(labels, carry)
        while levels and len(levels[-1].places) < 2 * len(newest.places):
            newest = _merged(levels.pop(), newest)
        return Table((*levels, newest))
