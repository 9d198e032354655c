"""The adapter for polars."""

from collections.abc import Hashable

import numpy as np
import polars as pl

from fastema._containers.base import Arguments, Unwrapped, key_names
from fastema._containers.names import ColumnNames
from fastema._data.arrays import FLOAT32, FLOAT64, Array, as_numbers, time_axis
from fastema._data.keys import Keys, in_pieces, joined, keys_of, parts_of
from fastema._data.times import Times, require_present, times_of
from fastema._describe.definitions import LastAxis, Request

LAZY = (pl.Expr,)

_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)


def _in_memory(name: str, data: object) -> None:
    if not isinstance(data, pl.Series | pl.DataFrame):
        raise TypeError(
            f"{name} must be a Series or a DataFrame, got a {type(data).__name__}; in a lazy "
            "query, or to use expressions, write pl.col('price').fastema.ema(...)"
        )


def _precision(dtype: pl.DataType) -> np.dtype:
    """The NumPy dtype of a column's results."""
    return FLOAT32 if dtype.is_float() and dtype != pl.Float64 else FLOAT64


def numbers(data: pl.Series | pl.DataFrame, name: str) -> Array:
    _in_memory(name, data)
    if isinstance(data, pl.DataFrame):
        try:
            columns = [numbers(column, f"column {column.name!r} of {name}") for column in data]
        except TypeError as error:
            raise TypeError(
                f"{error}; select the columns to average, or name it in by= or times="
            ) from None
        if len(columns) == 1:
            return columns[0][:, None]
        precision = FLOAT32 if set(map(_precision, data.dtypes)) == {FLOAT32} else FLOAT64
        return np.array(columns, precision).reshape(data.shape[::-1]).T
    if not (data.dtype.is_numeric() or data.dtype in (pl.Boolean, pl.Null)):
        raise TypeError(f"{name} must hold real numbers, got dtype {data.dtype}")
    if not (data.dtype.is_float() or (data.dtype in _INTEGERS and not data.has_nulls())):
        data = data.cast(pl.Float64)
    return as_numbers(data.to_numpy(), name)


def keys(by: pl.Series | pl.DataFrame) -> Keys:
    _in_memory("by", by)
    if isinstance(by, pl.DataFrame):
        return joined([keys(column) for column in by])
    if by.dtype == pl.Struct:
        return keys(by.struct.unnest())
    if by.dtype == pl.String:
        return in_pieces(lambda text: keys(text.cast(pl.Categorical(pl.Categories.random()))), by)
    if isinstance(by.dtype, pl.Categorical | pl.Enum):
        physical = by.to_physical()
        codes, labels = keys(physical)
        names = pl.Series(labels).cast(physical.dtype).cat.to(by.dtype).cast(pl.String).to_numpy()
        return Keys(codes, names)
    if by.dtype in _INTEGERS and by.has_nulls():  # NumPy would get them as rounded floats
        return keys_of(np.ma.array(by.fill_null(0).to_numpy(), mask=by.is_null().to_numpy()))
    if by.dtype == pl.Time or _is_zoned(by):  # NumPy has no dtype for these
        codes, labels = keys(by.to_physical())
        typed = pl.Series(labels).cast(by.dtype).to_list()
        return Keys(codes, np.fromiter(typed, object, len(typed)))
    return keys_of(_exact(by))


def _is_zoned(column: pl.Series) -> bool:
    return bool(getattr(column.dtype, "time_zone", None))


def _exact(column: pl.Series) -> Array | list[object]:
    """A column as an array, or as a list if NumPy has no dtype for it."""
    if column.dtype == pl.Time:
        column = column.cast(pl.Duration("ns"))
    dtype = column.dtype
    plain = dtype in (*_INTEGERS, pl.Boolean) or dtype.is_float() or dtype.is_temporal()
    return column.to_numpy() if plain else column.to_list()


def times(data: pl.Series | pl.DataFrame) -> Times:
    _in_memory("times", data)
    if isinstance(data, pl.DataFrame):
        raise TypeError("times must be one column of times, got a DataFrame")
    if data.has_nulls():
        require_present(data.is_null().to_numpy())
    return times_of(_exact(data), _is_zoned(data))


def suffixes_of(request: Request) -> list[str]:
    """A sweep's values, as they appear in the names of columns."""
    suffixes = [*map(str, request.last_axis.labels)] if request.last_axis else []
    if len(set(suffixes)) < len(suffixes):
        raise ValueError(
            f"{request.name} must not repeat a value, as each names a column, got {request.values}"
        )
    return suffixes


def series_of(name: str, result: Array, like: pl.DataType) -> pl.Series:
    return pl.Series(name, result.astype(_precision(like), copy=False), nan_to_null=True)


class _Unwrapped(Unwrapped):
    def __init__(self, x: pl.Series | pl.DataFrame, arguments: Arguments) -> None:
        super().__init__(numbers(x, "x"), arguments)
        self.x = x
        self.columns = x.columns if isinstance(x, pl.DataFrame) else None

    @property
    def labels(self) -> list[Hashable] | None:
        return None if self.axis else self.columns

    def aligned(self, request: Request) -> Request:
        suffixes_of(request)
        starts = request.starts
        if self.columns is None or not (starts and isinstance(starts.given, pl.DataFrame)):
            return request
        chosen = _selected(starts.name, starts.given, self.x.columns)
        values = numbers(chosen, starts.name).astype(FLOAT64)
        return request.starting(values[0] if len(values) == 1 else values)

    def wrap(self, result: Array, request: Request | None = None) -> pl.Series | pl.DataFrame:
        x, result = self.x, np.asarray(result)
        if self.columns is None:
            if request is None or not request.last_axis:
                return series_of(x.name, result, x.dtype)
            x, result = x.to_frame(), result[:, None]
        columns = enumerate(x.schema.items())
        if request is None or not request.last_axis:
            return pl.DataFrame(
                {name: series_of(name, result[:, k], d) for k, (name, d) in columns}
            )
        suffixes = suffixes_of(request)
        return pl.DataFrame(
            [
                series_of(f"{name}_{suffix}" if name else suffix, result[:, k, j], dtype)
                for k, (name, dtype) in columns
                for j, suffix in enumerate(suffixes)
            ]
        )

    def _label(
        self, results: Array, labels: Array | None, last_axis: LastAxis | None
    ) -> Array | pl.Series | pl.DataFrame:
        if self.axis:
            return results  # rows have no labels
        if self.columns is None and labels is None:  # only the last axis is left
            return series_of(self.x.name, results, self.x.dtype)
        names = [self.x.name or "value"] if self.columns is None else self.columns
        if last_axis:
            names = [f"{name}_{suffix}" for name in names for suffix in last_axis.labels]
        parts = [] if labels is None else parts_of(labels)
        results = results.reshape(1 if labels is None else len(labels), len(names))
        labelled = [name or f"key_{k}" for k, name in enumerate(key_names(self.arguments.by))]
        pairs = [*zip(labelled, parts, strict=False), *zip(names, results.T, strict=True)]
        return pl.DataFrame(
            [
                pl.Series(n, a.tolist() if a.dtype == object else a, nan_to_null=True)
                for n, a in pairs
            ]
        )


def _selected(name: str, frame: pl.DataFrame, wanted: list[str]) -> pl.DataFrame:
    if not set(wanted) <= set(frame.columns):
        raise ValueError(
            f"{name} must have x's columns {wanted[:20]}, got {frame.columns[:20]}; to go by "
            f"position, pass {name}.to_numpy()"
        )
    return frame[wanted]


def unwrap(x: pl.Series | pl.DataFrame, arguments: Arguments, timed: bool) -> Unwrapped:
    _in_memory("x", x)
    axis, frame = time_axis(arguments.axis, len(x.shape)), isinstance(x, pl.DataFrame)
    names = ColumnNames(x.columns if frame and axis == 0 else [], x.__getitem__)
    arguments = names.resolved(arguments, x.shape[axis])
    if names.used:
        x = x.drop(pl.selectors.by_name(names.used))
    matched = {
        name: _selected(name, value, x.columns)
        if frame and isinstance(value, pl.DataFrame)
        else value
        for name, value in arguments.further.items()
    }
    return _Unwrapped(x, arguments._replace(further=matched))
