"""Fast, accurate moving averages."""

from fastema._jit import cache as _cache  # noqa: F401  (first, to note the sources before they run)

# isort: split
from fastema._precompile import precompile
from fastema._threads import get_num_threads, set_num_threads
from fastema.averages import Smoothing, ema, sma, smoothing, wma
from fastema.forecasting import Forecast, forecast
from fastema.indicators import alma, dema, hma, kama, rma, t3, tema, trima, vwma, zlema
from fastema.training import ExponentialMovingAverage, momentum_step

# isort: split
from fastema import stream  # last, as it has a class for each operator

__all__ = [
    "ExponentialMovingAverage",
    "Forecast",
    "Smoothing",
    "alma",
    "dema",
    "ema",
    "forecast",
    "get_num_threads",
    "hma",
    "kama",
    "momentum_step",
    "precompile",
    "rma",
    "set_num_threads",
    "sma",
    "smoothing",
    "stream",
    "t3",
    "tema",
    "trima",
    "vwma",
    "wma",
    "zlema",
]
