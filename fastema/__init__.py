"""Fast, accurate moving averages and statistics."""

from fastema._jit import cache as _cache  # noqa: F401  (first, to note the sources before they run)

# isort: split
from fastema._precompile import precompile
from fastema._threads import get_num_threads, set_num_threads
from fastema.averages import Smoothing, ema, sma, smoothing, wma
from fastema.forecasting import Forecast, forecast
from fastema.indicators import (
    alma,
    atr,
    bbands,
    dema,
    hma,
    kama,
    macd,
    rma,
    rsi,
    stoch,
    t3,
    tema,
    trima,
    vwma,
    zlema,
)
from fastema.statistics import ewm, expanding, rolling
from fastema.training import ExponentialMovingAverage, momentum_step

# isort: split
from fastema import stream  # last, as it has a class for each operator

__all__ = [
    "ExponentialMovingAverage",
    "Forecast",
    "Smoothing",
    "alma",
    "atr",
    "bbands",
    "dema",
    "ema",
    "ewm",
    "expanding",
    "forecast",
    "get_num_threads",
    "hma",
    "kama",
    "macd",
    "momentum_step",
    "precompile",
    "rma",
    "rolling",
    "rsi",
    "set_num_threads",
    "sma",
    "smoothing",
    "stoch",
    "stream",
    "t3",
    "tema",
    "trima",
    "vwma",
    "wma",
    "zlema",
]
