"""The adapter for xarray."""

import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from datetime import timedelta
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from fastema._containers.base import (
    Arguments,
    Unwrapped,
    is_lazy,
    key_names,
    lists_columns,
    read_keys,
    read_times,
)
from fastema._containers.names import ColumnNames
from fastema._data.arrays import Array, as_numbers, result_dtype, time_axis
from fastema._data.keys import Keys, keys_of, parts_of
from fastema._data.rows import as_matrix, from_matrix
from fastema._data.times import Times, times_of
from fastema._describe.definitions import LastAxis, Request

LAZY = ()

Labelled: TypeAlias = xr.DataArray | xr.Dataset


def numbers(data: object, name: str) -> Array:
    if not isinstance(data, xr.DataArray | xr.Variable):
        raise TypeError(f"{name} must be a DataArray, got a {type(data).__name__}")
    return as_numbers(data.values, name)


def _plain(data: object) -> object:
    """What a DataArray holds, be that a NumPy, pandas or Dask array. Anything else as it is."""
    if lists_columns(data):
        return [_plain(part) for part in data]
    if not isinstance(data, xr.DataArray | xr.Variable):
        return data
    variable = getattr(data, "variable", data)
    return variable.to_index() if isinstance(variable, xr.IndexVariable) else variable.data


def _column(name: str, data: object) -> object:
    if not isinstance(data, xr.DataArray | xr.Variable):
        raise TypeError(f"{name} must be a name or a DataArray, got a {type(data).__name__}")
    return _plain(data)


def keys(by: object) -> Keys:
    return keys_of(by.values) if isinstance(by, pd.Index) else read_keys(_column("by", by))


def times(data: object) -> Times:
    if isinstance(data, pd.Index):  # one of xarray's own kinds
        return times_of(data.values)
    return read_times(_column("times", data))


def _is_time(coordinate: xr.DataArray) -> bool:
    if coordinate.dtype.kind in "mM":
        return True
    first = coordinate.to_index()[:1] if coordinate.dtype.kind == "O" else ()
    return any(hasattr(time, "year") or isinstance(time, timedelta) for time in first)


def dimension(x: Labelled, dim: object, argument: str) -> Hashable:
    """Check the name of a dimension. None stands for the only one."""
    dims = tuple(x.dims)
    if dim is None and len(dims) == 1:
        return dims[0]
    if dim not in dims:
        raise ValueError(
            f"{argument} must name the dimension along which time runs, one of {dims}, got {dim!r}"
        )
    return dim


def _matched(
    argument: str, value: xr.DataArray, x: Labelled, dims: tuple[Hashable, ...]
) -> xr.Variable:
    """A DataArray given as an argument, as a Variable with these dimensions of `x`."""
    if not set(value.dims) <= set(dims):
        raise ValueError(f"{argument} must have dimensions among {dims}, got {value.dims}")
    try:
        xr.align(x, value, join="exact", copy=False)
    except ValueError:
        raise ValueError(
            f"{argument} must have the same coordinates as x, got others; reindex it, or to go by "
            f"position pass {argument}.values"
        ) from None
    return value.variable.set_dims({dim: x.sizes[dim] for dim in dims})


class _DataArray(Unwrapped):
    def __init__(self, x: xr.DataArray, dim: Hashable, arguments: Arguments) -> None:
        lazy, further = is_lazy(x.data), dict(arguments.further)
        for name, value in further.items():
            if isinstance(value, xr.DataArray):
                matched = _matched(name, value, x, x.dims)
                further[name] = matched.data if lazy else matched.values
        data = x.data if lazy else numbers(x, "x" if x.name is None else f"variable {x.name!r}")
        # A DataArray with a chunked coordinate would pass for chunked itself.
        by, times = _plain(arguments.by), _plain(arguments.times)
        super().__init__(data, Arguments(x.get_axis_num(dim), by, times, further))
        self._given_by = arguments.by
        self.x, self.dim = x, dim
        self.others = tuple(other for other in x.dims if other != dim)
        self.series = math.prod(x.sizes[other] for other in self.others)

    @property
    def labels(self) -> list[Hashable] | None:
        """A coordinate's values, or for several dimensions tuples of each one's name and value."""
        x, others = self.x, self.others
        if len(others) < 2:
            return x.get_index(others[0]).tolist() if others and others[0] in x.coords else None
        each = [[(dim, label) for label in x.get_index(dim).tolist()] for dim in others]
        ranks = sorted(range(len(others)), key=lambda k: str(others[k]))
        return [tuple(pairs[k] for k in ranks) for pairs in itertools.product(*each)]

    def aligned(self, request: Request) -> Request:
        for name in _swept(request).keys() & {*self.x.dims, *self.x.coords}:
            raise ValueError(
                f"a sweep adds a dimension, but x already has {name!r}; rename that one"
            )
        starts = request.starts
        if starts is None or not isinstance(starts.given, xr.DataArray):
            return request
        given = starts.given.copy(data=starts.values)
        return request.starting(_matched(starts.name, given, self.x, self.others).values)

    def wrap(self, result: Array, request: Request | None = None) -> xr.DataArray:
        x = self.x
        wrapped = xr.DataArray(result, x.coords, (*x.dims, *_swept(request)), attrs=x.attrs)
        wrapped.name = x.name  # the constructor would take a Dask array's own
        return wrapped.assign_coords(_swept(request))

    def _label(
        self, results: Array, labels: Array | None, last_axis: LastAxis | None
    ) -> xr.DataArray:
        x = self.x
        coords = {name: c.variable for name, c in x.coords.items() if self.dim not in c.dims}
        dims = [*self.others]
        if labels is not None:
            given = enumerate(key_names(self._given_by))
            names = [f"key_{k}" if name is None else name for k, name in given]
            key = names[0] if len(names) == 1 else "key"
            parts = zip(names, parts_of(labels), strict=True)
            coords |= {name: (key, part) for name, part in parts}
            dims.insert(self.axis, key)
        if last_axis:
            dims.append(_unused(last_axis, {*dims, *coords}).name)
            coords[dims[-1]] = pd.Index(last_axis.labels)
        return xr.DataArray(results, coords, dims, x.name)


def _unused(last_axis: LastAxis, taken: set[Hashable]) -> LastAxis:
    """The axis, with underscores after its name until that is not taken."""
    while last_axis.name in taken:
        last_axis = last_axis._replace(name=f"{last_axis.name}_")
    return last_axis


def _swept(request: Request | None) -> dict[str, pd.Index]:
    """The coordinate that a sweep adds."""
    axis = request and request.last_axis
    return {axis.name or "statistic": pd.Index(axis.labels)} if axis else {}


def _bounds(x: xr.Dataset) -> set[Hashable]:
    """The variables that hold the start and end of a coordinate's cells, as in climate data."""
    named = {
        notes.get(kind)
        for coordinate in x.coords.values()
        for notes in (coordinate.attrs, coordinate.encoding)
        for kind in ("bounds", "climatology")
    }
    return named | {name for name, v in x.data_vars.items() if v.shape[1:] == (2,) and _dated(v)}


def _dated(variable: xr.DataArray) -> bool:
    return variable.dtype.kind == "M" or (variable.dtype == object and hasattr(variable, "dt"))


class _Dataset(Unwrapped):
    """The variables that have the dimension. `values` has all their series side by side."""

    def __init__(self, x: xr.Dataset, dim: Hashable, arguments: Arguments) -> None:
        self.x, self.dim, self.axis, self.arguments = x, dim, 0, arguments
        bounds = _bounds(x)
        self.columns = [
            name for name, v in x.data_vars.items() if dim in v.dims and name not in bounds
        ]
        self._parts = [_DataArray(x[name], dim, arguments) for name in self.columns]

    @property
    def parts(self) -> Sequence[_DataArray]:
        return self._parts

    def assemble(self, parts: Sequence[object]) -> xr.Dataset:
        return self.x.assign(dict(zip(self.columns or [], parts, strict=True)))

    def _side_by_side(self, arrays: Sequence[Array]) -> Array:
        blocks = map(as_matrix, arrays, [part.axis for part in self.parts])
        return np.concatenate([*blocks] or [np.empty((self.x.sizes[self.dim], 0))], 1)

    @functools.cached_property
    def values(self) -> Array:
        return self._side_by_side([part.values for part in self.parts])

    @property
    def inputs(self) -> tuple[Array, ...]:
        each = [part.inputs for part in self.parts]
        count = 1 + len(self.arguments.further)
        return tuple(self._side_by_side([inputs[k] for inputs in each]) for k in range(count))

    @property
    def labels(self) -> list[Hashable]:
        labels: list[Hashable] = []
        for part in self.parts:
            own = part.labels or range(part.series)
            labels += [(part.x.name, label) for label in own] if part.others else [part.x.name]
        return labels

    def _split(self, results: Array) -> Iterator[tuple[_DataArray, Array]]:
        """Undo `_side_by_side`: each variable with its results, which may have further axes."""
        stop = 0
        for part in self.parts:
            start, stop = stop, stop + part.series
            yield part, from_matrix(results[:, start:stop], part.x.shape, part.axis)

    def aligned(self, request: Request) -> Request:
        each = [part.aligned(request).starts for part in self.parts]
        values = [starts.values.ravel() for starts in each if starts]
        return request.starting(np.concatenate(values)) if values else request

    def wrap(self, result: Array, request: Request | None = None) -> xr.Dataset:
        wrapped = [
            part.wrap(piece.astype(result_dtype(part.values), copy=False), request)
            for part, piece in self._split(result)
        ]
        return self.assemble(wrapped)

    def per_series(self, results: Array, last_axis: LastAxis | None = None) -> xr.Dataset:
        last_axis = last_axis and _unused(last_axis, {*self.x.dims, *self.x.variables})
        pairs = self._split(results)
        return xr.Dataset({part.x.name: part.per_series(piece, last_axis) for part, piece in pairs})


def unwrap(x: object, arguments: Arguments, timed: bool) -> Unwrapped:
    """`axis` may be the name of a dimension, and must be if a Dataset has several."""
    if not isinstance(x, xr.DataArray | xr.Dataset):
        raise TypeError(f"x must be a DataArray or a Dataset, got a {type(x).__name__}")
    dims, dataset, axis = tuple(x.dims), isinstance(x, xr.Dataset), arguments.axis
    if isinstance(axis, int | np.integer) and not (dataset and len(dims) > 1):
        axis = dims[time_axis(axis, len(dims))]
    dim = dimension(x, axis, "axis")
    if timed and arguments.times is None and dim in x.coords and _is_time(x[dim]):
        arguments = arguments._replace(times=x[dim])

    def check(argument: str, value: object) -> object:
        if argument in arguments.further or not isinstance(value, xr.DataArray):
            return value
        if value.dims != (dim,):
            raise ValueError(f"{argument} must have the one dimension {dim!r}, got {value.dims}")
        _matched(argument, value, x, (dim,))
        return value

    names = ColumnNames(x.variables if dataset else x.coords, x.__getitem__, check)
    resolved = names.resolved(arguments, x.sizes[dim])
    if not dataset:
        return _DataArray(x, dim, resolved)
    used = [name for name in names.used if name in x.data_vars]
    return _Dataset(x.drop_vars(used), dim, resolved)
