"""What all adapters share: the unwrapped form of data, and the reading of `by` and `times`."""

import contextlib
import functools
import importlib
from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol, TypeGuard, cast

import numpy as np

from fastema._data.arrays import Array, as_numbers, time_axis
from fastema._data.keys import Keys, joined, keys_of
from fastema._data.times import Times, times_of
from fastema._describe.definitions import LastAxis, Request

LIBRARIES = ("pandas", "polars", "xarray", "dask")  # each has an adapter of its name here


class Arguments(NamedTuple):
    """What goes with `x`, as the caller gave it."""

    axis: object = 0
    by: object = None
    times: object = None
    further: Mapping[str, object] = MappingProxyType({})  # the other inputs, such as `volume`


class Adapter(Protocol):
    """How to read one library's objects."""

    __name__: str
    LAZY: tuple[type, ...]  # the types whose values are not at hand

    def unwrap(self, x: object, arguments: Arguments, timed: bool) -> "Unwrapped": ...
    def numbers(self, data: object, name: str) -> Array: ...
    def keys(self, by: object) -> Keys: ...
    def times(self, data: object) -> Times: ...


@functools.cache
def _adapter(kind: type) -> Adapter | None:
    for base in kind.__mro__:
        library = base.__module__.partition(".")[0]
        if library in LIBRARIES:
            return cast(Adapter, importlib.import_module(f"{__package__}.{library}"))
    return None


def adapter_of(data: object) -> Adapter | None:
    """The adapter for the library that `data` belongs to, if any."""
    kind: type = type(data)
    return _adapter(kind)


def is_lazy(data: object) -> bool:
    adapter = _adapter(type(data))  # type: ignore[arg-type]
    return adapter is not None and isinstance(data, adapter.LAZY)


def read_numbers(data: object, name: str) -> Array:
    """`as_numbers`, for objects of any library."""
    adapter = adapter_of(data)
    return adapter.numbers(data, name) if adapter else as_numbers(data, name)


def read_times(times: object) -> Times:
    """`times_of`, for objects of any library."""
    adapter = adapter_of(times)
    return adapter.times(times) if adapter else times_of(times)


def read_keys(by: object) -> Keys:
    """`keys_of`, for objects of any library, and for a list of columns that make keys together."""
    if lists_columns(by):
        return joined([read_keys(part) for part in by])
    adapter = adapter_of(by)
    return adapter.keys(by) if adapter else keys_of(by)


def is_listed(value: object) -> TypeGuard[Sequence[object]]:
    return type(value) in (list, tuple)


def is_column(value: object) -> bool:
    """Whether `value` is a column of keys. A tuple is not: it is one key of several parts."""
    return isinstance(value, list | range) or len(getattr(value, "shape", ())) > 0


def lists_columns(by: object) -> TypeGuard[Sequence[object]]:
    return is_listed(by) and len(by) > 0 and all(map(is_column, by))


def key_names(by: object) -> list[Hashable]:
    """The name of each part of a key, or None where it has none."""
    if lists_columns(by):
        return [getattr(part, "name", None) for part in by]
    return list(getattr(by, "columns", getattr(by, "names", [getattr(by, "name", None)])))


def further_shape(name: str, given: tuple[int, ...], x: tuple[int, ...], axis: int) -> list[int]:
    """The shape in which a further input can be broadcast to that of `x`."""
    if given == x:
        return list(x)
    if np.array_equal(given, [x[axis]], equal_nan=True):  # Dask's may be unknown
        return [-1 if k == axis else 1 for k in range(len(x))]
    if not np.array_equal(given, x, equal_nan=True):
        raise ValueError(
            f"{name} must have the shape of x, {x}, or one value for each row, got shape {given}"
        )
    return list(x)


class Unwrapped:
    """Data as the engine takes it, with the way back. Adapters subclass this.

    Attributes
    ----------
    data, arguments
        What to compute on, with names looked up and `axis` counted from the front. `data` is
        `values`, unless the container holds a Dask array.
    values : ndarray
        The numbers, NaN where missing. A frame's columns, or a Dataset's series, lie along axis 1.
    columns : list or None
        The names of a frame's columns or a Dataset's variables, less those used as arguments.
    """

    columns: list[Hashable] | None = None

    def __init__(self, data: object, arguments: Arguments) -> None:
        self.masked = isinstance(data, np.ma.MaskedArray)
        self.is_lazy = is_lazy(data)
        self.data = cast(Array, data) if self.is_lazy else as_numbers(data)
        self.axis = time_axis(arguments.axis, self.data.ndim)
        self.arguments = (
            arguments if arguments.axis is self.axis else arguments._replace(axis=self.axis)
        )

    @property
    def values(self) -> Array:
        return read_numbers(self.data, "x") if self.is_lazy else self.data

    @property
    def labels(self) -> list[Hashable] | None:
        """A label for each series, in the C order of a row of `values`, if they have any."""
        return None

    @property
    def inputs(self) -> tuple[Array, ...]:
        """`values`, then the further inputs in that shape."""
        if not self.arguments.further:
            return (self.values,)
        inputs = [self.values]
        for name, given in self.arguments.further.items():
            array, shape = read_numbers(given, name), self.data.shape
            shaped = array.reshape(further_shape(name, array.shape, shape, self.axis))
            inputs.append(shaped if shaped.shape == shape else np.broadcast_to(shaped, shape))
        return tuple(inputs)

    @functools.cached_property
    def by(self) -> Keys | None:
        return None if self.arguments.by is None else read_keys(self.arguments.by)

    @functools.cached_property
    def times(self) -> Times | None:
        return None if self.arguments.times is None else read_times(self.arguments.times)

    @property
    def parts(self) -> Sequence["Unwrapped"]:
        """The arrays that the data is put together from, which can be computed one by one."""
        return [self]

    def assemble(self, parts: Sequence[object]) -> object:
        """Put together what each of `parts` has wrapped."""
        return parts[0]

    def aligned(self, request: Request) -> Request:
        """Check a request against the labels, and put its starts in the order of `values`."""
        return request

    def wrap(self, result: Array, request: Request | None = None) -> object:
        """Put an array like `values` in the container. If `request` sweeps, it has a last axis."""
        if self.masked and not isinstance(result, np.ma.MaskedArray):
            return np.ma.MaskedArray(result, np.isnan(result))
        return result

    def per_series(self, results: Array, last_axis: LastAxis | None = None) -> object:
        """Label one result for each series, by column and key if the container has labels.

        `results` is like `values`, with a row for each of `by.labels`, or one row without `by`.
        Keys with no rows are left out, and the rest sorted if they can be. One series gives a
        Python scalar. A `last_axis` is one more axis of `results`, laid out as a sweep's is.
        """
        if self.by is None:
            row = results.squeeze(self.axis)
            return self._label(row, None, last_axis) if row.ndim else row.item()
        codes, labels = self._sorted_keys
        return self._label(results.take(codes, self.axis), labels, last_axis)

    @functools.cached_property
    def _sorted_keys(self) -> tuple[Array, Array]:
        """The codes and labels of the keys that have rows."""
        assert self.by is not None
        codes = self.by.used()
        with contextlib.suppress(TypeError):
            codes = codes[np.argsort(self.by.labels[codes])]
        return codes, self.by.labels[codes]

    def _label(self, results: Array, labels: Array | None, last_axis: LastAxis | None) -> object:
        """Label results that have a row for each of `labels`, or else no time axis."""
        return results
