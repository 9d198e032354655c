"""Variances and covariances, from sums of the differences to a *pivot*.

The pivot is always one of the values summed, so the level of the data drops out exactly, and a flat
window has sums of zero. A merge moves the older side to the newer side's pivot. As each new row
becomes the pivot, a spike costs one rounding and not one for each row, and the error is about
`rows` ulps of the variance itself.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastema._algorithms.aggregates import ZERO, Aggregate, Extent, Summary
from fastema._algorithms.spans import Query
from fastema._jit.compile import inline
from fastema._simd.vectors import Operand, Vector, any_lane, at_least, at_most, like, sqrt, where
from fastema._simd.views import View, load

VAR, STD, ZSCORE = range(3)  # the kinds of query for one input. Its number is `ddof`
COV, CORR, BETA = range(3)  # and for two

_Monoid = tuple[Callable[..., Summary], Callable[..., Summary]]  # `lift` and `merge`


@inline
def dispersion(
    query: Query, variance: Vector, pivot: Vector, offset: Vector, x: View, row: int
) -> Vector:
    """Answer a query, for values whose mean is `pivot + offset`."""
    if query.kind == VAR:
        return variance
    if query.kind == STD:
        return sqrt(variance)
    return ((load(x, row + query.subject) - pivot) - offset) / sqrt(variance)


@inline
def association(query: Query, xx: Vector, yy: Vector, xy: Vector, scale: Operand) -> Vector:
    """Answer a query, given the variances and the covariance divided by `scale`."""
    if query.kind == COV:
        return xy * scale
    if query.kind == BETA:
        return where(yy > 0, xy / yy, math.nan)
    defined, product = (xx > 0) & (yy > 0) & (xy == xy), xx * yy
    if any_lane(defined & ((product < 1e-290) | (product > 1e290))):
        ratio = xy / sqrt(xx) / sqrt(yy)
    else:
        ratio = xy / sqrt(product)
    return where(defined, at_most(at_least(ratio, -1.0), 1.0), math.nan)


@inline
def _scale(count: Vector, extent: Extent) -> Vector:
    """1 / (count * (count - ddof)), or NaN for too few values."""
    freedom = count - extent.query.number
    return where((freedom > 0) & (count >= extent.least), 1.0 / (count * freedom), math.nan)


def _aggregates(
    fields: int, finish: Callable[..., Vector], complete: _Monoid, present: _Monoid
) -> tuple[Aggregate, Aggregate]:
    """For complete windows, whose rows are their count; and with the count as one more field."""
    by_rows = inline(lambda summary, x, extent: finish(summary, like(x, extent.rows), extent))
    by_count = inline(lambda summary, x, extent: finish(summary, summary[-1], extent))
    return (
        Aggregate((ZERO,) * fields, *complete, by_rows, commutes=True),
        Aggregate((ZERO,) * (fields + 1), *present, by_count, commutes=True),
    )


class Moments(NamedTuple):
    """The summary of one input. Where no value is missing, it does without the count."""

    pivot: Vector
    total: Vector
    squares: Vector
    count: Vector  # type: ignore[assignment]


@inline
def _lift(x: Vector) -> Summary:
    return x, like(x, ZERO), like(x, ZERO)


@inline
def _merge(older: Summary, newer: Summary, distance: Operand, rows: Operand) -> Summary:
    step = older[0] - newer[0]
    total = older[1] + rows * step
    return newer[0], total + newer[1], (older[2] + newer[2]) + step * (older[1] + total)


@inline
def _finish(summary: Summary, count: Vector, extent: Extent) -> Vector:
    pivot, total, squares = summary[:3]
    squares = at_least(0.0, count * squares - total * total) + (pivot - pivot)  # NaN for infinities
    variance, offset = squares * _scale(count, extent), total * (1.0 / count)
    return dispersion(extent.query, variance, pivot, offset, extent.x, extent.row)


@inline
def _lift_present(x: Vector) -> Summary:
    return _lift(where(x == x, x, 0.0)) + (where(x == x, 1.0, 0.0),)  # noqa: RUF005


@inline
def _with_pivot(newer: Summary, count: Vector, older: Summary) -> Summary:
    """With no values it has no pivot, and takes the older side's."""
    return where(count > 0, newer[0], older[0]), newer[1], newer[2]


@inline
def _merge_present(older: Summary, newer: Summary, distance: Operand, rows: Operand) -> Summary:
    merged = _merge(older, _with_pivot(newer, newer[3], older), distance, older[3])
    return merged + (older[3] + newer[3],)  # noqa: RUF005


SINGLES = _aggregates(3, _finish, (_lift, _merge), (_lift_present, _merge_present))


class Comoments(NamedTuple):
    """The summary of two inputs."""

    x_pivot: Vector
    x_total: Vector
    x_squares: Vector
    y_pivot: Vector
    y_total: Vector
    y_squares: Vector
    products: Vector
    count: Vector  # type: ignore[assignment]


@inline
def _lift_pair(x: Vector, y: Vector) -> Summary:
    return _lift(x) + _lift(y) + (like(x, ZERO),)


@inline
def _merge_pairs(older: Summary, newer: Summary, distance: Operand, rows: Operand) -> Summary:
    x_step, y_step = older[0] - newer[0], older[3] - newer[3]
    products = (older[6] + newer[6]) + y_step * older[1] + x_step * (older[4] + rows * y_step)
    xs, ys = _merge(older, newer, distance, rows), _merge(older[3:], newer[3:], distance, rows)
    return xs + ys + (products,)


@inline
def _finish_pair(summary: Summary, count: Vector, extent: Extent) -> Vector:
    x_pivot, x_total, x_squares, y_pivot, y_total, y_squares, products = summary[:7]
    xx, yy = count * x_squares - x_total * x_total, count * y_squares - y_total * y_total
    anything = (x_pivot + x_total) * 0.0 + (y_pivot + y_total) * 0.0  # NaN for infinities
    xy = where(count >= extent.least, count * products - x_total * y_total + anything, math.nan)
    scale = _scale(count, extent) if extent.query.kind == COV else count
    return association(extent.query, xx, yy, xy, scale)


@inline
def _lift_present_pair(x: Vector, y: Vector) -> Summary:
    both = (x == x) & (y == y)
    return _lift_pair(where(both, x, 0.0), where(both, y, 0.0)) + (where(both, 1.0, 0.0),)  # noqa: RUF005


@inline
def _merge_present_pairs(
    older: Summary, newer: Summary, distance: Operand, rows: Operand
) -> Summary:
    xs, ys = _with_pivot(newer, newer[7], older), _with_pivot(newer[3:], newer[7], older[3:])
    merged = _merge_pairs(older, xs + ys + (newer[6],), distance, older[7])
    return merged + (older[7] + newer[7],)  # noqa: RUF005


PAIRS = _aggregates(
    7, _finish_pair, (_lift_pair, _merge_pairs), (_lift_present_pair, _merge_present_pairs)
)
