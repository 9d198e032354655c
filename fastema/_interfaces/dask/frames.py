"""Operators on Dask Series and DataFrames."""

import functools
from collections.abc import Iterator
from typing import ClassVar, TypeAlias

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.task_spec import List, Task, TaskRef

from fastema._containers import Arguments
from fastema._containers.base import is_listed
from fastema._containers.names import ColumnNames, require_fixed_bins
from fastema._describe.definitions import Request
from fastema._interfaces.call import apply
from fastema._interfaces.dask.graph import Graph, Key
from fastema._interfaces.dask.optimiser import InOrder
from fastema._interfaces.dask.steps import Call, alone

Frame: TypeAlias = dd.Series | dd.DataFrame

_LAZY_COLUMN = "<Dask column>"  # stands for the next of an expression's further operands


def _filled(values: list[object], columns: Iterator[object]) -> list[object]:
    """`values`, with `columns` in the places of the lazy ones."""
    return [next(columns) if value == _LAZY_COLUMN else value for value in values]


class Fastema(InOrder):
    """An operator, as a node of Dask's query plans. `others` holds `times` and further inputs."""

    _parameters: ClassVar = ["frame", "call", "by", "others", "meta"]

    @property
    def _meta(self) -> pd.Series | pd.DataFrame:
        return self.operand("meta")

    def _divisions(self) -> tuple[object, ...]:
        return self.frame.divisions

    def _layer(self) -> dict[Key, Task]:
        def chunk(k: int) -> List:
            columns = (TaskRef((operand._name, k)) for operand in self.dependencies())
            x, by = next(columns), _filled(self.operand("by"), columns)
            others = _filled(self.operand("others"), columns)
            return List(x, List(*by) if len(by) > 1 else by[0], *others)

        graph, chunks = Graph(self._name), [*map(chunk, range(self.npartitions))]
        graph.add_run(self.operand("call"), self.__dask_keys__(), chunks)
        return graph.tasks


def _across(request: Request, arguments: Arguments, x: pd.DataFrame, *columns: object) -> object:
    further = _filled([*arguments.further.values()], iter(columns))
    named = dict(zip(arguments.further, further, strict=True))
    return alone(apply, request, x, *arguments[:3], None, named or None)


def defer(request: Request, x: Frame, arguments: Arguments) -> Frame:
    axis, by, times, further = arguments
    if isinstance(x, dd.Index):
        raise TypeError("x must be a Dask Series or DataFrame, got an Index; call to_series()")
    if x.ndim == 2 and axis in (1, -1, "columns"):  # each row is a series, whole in its partition
        lazy = {name: value for name, value in further.items() if isinstance(value, Frame)}
        arguments = arguments._replace(further={**further, **dict.fromkeys(lazy, _LAZY_COLUMN)})
        across = functools.partial(_across, request, arguments)
        meta = across(x._meta, *(value._meta for value in lazy.values()))
        return dd.map_partitions(across, x, *lazy.values(), meta=meta)

    columns: list[Frame] = []

    def check(argument: str, value: object) -> object:
        if value is None or names.has(value) or isinstance(value, pd.Grouper):
            return value
        if not isinstance(value, Frame):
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

    require_fixed_bins(by)
    known = [*(x.columns if x.ndim == 2 else ()), *x._meta.index.names]
    names = ColumnNames([name for name in known if name is not None], lambda name: name, check)
    listed = by if is_listed(by) and by and not names.has(by) else [by]
    parts = [names.one("by", part) for part in listed]
    others = [names.one(name, value) for name, value in {"times": times, **further}.items()]

    metas = (column._meta for column in columns)
    keys, (times, *inputs) = _filled(parts, metas), _filled(others, metas)
    named = dict(zip(further, inputs, strict=True)) or None
    meta = apply(request, x._meta, axis, keys if len(keys) > 1 else keys[0], times, None, named)
    operands = x.expr, Call(request, 0), parts, others, meta, *(column.expr for column in columns)
    return new_collection(Fastema(*operands))
