"""The indicators of technical analysis, composed of averages and statistics."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

from fastema._describe.basic import fill_gaps, within
from fastema._describe.definitions import operator
from fastema._describe.parameters import Real, Rows, Whole
from fastema._describe.stages import Block, Signal, Stage, Steady, pointwise, stepwise
from fastema._jit.compile import inline
from fastema._operators import statistic_stages
from fastema._operators.chart import seeded_ema, wilder
from fastema._operators.sliding import complete
from fastema._operators.statistics import std
from fastema._operators.windows import mean_over_rows
from fastema._simd.scans import cumulative_sum, last, shifted
from fastema._simd.vectors import Vector, any_lane, at_least, at_most, where
from fastema._simd.views import Vectors, load_each, store_each

FixedRows = Annotated[int, Whole()]


class Previous(NamedTuple):
    value: Vector


def _with_previous(name: str, formula: Callable[..., Vectors], inputs: int, outputs: int) -> Stage:
    """The stage for `formula(x on the last complete row, x, *others)`, a tuple.

    `x` counts as missing wherever another input is.
    """

    @inline
    def steady(p: float, state: Vectors, values: Vectors) -> Steady:
        results = formula(shifted(values[0], state[0], 1), *values)
        return results, last(values[:1]), state[0] == state[0]

    def step(p: None, state: Previous, block: Block, row: int, checked: bool) -> Previous:
        values = load_each(block.inputs, row, checked)
        x = values[0]
        for other in values:
            x = where(other == other, x, math.nan)
        latest = fill_gaps(block, row, checked, x, x, state.value)
        results = formula(shifted(latest, state.value, 1), x, *values[1:])
        store_each(block.outputs, row, results, checked)
        return Previous(last(latest))

    needs = {"initial": inline(lambda _: (math.nan,)), "forgets": lambda _: 1, "steady": steady}
    return stepwise(name, inputs=inputs, outputs=outputs, **needs)(step)


@inline
def _gain_and_loss(previous: Vector, x: Vector) -> Vectors:
    """Both are NaN where `x` is missing, and for its first value."""
    return at_least(0.0, x - previous), at_least(0.0, previous - x)


_moves = _with_previous("moves", _gain_and_loss, inputs=1, outputs=2)


@pointwise
def _strength(gain: Vector, loss: Vector) -> Vector:
    return where(gain + loss == 0, 50.0, 100.0 * (gain / (gain + loss)))


@operator(fused=(14,))
def rsi(x: Signal, window: Rows) -> Signal:
    gain, loss = _moves(x)
    return _strength(wilder(gain, window), wilder(loss, window))


@inline
def _widest_move(previous: Vector, close: Vector, high: Vector, low: Vector) -> Vectors:
    widest = at_least(high - low, at_least(abs(high - previous), abs(low - previous)))
    return (where(close == close, widest, math.nan),)


_true_range = _with_previous("true_range", _widest_move, inputs=3, outputs=1)


@operator(fused=(14,))
def atr(x: Signal, high: Signal, low: Signal, window: Rows) -> Signal:
    return wilder(_true_range(x, high, low), window)


class Skipped(NamedTuple):
    count: Vector  # type: ignore[assignment]


@stepwise(
    "skip",
    initial=inline(lambda _: (0.0,)),
    forgets=lambda p: p,
    cost=lambda _: 0,
    steady=inline(lambda p, state, values: (values, state, state[0] >= p)),
)
def _without_first(p: float, state: Skipped, block: Block, row: int, checked: bool) -> Skipped:
    """Make the first `p` values present missing."""
    (x,) = load_each(block.inputs, row, checked)
    if any_lane(state.count < p):
        own = within(block, row, x)
        counts, count = cumulative_sum(where(own == own, 1.0, 0.0), state.count)
        x, state = where(counts > p, x, math.nan), Skipped(at_most(count, p))
    store_each(block.outputs, row, (x,), checked)
    return state


class Macd(NamedTuple):
    macd: Signal
    signal: Signal
    hist: Signal


@pointwise
def _difference(x: Vector, fast: Vector, slow: Vector) -> Vector:
    return where(x == x, fast - slow, math.nan)


@pointwise
def _macd_lines(fast: Vector, slow: Vector, signal: Vector) -> tuple[Vector, Vector, Vector]:
    return where(signal == signal, fast - slow, math.nan), signal, (fast - slow) - signal


@operator(fused=(12, 26, 9))
def macd(x: Signal, fast: FixedRows, slow: FixedRows, signal: FixedRows) -> Macd:
    """As in TA-Lib, the shorter window is the fast one, and both EMAs start on the same row."""
    short, long = min(fast, slow), max(fast, slow)
    lines = (
        seeded_ema(_without_first(float(long - short), x), short, True),
        seeded_ema(x, long, True),
    )
    return Macd(*_macd_lines(lines[0], lines[1], seeded_ema(_difference(x, *lines), signal, True)))


class Bands(NamedTuple):
    upper: Signal
    middle: Signal
    lower: Signal


@pointwise
def _bands(k: float, mean: Vector, deviation: Vector) -> tuple[Vector, Vector, Vector]:
    return mean + k * deviation, mean, mean - k * deviation


Width = Annotated[float, Real(lambda v: v >= 0, "a number of at least 0")]


@operator()
def bbands(x: Signal, window: Rows, k: Width) -> Bands:
    return Bands(*_bands(k, mean_over_rows(complete(window), x), std(x, complete(window), 0)))


class Stochastic(NamedTuple):
    k: Signal
    d: Signal


@pointwise
def _place_in_range(close: Vector, highest: Vector, lowest: Vector) -> Vector:
    place = 100.0 * ((close - lowest) / (highest - lowest))
    return where((highest == lowest) & (close == close), 0.0, place)


@pointwise
def _together(k: Vector, d: Vector) -> tuple[Vector, Vector]:
    return where(d == d, k, math.nan), d


@operator()
def stoch(
    x: Signal, high: Signal, low: Signal, window: Rows, smooth: FixedRows, signal: FixedRows
) -> Stochastic:
    highest = statistic_stages.greatest(complete(window), high)
    lowest = statistic_stages.least(complete(window), low)
    k = mean_over_rows(complete(smooth), _place_in_range(x, highest, lowest))
    return Stochastic(*_together(k, mean_over_rows(complete(signal), k)))
