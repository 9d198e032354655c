"""Descriptions of the averages over a window: `sma` and `wma`."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from fastema import _checks
from fastema._describe.common import duration, per_clock, remembered, request, rows
from fastema._engine.arrays import as_numbers
from fastema._engine.average import Array, Average, Clock, Request
from fastema._kernels import convolution, period, window
from fastema._kernels.window import Window, window_of


def _window(length: int, min_periods: object, center: object) -> Window:
    least = length if min_periods is None else rows("min_periods", min_periods, 0)
    if least > length:
        raise ValueError(f"min_periods must be at most the window, {length}, got {min_periods!r}")
    return window_of(length, least, _checks.flag("center", center))


@remembered
def sliding(linear: bool, length: object, min_periods: object, center: object) -> Average:
    """The simple or the linearly weighted mean over a number of rows."""
    size = rows("window", length)
    p = _window(size, min_periods, center)
    return Average(window.wma if linear else window.sma, p, p.back, p.ahead, window.SLOTS)


def _farthest(ticks: Fraction, closed: bool, clock: Clock) -> Any:
    """The largest difference of two times that lies within `ticks`."""
    if clock.whole:
        return np.uint64(min(math.floor(ticks) if closed else math.ceil(ticks) - 1, 2**64 - 1))
    return float(ticks) if closed else math.nextafter(ticks, 0)


def _period(
    length: object, min_periods: object, center: object, closed: str
) -> Callable[[Clock], Average]:
    ticks = duration("window", length)
    least = 1 if min_periods is None else max(rows("min_periods", min_periods, 0), 1)
    centered = _checks.flag("center", center)
    left, right = closed in ("left", "both"), closed in ("right", "both")
    end = period.AHEAD if centered else period.AT_ROW if right else period.BEFORE_TIME

    @per_clock
    def describe(clock: Clock) -> Average:
        reach = ticks(clock) / (2 if centered else 1)
        ends = _farthest(reach, left, clock), _farthest(reach, right, clock)
        p = period.Period(*ends, end, least, clock.epsilon, left, right)
        return Average(period.sma_timed, p, slots=2, cost=8, unbounded=True)

    return describe


@remembered
def sma(length: Any, min_periods: Any, center: Any, closed: Any, timed: bool) -> Request:
    if not isinstance(closed, str) or closed not in ("right", "left", "both", "neither"):
        error = ValueError if isinstance(closed, str) else TypeError
        raise error(f"closed must be 'right', 'left', 'both' or 'neither', got {closed!r}")
    described = request(
        "window",
        length,
        lambda value: sliding(False, value, min_periods, center),
        lambda value: _period(value, min_periods, center, closed),
        timed,
    )
    if closed != "right" and not described.timed:
        raise ValueError(f"closed={closed!r} needs a duration as the window, got {length!r} rows")
    return described


@remembered
def _weighted(raw: bytes, min_periods: object, center: object) -> Average:
    weights = np.frombuffer(raw)
    p = _window(len(weights), min_periods, center)
    taps = convolution.taps_of(weights, p.back, p.ahead, p.least)
    return Average(convolution.convolve, taps, p.back, p.ahead, cost=len(weights) // 8 + 1)


def weighted(weights: Array, min_periods: object = None, center: object = False) -> Average:
    """The mean under any weights, oldest first."""
    return _weighted(weights.astype(np.float64, copy=False).tobytes(), min_periods, center)


@remembered
def wma(length: Any, weights: Any, min_periods: Any, center: Any) -> Request:
    if (length is None) == (weights is None):
        got = "neither" if length is None else "both"
        raise TypeError(f"give exactly one of window (linear weights) and weights, got {got}")
    if weights is None:
        if isinstance(length, list | tuple) or (not isinstance(length, range) and np.ndim(length)):
            raise TypeError(
                f"window cannot be a {type(length).__name__}, which could mean weights: write "
                "weights=[...] for those, or window=range(...) to sweep over windows"
            )
        return request("window", length, lambda value: sliding(True, value, min_periods, center))
    array = as_numbers(weights, "weights")
    if array.ndim != 1 or not len(array):
        error = ValueError if array.ndim else TypeError
        raise error(f"weights must be a non-empty sequence of numbers, got {weights!r}")
    return Request("weights", (weights,), (weighted(array, min_periods, center),))
