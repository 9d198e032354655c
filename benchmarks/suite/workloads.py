"""Each kind of work: its seeded data, fastema's call and the peers' calls.

Libraries are imported late, so that a case needs only what it uses.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastema as fe

from . import loops, peers
from .peers import Call, Peers

MILLION = 1_000_000
WINDOW = 20
_PANDAS = {"ema": ("ewm", "span"), "sma": ("rolling", "window")}
_POLARS = {"ema": ("ewm_mean", "span"), "sma": ("rolling_mean", "window_size")}


class Work(NamedTuple):
    call: Call
    peers: Peers
    floor: Callable[[], Call] | None = None  # makes the call that only moves the memory
    loop: Callable[[bool], Call] | None = None  # makes the plain loop, compiled or not
    tolerance: float = 1e-6  # loose enough for the drift of the peers' running sums


def reading(call: Call, read: Callable[[Any], Any]) -> Call:
    """Say how to get the values to check from a call's result, which is not timed."""
    call.read = read
    return call


def noise(shape: Any = MILLION, dtype: Any = float, order: str = "C", missing: float = 0) -> Any:
    rng = np.random.default_rng(0)
    x = rng.uniform(50, 150, shape)
    if missing:
        x[rng.random(shape) < missing] = np.nan
    return np.asarray(x, dtype, order)


def planted(value: float, rows: slice) -> np.ndarray:
    x = noise()
    x[rows] = value
    return x


def listed(order: str = "C") -> np.ndarray:
    """A panel of prices, each of which starts late and ends early."""
    x, rng = noise((2500, 2000), order=order), np.random.default_rng(1)
    rows, (starts, ends) = np.arange(len(x))[:, None], rng.integers(1, 500, (2, x.shape[1]))
    x[(rows < starts) | (rows >= len(x) - ends)] = np.nan
    return x


def strided(rows: int = MILLION) -> np.ndarray:
    return noise(2 * rows)[::2]


def array(
    average: str, window: int = WINDOW, data: Callable[[], np.ndarray] = noise, **options: Any
) -> Work:
    x = data()
    work = Work(
        partial(getattr(fe, average), x, window, **options),
        getattr(peers, average)(x, window, **options),
        partial(loops.copying, x),
        partial(loops.plain, average, x, window),
    )
    return work._replace(tolerance=1e-3) if x.dtype == np.float32 else work  # peers add in float32


def gaps(average: str, missing: float) -> Work:
    options = {} if average == "ema" else {"min_periods": 1}
    return array(average, data=partial(noise, missing=missing), **options)


def weights(taps: int, rows: int = MILLION) -> Work:
    x, weights = noise(rows), noise(taps)
    call = partial(fe.wma, x, weights=weights)
    return Work(call, peers.wma(x, weights=weights), partial(loops.copying, x))


def scaling(average: str) -> Work:
    x, function = noise(20 * MILLION), getattr(fe, average)
    tenths = reading(lambda: [function(part, WINDOW) for part in np.split(x, 10)], list.pop)
    rival = {"fastema on each tenth": lambda _: tenths}
    return Work(partial(function, x, WINDOW), rival, partial(loops.copying, x))


def chart(average: str) -> Work:
    x = noise()
    args = (x, x[::-1].copy(), WINDOW) if average == "vwma" else (x, WINDOW)
    call = partial(getattr(fe, average), *args)
    return Work(call, peers.chart(average, *args), partial(loops.copying, x))


def chart_panel(average: str) -> Work:
    """TA-Lib is NaN after a series ends, where fastema repeats its last result."""
    x = listed()
    call = reading(partial(getattr(fe, average), x, WINDOW), lambda result: result + 0 * x)
    return Work(
        call, {"TA-Lib": peers.chart(average, x, WINDOW)["TA-Lib"]}, partial(loops.copying, x)
    )


def volumes_in_c_order() -> Work:
    x = noise((10_000, 200))
    by_rows, by_columns = (x, x[::-1].copy()), (x.copy("F"), x[::-1].copy("F"))
    rival = {"fastema in order F": lambda _: partial(fe.vwma, *by_columns, WINDOW)}
    return Work(partial(fe.vwma, *by_rows, WINDOW), rival)


def weights_by_key() -> Work:
    x, weights, keys = noise(), noise(10_000), np.arange(MILLION) // (MILLION // 10)
    call = reading(partial(fe.wma, x, weights=weights, by=keys), lambda result: result[-1000:])
    return Work(call, {"fastema with no keys": lambda _: partial(fe.wma, x, weights=weights)})


def sweep(average: str) -> Work:
    x, windows = noise(100_000), range(5, 165, 5)
    call = partial(getattr(fe, average), x, windows)
    return Work(call, peers.sweep(average, x, windows), partial(loops.copying, x, len(windows)))


def _with_accessor(library: str) -> Any:
    importlib.import_module(f"fastema.{library}")
    return importlib.import_module(library)


def _pandas_mean(data: Any, average: str, window: int = WINDOW) -> Any:
    method, argument = _PANDAS[average]
    return getattr(data, method)(**{argument: window}).mean()


def _polars_mean(column: Any, average: str, window: int = WINDOW) -> Any:
    method, argument = _POLARS[average]
    return getattr(column, method)(**{argument: window})


def pandas_accessor(average: str, shape: Any) -> Work:
    pd, x = _with_accessor("pandas"), noise(shape)
    data = pd.Series(x) if x.ndim == 1 else pd.DataFrame(x)
    return Work(
        lambda: getattr(data.fastema, average)(WINDOW),
        {"pandas": lambda _: partial(_pandas_mean, data, average)},
        partial(loops.copying, x),
    )


def polars_expression(average: str, rows: int = MILLION) -> Work:
    pl, x = _with_accessor("polars"), noise(rows)
    frame = pl.DataFrame({"x": x})
    return Work(
        lambda: frame.select(getattr(pl.col("x").fastema, average)(WINDOW)),
        {"polars": lambda _: lambda: frame.select(_polars_mean(pl.col("x"), average))},
        partial(loops.copying, x),
    )


def groups(average: str, count: int, window: int = WINDOW, text: bool = False) -> Work:
    pl, x = _with_accessor("polars"), noise()
    keys = pl.Series(np.random.default_rng(1).integers(count, size=len(x)))
    frame = pl.DataFrame({"x": x, "key": "key" + keys.cast(str) if text else keys})
    over = _polars_mean(pl.col("x"), average, window).over("key")
    return Work(
        partial(getattr(fe, average), frame, window, by="key"),
        {"polars": lambda _: partial(frame.select, over)},
        partial(loops.copying, x),
    )


def uneven_times() -> np.ndarray:
    return np.datetime64("2025-01-01", "ns") + np.cumsum(noise(dtype=int)[::-1] * 10**7)


def times(average: str) -> Work:
    x, when, length = noise(), uneven_times(), np.timedelta64(WINDOW, "s")

    def in_polars(pl: Any) -> Call:
        series, by = pl.Series(x), pl.Series(when)
        if average == "sma":
            return partial(series.rolling_mean_by, by, length.item())
        return partial(series.ewm_mean_by, by, half_life=length.item())

    def in_pandas(pd: Any) -> Call:
        series = pd.Series(x, when)
        if average == "sma":
            return lambda: series.rolling(length.item()).mean()
        return lambda: series.ewm(halflife=length, times=when, adjust=False).mean()

    options = {"window": length} if average == "sma" else {"halflife": length, "adjust": False}
    return Work(
        partial(getattr(fe, average), x, times=when, **options),
        {"polars": in_polars, "pandas": in_pandas},
        partial(loops.copying, x),
    )


def dask_sma() -> Work:
    import dask.dataframe as dd
    import pandas as pd

    _with_accessor("dask")
    x = noise(20 * MILLION)
    series = dd.from_pandas(pd.Series(x, name="x"), npartitions=8).persist()
    return Work(
        lambda: series.fastema.sma(WINDOW).compute(),
        {"Dask": lambda _: lambda: series.rolling(WINDOW).mean().compute()},
        partial(loops.copying, x),
    )
