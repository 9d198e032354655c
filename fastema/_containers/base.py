"""What all adapters share: the unwrapped form of data, and the reading of `by` and `times`."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from fastema._engine.arrays import as_numbers, time_axis
from fastema._engine.average import Array, Request
from fastema._engine.keys import Keys, joined, keys_of
from fastema._engine.times import Times, times_of

LIBRARIES = ("pandas", "polars", "xarray", "dask")  # each has an adapter of its name here


@functools.cache
def _adapter(kind: type) -> Any:
    for base in kind.__mro__:
        library = base.__module__.partition(".")[0]
        if library in LIBRARIES:
            return importlib.import_module(f"{__package__}.{library}")
    return None


def adapter_of(data: Any) -> Any:
    """The adapter for the library that `data` belongs to, or None."""
    kind: Any = type(data)
    return _adapter(kind)


def read_numbers(data: Any, name: str) -> Array:
    """`as_numbers`, for objects of any library."""
    adapter = adapter_of(data)
    return adapter.numbers(data, name) if adapter else as_numbers(data, name)


def read_times(times: Any) -> Times:
    """`times_of`, for objects of any library."""
    adapter = adapter_of(times)
    return adapter.times(times) if adapter else times_of(times)


def read_keys(by: Any) -> Keys:
    """`keys_of`, for objects of any library, and for a list of arrays that make keys together."""
    if lists_arrays(by):
        return joined([read_keys(part) for part in by])
    adapter = adapter_of(by)
    return adapter.keys(by) if adapter else keys_of(by)


def _is_array(value: Any) -> bool:
    """Whether `value` is a column of keys. A tuple is not: it is one key of several parts."""
    return isinstance(value, list | range) or (hasattr(value, "shape") and len(value.shape) > 0)


def _is_grouper(value: object) -> bool:
    return adapter_of(value) is not None and type(value).__name__.endswith("Grouper")


def _has_fixed_bins(grouper: Any) -> bool:
    freq = grouper.freq
    if freq is None:
        return True
    if grouper.origin in ("start", "end"):
        return False
    if freq.rule_code not in ("h", "min", "s", "ms", "us", "ns"):  # days and longer ignore `origin`
        return freq.n == 1
    return grouper.origin not in ("start_day", "end_day") or 86_400 * 10**9 % freq.nanos == 0


def require_fixed_bins(by: Any) -> None:
    """Refuse a `pd.Grouper` whose bins would start anew in each part of the data."""
    parts = by[:8] if type(by) in (list, tuple) else [by]  # a longer list holds keys
    for part in filter(_is_grouper, parts):
        if not _has_fixed_bins(part):
            raise ValueError(
                f"by has bins of {part.freq.freqstr} that start from the data, which comes in "
                "parts here; give each row's key instead, such as times.dt.floor(...)"
            )


def lists_arrays(by: Any) -> bool:
    return type(by) in (list, tuple) and len(by) > 0 and all(map(_is_array, by))


def is_name(value: Any) -> bool:
    """Whether `value` can only be meant as the name of a column."""
    single = isinstance(value, str | bytes) or not hasattr(value, "__len__")
    lazy = isinstance(value, getattr(adapter_of(value), "LAZY", ()))
    return (
        single
        and not (lazy or _is_grouper(value))
        and value is not None
        and isinstance(value, Hashable)
    )


class Names:
    """Looks up the arguments that may name a container's columns, and notes which were used.

    `fetch` returns the column for a name. `check(argument, value)` sees that column or the value
    given, and returns what to use.
    """

    def __init__(
        self,
        known: Collection[Any],
        fetch: Callable[[Any], Any],
        check: Callable[[str, Any], Any] = lambda _, value: value,
    ) -> None:
        self.known, self.fetch, self.check = known, fetch, check
        self.used: list[Any] = []

    def has(self, value: Any) -> bool:
        try:
            return (is_name(value) or type(value) is tuple) and value in self.known
        except TypeError:  # a tuple of things that cannot be hashed
            return False

    def one(self, argument: str, value: Any) -> Any:
        if self.has(value):
            self.used.append(value)
            value = self.fetch(value)
        elif is_name(value):
            names = [*map(repr, self.known)]
            shown = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
            raise ValueError(
                f"{argument} names {value!r}, which x does not have; pass the column itself"
                + (f", or name one of {shown}" if names else "")
            )
        return self.check(argument, value)

    def keys(self, by: Any, rows: int) -> Any:
        """Look up `by`. A list is a key for each row if it has that length and cannot be names."""
        if type(by) not in (list, tuple) or self.has(by):
            return self.one("by", by)
        named = all(self.has(part) or _is_array(part) or _is_grouper(part) for part in by)
        names = [*filter(self.has, by)] if named else []
        if len(by) == rows and not (by and named and len(set(names)) == len(names)):
            return by
        if not named and not (any(map(self.has, by)) or 0 < len(by) <= len(self.known) < rows):
            return by  # keys after all, of the wrong length
        parts = [self.one("by", part) for part in by]
        return parts[0] if len(parts) == 1 else parts


class Unwrapped:
    """Data as the engine takes it, with the way back. Adapters subclass this.

    Attributes
    ----------
    values : ndarray
        The numbers, NaN where missing. A frame's columns, or a Dataset's series, lie along axis 1.
    axis : int
        The axis of `values` along which time runs, counted from the front.
    by, times, volume : Keys, Times and ndarray, or None
        `by.listed()` gives keys that can be compared between calls.
    columns : list or None
        The names of a frame's columns or a Dataset's variables, less those used as arguments.
    key_names : list
        The name of each part of a key, or None where it has none.
    """

    columns: list[Any] | None = None

    def __init__(self, data: Any, axis: Any, by: Any, times: Any, volume: Any) -> None:
        self.masked = isinstance(data, np.ma.MaskedArray)
        lazy = adapter_of(data) is not None  # then `by` and `times` may be too, and stay as given
        self.data = data if lazy else as_numbers(data)
        self.axis = time_axis(axis, self.data.ndim)
        self.by = by if by is None or lazy else read_keys(by)
        self.times = times if times is None or lazy else read_times(times)
        self.volume = None if volume is None else read_numbers(volume, "volume")
        self._by = by

    @functools.cached_property
    def values(self) -> Array:
        return read_numbers(self.data, "x")

    @property
    def key_names(self) -> list[Any]:
        by = self._by
        if lists_arrays(by):
            return [getattr(part, "name", None) for part in by]
        return list(getattr(by, "columns", getattr(by, "names", [getattr(by, "name", None)])))

    def aligned(self, request: Request) -> Request:
        """Check a request against the labels, and put its `init` in the order of `values`."""
        return request

    def wrap(self, result: Any, request: Request | None = None) -> Any:
        """Put an array like `values` in the container. If `request` sweeps, it has a last axis."""
        if self.masked and not isinstance(result, np.ma.MaskedArray):
            return np.ma.MaskedArray(result, np.isnan(result))
        return result

    def map(self, compute: Callable[["Unwrapped"], Any], request: Request, out: Any) -> Any:
        """Wrap what `compute` makes of this data, or of each array that it is put together from."""
        return self.wrap(compute(self), request)

    def per_series(self, results: Array) -> Any:
        """Label one result for each series, by column and key if the container has labels.

        `results` is like `values`, with a row for each of `by.labels`, or one row without `by`.
        Keys with no rows are left out, and the rest sorted if they can be. One series gives a
        Python scalar.
        """
        if self.by is None:
            row = results.squeeze(self.axis)
            return self._label(row, None) if row.ndim else row.item()
        groups = self.by.used()
        with contextlib.suppress(TypeError):
            groups = groups[np.argsort(self.by.labels[groups])]
        return self._label(results.take(groups, self.axis), self.by.labels[groups])

    def _label(self, results: Array, labels: Array | None) -> Any:
        """Label results that have a row for each of `labels`, or else no time axis."""
        return results
