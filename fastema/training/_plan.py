"""Sorts a set of arrays into a few fused calls, once for as long as their forms stay the same."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from fastema._jit.memory import WORD
from fastema._threads import helpers_for, share
from fastema.training import _copying, _memory
from fastema.training._kernels import CHUNK, KINDS, LINE, kernel
from fastema.training._memory import Array, Layout

_KERNEL_DEVICE = "cpu"


class Plan:
    """How to update some items, each of which is one array from every column.

    Parameters
    ----------
    rule : int
        One of the kernels' rules.
    columns : lists of Layout
        Shadows and variables, or velocities, x and gradients. All but the last are written.
    items : positions in the columns
    """

    def __init__(self, rule: int, columns: Sequence[Sequence[Layout]], items: Iterable[int]):
        self._rule = rule
        self._staged: list[int] = []
        self._remote: dict[tuple[str, tuple[str, ...]], list[int]] = defaultdict(list)
        direct: dict[tuple[str, ...], list[int]] = defaultdict(list)
        items = [i for i in items if columns[0][i].size]
        for i in items:
            row = [column[i] for column in columns]
            dtypes = tuple(layout.dtype for layout in row)
            if row[0].device != _KERNEL_DEVICE:
                self._remote[row[0].device, dtypes].append(i)
            elif all(map(_is_readable, row)):
                direct[dtypes].append(i)
            else:
                self._staged.append(i)
        self._calls = [_Call(rule, columns, group) for group in direct.values()]

    def run(
        self, columns: Sequence[Sequence[Array]], addresses: np.ndarray, decay: float, gain: float
    ) -> None:
        """Update arrays that have the planned layouts and lie at `addresses[column, item]`.

        The caller has to `announce` that.
        """
        for call in self._calls:
            call.run(addresses, decay, gain)
        for i in self._staged:
            _stage(self._rule, [column[i] for column in columns], decay, gain)
        for group in self._remote.values():
            from fastema.training import _device

            _device.update(self._rule, [[c[i] for i in group] for c in columns], decay, gain)


class _Call:
    """One kernel call, for items of the same dtypes."""

    def __init__(self, rule: int, columns: Sequence[Sequence[Layout]], items: list[int]):
        rows = [[column[i] for column in columns] for i in items]
        self._kernel = kernel(rule, tuple(KINDS[layout.dtype] for layout in rows[0]))
        self._items = np.array(items)
        self._starts = np.cumsum([0] + [row[0].size for row in rows], dtype=np.int64)
        self._tasks = -(-int(self._starts[-1]) // CHUNK)
        merged = [_axes(row) for row in rows]
        self._axes = np.ones((len(rows), 1 + len(columns), max(map(len, merged))), np.int64)
        for table, axes in zip(self._axes, merged, strict=True):
            table.T[: len(axes)] = axes

    def run(self, addresses: np.ndarray, decay: float, gain: float) -> None:
        ours = addresses.take(self._items, axis=1)
        threads = 1 + helpers_for(self._tasks)
        stretches = _stretches(self._tasks, threads).copy()
        tables = self._starts, self._axes, ours
        share(self._kernel, threads, stretches, threads, *tables, decay, gain)


@functools.lru_cache(maxsize=64)
def _stretches(tasks: int, threads: int) -> np.ndarray:
    """Return a counter for each thread's stretch of the tasks, each in a cache line of its own."""
    edges = np.arange(threads + 1) * tasks // threads
    counters = np.zeros((threads, LINE // WORD), np.int64)
    counters[:, 0], counters[:, 1] = edges[:-1], edges[1:]
    return counters


def _axes(row: Sequence[Layout]) -> list[list[int]]:
    """Return [length, *strides] for each axis, innermost first, merging those that can be."""
    merged: list[list[int]] = []
    for axis in row[0].order:
        length, strides = row[0].shape[axis], [layout.strides[axis] for layout in row]
        if merged and strides == [merged[-1][0] * stride for stride in merged[-1][1:]]:
            merged[-1][0] *= length
        else:
            merged.append([length, *strides])
    return merged or [[1] * (1 + len(row))]


def _is_readable(layout: Layout) -> bool:
    return layout.device == "cpu" and layout.dtype in KINDS and not layout.negated


def _stage(rule: int, row: list[Array], decay: float, gain: float) -> None:
    """Update one item through copies of the arrays that a kernel cannot read where they are."""
    row, staged = list(map(_memory.local, row)), []
    for array, layout in zip(row, map(_memory.layout_of, row), strict=True):
        dtype = layout.dtype if layout.dtype in KINDS else "float64"
        staged.append(array if _is_readable(layout) else _copying.clone(array, dtype, "cpu"))
    columns = [[_memory.layout_of(array)] for array in staged]
    _Call(rule, columns, [0]).run(_memory.survey(staged)[1][:, None], decay, gain)
    for array, result in zip(row[:-1], staged, strict=False):
        if array is not result:
            _copying.copy([array], [result])
