"""The adapter for pandas."""

import copy
import functools
from collections.abc import Hashable
from typing import TypeAlias

import numpy as np
import pandas as pd

from fastema._containers.base import Arguments, Unwrapped, key_names
from fastema._containers.names import ColumnNames
from fastema._data.arrays import FLOAT32, FLOAT64, Array, as_numbers, time_axis
from fastema._data.keys import Keys, in_pieces, joined, keys_of, parts_of
from fastema._data.times import Times, require_present, times_of
from fastema._describe.definitions import LastAxis, Request

LAZY = ()

Dtype: TypeAlias = np.dtype | pd.api.extensions.ExtensionDtype
Labelled: TypeAlias = pd.Series | pd.DataFrame

_COLUMNS = (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


def _precision(dtype: Dtype) -> np.dtype:
    """The NumPy dtype of a column's results."""
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return FLOAT32 if dtype.kind == "f" and plain.itemsize <= 4 else FLOAT64


def numbers(data: object, name: str) -> Array:
    if not isinstance(data, _COLUMNS):
        if isinstance(data, pd.DataFrame):
            return _matrix(data, data.dtypes.tolist(), name)
        raise TypeError(
            f"{name} must be a Series or a DataFrame, got {type(data).__name__}; group with by="
        )
    if isinstance(data.dtype, np.dtype):
        return as_numbers(data.to_numpy(), name)
    if data.dtype.kind in "biuf":
        return as_numbers(data.to_numpy(_precision(data.dtype), na_value=np.nan), name)
    if isinstance(data.dtype, pd.CategoricalDtype):
        array = getattr(data, "array", data)
        if not len(array):  # Dask's empty samples may not know their categories
            return np.empty(0, _precision(data.dtype))
        values = numbers(array.categories, name).astype(_precision(data.dtype))
        return np.append(values, values.dtype.type(np.nan))[array.codes]
    if isinstance(data.dtype, pd.ArrowDtype) and data.dtype.kind == "O":  # such as decimals
        return as_numbers(data.to_numpy(object), name)
    raise TypeError(f"{name} must hold real numbers, got dtype {data.dtype}")


def _matrix(frame: pd.DataFrame, each: list[Dtype], name: str) -> Array:
    dtypes = set(each)
    precision = FLOAT32 if set(map(_precision, dtypes)) == {FLOAT32} else FLOAT64
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return as_numbers(frame.to_numpy(None if len(dtypes) == 1 else precision), name)
    matrix = np.empty(frame.shape, precision, order="F")
    for k, (label, column) in enumerate(frame.items()):
        try:
            matrix[:, k] = numbers(column, f"column {label!r} of {name}")
        except TypeError as error:
            raise TypeError(
                f"{error}; select the columns to average, or name it in by= or times="
            ) from None
    return matrix


def keys(by: object) -> Keys:
    if isinstance(by, pd.DataFrame):
        return joined([keys(column) for _, column in by.items()])
    if isinstance(by, pd.MultiIndex):
        return joined([*map(_coded, by.codes, by.levels)])
    if not isinstance(by, _COLUMNS):
        raise TypeError(f"by must be names or a key for each row, got {type(by).__name__}")
    if isinstance(by.dtype, np.dtype):
        return keys_of(by.to_numpy())
    array = getattr(by, "array", by)
    if isinstance(array, pd.Categorical):
        return _coded(array.codes, array.categories)
    if by.dtype.kind in "iu" and hasattr(by.dtype, "numpy_dtype"):
        return keys_of(np.ma.array(by.to_numpy(by.dtype.numpy_dtype, na_value=0), mask=by.isna()))
    if by.dtype.kind == "f":  # NaN may be held apart from null
        return keys_of(numbers(by, "by"))
    return in_pieces(lambda piece: _coded(*piece.factorize()), array)


def _binned(grouper: pd.Grouper, column: object) -> object:
    """Each row's key under a `pd.Grouper` of this column."""
    if grouper.freq is None:
        return column
    times = pd.Index(column)
    if not isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex):
        raise TypeError(f"by has a freq, so it needs a column or index of times, got {times.dtype}")
    grouper = copy.copy(grouper)
    grouper.key = grouper.level = None
    rows = pd.Series(np.arange(len(times)), times)[times.notna()].sort_index(kind="stable")
    sizes = rows.groupby(grouper).size()
    codes = np.full(len(times), -1)
    codes[rows.to_numpy()] = np.repeat(np.arange(len(sizes)), sizes)
    return pd.CategoricalIndex(pd.Categorical.from_codes(codes, sizes.index), name=times.name)


def _coded(codes: Array, labels: pd.Index) -> Keys:
    return Keys(codes.astype(np.int64, copy=False), np.asarray(labels))


def times(data: object) -> Times:
    if not isinstance(data, _COLUMNS) or isinstance(data, pd.MultiIndex):
        raise TypeError(f"times must be one column of times, got a {type(data).__name__}")
    if isinstance(data.dtype, np.dtype):
        return times_of(data.to_numpy())
    array = getattr(data, "array", data)
    if isinstance(data.dtype, pd.DatetimeTZDtype):
        return times_of(array.to_numpy(data.dtype.base), zoned=True)
    require_present(np.asarray(array.isna()))
    if isinstance(array, pd.Categorical):
        return times(array.categories.take(array.codes))
    if isinstance(data.dtype, pd.PeriodDtype):
        return times(array.to_timestamp())
    if isinstance(data.dtype, pd.ArrowDtype):
        zoned = bool(getattr(data.dtype.pyarrow_dtype, "tz", None))
        return times_of(array.__arrow_array__().to_numpy(), zoned)
    return times_of(array.to_numpy(getattr(data.dtype, "numpy_dtype", None)))


def _time_index(index: pd.Index) -> pd.Index | None:
    """The index, or its only level of times; None if it has no such thing."""
    levels = index.levels if index.nlevels > 1 else [index]
    timed = [
        k
        for k, level in enumerate(getattr(level, "categories", level) for level in levels)
        if level.dtype.kind in "mM"
        or level.inferred_type in ("period", "date", "datetime")
        or any(hasattr(time, "calendar") for time in level[:1])
    ]
    return index.get_level_values(timed[0]) if len(timed) == 1 else None


def _column(result: Array, like: Dtype) -> Array | pd.api.extensions.ExtensionArray:
    """One column of results, nullable or in Arrow if the dtype `like` is."""
    if result.dtype is like:
        return result
    if result.dtype.kind == "f":
        result = result.astype(_precision(like), copy=False)
    if isinstance(like, pd.ArrowDtype):
        import pyarrow

        return pd.arrays.ArrowExtensionArray(pyarrow.array(result, from_pandas=True))
    if hasattr(like, "numpy_dtype"):
        return pd.arrays.FloatingArray(result, np.isnan(result))
    return result


def _own(labels: pd.Index) -> pd.Index:
    """An index for a result, whose names can be set without renaming those of the input."""
    return labels.view()


def _frame(results: Array, dtypes: list[Dtype], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    index, columns = _own(index), _own(columns)
    if all(isinstance(d, np.dtype) and _precision(d) == results.dtype for d in set(dtypes)):
        return pd.DataFrame(results, index, columns, copy=False)
    arrays = {k: _column(results[:, k], dtype) for k, dtype in enumerate(dtypes)}
    frame = pd.DataFrame(arrays, copy=False)
    frame.index, frame.columns = index, columns
    return frame


def _swept(last_axis: LastAxis, columns: pd.Index | None = None) -> pd.Index:
    """The labels of a last axis, as a level under `columns` if there are any."""
    swept = pd.Index(last_axis.labels, name=last_axis.name)
    if columns is None:
        return swept
    outer = columns.repeat(len(swept))
    levels = [outer.get_level_values(k) for k in range(outer.nlevels)]
    return pd.MultiIndex.from_arrays([*levels, swept[np.arange(len(outer)) % len(swept)]])


def _selected(name: str, labels: pd.Index, wanted: pd.Index) -> slice | Array:
    """Where each of the labels `wanted` is among those of an argument."""
    if labels.equals(wanted):
        return slice(None)
    if not labels.is_unique or not wanted.isin(labels).all():
        raise ValueError(
            f"{name} must have each of x's labels {list(wanted[:20])} once, got {list(labels[:20])}"
            f"; to go by position, pass {name}.to_numpy()"
        )
    return labels.get_indexer(wanted)


class _Unwrapped(Unwrapped):
    def __init__(self, x: Labelled, arguments: Arguments) -> None:
        self.x = x
        if x.ndim == 1:
            self._dtypes, values = [x.dtype], numbers(x, "x")
        else:
            self._dtypes, self.columns = x.dtypes.tolist(), x.columns.tolist()
            values = _matrix(x, self._dtypes, "x")
        super().__init__(values, arguments)

    @property
    def labels(self) -> list[Hashable] | None:
        return self.x.index.tolist() if self.axis else self.columns

    def aligned(self, request: Request) -> Request:
        starts = request.starts
        if starts is None or self.x.ndim == 1 or not isinstance(starts.given, pd.Series):
            return request
        places = _selected(starts.name, starts.given.index, self.x.axes[1 - self.axis])
        return request.starting(starts.values[places])

    def wrap(self, result: Array, request: Request | None = None) -> Labelled:
        x, result = self.x, np.asarray(result)
        if request is None or not request.last_axis:
            if x.ndim == 1:
                return pd.Series(
                    _column(result, *self._dtypes), _own(x.index), name=x.name, copy=False
                )
            return _frame(result, self._dtypes, x.index, x.columns)
        count = len(request.last_axis.labels)
        if x.ndim == 1:
            return _frame(result, [x.dtype] * count, x.index, _swept(request.last_axis))
        columns = _swept(request.last_axis, x.columns)
        block = result.transpose(1, 2, 0).reshape(len(columns), len(x)).T
        return _frame(block, x.dtypes.repeat(count).tolist(), x.index, columns)

    @functools.cached_property
    def _key_index(self) -> pd.Index:
        parts, names = parts_of(self._sorted_keys[1]), key_names(self.arguments.by)
        keys = pd.MultiIndex.from_arrays(parts, names=names)
        return keys if keys.nlevels > 1 else keys.get_level_values(0)

    def _label(self, results: Array, labels: Array | None, last_axis: LastAxis | None) -> Labelled:
        axes = [*map(_own, self.x.axes)]
        if labels is None:
            del axes[self.axis]
        else:
            axes[self.axis] = _own(self._key_index)
        if last_axis:
            axes[1:] = [_swept(last_axis, *axes[1:])]
        results = results.reshape([*map(len, axes)])
        if len(axes) == 2:
            return pd.DataFrame(results, *axes)
        return pd.Series(results, *axes, name=self.x.name if self.x.ndim == 1 else None)


def unwrap(x: Labelled, arguments: Arguments, timed: bool) -> Unwrapped:
    if not isinstance(x, Labelled):
        return Unwrapped(numbers(x, "x"), arguments)
    named, by, times, further = arguments
    if isinstance(named, str):
        named = {"index": 0, "columns": 1}.get(named, named)
        arguments = arguments._replace(axis=named)
    if by is None and times is None and not (further or timed):
        return _Unwrapped(x, arguments)
    axis = time_axis(named, x.ndim)
    index = x.axes[axis]
    arguments = Arguments(
        axis, by, _time_index(index) if timed and times is None else times, further
    )

    columns = x.columns.tolist() if x.ndim == 2 and axis == 0 else []

    def fetch(name: Hashable) -> object:
        if columns.count(name) > 1:
            raise ValueError(f"x has several columns named {name!r}; rename them, or pass one")
        return x.iloc[:, columns.index(name)] if name in columns else index.get_level_values(name)

    def check(argument: str, value: object) -> object:
        if argument == "by" and isinstance(value, pd.Grouper):
            if value.key is not None:
                return _binned(value, names.one("by", value.key))
            return _binned(value, index.get_level_values(value.level or 0))
        if isinstance(value, pd.Series | pd.DataFrame):
            same = value.axes[axis if argument in further and value.ndim == 2 else 0].equals(index)
            if not same:
                raise ValueError(
                    f"{argument} must have the same index as x, got another; reindex it, or to go "
                    f"by position pass {argument}.to_numpy()"
                )
        return value

    levels = [name for name in index.names if name is not None]
    names = ColumnNames(dict.fromkeys(columns + levels), fetch, check)
    arguments = names.resolved(arguments, len(index))
    kept = [k for k, name in enumerate(columns) if name not in names.used]
    data: Labelled = x.iloc[:, kept] if len(kept) < len(columns) else x
    matched = {name: _matched(name, value, data, axis) for name, value in arguments.further.items()}
    return _Unwrapped(data, arguments._replace(further=matched))


def _matched(name: str, value: object, x: Labelled, axis: int) -> object:
    """A further input, with its series in the order of those of `x`."""
    if not (isinstance(value, pd.DataFrame) and x.ndim == 2):
        return value
    places = _selected(name, value.axes[1 - axis], x.axes[1 - axis])
    return value.iloc[places] if axis else value.iloc[:, places]
