"""Fast, accurate moving averages."""

from fastema import _cache as _cache  # first, to note the sources before they are run
from fastema import _njit as _njit  # lets users' own kernels call the averages
from fastema import stream
from fastema._engine.threads import get_num_threads, set_num_threads
from fastema.averages import Smoothing, ema, sma, smoothing, wma
from fastema.forecasting import Forecast, forecast
from fastema.indicators import alma, dema, hma, kama, rma, t3, tema, trima, vwma, zlema
from fastema.training import ExponentialMovingAverage, momentum_step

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
