"""Simple exponential smoothing: `ema`'s weights, start rules and gaps, for an alpha in each lane.

The mean is carried as its distance from the last value, `keep * error`. The next error is then one
fused multiply-add away, flat data stays exactly flat, and the level of the data costs no digits.
"""

import math
from typing import NamedTuple

from fastema._jit.compile import inline
from fastema._jit.primitives import rarely
from fastema._simd.vectors import Vector, any_lane, at_least, floor, like, where
from fastema.forecasting._models.base import (
    FLUSH_EVERY,
    Errors,
    Model,
    Parameters,
    Series,
    end_of,
    flushed,
    rate_at,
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
    lowest: float  # alpha
    unscored: float  # values, after which every alpha has a forecast


@inline
def _start(p: Settings, series: Series) -> Start:
    if not p.seeded:
        return Start(1 / _LONGEST, p.min_periods)
    present = 0
    for value in series.values:
        present += value == value
    longest = min(max(present // 2, 1), _LONGEST)  # seeds get up to half of a series
    return Start(1 / longest, max(p.min_periods, longest))


@inline
def _parameters(start: Start, given: tuple[float, ...], point: Parameters) -> Parameters:
    alpha = rate_at(point[0], start.lowest, 1.0)
    return alpha, alpha, alpha, alpha


@inline
def _seed(p: Settings, series: Series, alpha: Vector) -> Vector:
    """How many of the first values are averaged evenly."""
    if p.seeded:
        return floor((1 + 1e-13) / alpha + 0.5)
    return like(alpha, 0.0 if p.adjust or series.init == series.init else 1.0)


@inline
def _weigh(
    p: Settings, alpha: Vector, weight: Vector, count: float, seed: Vector
) -> tuple[Vector, Vector]:
    """The share that the past keeps against value number `count`, and its weight afterwards."""
    decaying = seed < count
    old = where(decaying, weight * (1.0 - alpha), weight)
    total = old + where(decaying & (not p.adjust), alpha, 1.0)
    return old / total, where((seed <= count) & (not p.adjust), 1.0, total)


@inline
def _smooth(p: Settings, start: Start, series: Series, parameters: Parameters) -> Errors:
    alpha = parameters[0]
    seed, zero = _seed(p, series, alpha), like(alpha, 0.0)
    needed = at_least(seed, p.min_periods)
    has_init = series.init == series.init
    last = series.init * series.scale if has_init else 0.0
    weight = like(alpha, 1.0 if has_init else 0.0)
    keep = error = squares = infinities = zero
    count, scored, row = 0.0, 0, 0
    while row < end_of(series):
        value, steady = value_at(series, row), False
        from_init = has_init and row == 0
        forecast = last - keep * error + infinities
        record(series, row, where((needed <= count) | from_init, forecast, math.nan))
        if value != value:
            if count > 0 and not p.ignore_na:
                weight = where(seed <= count, flushed(weight * (1.0 - alpha)), weight)
        else:
            counts = count >= start.unscored or from_init
            if rarely(math.isinf(value)):  # it stays in the mean, unless that has no memory
                infinities = where(alpha == 1.0, value, infinities + value)
                missed, value = like(alpha, math.inf), last
            else:
                missed, infinities = infinities, where(alpha == 1.0, 0.0, infinities)
            error = (value - last) + keep * error
            if counts:
                squares += (error + missed) * (error + missed)
                scored += 1
            last, count, before = value, count + 1, weight
            keep, weight = _weigh(p, alpha, weight, count, seed)
            unsettled = (weight != before) | (seed >= count) | (infinities != 0.0)
            steady = count >= start.unscored and not any_lane(unsettled)
        row += 1
        error = flushed(error)

        # Once the weight is at its fixed point, `keep` is constant until the next gap.
        stop = min(row + FLUSH_EVERY, len(series.values)) if steady else row
        while row < stop:
            value = value_at(series, row)
            if not abs(value) < math.inf:
                break
            record(series, row, last - keep * error)
            error = (value - last) + keep * error
            squares += error * error
            last, count, scored, row = value, count + 1, scored + 1, row + 1
    return squares, scored


SIMPLE = Model(Settings, _start, _parameters, _smooth)
