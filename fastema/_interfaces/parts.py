"""A part of the data, as Dask sees it: one chunk."""

import math
from collections.abc import Hashable

import numpy as np

from fastema._data.arrays import Array, Cube, result_dtype
from fastema._data.keys import Keys
from fastema._data.rows import Rows
from fastema._data.times import Times
from fastema._describe.definitions import Request
from fastema._describe.operators import Operator
from fastema._engine.carry import Carry
from fastema._engine.evaluate import arrange
from fastema._engine.execute import Batch, execute


def as_matrix(array: Array, axis: int) -> Array:
    """An array as (rows, series), so that series have the same numbers in every part."""
    moved = np.moveaxis(array, axis, 0) if axis else array
    return moved.reshape(len(moved), math.prod(moved.shape[1:]))


def from_matrix(matrix: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Undo `as_matrix`. Any further axes come last."""
    moved = matrix.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :], *matrix.shape[2:])
    return np.moveaxis(moved, 0, axis) if axis else moved


class Part:
    """Matrices of inputs, arranged by keys whose labels can be compared with another part's."""

    def __init__(
        self, request: Request, inputs: list[Array], keys: Keys | None, times: Times | None
    ) -> None:
        self._x, self._starts = inputs[0], request.starts.values if request.starts else None
        keys = keys and keys.trimmed()
        self.labels: list[Hashable] = [None] if keys is None else keys.listed()
        self.order = arrange(request, len(self._x), keys, times)
        self.clock = self.order.times and self.order.times.clock
        self.is_empty = not (self._x.size and self.labels)
        if not self.is_empty:
            self._cube = Cube.of(self._x, 0)
            self._batch = Batch.of(tuple(map(self._cube.view, inputs)), self.order)

    def __len__(self) -> int:
        return len(self._x)

    @property
    def rows(self) -> Rows:
        return self._batch.rows

    def fresh(self, operator: Operator) -> Carry:
        """The carry for its keys, if they are all new."""
        return Carry.fresh(operator, self.rows, self._starts)

    def blank(self, operator: Operator) -> list[Array]:
        """The results of a part that is empty."""
        return [np.full(self._x.shape, np.nan, result_dtype(self._x)) for _ in operator.outputs]

    def execute(
        self, operator: Operator, carry: Carry, later: Rows | None = None
    ) -> tuple[list[Array], Carry | None]:
        """A matrix for each output, and the next carry."""
        x, cube = self._x, self._cube
        results = [cube.empty(x, result_dtype(x), 1)[..., 0] for _ in operator.outputs]
        after = execute(operator, self._batch, tuple(map(cube.view, results)), carry, later)
        return results, after
