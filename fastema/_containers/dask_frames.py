"""The part of the adapter for Dask that handles Series and DataFrames."""

import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.task_spec import List, TaskRef

from fastema._chunks.graph import Graph, Job
from fastema._containers import apply
from fastema._containers.base import Names, require_fixed_bins
from fastema._containers.dask_optimiser import InOrder
from fastema._engine import threads
from fastema._engine.average import Request

_FRAMES = (dd.Series, dd.DataFrame)
_LAZY_COLUMN = "<Dask column>"  # stands for the next of an expression's further operands


class Fastema(InOrder):
    """An average, as a node of Dask's query plans."""

    _parameters: ClassVar = ["frame", "job", "by", "times", "meta"]

    @property
    def _meta(self) -> Any:
        return self.operand("meta")

    def _divisions(self) -> Any:
        return self.frame.divisions

    def _layer(self) -> dict[Any, Any]:
        def chunk(k: int) -> tuple[Any, Any, Any]:
            x, *columns = (TaskRef((operand._name, k)) for operand in self.dependencies())
            by, times = _filled(self.operand("by"), self.operand("times"), iter(columns))
            return x, List(*by) if isinstance(by, list) else by, times

        graph = Graph(self._name)
        graph.average(
            self.operand("job"), self.__dask_keys__(), [*map(chunk, range(self.npartitions))]
        )
        return graph.tasks


def _filled(by: list[Any], times: Any, columns: Iterator[Any]) -> tuple[Any, Any]:
    """`by` and `times`, with `columns` in the places of the lazy ones."""
    *by, times = (next(columns) if part == _LAZY_COLUMN else part for part in (*by, times))
    return by if len(by) > 1 else by[0], times


def _across(partition: Any, job: Job, by: Any, times: Any) -> Any:
    with threads.alone():
        return apply(job.request, partition, job.axis, by, times)


def defer(request: Request, x: Any, axis: Any, by: Any, times: Any) -> Any:
    if x.ndim == 2 and axis in (1, -1, "columns"):  # each row is a series, whole in its partition
        job = Job.of(request, axis)
        return x.map_partitions(
            functools.partial(_across, job=job, by=by, times=times),
            meta=_across(x._meta, job, by, times),
        )
    if isinstance(x, dd.Index):
        raise TypeError("x must be a Dask Series or DataFrame, got an Index; call to_series()")
    columns: list[Any] = []

    def check(argument: str, value: Any) -> Any:
        if value is None or names.has(value):
            return value
        if isinstance(value, pd.Grouper):
            require_fixed_bins(value)
            return value
        if not isinstance(value, _FRAMES):
            raise TypeError(
                f"{argument} must be a name or a Dask Series for a Dask {type(x).__name__}, got "
                f"{type(value).__name__}"
            )
        if value.npartitions != x.npartitions:
            raise ValueError(
                f"{argument} must have the {x.npartitions} partitions of x, got "
                f"{value.npartitions}; take both from one frame"
            )
        columns.append(value)
        return _LAZY_COLUMN

    known = [*(x.columns if x.ndim == 2 else ()), *x._meta.index.names]
    names = Names([name for name in known if name is not None], lambda name: name, check)
    several = type(by) in (list, tuple) and by and not names.has(by)
    parts = [names.one("by", part) for part in by] if several else [names.one("by", by)]
    times = names.one("times", times)
    meta = apply(request, x._meta, axis, *_filled(parts, times, (c._meta for c in columns)))
    operands = x.expr, Job.of(request, 0), parts, times, meta, *(c.expr for c in columns)
    return new_collection(Fastema(*operands))
