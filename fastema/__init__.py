"""Fast, accurate moving averages."""

from fastema._engine.threads import get_num_threads, set_num_threads
from fastema.averages import Smoothing, ema, sma, smoothing, wma
from fastema.training import ExponentialMovingAverage, momentum_step

__all__ = [
    "ExponentialMovingAverage",
    "Smoothing",
    "ema",
    "get_num_threads",
    "momentum_step",
    "set_num_threads",
    "sma",
    "smoothing",
    "wma",
]
