"""The adapter for Dask: it checks what it can at once, and leaves the rest to a graph of tasks."""

import importlib
import itertools
import math
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from dask.base import DaskMethodsMixin, is_dask_collection, tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, TaskRef

from fastema._chunks.graph import Graph, Job
from fastema._containers import apply
from fastema._containers.base import Unwrapped, read_keys, read_times
from fastema._engine.arrays import time_axis
from fastema._engine.average import Array, Request
from fastema._engine.evaluate import starts_of
from fastema._engine.keys import Keys
from fastema._engine.times import Times
from fastema._kernels.convolution import convolve
from fastema._kernels.exponential import ema

LAZY = (DaskMethodsMixin,)


def numbers(data: Any, name: str) -> Array:
    raise TypeError(f"{name} must have its values in memory, got a lazy {type(data).__name__}")


def keys(by: Any) -> Keys:
    return read_keys(by.compute())


def times(data: Any) -> Times:
    return read_times(data.compute())


def unwrap(x: Any, axis: Any, by: Any, times: Any, volume: Any, timed: bool) -> Unwrapped:
    raise TypeError(
        f"x must be a Dask array, Series or DataFrame, got a {type(x).__name__}; group with by="
    )


def defer(request: Request, x: Any, axis: Any, by: Any, times: Any, volume: Any) -> Any:
    """A lazy object of the same kind, with the same chunks."""
    # Of the three averages, only those that slide a window have an argument of that name.
    windowed = request.members if request.name == "window" and not request.timed else ()
    if any(average.chained or average.kernel in (ema, convolve) for average in windowed):
        raise TypeError(
            f"x must have its values in memory for the chart family, got a lazy {type(x).__name__}"
            "; compute it first, or use ema, sma or wma, which stay lazy"
        )
    if isinstance(x, da.Array):
        return _array(request, x, time_axis(axis, x.ndim), by, times)
    if not hasattr(type(x), "to_dask_array"):
        return unwrap(x, axis, by, times, volume, request.timed)
    frames = importlib.import_module("fastema._containers.dask_frames")  # it needs pandas
    return frames.defer(request, x, axis, by, times)


class _Column:
    """`by`, a part of it or `times`, cut like the time axis."""

    def __init__(self, name: str, given: Any, sizes: tuple[float, ...]) -> None:
        lazy = is_dask_collection(given)
        self.lazy = [da.asarray(given)] if lazy else []
        self.whole = self.lazy[0] if lazy else _plain(name, given)
        shape = self.whole.ticks.shape if isinstance(self.whole, Times) else self.whole.shape
        if len(shape) != 1:
            raise ValueError(f"{name} must have one dimension, got shape {shape}")
        rows = sum(sizes)
        if math.isnan(rows + shape[0]):
            if not lazy or self.whole.npartitions != len(sizes):
                raise ValueError(
                    f"{name} must be a Dask array with the {len(sizes)} chunks of x's time axis "
                    "while their sizes are unknown; or call compute_chunk_sizes() on each first"
                )
        elif shape[0] != rows:
            raise ValueError(
                f"{name} must have one entry for each of the {rows} rows, got {shape[0]}"
            )
        elif lazy:
            self.whole = self.lazy[0] = self.whole.rechunk((sizes,))

        if lazy:
            self.meta = self.whole._meta
            self.chunks = [*map(TaskRef, self.whole.__dask_keys__())]
        else:
            cuts = itertools.pairwise(itertools.accumulate((0, *sizes), initial=0))
            self.meta, *self.chunks = (self._slice(slice(*cut)) for cut in cuts)

    def _slice(self, rows: slice) -> Any:
        whole = self.whole
        return Times(whole.ticks[rows], whole.clock) if isinstance(whole, Times) else whole[rows]


def _plain(name: str, given: Any) -> Any:
    """Read a column that is in memory once, so that tasks carry only numbers."""
    return read_times(given) if name == "times" else np.ma.masked_less(read_keys(given).codes, 0)


def _array(request: Request, x: Any, axis: int, by: Any, times: Any) -> Any:
    sizes = x.chunks[axis]
    several = type(by) in (list, tuple) and any(map(is_dask_collection, by))
    parts = [_Column("by", part, sizes) for part in (by if several else [by]) if part is not None]
    clock = [] if times is None else [_Column("times", times, sizes)]
    starts = starts_of(request, x.shape, axis)
    request = replace(request, init=None, init_given=None)
    metas = [part.meta for part in parts] or None, clock[0].meta if clock else None
    meta = apply(request, x._meta, axis, *metas)

    job = Job.of(request, axis)
    name = "fastema-" + tokenize(
        job, x, starts, [column.whole for column in parts], [column.whole for column in clock]
    )
    graph, swept = Graph(name), (0,) * request.sweep
    by_chunks = [List(*row) for row in zip(*(part.chunks for part in parts), strict=True)]
    columns = by_chunks or [None] * len(sizes), clock[0].chunks if clock else [None] * len(sizes)
    for block in np.ndindex(*x.numblocks[:axis], 1, *x.numblocks[axis + 1 :]):
        if starts is not None:
            job = Job.of(replace(request, init=starts[_region(x, block, axis)]), axis)
        run = [(*block[:axis], k, *block[axis + 1 :]) for k in range(len(sizes))]
        chunks = list(zip((TaskRef((x.name, *at)) for at in run), *columns, strict=True))
        graph.average(job, [(name, *at, *swept) for at in run], chunks, sizes)

    inputs = [x, *(array for column in parts + clock for array in column.lazy)]
    layers = HighLevelGraph.from_collections(name, graph.tasks, inputs)
    return da.Array(layers, name, x.chunks + ((len(request.values),),) * request.sweep, meta=meta)


def _region(x: Any, block: tuple[int, ...], axis: int) -> tuple[slice, ...]:
    """The series that a block holds."""
    return tuple(
        slice(None) if k == axis else slice(sum(sizes[:at]), sum(sizes[: at + 1]))
        for k, (sizes, at) in enumerate(zip(x.chunks, block, strict=True))
    )
