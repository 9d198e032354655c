"""The least or greatest value of a window, and where it lies."""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastema._algorithms.aggregates import ZERO, Aggregate, Extent, Summary
from fastema._jit.compile import inline
from fastema._simd.vectors import Operand, Vector, at_least, at_most, like, where

Pair = tuple[Aggregate, Aggregate]  # for complete windows, and for the values present


class Extreme(NamedTuple):
    value: Vector
    count: Vector  # type: ignore[assignment]


def _extreme(better: Callable[[Operand, Operand], Vector], worst: float) -> Pair:
    @inline
    def merge(older: Summary, newer: Summary, distance: Operand, rows: Operand) -> Summary:
        return (better(older[0], newer[0]),)

    @inline
    def merge_present(older: Summary, newer: Summary, distance: Operand, rows: Operand) -> Summary:
        return better(older[0], newer[0]), older[1] + newer[1]

    @inline
    def finish_present(summary: Summary, newest: Vector, extent: Extent) -> Vector:
        return where(summary[1] >= max(extent.least, 1), summary[0], math.nan)

    finish = inline(lambda summary, newest, extent: summary[0])
    lift_present = inline(lambda x: (better(x, worst), where(x == x, 1.0, 0.0)))
    return (
        Aggregate((worst,), inline(lambda x: (x,)), merge, finish, spreads_nan=False),
        Aggregate((worst, ZERO), lift_present, merge_present, finish_present),
    )


LEAST, GREATEST = _extreme(at_most, math.inf), _extreme(at_least, -math.inf)


def _place(sign: float) -> Pair:
    """Summaries are the greatest of sign × value, its distance from the start, and the count."""

    @inline
    def lift(x: Vector) -> Summary:
        present = x == x
        value, place = where(present, sign * x, -math.inf), where(present, like(x, ZERO), -math.inf)
        return value, place, where(present, 1.0, 0.0)

    @inline
    def merge(older: Summary, newer: Summary, distance: Operand, rows: Operand) -> Summary:
        place = newer[1] + distance  # the two sides may interleave, so a tie goes by this
        wins = (newer[0] > older[0]) | ((newer[0] == older[0]) & (place > older[1]))
        return at_least(older[0], newer[0]), where(wins, place, older[1]), older[2] + newer[2]

    @inline
    def finish(summary: Summary, newest: Vector, extent: Extent) -> Vector:
        rows_back = extent.own - summary[1] * extent.unit
        return where(summary[2] >= max(extent.least, 1), rows_back, math.nan)

    present = Aggregate((-math.inf, -math.inf, ZERO), lift, merge, finish)
    return present, present


PLACE_OF_LEAST, PLACE_OF_GREATEST = _place(-1.0), _place(1.0)
