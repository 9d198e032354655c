"""The rows of several keys, laid key after key."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastema._data.arrays import FLOAT64, Array
from fastema._data.times import Times


def as_matrix(array: Array, axis: int) -> Array:
    """An array as (rows, series), with its series in the C order of one row."""
    moved = np.moveaxis(array, axis, 0) if axis else array
    return moved.reshape(len(moved), math.prod(moved.shape[1:]))


def from_matrix(matrix: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Undo `as_matrix`, for any number of rows. Any further axes come last."""
    moved = matrix.reshape(len(matrix), *shape[:axis], *shape[axis + 1 :], *matrix.shape[2:])
    return np.rollaxis(moved, 0, axis + 1) if axis else moved  # `moveaxis` takes far longer


def ranges(starts: Array, lengths: Array) -> Array:
    """The numbers of several ranges, one after the other."""
    ends = lengths.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) + (starts + lengths - ends).repeat(lengths)


def bounds_of(lengths: Array) -> Array:
    bounds = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=bounds[1:])
    return bounds


class Rows(NamedTuple):
    """Key k has rows `bounds[k]` to `bounds[k + 1]`, in time order. Earlier rows have no key."""

    inputs: tuple[Array, ...]  # each of shape (outer, rows, inner)
    bounds: Array
    times: Times | None

    @property
    def keys(self) -> int:
        return len(self.bounds) - 1

    @property
    def series(self) -> int:
        """For each key."""
        return self.inputs[0].shape[0] * self.inputs[0].shape[2]

    @property
    def lengths(self) -> Array:
        return self.bounds[1:] - self.bounds[:-1]

    def cut(self, starts: Array, lengths: Array) -> "Rows":
        """A float64 copy with a key for each range of rows."""
        single = len(starts) == 1  # a slice is quicker, but does not copy
        rows = slice(starts[0], starts[0] + lengths[0]) if single else ranges(starts, lengths)
        return Rows(
            tuple(x[:, rows].astype(FLOAT64, copy=single) for x in self.inputs),
            bounds_of(lengths),
            self.times and Times(self.times.ticks[rows].copy(), self.times.clock),
        )

    def span(self, start: int, stop: int) -> "Rows":
        """Some rows of the only key, as they are."""
        times = self.times and Times(self.times.ticks[start:stop], self.times.clock)
        inputs = tuple(x[:, start:stop] for x in self.inputs)
        return Rows(inputs, np.array([0, stop - start]), times)

    def shaped_like(self, other: "Rows") -> "Rows":
        """The same series, on the outer and inner axes of `other`."""
        outer, _, inner = other.inputs[0].shape
        turned = (x.swapaxes(0, 1).reshape(x.shape[1], outer, inner) for x in self.inputs)
        return self._replace(inputs=tuple(x.swapaxes(0, 1) for x in turned))

    def select(self, keys: Array) -> "Rows":
        return self.cut(self.bounds[keys], self.lengths[keys])

    def followed_by(self, later: "Rows") -> "Rows":
        """Each key's rows here, then its rows in `later`."""
        if self.bounds[0] == self.bounds[-1]:
            return later
        both = concatenate([self, later])
        if self.keys != 1:
            both = both.select(np.arange(both.keys).reshape(2, -1).T.ravel())
        return both._replace(bounds=both.bounds[::2].copy())


def concatenate(parts: Sequence[Rows]) -> Rows:
    """The keys of all parts in turn, as float64 in the shape of the last."""
    outer, _, inner = parts[-1].inputs[0].shape
    bounds = bounds_of(np.concatenate([part.lengths for part in parts]))
    inputs = tuple(np.empty((outer, bounds[-1], inner)) for _ in parts[-1].inputs)
    stop = 0
    for part in parts:
        start, stop = stop, stop + part.bounds[-1] - part.bounds[0]
        for whole, x in zip(inputs, part.shaped_like(parts[-1]).inputs, strict=True):
            whole[:, start:stop] = x[:, part.bounds[0] :]
    times = parts[-1].times
    if times is not None:
        ticks = [part.times.ticks[part.bounds[0] :] for part in parts if part.times]
        times = Times(np.concatenate(ticks), times.clock)
    return Rows(inputs, bounds, times)
