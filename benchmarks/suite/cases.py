"""The one table of cases, for asv, the gate, pytest-benchmark and `make compare`."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastema as fe

from . import forecasts, streams, training
from . import statistics as s
from . import workloads as w

AVERAGES = ("ema", "sma", "wma")


class Case(NamedTuple):
    group: str
    name: str
    target: float | None  # the least that the fastest peer's time ÷ fastema's should be
    build: Callable[[], w.Work]
    threads: int | None = None
    rival: str | None = None  # the peer that the target is about, if not the fastest
    of_floor: bool = False  # whether the target is a share of the memory floor's ratio


CASES: dict[str, Case] = {}


def _add(group: str, name: str, target: float | None, *work: Any, **options: Any) -> None:
    """Add a case. `work` is a function of `workloads` and its arguments."""
    assert name not in CASES, name
    settings = {key: options.pop(key, None) for key in ("threads", "rival", "of_floor")}
    CASES[name] = Case(group, name, target, partial(*work, **options), **settings)


def _add_each(group: str, name: str, target: float | None, data: Any, **options: Any) -> None:
    for average in AVERAGES:
        _add(group, f"{average}, {name}", target, w.array, average, data=data, **options)


_add("Windows", "ema, span 20", 3, w.array, "ema")
_add("Windows", "ema, adjust=False", 3, w.array, "ema", adjust=False)
_add("Windows", "ema, init=sma", 3, w.array, "ema", init="sma")
_add("Windows", "ema, init=0", 3, w.array, "ema", init=0)
_add("Windows", "ema, alpha 1e-5", 1.5, w.array, "ema", 199_999)
_add("Windows", "ema, alpha 1e-5, adjust=False", 1.5, w.array, "ema", 199_999, adjust=False)
_add("Windows", "ema, span 100,000, init=sma", 1.5, w.array, "ema", 100_000, init="sma")
for average in "sma", "wma":
    for window in 3, 5, 20, 40, 60, 200, 1000:
        _add("Windows", f"{average}, window {window:,}", 3, w.array, average, window)
_add("Windows", "sma, window 100,000", 1.5, w.array, "sma", 100_000)

for taps, target in {5: 2, 20: 6, 64: 6, 256: 2, 2048: 1.2, 16_384: 1.2}.items():
    _add("Weights", f"wma, {taps:,} weights", target, w.weights, taps)
_add("Weights", "wma, 3 weights, 10,000 points", None, w.weights, 3, 10_000)
_add("Weights", "wma, 10,000 weights, by 10 keys", 0.5, w.weights_by_key)

for average, target in {"ema": 3, "sma": 3, "wma": None}.items():
    _add("Gaps", f"{average}, 5% missing", target, w.gaps, average, 0.05)
_add(
    "Gaps",
    "ema, adjust=False, 5% missing",
    None,
    w.array,
    "ema",
    data=partial(w.noise, missing=0.05),
    adjust=False,
)
_add(
    "Gaps",
    "ema, first quarter missing",
    None,
    w.array,
    "ema",
    data=partial(w.planted, np.nan, np.s_[:250_000]),
)

for name, target, data in (
    ("float32", 3, partial(w.noise, dtype=np.float32)),
    ("500,000 x 3", 2, partial(w.noise, (500_000, 3))),
    ("50 x 40,000", 2, partial(w.noise, (50, 40_000))),
    ("every other element", 1.5, w.strided),
):
    _add("Gaps", f"sma, min_periods=1, {name}", target, w.array, "sma", data=data, min_periods=1)

_add_each("Dtypes", "float32", 3, partial(w.noise, dtype=np.float32))
_add_each("Dtypes", "int64", None, partial(w.noise, dtype=np.int64))

for rows, width, order in (
    (10_000, 200, "C"),
    (10_000, 200, "F"),
    (500_000, 3, "C"),
    (50, 40_000, "C"),
):
    data = partial(w.noise, (rows, width), order=order)
    _add_each("Layouts", f"{rows:,} x {width:,}, order {order}", 2, data)

# A short window, since in 100 rows an EMA must forget its start to give TA-Lib's values.
_add_each("Sizes", "100 points", 1, partial(w.noise, 100), window=5, rival="TA-Lib")
_add_each("Sizes", "10,000 points", 1.3, partial(w.noise, 10_000))
_add(
    "Sizes",
    "sma, 20,000 points, every other element",
    None,
    w.array,
    "sma",
    data=partial(w.strided, 20_000),
)
_add_each("Sizes", "20 million points", 1.8, partial(w.noise, 20 * w.MILLION))
_add_each("Sizes", "one thread", 1.7, w.noise, threads=1)
for average in AVERAGES:
    _add("Scaling", f"{average}, ten times the rows", 1, w.scaling, average)

_add_each("Cliffs", "a long run of zeros", 1, partial(w.planted, 0, np.s_[1000:]))
_add_each("Cliffs", "a long run of one value", 1, partial(w.planted, 0.1, np.s_[1000:]))
_add_each("Cliffs", "one infinity", 1, partial(w.planted, np.inf, np.s_[500_100]))
_add_each("Cliffs", "strided view", 1, w.strided)
for average in AVERAGES:
    _add("Cliffs", f"{average}, 99% missing", 1, w.gaps, average, 0.99)

for average in "ema", "sma":
    _add("Frames", f"{average}, pandas Series", 10, w.pandas_accessor, average, w.MILLION)
    _add("Frames", f"{average}, pandas 10,000 x 200", 10, w.pandas_accessor, average, (10_000, 200))
    _add("Frames", f"{average}, polars expression", 5, w.polars_expression, average)
    _add("Frames", f"{average}, pandas Series of 250", 1.5, w.pandas_accessor, average, 250)
    _add(
        "Frames",
        f"{average}, polars expression, 10,000 rows",
        1,
        w.polars_expression,
        average,
        10_000,
    )
_add("Frames", "sma, Dask, 20 million points", 4, w.dask_sma)

for average in "ema", "sma":
    _add("Groups", f"{average}, by 1,000 keys", 4, w.groups, average, 1000)
    _add("Groups", f"{average}, by 100,000 keys", 3, w.groups, average, 100_000, window=5)
    _add("Groups", f"{average}, by 1,000 text keys", 1.5, w.groups, average, 1000, text=True)
    _add("Times", f"{average}, uneven times", 3, w.times, average)

for average in AVERAGES:
    aim = {"target": 0.85, "of_floor": True} if average == "sma" else {"target": 3}
    _add(
        "Sweeps",
        f"{average}, 32 windows, 100,000 points",
        aim.pop("target"),
        w.sweep,
        average,
        **aim,
    )
    _add("Streams", f"{average}, stream of 10,000-row chunks", 0.7, streams.chunk, average)
    _add(
        "Streams", f"{average}, stream of 1,000 floats", 1, streams.floats, average, rival="TA-Lib"
    )
_add("Streams", "sma, stream of 10,000-row chunks, window 1,000", 0.7, streams.chunk, "sma", 1000)
_add("Streams", "sma, stream of 1,000 floats, window 100,000", 0.7, streams.long_window)
for keys, held in (100_000, "100,000"), (w.MILLION, "a million"):
    aimed = keys == streams.KEYS or None
    _add(
        "Streams",
        f"10,000 single events, {held} text keys",
        aimed and 0.5,
        streams.events,
        keys,
        False,
    )
    _add(
        "Streams",
        f"a batch of 10,000 events, {held} text keys",
        aimed and 4,
        streams.events,
        keys,
        True,
    )
    _add("Streams", f"save and load, {held} text keys", aimed and 2, streams.checkpoint, keys)
for average in "ema", "sma":
    _add(
        "Streams",
        f"{average}, 100,000 rows, as many integer keys",
        0.7,
        streams.integer_keys,
        average,
    )
_add("Streams", "sma, one row of 3,000 series, window 200", 5, streams.wide_row)

_add("Training", "shadows, NumPy float32", 2, training.numpy_shadows)
_add("Training", "shadows, torch float32", 1, training.torch_shadows, "float32")
_add("Training", "shadows, torch bfloat16", 0.85, training.torch_shadows, "bfloat16", of_floor=True)
for width in 128, 256, 512:
    name = f"shadows, torch module of 300 tensors, width {width}"
    _add("Training", name, 1, training.module_shadows, width)
_add("Training", "momentum_step", 0.85, training.momentum, of_floor=True)

for name, target, work in (
    ("forecast, fit 1,000 series of 200", 5, forecasts.forecast),
    ("Holt-Winters, fit 1,000 series of 350", 100, forecasts.holt_winters),
):
    _add("Forecasts", name, target, work, rival="statsforecast")

for average in "rma", "dema", "tema", "t3", "trima", "hma", "zlema", "alma", "kama", "vwma":
    _add("Charts", average, 2, w.chart, average)
for average in "rma", "dema", "tema", "t3", "zlema", "kama":
    _add("Charts", f"{average}, 2,500 x 2,000, missing at both ends", 2, w.chart_panel, average)
_add("Charts", "vwma, 10,000 x 200, order C", 0.7, w.volumes_in_c_order)

for window in 20, 250:
    for method, target in {"var": 2.5, "std": 5, "zscore": 5, "corr": 5, "beta": 5}.items():
        _add("Statistics", f"{method}, window {window}", target, s.rolling, method, window)
    _add("Statistics", f"min, window {window}", 3, s.rolling, "min", window)
    for kind in "walk", "trend", "flat":
        _add("Statistics", f"max, window {window}, {kind}", 3, s.rolling, "max", window, kind)
_add("Statistics", "std, window 5,000", 5, s.rolling, "std", 5000)
for method in "sum", "argmax":
    _add("Statistics", f"{method}, window 20", None, s.rolling, method)
for method in "std", "corr", "max", "median":
    _add("Statistics", f"{method}, 5% missing", None, s.rolling, method, missing=0.05)
for method in "std", "max":
    _add("Statistics", f"{method}, by 1,000 keys", 4, s.groups, method)
    _add("Statistics", f"{method}, uneven times", 3, s.times, method)
    _add("Statistics", f"expanding {method}", None, s.expanding, method)
_add("Statistics", "std, uneven times, centred", 3, s.times, "std", center=True)
_add("Statistics", "median, uneven times", None, s.times, "median")
_add("Statistics", "ewm std", 8, s.ewm, "std")
_add("Statistics", "ewm std, 5% missing", None, s.ewm, "std", 0.05)
_add("Statistics", "ewm corr", 6, s.ewm, "corr")
for method in "median", "quantile", "rank":
    for window, target in {20: 15, 250: 5, 1000: 1.5, 20_000: 1.5}.items():
        _add("Ranks", f"{method}, window {window:,}", target, s.rolling, method, window)
for name in "rsi", "atr", "macd", "bbands", "stoch":
    _add("Indicators", name, 3, s.indicator, name)

HEADLINE = ("ema, span 20", "sma, window 20", "wma, window 20")

# These are also compiled for AVX2, which most laptops have, and held to another target there.
FOR_AVX2, AVX2_TARGET = (*HEADLINE, "ema, 5% missing", "sma, 5% missing"), 2.5

# About one case for each kernel and interface. The gate compiles each twice, in five minutes.
GATED = (
    *HEADLINE,
    "ema, alpha 1e-5",
    "sma, window 1,000",
    "wma, 20 weights",
    "wma, 2,048 weights",
    "ema, 5% missing",
    "sma, 5% missing",
    "sma, float32",
    "ema, 10,000 x 200, order C",
    "sma, 10,000 x 200, order C",
    "ema, 100 points",
    "sma, 100 points",
    "ema, a long run of zeros",
    "ema, pandas Series",
    "sma, polars expression",
    "sma, Dask, 20 million points",
    "ema, by 1,000 keys",
    "sma, by 1,000 keys",
    "ema, uneven times",
    "sma, uneven times",
    "sma, 32 windows, 100,000 points",
    "sma, stream of 10,000-row chunks",
    "sma, stream of 10,000-row chunks, window 1,000",
    "ema, stream of 1,000 floats",
    "sma, stream of 1,000 floats, window 100,000",
    "10,000 single events, 100,000 text keys",
    "a batch of 10,000 events, 100,000 text keys",
    "save and load, 100,000 text keys",
    "ema, 100,000 rows, as many integer keys",
    "sma, one row of 3,000 series, window 200",
    "shadows, NumPy float32",
    "forecast, fit 1,000 series of 200",
    "Holt-Winters, fit 1,000 series of 350",
    "tema",
    "kama",
    "kama, 2,500 x 2,000, missing at both ends",
    "sma, min_periods=1, every other element",
    "sma, pandas Series of 250",
    "wma, 10,000 weights, by 10 keys",
    "std, window 20",
    "corr, window 250",
    "max, window 20, walk",
    "median, window 20",
    "median, window 1,000",
    "ewm std",
    "std, uneven times",
    "std, uneven times, centred",
    "expanding std",
    "rsi",
    "macd",
    "ema, span 100,000, init=sma",
    "ema, adjust=False, 5% missing",
    "ema, first quarter missing",
    "wma, 3 weights, 10,000 points",
    "sma, 20,000 points, every other element",
)


@contextlib.contextmanager
def running(case: Case) -> Iterator[w.Work]:
    """Build a case's work, and keep to its number of threads."""
    before = fe.get_num_threads()
    fe.set_num_threads(case.threads or before)
    try:
        yield case.build()
    finally:
        fe.set_num_threads(before)
