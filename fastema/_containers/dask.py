"""The adapter for Dask: it checks what it can at once, and leaves the rest to a graph of tasks."""

import functools
import importlib
import itertools
import math
import operator
from dataclasses import replace
from typing import Any, NamedTuple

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


class _Column(NamedTuple):
    """`by`, a part of it or `times`, cut like the time axis."""

    whole: Any
    meta: Any  # with no rows
    chunks: list[Any]  # as the arguments of tasks


def _column(name: str, given: Any, sizes: tuple[Any, ...]) -> _Column:
    lazy, rows = is_dask_collection(given), sum(sizes)
    if lazy:
        whole = da.asarray(given)
    elif name == "by":  # read once, so that tasks carry only numbers
        whole = np.ma.masked_less(read_keys(given).codes, 0, copy=True)
    else:
        ticks, clock = read_times(given)
        whole = Times(ticks.copy(), clock)  # the caller may change them later
    shape = whole.ticks.shape if isinstance(whole, Times) else whole.shape
    if len(shape) != 1:
        raise ValueError(f"{name} must have one dimension, got shape {shape}")
    if math.isnan(rows + shape[0]):
        if not lazy or whole.numblocks != (len(sizes),):
            raise ValueError(
                f"{name} must be a Dask array with the {len(sizes)} chunks of x's time axis while "
                "their sizes are unknown; or call compute_chunk_sizes() on each first"
            )
    elif shape[0] != rows:
        raise ValueError(f"{name} must have one entry for each of the {rows} rows, got {shape[0]}")
    elif lazy:  # Dask does not rechunk an empty array
        whole = whole.rechunk((sizes,)) if rows else da.from_array(whole._meta, (sizes,))
    if lazy:
        return _Column(whole, whole._meta, [*map(TaskRef, whole.__dask_keys__())])

    def cut(start: int, stop: int) -> Any:
        if isinstance(whole, Times):
            return Times(whole.ticks[start:stop], whole.clock)
        return whole[start:stop]

    ends = itertools.accumulate(sizes, initial=0)
    return _Column(whole, cut(0, 0), [*itertools.starmap(cut, itertools.pairwise(ends))])


def _array(request: Request, x: Any, axis: int, by: Any, times: Any) -> Any:
    sizes, starts = x.chunks[axis], starts_of(request, x.shape, axis)
    absent = _Column(None, None, [None] * len(sizes))
    several = type(by) in (list, tuple) and any(map(is_dask_collection, by))
    parts = [_column("by", part, sizes) for part in (by if several else [by]) if part is not None]
    clock = absent if times is None else _column("times", times, sizes)
    request = replace(request, init=None, init_given=None)
    meta = apply(request, x._meta, axis, [part.meta for part in parts] or None, clock.meta)

    job, inputs = Job.of(request, axis), [x, clock.whole, *(part.whole for part in parts)]
    name = f"fastema-{tokenize(job, starts, inputs)}"
    graph, swept, blocks = Graph(name), (0,) * request.sweep, x.__dask_keys__()
    keys = [List(*row) for row in zip(*(part.chunks for part in parts), strict=True)]
    for block in np.ndindex(*x.numblocks[:axis], 1, *x.numblocks[axis + 1 :]):
        if starts is not None:
            job = Job.of(replace(request, init=starts[_region(x, block, axis)]), axis)
        run = [(*block[:axis], k, *block[axis + 1 :]) for k in range(len(sizes))]
        values = [TaskRef(functools.reduce(operator.getitem, at, blocks)) for at in run]
        chunks = list(zip(values, keys or absent.chunks, clock.chunks, strict=True))
        graph.average(job, [(name, *at, *swept) for at in run], chunks, sizes)

    layers = HighLevelGraph.from_collections(
        name, graph.tasks, [*filter(is_dask_collection, inputs)]
    )
    chunks = x.chunks + ((len(request.values),),) * request.sweep
    if not hasattr(x, "expr"):
        return da.Array(layers, name, chunks, meta=meta)
    from dask.array._array_expr._collection import from_graph  # under array query planning

    results = [key for key in graph.tasks if key[0] == name]
    return from_graph(dict(layers), meta, chunks, results, "fastema")


def _region(x: Any, block: tuple[int, ...], axis: int) -> tuple[slice, ...]:
    """The series that a block holds."""
    return tuple(
        slice(None) if k == axis else slice(sum(sizes[:at]), sum(sizes[: at + 1]))
        for k, (sizes, at) in enumerate(zip(x.chunks, block, strict=True))
    )
