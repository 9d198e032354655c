"""Lets `ema`, `sma` and `wma` be called inside a user's own `numba.njit` function.

Types are checked when that function compiles, and values when it runs. The kernels are the usual
ones, on the calling thread.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload

from fastema import averages
from fastema._kernels import convolution, exponential, smoothing, window
from fastema._kernels.jit import OPTIONS, allocating, inline
from fastema._kernels.line import walk

_NUMBER, _FLAG = (types.Integer, types.Float), (types.Boolean,)
_compiled = {"strict": False, "jit_options": OPTIONS}


def _given(kind: Any) -> bool:
    return isinstance(kind, types.Type) and not isinstance(kind, types.NoneType | types.Omitted)


def _require(name: str, kind: Any, allowed: tuple[type, ...], expected: str) -> None:
    if _given(kind) and not isinstance(kind, allowed):
        raise TypingError(f"inside njit, {name} must be {expected}, got {kind}")


def _require_series(x: Any, min_periods: Any, **flags: Any) -> None:
    if not (isinstance(x, types.Array) and x.ndim == 1 and isinstance(x.dtype, types.Float)):
        raise TypingError(f"inside njit, x must be a one-dimensional float array, got {x}")
    _require("min_periods", min_periods, _NUMBER, "a number")
    for name, kind in flags.items():
        _require(name, kind, _FLAG, "True or False")


@allocating
def _run(kernel: Any, p: Any, x: Any, axis: int, state: Any, reach: int) -> Any:
    if axis != 0 and axis != -1:
        raise ValueError("axis must be 0 or -1 for x of one dimension")
    out = np.empty(len(x), x.dtype)
    walk(kernel, p, state, np.ascontiguousarray(x), out, window.SLOTS, reach, 0)
    return out


@inline
def _least(min_periods: Any, default: int) -> int:
    if min_periods is None:
        return default
    if not (min_periods >= 0 and min_periods % 1 == 0):
        raise ValueError("min_periods must be a whole number of at least 0")
    return int(min(min_periods, 2**53))


@inline
def _window(rows: Any, min_periods: Any, center: bool) -> window.Window:
    if not (rows >= 1 and rows % 1 == 0):
        raise ValueError("window must be a whole number of at least 1")
    length = int(min(rows, 2**53))
    least = _least(min_periods, length)
    if least > length:
        raise ValueError("min_periods must be at most the window")
    return window.window_of(length, least, center)


_sma, _wma = window.sma, window.wma  # `window` is also the name of an argument


@overload(averages.sma, **_compiled)
def _overload_sma(
    x: Any,
    window: Any,
    min_periods: Any = None,
    center: Any = False,
    closed: Any = "right",
    axis: Any = 0,
) -> Any:
    _require_series(x, min_periods, center=center)
    _require("window", window, _NUMBER, "a number")

    def sma(
        x: Any,
        window: Any,
        min_periods: Any = None,
        center: Any = False,
        closed: Any = "right",
        axis: Any = 0,
    ) -> Any:
        if closed != "right":
            raise ValueError("closed needs a duration as the window, which njit does not support")
        p = _window(window, min_periods, center)
        return _run(_sma, p, x, axis, np.empty(0), p.back + p.ahead)

    return sma


@overload(averages.wma, **_compiled)
def _overload_wma(
    x: Any,
    window: Any = None,
    weights: Any = None,
    min_periods: Any = None,
    center: Any = False,
    axis: Any = 0,
) -> Any:
    _require_series(x, min_periods, center=center)
    _require("window", window, _NUMBER, "a number")
    if _given(window) == _given(weights):
        raise TypingError("give exactly one of window (linear weights) and weights")

    def linear(
        x: Any,
        window: Any = None,
        weights: Any = None,
        min_periods: Any = None,
        center: Any = False,
        axis: Any = 0,
    ) -> Any:
        p = _window(window, min_periods, center)
        return _run(_wma, p, x, axis, np.empty(0), p.back + p.ahead)

    def weighted(
        x: Any,
        window: Any = None,
        weights: Any = None,
        min_periods: Any = None,
        center: Any = False,
        axis: Any = 0,
    ) -> Any:
        if not len(weights):
            raise ValueError("weights must not be empty")
        p = _window(len(weights), min_periods, center)
        taps = convolution.taps_of(np.asarray(weights).astype(np.float64), p.back, p.ahead, p.least)
        return _run(convolution.convolve, taps, x, axis, np.empty(0), 0)

    return linear if _given(window) else weighted


@overload(averages.ema, **_compiled)
def _overload_ema(
    x: Any,
    span: Any = None,
    alpha: Any = None,
    decay: Any = None,
    com: Any = None,
    halflife: Any = None,
    adjust: Any = None,
    init: Any = None,
    ignore_na: Any = False,
    min_periods: Any = None,
    axis: Any = 0,
) -> Any:
    _require_series(x, min_periods, adjust=adjust, ignore_na=ignore_na)
    _require("init", init, (*_NUMBER, types.UnicodeType, types.StringLiteral), "'sma' or a number")
    forms = span, alpha, decay, com, halflife
    if sum(map(_given, forms)) != 1:
        raise TypingError("give exactly one of span, alpha, decay, com and halflife")
    kind = [*map(_given, forms)].index(True)
    _require(smoothing.NAMES[kind], forms[kind], _NUMBER, "a number")
    complaint = f"{smoothing.NAMES[kind]} must be {smoothing.RANGES[kind]}"
    complaint += "; for a fraction, write alpha=" * (kind == smoothing.SPAN)
    numeric = isinstance(init, _NUMBER)
    seeded = _given(init) and not numeric

    def ema(
        x: Any,
        span: Any = None,
        alpha: Any = None,
        decay: Any = None,
        com: Any = None,
        halflife: Any = None,
        adjust: Any = None,
        init: Any = None,
        ignore_na: Any = False,
        min_periods: Any = None,
        axis: Any = 0,
    ) -> Any:
        value = float((span, alpha, decay, com, halflife)[kind])
        if not smoothing.valid(kind, value):
            raise ValueError(complaint)
        adjusted = init is None if adjust is None else adjust
        if adjusted and init is not None:
            raise ValueError("init implies adjust=False, got adjust=True")
        start = float(init) if numeric else math.nan
        if init != "sma" if seeded else numeric and not math.isfinite(start):
            raise ValueError("init must be 'sma' or a finite number")
        least = _least(min_periods, 1)
        p = exponential.evenly(kind, value, adjusted, seeded, start, not ignore_na, least)
        return _run(exponential.ema, p, x, axis, np.array(exponential.fresh(p, start)), 0)

    return ema
