"""Operators on Dask arrays."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import dask.array as da
import numpy as np
from dask.base import is_dask_collection, tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, TaskRef

from fastema._containers import Arguments
from fastema._containers.base import further_shape, is_listed, read_keys, read_numbers, read_times
from fastema._data.arrays import Array, time_axis
from fastema._data.order import check_length
from fastema._data.times import Times
from fastema._describe.definitions import Request
from fastema._engine.evaluate import starts_of
from fastema._interfaces.call import apply
from fastema._interfaces.dask.graph import Graph
from fastema._interfaces.dask.steps import HEAD, TAIL, Call, reach_of


class _Column(NamedTuple):
    """`by`, a part of it or `times`, cut like the time axis."""

    whole: da.Array | Array | Times | None
    meta: object  # with no rows
    chunks: Sequence[object]  # as the arguments of tasks


def _column(name: str, given: object, sizes: tuple[int, ...]) -> _Column:
    """Arrays in memory are copied, as the caller may change them before the result is computed."""
    lazy, rows = is_dask_collection(given), sum(sizes)
    if lazy:
        whole = da.asarray(given)
    elif name == "by":  # read once, so that tasks carry only numbers
        whole = np.ma.masked_less(read_keys(given).codes, 0, copy=True)
    else:
        ticks, clock = read_times(given)
        whole = Times(ticks.copy(), clock)
    shape = whole.ticks.shape if isinstance(whole, Times) else whole.shape
    if len(shape) != 1:
        raise ValueError(f"{name} must have one dimension, got shape {shape}")
    if not math.isnan(rows + shape[0]):
        check_length(name, shape[0], rows)
    if lazy or math.isnan(rows):
        whole = _rechunked(name, whole, (sizes,))
        return _Column(whole, whole._meta, [*map(TaskRef, whole.__dask_keys__())])

    def cut(start: int, stop: int) -> object:
        if isinstance(whole, Times):
            return Times(whole.ticks[start:stop], whole.clock)
        return whole[start:stop]

    ends = itertools.accumulate(sizes, initial=0)
    return _Column(whole, cut(0, 0), [*itertools.starmap(cut, itertools.pairwise(ends))])


def _unknown_sizes(name: str) -> ValueError:
    return ValueError(
        f"{name} must be a Dask array with the same chunks as x while their sizes are unknown; or "
        "call compute_chunk_sizes() on each first"
    )


def _rechunked(name: str, array: da.Array, chunks: tuple[tuple[int, ...], ...]) -> da.Array:
    size = math.prod(map(sum, chunks))
    if not is_dask_collection(array) or math.isnan(size + array.size):
        if getattr(array, "numblocks", None) != tuple(map(len, chunks)):
            raise _unknown_sizes(name)
        return array
    if not size:  # Dask does not rechunk an empty array
        return da.from_array(np.empty(array.shape, array.dtype), chunks)
    return array.rechunk(chunks)


def _further(name: str, given: object, x: da.Array, axis: int) -> da.Array:
    """A further input, cut like `x` or like its time axis."""
    lazy = is_dask_collection(given)
    if not lazy and math.isnan(x.size):
        raise _unknown_sizes(name)
    array = da.asarray(given) if lazy else da.from_array(read_numbers(given, name).copy(), -1)
    further_shape(name, array.shape, x.shape, axis)
    return _rechunked(name, array, x.chunks if array.ndim == x.ndim else (x.chunks[axis],))


def _spans(request: Request, sizes: tuple[int, ...], times: Times | None) -> list[range]:
    """For each chunk of rows with no keys, those that it reads; or none, if that cannot be told."""
    operators = request.operators(times and times.clock)
    before, after = reach_of(operators, TAIL), reach_of(operators, HEAD)
    if operators[0].skips_gaps or not sum(sizes):
        return []
    ends = np.cumsum(sizes)
    first, last = ends - sizes - before.lagged, ends - 1 + after.lagged
    low, high = first - before.rows, last + after.rows
    if times is not None:
        if (times.ticks[1:] < times.ticks[:-1]).any():
            return []  # the general way reports that
        ticks = times.ticks.astype(np.float64)
        if before.ticks is not None:
            oldest = ticks.take(first, mode="clip") - times.widened(before.ticks)
            low = np.minimum(low, np.searchsorted(ticks, oldest))
        if after.ticks is not None:
            newest = ticks.take(last, mode="clip") + times.widened(after.ticks)
            high = np.maximum(high, np.searchsorted(ticks, newest, "right") - 1)
    starts, stops = np.searchsorted(ends, low, "right"), np.searchsorted(ends, high, "right") + 1
    return [*map(range, starts, stops.clip(max=len(sizes)))]


def _region(x: da.Array, block: tuple[int, ...], axis: int) -> tuple[slice, ...]:
    """The series that a block holds."""
    return tuple(
        slice(None) if k == axis else slice(sum(sizes[:at]), sum(sizes[: at + 1]))
        for k, (sizes, at) in enumerate(zip(x.chunks, block, strict=True))
    )


def defer(request: Request, x: da.Array, arguments: Arguments) -> da.Array:
    axis, by = time_axis(arguments.axis, x.ndim), arguments.by
    sizes, starts = x.chunks[axis], starts_of(request, x.shape, axis)
    absent = _Column(None, None, [None] * len(sizes))
    listed = by if is_listed(by) and any(map(is_dask_collection, by)) else [by]
    parts = [_column("by", part, sizes) for part in listed if part is not None]
    times = absent if arguments.times is None else _column("times", arguments.times, sizes)
    further = {name: _further(name, given, x, axis) for name, given in arguments.further.items()}

    call, metas = Call(replace(request, starts=None), axis), [part.meta for part in parts]
    empty = {name: np.empty(x._meta.shape, array.dtype) for name, array in further.items()}
    meta = apply(call.request, x._meta, axis, metas or None, times.meta, None, empty or None)
    inputs = [x, times.whole, *(part.whole for part in parts), *further.values()]
    name = f"fastema-{tokenize(call, starts, inputs)}"

    known = not (parts or math.isnan(sum(sizes)) or is_dask_collection(times.whole))
    spans = _spans(request, sizes, cast(Times | None, times.whole)) if known else []
    keys = [List(*row) for row in zip(*(part.chunks for part in parts), strict=True)]
    blocks = [_block_finder(array, axis) for array in (x, *further.values())]

    def chunk(at: tuple[int, ...]) -> List:
        values, *others = (find(at) for find in blocks)
        return List(values, keys[at[axis]] if keys else None, times.chunks[at[axis]], *others)

    graph, added = Graph(name), ((len(request.last_axis.labels),),) if request.last_axis else ()
    for block in np.ndindex(*x.numblocks[:axis], 1, *x.numblocks[axis + 1 :]):
        if starts is not None:
            call = Call(request.starting(starts[_region(x, block, axis)]), axis)
        run = [(*block[:axis], k, *block[axis + 1 :]) for k in range(len(sizes))]
        results = [(name, *at, *(0,) * len(added)) for at in run]
        graph.add_run(call, results, [*map(chunk, run)], spans)
    return _array(graph, [*filter(is_dask_collection, inputs)], x.chunks + added, meta)


def _block_finder(array: da.Array, axis: int) -> Callable[[tuple[int, ...]], TaskRef]:
    """A function from the place of a block of `x` to the block of `array` that goes with it."""
    nested = array.__dask_keys__()
    if array.ndim == 1:
        return lambda at: TaskRef(nested[at[axis]])
    return lambda at: TaskRef(functools.reduce(operator.getitem, at, nested))


def _array(
    graph: Graph, inputs: list[da.Array], chunks: tuple[tuple[int, ...], ...], meta: object
) -> da.Array:
    layers = HighLevelGraph.from_collections(graph.name, graph.tasks, inputs)
    if not hasattr(inputs[0], "expr"):
        return da.Array(layers, graph.name, chunks, meta=meta)
    from dask.array._array_expr._collection import from_graph  # under array query planning

    results = [key for key in graph.tasks if key[0] == graph.name]
    return from_graph(dict(layers), meta, chunks, results, "fastema")
