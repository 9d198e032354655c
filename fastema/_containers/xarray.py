"""The adapter for xarray."""

import math
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fastema._containers.base import (
    Names,
    Unwrapped,
    adapter_of,
    lists_arrays,
    read_keys,
    read_times,
)
from fastema._engine.arrays import as_numbers, result_dtype, time_axis
from fastema._engine.average import Array, Request
from fastema._engine.keys import Keys, keys_of, parts_of
from fastema._engine.times import Times, times_of

LAZY = ()


def numbers(data: Any, name: str) -> Array:
    if not isinstance(data, xr.DataArray | xr.Variable):
        raise TypeError(f"{name} must be a DataArray, got a {type(data).__name__}")
    return as_numbers(data.values, name)


def _plain(data: Any) -> Any:
    """What a DataArray holds, be that a NumPy, pandas or Dask array. Anything else as it is."""
    if lists_arrays(data):
        return [_plain(part) for part in data]
    if not isinstance(data, xr.DataArray | xr.Variable):
        return data
    variable = getattr(data, "variable", data)
    return variable.to_index() if isinstance(variable, xr.IndexVariable) else variable.data


def keys(by: Any) -> Keys:
    return keys_of(by.values) if isinstance(by, pd.Index) else read_keys(_plain(by))


def times(data: Any) -> Times:
    return times_of(data.values) if isinstance(data, pd.Index) else read_times(_plain(data))


def _is_time(coordinate: Any) -> bool:
    if coordinate.dtype.kind in "mM":
        return True
    first = coordinate.to_index()[:1] if coordinate.dtype.kind == "O" else ()
    return any(hasattr(time, "year") or isinstance(time, timedelta) for time in first)


def dimension(x: Any, dim: Any, argument: str) -> Any:
    """Check the name of a dimension. None stands for the only one."""
    dims = tuple(x.dims)
    if dim is None and len(dims) == 1:
        return dims[0]
    if dim not in dims:
        raise ValueError(
            f"{argument} must name the dimension along which time runs, one of {dims}, got {dim!r}"
        )
    return dim


def _matched(argument: str, value: Any, x: Any, dims: tuple[Any, ...]) -> Any:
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
    def __init__(self, x: Any, dim: Any, by: Any, times: Any, volume: Any) -> None:
        if isinstance(volume, xr.DataArray):
            volume = _matched("volume", volume, x, x.dims)
        name = "x" if x.name is None else f"variable {x.name!r}"
        data = x.data if adapter_of(x.data) else numbers(x, name)
        # A DataArray with a chunked coordinate would pass for chunked itself.
        super().__init__(data, x.get_axis_num(dim), _plain(by), _plain(times), volume)
        self._by = by
        self.x, self.dim = x, dim
        self.others = tuple(other for other in x.dims if other != dim)

    def aligned(self, request: Request) -> Request:
        if request.sweep and request.name in (*self.x.dims, *self.x.coords):
            raise ValueError(
                f"a sweep adds a dimension, but x already has {request.name!r}; rename that one"
            )
        given = request.init_given
        if request.init is None or not isinstance(given, xr.DataArray):
            return request
        starts = _matched("init", given.copy(data=request.init), self.x, self.others)
        return replace(request, init=starts.values)

    def wrap(self, result: Any, request: Request | None = None) -> Any:
        x = self.x
        wrapped = xr.DataArray(result, x.coords, (*x.dims, *_swept(request)), attrs=x.attrs)
        wrapped.name = x.name  # the constructor would take a Dask array's own
        return wrapped.assign_coords(_swept(request))

    def _label(self, results: Array, labels: Array | None) -> Any:
        x = self.x
        coords = {name: c.variable for name, c in x.coords.items() if self.dim not in c.dims}
        if labels is None:
            return xr.DataArray(results, coords, self.others, x.name)
        names = [f"key_{k}" if name is None else name for k, name in enumerate(self.key_names)]
        key = names[0] if len(names) == 1 else "key"
        coords |= {name: (key, part) for name, part in zip(names, parts_of(labels), strict=True)}
        return xr.DataArray(results, coords, [key if d == self.dim else d for d in x.dims], x.name)


def _swept(request: Request | None) -> dict[str, Any]:
    """The coordinate that a sweep adds."""
    return {request.name: pd.Index(request.values)} if request and request.sweep else {}


def _bounds(x: Any) -> set[Any]:
    """The variables that hold the start and end of a coordinate's cells, as in climate data."""
    named = {
        notes.get(kind)
        for coordinate in x.coords.values()
        for notes in (coordinate.attrs, coordinate.encoding)
        for kind in ("bounds", "climatology")
    }
    return named | {name for name, v in x.data_vars.items() if v.shape[1:] == (2,) and _dated(v)}


def _dated(variable: Any) -> bool:
    return variable.dtype.kind == "M" or (variable.dtype == object and hasattr(variable, "dt"))


class _Dataset(Unwrapped):
    """The variables that have the dimension. `values` has all their series side by side."""

    def __init__(self, x: Any, dim: Any, by: Any, times: Any, volume: Any) -> None:
        self.x, self.dim, self.axis, self._by = x, dim, 0, by
        lazy = any(variable.chunks for variable in x.data_vars.values())
        self.by = by if by is None or lazy else read_keys(by)
        self.times = times if times is None or lazy else read_times(times)
        bounds = _bounds(x)
        self.parts = {
            name: _DataArray(variable, dim, self.by, self.times, volume)
            for name, variable in x.data_vars.items()
            if dim in variable.dims and name not in bounds
        }
        for part in self.parts.values():
            part._by = by
        self.columns, self.volume = list(self.parts), None

    @property
    def values(self) -> Array:
        rows = self.x.sizes[self.dim]
        blocks = [
            np.moveaxis(part.values, part.axis, 0).reshape(rows, math.prod(self._shape(part)))
            for part in self.parts.values()
        ]
        return np.concatenate(blocks or [np.empty((rows, 0))], 1)

    def _shape(self, part: _DataArray) -> list[int]:
        return [self.x.sizes[dim] for dim in part.others]

    def _split(self, results: Array) -> dict[Any, Array]:
        """Undo what `values` does, for any number of rows and any further axes."""
        pieces, start = {}, 0
        for name, part in self.parts.items():
            shape = self._shape(part)
            block = results[:, start : start + math.prod(shape)]
            start += math.prod(shape)
            block = block.reshape(len(results), *shape, *results.shape[2:])
            pieces[name] = np.moveaxis(block, 0, part.axis)
        return pieces

    def aligned(self, request: Request) -> Request:
        if request.init is None or not self.parts:
            return request
        starts = [np.ravel(part.aligned(request).init) for part in self.parts.values()]  # type: ignore[arg-type]
        return replace(request, init=np.concatenate(starts))

    def wrap(self, result: Any, request: Request | None = None) -> Any:
        pieces = self._split(result)
        return self.x.assign(
            {
                name: part.wrap(pieces[name].astype(result_dtype(part.values), copy=False), request)
                for name, part in self.parts.items()
            }
        )

    def map(self, compute: Callable[[Unwrapped], Any], request: Request, out: Any) -> Any:
        if out is not None:
            raise TypeError("out cannot be used with a Dataset; leave it out, or pass a variable")
        return self.x.assign(
            {k: part.map(compute, request, None) for k, part in self.parts.items()}
        )

    def per_series(self, results: Array) -> Any:
        pieces = self._split(results)
        return xr.Dataset({k: part.per_series(pieces[k]) for k, part in self.parts.items()})


def unwrap(x: Any, axis: Any, by: Any, times: Any, volume: Any, timed: bool) -> Unwrapped:
    """`axis` may be the name of a dimension, and must be if a Dataset has several."""
    if not isinstance(x, xr.DataArray | xr.Dataset):
        raise TypeError(f"x must be a DataArray or a Dataset, got a {type(x).__name__}")
    dims, dataset = tuple(x.dims), isinstance(x, xr.Dataset)
    if isinstance(axis, int | np.integer) and not (dataset and len(dims) > 1):
        axis = dims[time_axis(axis, len(dims))]
    dim = dimension(x, axis, "axis")
    if timed and times is None and dim in x.coords and _is_time(x[dim]):
        times = x[dim]

    def check(argument: str, value: Any) -> Any:
        if argument == "volume" or not isinstance(value, xr.DataArray):
            return value
        if value.dims != (dim,):
            raise ValueError(f"{argument} must have the one dimension {dim!r}, got {value.dims}")
        _matched(argument, value, x, (dim,))
        return value

    known = x.variables if dataset else x.coords
    names = Names(known, x.__getitem__, check)
    by, times = names.keys(by, x.sizes[dim]), names.one("times", times)
    volume = names.one("volume", volume)
    if not dataset:
        return _DataArray(x, dim, by, times, volume)
    x = x.drop_vars([name for name in names.used if name in x.data_vars])
    return _Dataset(x, dim, by, times, volume)
