"""The stages of the moving statistics. Each function here picks one by the class of its span."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from numba import types

from fastema._algorithms import extremes, moments, order_statistics, sliding_rows, spans
from fastema._algorithms.aggregates import ZERO, Aggregate
from fastema._algorithms.decay import Decay, TimedDecay
from fastema._algorithms.expanding import expanding
from fastema._algorithms.exponential_moments import Covariance, Total, Variance, kernel_for
from fastema._algorithms.extremes import Pair
from fastema._algorithms.sorted_list import WORDS_PER_VALUE
from fastema._algorithms.spans import BY_ROWS, BY_TIME, Expanding, Period, Query, Window
from fastema._describe.dispatch import by_type
from fastema._describe.eager import as_compiled
from fastema._describe.stages import Signal, Wish, never_across, pointwise, stage
from fastema._engine import tuning
from fastema._jit.compile import inline, jitable
from fastema._operators import windows
from fastema._operators.exponential import FORGOTTEN, NO_START, decay_of, smooth, weighted_mean
from fastema._operators.sliding import over_time, sliding, timed_stage
from fastema._operators.smoothing import Rates
from fastema._simd.vectors import LANES, Vector, like, where

Span = Window | Period | Expanding | Decay
Choices = dict[type, Callable[..., Signal]]  # by the class of a span
S = TypeVar("S", bound=Span)


def asking(span: S, query: Query) -> S:
    return span._replace(query=query)  # type: ignore[return-value]


def _compiled_asking(span: types.BaseNamedTuple, _: types.Type) -> Callable[..., object]:
    kind = span.instance_class
    return lambda span, query: kind(*span[:-1], query)


as_compiled(asking, _compiled_asking)


def _expanding(name: str, present: Aggregate, state: type, **needs: object) -> Choices:
    empty = present.empty
    needs |= {"initial": inline(lambda p: empty), "forgets": lambda p: math.inf}
    kernel, needs["reduction"] = expanding(present, state)
    describe = stage(f"expanding_{name}", state=state, reach=spans.subject_reach, **needs)
    return {Expanding: describe(kernel)}


def _everywhere(name: str, pair: Pair, state: type, inputs: int = 1, cost: int = 1) -> Choices:
    """`pair` has the aggregates for complete windows, and for the values present."""

    def wish(p: Window) -> Wish:
        """Lanes along a series take three more merges, which tells if those are costly."""
        if cost == 1 or spans.length(p) > tuning.FOLDED_WINDOW:
            return Wish.ANY
        if not sliding_rows.is_short(p, LANES):
            return Wish.ACROSS_IF_LONG if p.least < spans.length(p) else Wish.ACROSS_WITHOUT_GAPS
        return Wish.ACROSS_ON_GAPS if p.least < spans.length(p) else Wish.ANY

    stages = sliding(name, *pair, inputs, cost=lambda p: cost, wish=wish)
    return {**stages, **_expanding(name, pair[1], state, inputs=inputs, cost=lambda p: cost)}


def _exponential(name: str, state: type, inputs: int, cost: int) -> Choices:
    """All fields of the state start at zero."""
    zeros = (0.0,) * len(state._fields)  # type: ignore[attr-defined]
    needs = {"state": state, "inputs": inputs, "initial": inline(lambda p: zeros)}
    needs |= {"reach": spans.subject_reach}
    by_rows = stage(
        f"ewm_{name}",
        cost=lambda p: cost,
        forgets=lambda p: FORGOTTEN / p.alpha + p.min_periods,
        wish=lambda p: Wish.ACROSS_IF_LONG if inputs > 1 else Wish.ACROSS_ON_GAPS,
        **needs,
    )
    by_time = stage(
        f"timed_ewm_{name}",
        cost=lambda p: cost + 8,
        forgets=lambda p: p.min_periods,
        fades=lambda p: FORGOTTEN / math.log(2) / p.alpha,
        **needs,
    )
    return {Decay: by_rows(kernel_for(state, False)), TimedDecay: by_time(kernel_for(state, True))}


@jitable
def _expanding_mean(span: Expanding, x: Signal) -> Signal:
    """The EMA that never forgets."""
    rates = Rates(alpha=1e-300, decay=1.0, window=math.inf)
    return smooth(decay_of(rates, True, NO_START, False, span.least, True), x)


mean = by_type(
    dict.fromkeys((Window, Period), windows.mean)
    | dict.fromkeys((Decay, TimedDecay), weighted_mean)
    | {Expanding: _expanding_mean}
)


class Sum(NamedTuple):
    total: Vector
    count: Vector  # type: ignore[assignment]


_SUM = windows.PRESENT._replace(
    empty=(0.0, ZERO),  # the sum of no values is 0, not -0
    finish=inline(lambda s, newest, extent: where(s[1] >= extent.least, s[0], math.nan)),
)
_COMPLETE_SUM = windows.COMPLETE._replace(finish=inline(lambda s, newest, extent: s[0]))
total = by_type(
    _everywhere("sum", (_COMPLETE_SUM, _SUM), Sum) | _exponential("sum", Total, inputs=1, cost=2)
)


# As in pandas, a count's `min_periods` is a number of rows, be their values present or not.


def _present(x: Vector) -> Vector:
    return where(x == x, 1.0, 0.0)


_presence = pointwise(_present, sees_edges=lambda _: True)
_TIMED_COUNT = _SUM._replace(lift=inline(lambda x: (_present(x), like(x, 1.0))))
count = by_type(
    dict.fromkeys((Window, Expanding), jitable(lambda span, x: total(span, _presence(x))))
    | {Period: over_time("count", _TIMED_COUNT)}
)

dispersion = by_type(
    _everywhere("variance", moments.SINGLES, moments.Moments, cost=4)
    | _exponential("variance", Variance, inputs=1, cost=4)
)
association = by_type(
    _everywhere("covariance", moments.PAIRS, moments.Comoments, inputs=2, cost=8)
    | _exponential("covariance", Covariance, inputs=2, cost=8)
)

least = by_type(_everywhere("min", extremes.LEAST, extremes.Extreme))
greatest = by_type(_everywhere("max", extremes.GREATEST, extremes.Extreme))
place_of_least = by_type(sliding("argmin", *extremes.PLACE_OF_LEAST, cost=lambda p: 4))
place_of_greatest = by_type(sliding("argmax", *extremes.PLACE_OF_GREATEST, cost=lambda p: 4))


_SORTED_LIST = {"scratch": WORDS_PER_VALUE, "along": False}
_SORTED_LIST_COST = 64


def _in_lanes(p: Window) -> bool:
    return p.query.kind == order_statistics.QUANTILE and spans.length(p) <= tuning.SORTED_IN_LANES


_sorted_rows = stage(
    "order_statistic",
    settings=Window,
    reach=spans.reach,
    online=inline(order_statistics.online(BY_ROWS)),
    across=inline(order_statistics.quantile_across),
    wish=lambda p: Wish.ACROSS if _in_lanes(p) else Wish.NOT_ACROSS,
    cost=lambda p: min(spans.length(p) // 4 + 4, _SORTED_LIST_COST),
    **_SORTED_LIST,
)(order_statistics.over_block(BY_ROWS))

_sorted_times = timed_stage(
    "order_statistic",
    order_statistics.over_block(BY_TIME),
    online=inline(order_statistics.online(BY_TIME)),
    wish=never_across,
    cost=lambda p: _SORTED_LIST_COST,
    **_SORTED_LIST,
)

_counted_rank = stage(
    "rank",
    reach=spans.reach,
    sees_edges=lambda p: p.ahead > 0,
    cost=lambda p: spans.length(p) // 4 + 1,
)(order_statistics.rank_by_counting)


@jitable
def _over_rows(span: Window, x: Signal) -> Signal:
    if span.query.kind == order_statistics.RANK and spans.length(span) <= tuning.COUNTED_RANK:
        return _counted_rank(span, x)
    return _sorted_rows(span, x)


order_statistic = by_type({Window: _over_rows, Period: _sorted_times})
