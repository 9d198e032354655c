"""The moving statistics: three families, which share most of their methods."""

from collections.abc import Callable
from typing import Annotated

from fastema._algorithms.decay import Decay
from fastema._algorithms.moments import BETA, CORR, COV, STD, VAR, ZSCORE
from fastema._algorithms.order_statistics import QUANTILE, RANK
from fastema._algorithms.spans import NO_QUERY, Expanding, Query, Window
from fastema._describe.families import Family, Lag
from fastema._describe.parameters import MinPeriods, Share, Switch, Whole
from fastema._describe.stages import Signal
from fastema._jit.compile import jitable
from fastema._operators import statistic_stages as stages
from fastema._operators.exponential import NO_START, weights_of
from fastema._operators.sliding import Closed, Length, window_of
from fastema._operators.smoothing import NAMES, Alpha, Com, DecayRate, Halflife
from fastema._operators.smoothing import Span as SmoothingSpan
from fastema._operators.statistic_stages import Span, asking

Ddof = Annotated[int, Whole(0)]
Methods = dict[str, Callable[..., Signal]]


def rolling(window: Length, min_periods: MinPeriods, center: Switch, closed: Closed) -> Window:
    return window_of(window, min_periods, center, closed)


def expanding(min_periods: Annotated[int, Whole(0)]) -> Expanding:
    return Expanding(min_periods, NO_QUERY)


def ewm(
    span: SmoothingSpan,
    alpha: Alpha,
    decay: DecayRate,
    com: Com,
    halflife: Halflife,
    adjust: Switch,
    ignore_na: Switch,
    min_periods: MinPeriods,
) -> Decay:
    rule = adjust, NO_START, ignore_na, 1 if min_periods is None else min_periods
    return weights_of(span, alpha, decay, com, halflife, rule)


def _plain(statistic: Callable[..., Signal]) -> Callable[..., Signal]:
    def method(x: Signal, span: Span) -> Signal:
        return statistic(span, x)

    return jitable(method)


@jitable
def var(x: Signal, span: Span, ddof: Ddof = 1) -> Signal:
    return stages.dispersion(asking(span, Query(VAR, float(ddof), 0)), x)


@jitable
def std(x: Signal, span: Span, ddof: Ddof = 1) -> Signal:
    return stages.dispersion(asking(span, Query(STD, float(ddof), 0)), x)


@jitable
def zscore(x: Signal, span: Span, ddof: Ddof = 1, lag: Lag = 0) -> Signal:
    """The lag will move each result on, so it judges the row that it is going to land on."""
    return stages.dispersion(asking(span, Query(ZSCORE, float(ddof), lag)), x)


@jitable
def cov(x: Signal, y: Signal, span: Span, ddof: Ddof) -> Signal:
    return stages.association(asking(span, Query(COV, float(ddof), 0)), x, y)


@jitable
def corr(x: Signal, y: Signal, span: Span) -> Signal:
    return stages.association(asking(span, Query(CORR, 0.0, 0)), x, y)


@jitable
def beta(x: Signal, y: Signal, span: Span) -> Signal:
    return stages.association(asking(span, Query(BETA, 0.0, 0)), x, y)


@jitable
def quantile(x: Signal, span: Span, q: Share) -> Signal:
    return stages.order_statistic(asking(span, Query(QUANTILE, q, 0)), x)


@jitable
def median(x: Signal, span: Span) -> Signal:
    return quantile(x, span, 0.5)


@jitable
def rank(x: Signal, span: Span, pct: Switch = False) -> Signal:
    return stages.order_statistic(asking(span, Query(RANK, 1.0 if pct else 0.0, 0)), x)


@jitable
def weighted_var(x: Signal, span: Span, bias: Switch = False) -> Signal:
    return var(x, span, 0 if bias else 1)


@jitable
def weighted_std(x: Signal, span: Span, bias: Switch = False) -> Signal:
    return std(x, span, 0 if bias else 1)


@jitable
def weighted_zscore(x: Signal, span: Span, bias: Switch = False, lag: Lag = 0) -> Signal:
    return zscore(x, span, 0 if bias else 1, lag)


@jitable
def weighted_cov(x: Signal, y: Signal, span: Span, bias: Switch) -> Signal:
    return cov(x, y, span, 0 if bias else 1)


_ALL: Methods = {
    "mean": _plain(stages.mean),
    "sum": _plain(stages.total),
    "corr": corr,
    "beta": beta,
}
_WEIGHTED: Methods = {
    "var": weighted_var,
    "std": weighted_std,
    "zscore": weighted_zscore,
    "cov": weighted_cov,
}
_EVEN: Methods = {
    "count": _plain(stages.count),
    "var": var,
    "std": std,
    "zscore": zscore,
    "cov": cov,
    "min": _plain(stages.least),
    "max": _plain(stages.greatest),
}
_SLIDING: Methods = {
    "argmin": _plain(stages.place_of_least),
    "argmax": _plain(stages.place_of_greatest),
    "median": median,
    "quantile": quantile,
    "rank": rank,
}

ROLLING = Family(rolling, _ALL | _EVEN | _SLIDING)
EXPANDING = Family(expanding, _ALL | _EVEN)
EWM = Family(ewm, _ALL | _WEIGHTED, NAMES, usual=lambda **_: {"min_periods": 1})
