"""Operators as polars expressions."""

import polars as pl

from fastema._containers import Arguments, Unwrapped
from fastema._containers.polars import numbers, series_of, suffixes_of
from fastema._data.arrays import Array, time_axis
from fastema._describe.definitions import Request
from fastema._engine.evaluate import require_times
from fastema._interfaces.call import computed

_ONE, _SMALL_ONE = pl.lit(1), pl.lit(1, pl.Float32)  # made once, as that is slow


def _expression(argument: str, value: object) -> pl.Expr:
    if isinstance(value, pl.Expr):
        return value
    if isinstance(value, str):
        return pl.col(value)
    raise TypeError(
        f"in an expression, {argument} must be a column name or an expression, "
        f"got {type(value).__name__}"
    )


def defer(request: Request, x: pl.Expr, arguments: Arguments) -> pl.Expr:
    """An expression that runs the request on whole columns. Sweeps and outputs make structs."""
    axis, by, times, further = arguments
    time_axis(axis, 1)
    require_times(request, times)
    given = {**further} if times is None else {**further, "times": times}
    inputs = {name: _expression(name, value) for name, value in given.items()}
    if by is not None:
        parts = enumerate(by if isinstance(by, list | tuple) and by else [by])
        inputs["by"] = pl.struct(
            [_expression("by", part).name.prefix(f"{k}_") for k, part in parts]
        )
    suffixes, outputs, names = suffixes_of(request), request.output_names, list(inputs)

    def run(columns: list[pl.Series]) -> pl.Series:
        column, *rest = columns[several:]
        others = dict(zip(names, rest, strict=True))
        by, times = others.pop("by", None), others.pop("times", None)
        data = Unwrapped(
            numbers(column, f"column {column.name!r}"), Arguments(0, by, times, others)
        )

        def wrap(name: str, result: Array) -> pl.Series:
            if result.ndim == 1:
                return series_of(name, result, column.dtype)
            return pl.DataFrame([*map(wrap, suffixes, result.T)]).to_struct(name)

        results = computed(request, data, {})
        if not outputs:
            return wrap(column.name, results[0])
        return pl.DataFrame([*map(wrap, outputs, results)]).to_struct(column.name)

    # This is Float32 for small floats and Float64 for all else: even for text, which `run` then
    # refuses in our own words. For several columns polars can take a dtype only from the first
    # input, which costs a little.
    several = x.meta.has_multiple_outputs()
    like = (x.head(0) if several else x).pct_change(_ONE) * _SMALL_ONE
    dtype = pl.self_dtype() if several else pl.dtype_of(like)
    for fields in filter(None, (suffixes, outputs)):
        dtype = pl.struct_with_fields(dict.fromkeys(fields, dtype))
    return pl.map_batches([like] * several + [x, *inputs.values()], run, dtype)
