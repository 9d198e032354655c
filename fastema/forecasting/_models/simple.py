"""Simple exponential smoothing: the weights, start rules and gaps of `ema`, for several alphas."""

import math
from typing import NamedTuple

from fastema._algorithms.decay import flushed
from fastema._jit.compile import inline
from fastema._jit.primitives import rarely
from fastema._simd.vectors import Vector, any_lane, at_least, floor, like, where
from fastema.forecasting._models.base import (
    FLUSH_EVERY,
    Errors,
    Model,
    Parameters,
    Series,
    alpha_alone,
    count_present,
    end_of,
    record,
    value_at,
)

_LONGEST = 10_000  # 1 / the least alpha that is fitted


class Settings(NamedTuple):
    adjust: bool
    seeded: bool  # whether the first 1 / alpha values are averaged evenly, and have no forecast
    ignore_na: bool
    min_periods: float


class Start(NamedTuple):
    lowest: float  # the least alpha to fit, for `alpha_alone`
    unscored: float  # values, after which every alpha has a forecast


class _Mean(NamedTuple):
    """The mean, as its distance `keep * error` from the last value.

    The next error is then one fused multiply-add away, flat data stays exactly flat, and the level
    of the data costs no digits.
    """

    last: float
    keep: Vector  # the share that the past kept against that value
    error: Vector  # of that value's forecast


@inline
def _start(p: Settings, series: Series) -> Start:
    if not p.seeded:
        return Start(1 / _LONGEST, p.min_periods)
    longest = min(max(count_present(series) // 2, 1), _LONGEST)  # seeds get up to half of a series
    return Start(1 / longest, max(p.min_periods, longest))


@inline
def _seed(p: Settings, series: Series, alpha: Vector) -> Vector:
    """How many of the first values are averaged evenly."""
    if p.seeded:  # rounded half up, as `ema` does
        return floor((1 + 1e-13) / alpha + 0.5)
    return like(alpha, 0.0 if p.adjust or series.init == series.init else 1.0)


@inline
def _share(old: Vector, new: Vector | float) -> tuple[Vector, Vector]:
    """The share of the old weight, and the total."""
    total = old + new
    return old / total, total


@inline
def _weigh(
    p: Settings, alpha: Vector, weight: Vector, count: int, seed: Vector
) -> tuple[Vector, Vector]:
    """The share that the past keeps against value number `count`, and its weight afterwards."""
    decaying = seed < count
    old = where(decaying, weight * (1.0 - alpha), weight)
    keep, total = _share(old, where(decaying & (not p.adjust), alpha, 1.0))
    return keep, where((seed <= count) & (not p.adjust), 1.0, total)


@inline
def _next_error(mean: _Mean, value: float) -> Vector:
    return (value - mean.last) + mean.keep * mean.error


@inline
def _level(mean: _Mean) -> Vector:
    return mean.last - mean.keep * mean.error


@inline
def _fast_loop(
    series: Series, row: int, alpha: Vector, growing: bool, state: tuple[_Mean, Vector, Vector]
) -> tuple[int, tuple[_Mean, Vector, Vector]]:
    """Take in finite values after the start. Return the row reached and the new state.

    Under `adjust` the weight is `growing`, and the loop ends when that reaches its fixed point.
    Otherwise `keep` is constant, and needs no division.
    """
    mean, weight, squares = state
    stop = min(row + FLUSH_EVERY, len(series.values))
    while row < stop and abs(value_at(series, row)) < math.inf:
        value, keep = value_at(series, row), mean.keep
        record(series, row, _level(mean))
        if growing:
            keep, total = _share(weight * (1.0 - alpha), 1.0)
            stop, weight = stop if any_lane(total != weight) else row, total
        mean = _Mean(value, keep, _next_error(mean, value))
        squares += mean.error * mean.error
        row += 1
    return row, (mean, weight, squares)


@inline
def _smooth(p: Settings, start: Start, series: Series, parameters: Parameters) -> Errors:
    alpha, has_init = parameters[0], series.init == series.init
    seed, zero = _seed(p, series, alpha), like(alpha, 0.0)
    mean = _Mean(series.init * series.scale if has_init else 0.0, zero, zero)
    weight = like(alpha, 1.0 if has_init else 0.0)
    squares = inf_sum = zero  # infinities are kept apart, so that the mean stays finite
    row = count = scored = 0
    while row < end_of(series):
        value, from_init = value_at(series, row), has_init and row == 0
        shown = (at_least(seed, p.min_periods) <= count) | from_init
        record(series, row, where(shown, _level(mean) + inf_sum, math.nan))
        row += 1
        if value != value:
            if count and not p.ignore_na:
                weight = where(seed <= count, flushed(weight * (1.0 - alpha)), weight)
            continue

        finite, infinite = (mean.last, value) if rarely(math.isinf(value)) else (value, 0.0)
        error = _next_error(mean, finite)
        if count >= start.unscored or from_init:
            missed = error + (infinite - inf_sum)
            squares, scored = squares + missed * missed, scored + 1
        inf_sum = where(alpha == 1.0, infinite, inf_sum + infinite)
        count, before = count + 1, weight
        keep, weight = _weigh(p, alpha, weight, count, seed)
        mean = _Mean(finite, keep, flushed(error))

        moved = any_lane(weight != before)
        usual = count >= start.unscored and not any_lane((seed >= count) | (inf_sum != 0.0))
        if usual and (p.adjust or not moved):
            state = mean, weight, squares
            if moved:  # with a constant flag, each call gets a loop of its own
                reached, (mean, weight, squares) = _fast_loop(series, row, alpha, True, state)
            else:
                reached, (mean, weight, squares) = _fast_loop(series, row, alpha, False, state)
            count, scored, row = count + (reached - row), scored + (reached - row), reached
    return squares, scored


_parameters = alpha_alone  # pickled forecasts have this name for it

SIMPLE = Model(Settings, _start, _parameters, _smooth)
