"""Descriptions of the chart family."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastema import _checks
from fastema._describe import common, exponential, windows
from fastema._engine.average import Average, Request
from fastema._kernels import chains
from fastema._kernels.window import Window, window_of


@common.remembered
def _member(describe: Callable[..., Average], window: Any, *options: Any) -> Average:
    return describe(common.rows("window", window), *options)


@common.remembered
def request(describe: Callable[..., Average], window: Any, *options: Any) -> Request:
    """The request for one of the functions below, each of which takes a checked window."""
    return common.request("window", window, lambda value: _member(describe, value, *options))


def _complete(rows: int) -> Window:
    return window_of(rows, rows, False)


def _chain(kernel: Callable[..., None], settings: Any, back: int, **needs: Any) -> Average:
    return Average(kernel, settings, back, slots=chains.ALL_SLOTS, chained=True, cost=2, **needs)


def _seeded(name: str, value: float) -> Average:
    return exponential.evenly(name, value, False, "sma", False, 1)


def _cascade(window: int, *gains: float) -> Average:
    ema, depth = _seeded("span", window), len(gains) + 1
    return _chain(
        chains.cascade,
        chains.Cascade(ema.settings, gains),
        0,
        fresh=ema.fresh * depth,
        forgets=ema.forgets + 3 * depth * window,
        skips=True,
    )


def rma(window: int) -> Average:
    return _seeded("com", window - 1)


def dema(window: int) -> Average:
    return _cascade(window, -1.0)


def tema(window: int) -> Average:
    return _cascade(window, -2.0, 1.0)


def t3(window: int, vfactor: Any) -> Average:
    v = _checks.real("vfactor", vfactor, lambda v: 0 <= v <= 1, "a number from 0 to 1")
    return _cascade(window, 1.0, 1.0, 1 - (1 + v) ** 3, v**2 * (3 + 2 * v), -(v**3))


def zlema(window: int) -> Average:
    ema, lag = _seeded("span", window), (window - 1) // 2
    settings = chains.Lagless(ema.settings, lag)
    return _chain(chains.zlema, settings, lag, fresh=ema.fresh, forgets=ema.forgets, skips=True)


def trima(window: int) -> Average:
    steps = _complete((window + 1) // 2), _complete(window // 2 + 1)
    return _chain(chains.trima, steps, window - 1)


def hma(window: int) -> Average:
    root = math.isqrt(window)
    steps = _complete(max(window // 2, 1)), _complete(window), _complete(root)
    return _chain(chains.hma, steps, window + root - 2)


def vwma(window: int) -> Average:
    return _chain(chains.vwma, _complete(window), window - 1)


def alma(window: int, sigma: Any, offset: Any) -> Average:
    sharpness = _checks.real("sigma", sigma, lambda v: v > 0, "a number above 0") / window
    share = _checks.real("offset", offset, lambda v: 0 <= v <= 1, "a number from 0 to 1")

    @functools.cache
    def weighted() -> Average:
        distances = (np.arange(window) - math.floor(share * (window - 1))) * sharpness
        return windows.weighted(np.exp(-(distances**2) / 2))

    if window <= 2**16:
        return weighted()
    return replace(trima(window), once_filled=weighted)  # until then any window gives NaN


def kama(window: int, fast: Any, slow: Any) -> Average:
    fast, slow = (
        2 / (1 + _checks.real(name, span, lambda v: v >= 1, "a span of at least 1"))
        for name, span in (("fast", fast), ("slow", slow))
    )
    if window == 1:  # as in TA-Lib, where a window of one row smooths nothing
        return rma(1)
    settings = chains.Adaptive(_complete(window), fast, slow)
    forgets = 44 / max(min(fast, slow) ** 2, 1e-30)
    return _chain(chains.kama, settings, window, fresh=(0.0,), forgets=forgets, skips=True)
