"""The means over a window: simple, linearly weighted, and weighted by volume.

A mean that is within its own rounding of the newest value becomes that value, so flat stays flat.
"""

import math

from fastema._algorithms.aggregates import ZERO, Aggregate, Extent, Summary, add
from fastema._algorithms.spans import Period, Window, length
from fastema._describe.definitions import operator
from fastema._describe.dispatch import by_type
from fastema._describe.parameters import MinPeriods, Switch
from fastema._describe.stages import Signal
from fastema._jit.compile import inline
from fastema._operators.sliding import (
    RIGHT,
    Closed,
    Length,
    over_rows,
    over_time,
    sliding,
    window_of,
)
from fastema._simd.vectors import Mask, Operand, Vector, like, round_to, where


@inline
def _counted(present: Mask, value: Vector) -> Summary:
    return where(present, value, 0.0), where(present, 1.0, 0.0)


@inline
def _ratio(total: Vector, weight: Vector, count: Vector, newest: Vector, extent: Extent) -> Vector:
    return where(count >= extent.least, round_to(total / weight, newest, extent.ulps), math.nan)


# The simple mean. Summaries are (sum,) and (sum, count).


@inline
def _mean(summary: Summary, newest: Vector, extent: Extent) -> Vector:
    return round_to(summary[0] * (1.0 / extent.rows), newest, extent.ulps)


PRESENT = Aggregate(
    empty=(ZERO, ZERO),
    lift=inline(lambda x: _counted(x == x, x)),
    merge=add,
    finish=inline(lambda s, newest, extent: _ratio(s[0], s[1], s[1], newest, extent)),
)
COMPLETE = Aggregate((ZERO,), inline(lambda x: (x,)), add, _mean)
mean_over_rows = over_rows(
    "mean", COMPLETE, PRESENT, memory_bound=True, cost=lambda p: 1 if p.least >= length(p) else 2
)
mean = by_type({Window: mean_over_rows, Period: over_time("mean", PRESENT)})


@operator()
def sma(
    x: Signal, window: Length, min_periods: MinPeriods, center: Switch, closed: Closed
) -> Signal:
    return mean(window_of(window, min_periods, center, closed), x)


# Linear weights. Each sum comes with its moment, which weights each term by its distance from the
# start.


@inline
def _merge_moments(older: Summary, newer: Summary, distance: Operand, rows: Operand) -> Summary:
    """The older side comes last, as it has to wait for a shuffle."""
    return older[0] + newer[0], older[1] + (newer[1] + distance * newer[0])


@inline
def _linear_mean(summary: Summary, newest: Vector, extent: Extent) -> Vector:
    scale = 2.0 / (extent.rows * (extent.rows + 1.0))
    return round_to((summary[0] + extent.unit * summary[1]) * scale, newest, extent.ulps)


@inline
def _lift_linear(x: Vector) -> Summary:
    total, count = _counted(x == x, x)
    return total, like(x, ZERO), count, like(x, ZERO)


@inline
def _merge_linear(older: Summary, newer: Summary, distance: Operand, rows: Operand) -> Summary:
    values = _merge_moments(older[:2], newer[:2], distance, rows)
    return values + _merge_moments(older[2:], newer[2:], distance, rows)


@inline
def _linear_ratio(summary: Summary, newest: Vector, extent: Extent) -> Vector:
    total, moment, count, count_moment = summary
    weight = extent.oldest * count + extent.unit * count_moment
    return _ratio(extent.oldest * total + extent.unit * moment, weight, count, newest, extent)


linear_mean = over_rows(
    "linear_mean",
    Aggregate((ZERO,) * 2, inline(lambda x: (x, like(x, ZERO))), _merge_moments, _linear_mean),
    Aggregate((ZERO,) * 4, _lift_linear, _merge_linear, _linear_ratio),
    memory_bound=True,
    cost=lambda p: 2,
)


# Volumes as weights. Summaries are (Σ volume × value, Σ volume), and the count of rows with both.


@inline
def _traded_mean(summary: Summary, newest: Vector, extent: Extent) -> Vector:
    mean = round_to(summary[0] / summary[1], newest, 2 * extent.ulps)
    return where(summary[1] == 0, math.nan, mean)


@inline
def _lift_traded(x: Vector, volume: Vector) -> Summary:
    present = (x == x) & (volume == volume)
    return (where(present, x * volume, 0.0),) + _counted(present, volume)  # noqa: RUF005


@inline
def _traded_ratio(summary: Summary, newest: Vector, extent: Extent) -> Vector:
    return where(summary[2] >= extent.least, _traded_mean(summary, newest, extent), math.nan)


_TRADED = Aggregate((ZERO,) * 3, _lift_traded, add, _traded_ratio)
_ALL_TRADED = Aggregate((ZERO,) * 2, inline(lambda x, v: (x * v, v)), add, _traded_mean)
_traded = by_type(sliding("traded_mean", _ALL_TRADED, _TRADED, inputs=2, cost=lambda p: 2))


@operator()
def vwma(
    x: Signal, volume: Signal, window: Length, min_periods: MinPeriods, center: Switch
) -> Signal:
    return _traded(window_of(window, min_periods, center, RIGHT), x, volume)
