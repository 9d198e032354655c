"""The chart family: the averages of technical analysis, composed of the others."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from fastema._algorithms.convolution import taps_of
from fastema._describe.basic import hold
from fastema._describe.definitions import operator
from fastema._describe.parameters import Real, Rows, Share, Switch
from fastema._describe.stages import Block, Signal, earlier, pointwise, stepwise
from fastema._jit.compile import inline, jitable
from fastema._operators.exponential import FORGOTTEN, Start, decay_of, smooth
from fastema._operators.sliding import complete
from fastema._operators.smoothing import rates
from fastema._operators.weighted import convolve
from fastema._operators.windows import linear_mean, mean_over_rows
from fastema._simd.scans import affine_scan
from fastema._simd.vectors import Vector, at_most, is_finite, round_to, where
from fastema._simd.views import load_each, offsets, store_each


@jitable
def seeded_ema(x: Signal, window: int, repeats: bool) -> Signal:
    """TA-Lib's EMA, which skips missing rows. It `repeats` its last result there, or is NaN."""
    smoothing = rates(float(window), None, None, None, None)
    return smooth(decay_of(smoothing, False, Start(True, math.nan), True, 1, repeats), x)


@jitable
def _ema(x: Signal, window: int) -> Signal:
    """It is NaN where `x` is missing, so that the next one skips those rows too."""
    return seeded_ema(x, window, False)


@jitable
def wilder(x: Signal, window: int) -> Signal:
    smoothing = rates(None, None, None, window - 1.0, None)
    return smooth(decay_of(smoothing, False, Start(True, math.nan), True, 1, True), x)


@operator()
def rma(x: Signal, window: Rows) -> Signal:
    return wilder(x, window)


# These combine their inputs as differences, which are exactly 0 on flat data.


@pointwise
def extrapolate(near: Vector, far: Vector) -> Vector:
    return near + (near - far)


@pointwise
def _tripled(first: Vector, second: Vector, third: Vector) -> Vector:
    return third + 3.0 * (first - second)


@pointwise
def _tillson(v: float, e3: Vector, e4: Vector, e5: Vector, e6: Vector) -> Vector:
    """Three passes of `(1 + v) * e1 - v * e2`, multiplied out."""
    cube = v * v * v
    return (
        e3 + (1 - (1 + v) ** 3) * (e4 - e3) + (3 * v * v + 2 * cube) * (e5 - e4) - cube * (e6 - e5)
    )


@operator(fused=(20,))
def dema(x: Signal, window: Rows) -> Signal:
    first = _ema(x, window)
    return hold(x, extrapolate(first, _ema(first, window)))


@operator(fused=(20,))
def tema(x: Signal, window: Rows) -> Signal:
    first = _ema(x, window)
    second = _ema(first, window)
    return hold(x, _tripled(first, second, _ema(second, window)))


@operator(fused=(5, 0.7))
def t3(x: Signal, window: Rows, vfactor: Share) -> Signal:
    e3 = _ema(_ema(_ema(x, window), window), window)
    e4 = _ema(e3, window)
    e5 = _ema(e4, window)
    return hold(x, _tillson(vfactor, e3, e4, e5, _ema(e5, window)))


@operator(skips_gaps=True, fused=(20,))
def zlema(x: Signal, window: Rows) -> Signal:
    return _ema(extrapolate(x, earlier(x, (window - 1) // 2)), window)


@operator()
def trima(x: Signal, window: Rows) -> Signal:
    means = mean_over_rows(complete((window + 1) // 2), x)
    return mean_over_rows(complete(window // 2 + 1), means)


@operator()
def hma(x: Signal, window: Rows) -> Signal:
    fast, slow = linear_mean(complete(max(window // 2, 1)), x), linear_mean(complete(window), x)
    return linear_mean(complete(int(math.sqrt(window))), extrapolate(fast, slow))


Sigma = Annotated[float, Real(lambda v: v > 0, "a number above 0")]


@operator()
def alma(x: Signal, window: Rows, sigma: Sigma, offset: Share, floor: Switch) -> Signal:
    if window > len(x):  # all results are NaN, and the weights might not fit in memory
        return mean_over_rows(complete(window), x)
    peak = offset * (window - 1)
    squares = ((np.arange(window) - (math.floor(peak) if floor else peak)) * (sigma / window)) ** 2
    weights = np.exp((squares.min() - squares) / 2)  # so that a narrow bell does not underflow
    return convolve(taps_of(weights, complete(window)), x)


class Adaptive(NamedTuple):
    window: int
    fast: float  # alpha's square root on a straight path
    slow: float  # and on one that leads nowhere
    ulps: int  # more than rounding can add up to on flat data


class Level(NamedTuple):
    mean: Vector


@pointwise
def _distance(a: Vector, b: Vector) -> Vector:
    return abs(a - b)


@stepwise(
    "adaptive_ema",
    inputs=3,
    initial=inline(lambda p: (0.0,)),
    forgets=lambda p: FORGOTTEN / max(min(p.fast, p.slow) ** 2, 1e-30),
)
def _adapt(p: Adaptive, state: Level, block: Block, row: int, checked: bool) -> Level:
    """An EMA of the first input, given that a window earlier and the mean move in between."""
    x, start, move = load_each(block.inputs, row, checked)
    path = move * p.window
    efficiency = at_most(abs(x - start) / path, 1.0)  # 1 where flat: 0 / 0
    root = p.slow + efficiency * (p.fast - p.slow)
    alpha = where(is_finite(path), root * root, 1.0)  # until there is a path, follow the values
    if checked:
        alpha = where(offsets(block.inputs[0]) < block.stop - row, alpha, 0.0)
    means, mean = affine_scan(1.0 - alpha, where(is_finite(x), alpha * x, 0.0), state.mean)
    results = where(is_finite(path), round_to(means, x, p.ulps), math.nan)
    store_each(block.outputs, row, (results,), checked)
    return Level(mean)


Span = Annotated[float, Real(lambda v: v >= 1, "a span of at least 1")]


@operator(skips_gaps=True)
def kama(x: Signal, window: Rows, fast: Span, slow: Span) -> Signal:
    if window == 1:  # as in TA-Lib, where a window of one row smooths nothing
        return wilder(x, 1)
    moves = mean_over_rows(complete(window), _distance(x, earlier(x, 1)))
    ulps = int(min(16 + (1.0 + fast) * (1.0 + fast), 4000))
    return _adapt(
        Adaptive(window, 2 / (1 + fast), 2 / (1 + slow), ulps), x, earlier(x, window), moves
    )
