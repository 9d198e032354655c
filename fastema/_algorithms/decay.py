"""The weights that an EMA gives its values, over rows or over time."""

import math
from typing import NamedTuple

from fastema._algorithms.spans import Query
from fastema._jit.compile import inline
from fastema._simd.scans import affine_scan, shifted
from fastema._simd.vectors import (
    Mask,
    Vector,
    at_least,
    at_most,
    split_power,
    tick_difference,
    where,
)
from fastema._simd.views import View, load, offsets

SMALLEST_NORMAL = 2.3e-308
RUN = 64  # vectors between two checks for denormals, which are slow
LONGEST_WAIT = 1e4  # half-lives; more would change nothing


class Decay(NamedTuple):
    alpha: float  # with times: half-lives per tick
    decay: float
    adjust: bool  # whether weights add up, or start again from 1 after each value
    ignore_na: bool
    repeats: bool  # whether a missing row gets the last result, or NaN
    whole_ticks: bool  # whether times are integers
    init: float  # the mean before the first row, or NaN
    seed: float  # how many of the first values are averaged evenly
    min_periods: float  # at least `seed`
    query: Query


class TimedDecay(Decay):
    """The same for rows at any times."""


@inline
def flushed(value: Vector) -> Vector:
    """Zero in place of a denormal, on which many CPUs are slow and a decay can get stuck."""
    return where(abs(value) < SMALLEST_NORMAL, 0.0, value)


@inline
def settled_weight(p: Decay) -> float:
    """The weight's limit on complete data."""
    return 1.0 / max(p.alpha, 1e-300) if p.adjust else 1.0


@inline
def is_settled(p: Decay, weight: Vector) -> Mask:
    """Whether the weight is at that, as nearly as rounding lets it be."""
    level = settled_weight(p)
    return abs(weight - level) <= level * min(1e-15 * level, 1e-9)


@inline
def shares(
    weight: Vector, kept: Vector, new: Vector, restart: Mask, floor: float
) -> tuple[Vector, Vector, Vector]:
    """For each row, the shares of the past and of its own value; and the weight after the last.

    The weight moves as `kept * weight + new`, or starts again from 1. The shares are found
    separately, so nothing cancels however uneven they are. In a long gap the weight stops at
    `floor` and the past fades in its place, so that their product stays right where the weight
    alone would underflow.
    """
    weights, after = affine_scan(where(restart, 0.0, kept), where(restart, 1.0, new), weight)
    old = kept * at_least(shifted(weights, weight, 1), floor)
    total = at_least(old + new, floor)
    scale = 1.0 / total
    return where(old == total, 1.0, old * scale), new * scale, at_least(after, floor)


_SERIES = tuple(math.log(2) ** k / math.factorial(k) for k in range(1, 14))  # of 2^y - 1


@inline
def fade(halflives: Vector) -> tuple[Vector, Vector]:
    """Return q = 2^-halflives and 1 - q, both to full precision, for up to 1,022 half-lives."""
    power, rest = split_power(halflives)
    c, y, y2 = _SERIES, rest, rest * rest
    y4 = y2 * y2  # Estrin's scheme: parts that can be computed side by side
    low = c[0] + y * c[1] + y2 * (c[2] + y * c[3])
    middle = c[4] + y * c[5] + y2 * (c[6] + y * c[7])
    high = c[8] + y * c[9] + y2 * (c[10] + y * c[11]) + y4 * c[12]
    series = y * (low + y4 * (middle + y4 * high))
    return power + power * series, (1.0 - power) - power * series


@inline
def halflives_to(p: Decay, times: View, row: int) -> Vector:
    """The half-lives from the row before to each row."""
    now, before = load(times, row), load(times, row - 1)
    return (tick_difference(now, before) if p.whole_ticks else now - before) * p.alpha


@inline
def elapsed(p: Decay, times: View, row: int, live: Mask) -> Vector:
    """`halflives_to` the `live` rows, and 0 for others and for a series' first."""
    passed = at_most(halflives_to(p, times, row), LONGEST_WAIT)
    return where(live & (offsets(times) + row > 0), passed, 0.0)


@inline
def since_last_value(passed: Vector, present: Mask, waited: Vector) -> tuple[Vector, Vector]:
    """The time that passes over missing rows counts against the next value present.

    Given that time so far, return all that has passed for each value, and that time afterwards.
    """
    waits, still = affine_scan(where(present, 0.0, 1.0), where(present, 0.0, passed), waited)
    return where(present, passed + shifted(waits, waited, 1), 0.0), still
