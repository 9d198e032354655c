"""The adapter for polars."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from fastema._containers.base import Names, Unwrapped
from fastema._engine.arrays import FLOAT32, FLOAT64, as_numbers, time_axis
from fastema._engine.average import Array, Request
from fastema._engine.evaluate import evaluate, require_times
from fastema._engine.keys import Keys, in_pieces, joined, keys_of, parts_of
from fastema._engine.times import Times, require_present, times_of

LAZY = (pl.Expr,)

_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)


def _in_memory(name: str, data: Any) -> None:
    if not isinstance(data, pl.Series | pl.DataFrame):
        raise TypeError(
            f"{name} must be a Series or a DataFrame, got a {type(data).__name__}; in a lazy "
            "query, or to use expressions, write pl.col('price').fastema.ema(...)"
        )


def _precision(dtype: Any) -> np.dtype[Any]:
    """The NumPy dtype of a column's results."""
    return FLOAT32 if dtype.is_float() and dtype != pl.Float64 else FLOAT64


def numbers(data: Any, name: str) -> Array:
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


def keys(by: Any) -> Keys:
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
    return keys_of(_exact(by))


def _exact(column: Any) -> Any:
    """A column as an array, or as a list if NumPy has no dtype for it."""
    if column.dtype == pl.Time:
        column = column.cast(pl.Duration("ns"))
    dtype = column.dtype
    plain = dtype in (*_INTEGERS, pl.Boolean) or dtype.is_float() or dtype.is_temporal()
    return column.to_numpy() if plain else column.to_list()


def times(data: Any) -> Times:
    _in_memory("times", data)
    if isinstance(data, pl.DataFrame):
        raise TypeError("times must be one column of times, got a DataFrame")
    if data.has_nulls():
        require_present(data.is_null().to_numpy())
    return times_of(_exact(data))


def _suffixes(request: Request) -> list[str]:
    """A sweep's values, as they appear in the names of columns."""
    suffixes = [*map(str, request.values)] if request.sweep else []
    if len(set(suffixes)) < len(suffixes):
        raise ValueError(
            f"{request.name} must not repeat a value, as each names a column, got {request.values}"
        )
    return suffixes


def _series(name: str, result: Array, like: Any) -> Any:
    return pl.Series(name, result.astype(_precision(like), copy=False), nan_to_null=True)


class _Unwrapped(Unwrapped):
    def __init__(self, x: Any, axis: int, by: Any, times: Any, volume: Any) -> None:
        super().__init__(numbers(x, "x"), axis, by, times, volume)
        self.x = x
        self.columns = x.columns if isinstance(x, pl.DataFrame) else None

    def aligned(self, request: Request) -> Request:
        _suffixes(request)
        given = request.init_given
        if self.columns is None or not isinstance(given, pl.DataFrame):
            return request
        starts = numbers(_selected("init", given, self.columns), "init").astype(FLOAT64)
        return replace(request, init=starts[0] if len(starts) == 1 else starts)

    def wrap(self, result: Any, request: Request | None = None) -> Any:
        x, result = self.x, np.asarray(result)
        if self.columns is None:
            if request is None or not request.sweep:
                return _series(x.name, result, x.dtype)
            x, result = x.to_frame(), result[:, None]
        columns = enumerate(x.schema.items())
        if request is None or not request.sweep:
            return pl.DataFrame({name: _series(name, result[:, k], d) for k, (name, d) in columns})
        suffixes = _suffixes(request)
        return pl.DataFrame(
            [
                _series(f"{name}_{suffix}" if name else suffix, result[:, k, j], dtype)
                for k, (name, dtype) in columns
                for j, suffix in enumerate(suffixes)
            ]
        )

    def _label(self, results: Array, labels: Array | None) -> Any:
        if self.axis:
            return results  # rows have no labels
        names = [self.x.name or "value"] if self.columns is None else self.columns
        parts = [] if labels is None else parts_of(labels)
        results = results.reshape(1 if labels is None else len(labels), len(names))
        key_names = [name or f"key_{k}" for k, name in enumerate(self.key_names)]
        pairs = [*zip(key_names, parts, strict=False), *zip(names, results.T, strict=True)]
        return pl.DataFrame(
            [
                pl.Series(n, a.tolist() if a.dtype == object else a, nan_to_null=True)
                for n, a in pairs
            ]
        )


def _selected(name: str, frame: Any, wanted: list[str]) -> Any:
    if not set(wanted) <= set(frame.columns):
        raise ValueError(
            f"{name} must have x's columns {wanted[:20]}, got {frame.columns[:20]}; to go by "
            f"position, pass {name}.to_numpy()"
        )
    return frame[wanted]


def unwrap(x: Any, axis: Any, by: Any, times: Any, volume: Any, timed: bool) -> Unwrapped:
    _in_memory("x", x)
    axis = time_axis(axis, len(x.shape))
    frame = isinstance(x, pl.DataFrame)
    known = x.columns if frame and axis == 0 else []
    names = Names(known, x.__getitem__)
    by = names.keys(by, x.shape[axis])
    times, volume = names.one("times", times), names.one("volume", volume)
    if names.used:
        x = x.drop(pl.selectors.by_name(names.used))
    if frame and isinstance(volume, pl.DataFrame):
        volume = _selected("volume", volume, x.columns)
    return _Unwrapped(x, axis, by, times, volume)


def _expression(argument: str, value: Any) -> Any:
    if isinstance(value, pl.Expr):
        return value
    if isinstance(value, str):
        return pl.col(value)
    raise TypeError(
        f"in an expression, {argument} must be a column name or an expression, "
        f"got {type(value).__name__}"
    )


def defer(request: Request, x: Any, axis: Any, by: Any, times: Any, volume: Any) -> Any:
    """An expression that runs the request on whole columns."""
    time_axis(axis, 1)
    require_times(request, times)
    given = {"times": times, "volume": volume}
    inputs = {name: _expression(name, value) for name, value in given.items() if value is not None}
    if by is not None:
        parts = by if isinstance(by, list | tuple) and by else [by]
        inputs["by"] = pl.struct(
            [_expression("by", part).name.prefix(f"{k}_") for k, part in enumerate(parts)]
        )
    suffixes = _suffixes(request)

    def run(columns: Any) -> Any:
        column, others = columns[1], dict(zip(inputs, columns[2:], strict=True))
        values = numbers(column, f"column {column.name!r}")
        data = Unwrapped(values, 0, *map(others.get, ("by", "times", "volume")))
        result = evaluate(request, values, 0, data.by, data.times, None, data.volume)
        if not request.sweep:
            return _series(column.name, result, column.dtype)
        fields = [_series(name, result[:, k], column.dtype) for k, name in enumerate(suffixes)]
        return pl.DataFrame(fields).to_struct(column.name)

    # The result takes the dtype of the first input, so that is an empty column which is Float32 for
    # small floats and Float64 for all else. Even for text, which `run` refuses in our own words.
    like = x.head(0).pct_change() * pl.lit(1, pl.Float32)
    dtype = pl.self_dtype()
    dtype = pl.struct_with_fields(dict.fromkeys(suffixes, dtype)) if request.sweep else dtype
    return pl.map_batches([like, x, *inputs.values()], run, dtype)
