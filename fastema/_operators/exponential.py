"""The exponential moving average."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, NamedTuple, cast

import numpy as np
from numba import types

from fastema import _checks
from fastema._algorithms import exponential, running_mean
from fastema._algorithms.decay import Decay, TimedDecay
from fastema._algorithms.exponential_scan import SCANS
from fastema._algorithms.spans import NO_QUERY
from fastema._data.arrays import as_numbers
from fastema._describe.definitions import operator
from fastema._describe.dispatch import by_type, or_over_time
from fastema._describe.parameters import (
    LONGEST,
    NUMBERS,
    TEXT,
    Flag,
    MinPeriods,
    Parameter,
    PerSeries,
    Switch,
    Ticks,
    require_type,
)
from fastema._describe.stages import Signal, Wish, stage
from fastema._jit.compile import inline, jitable
from fastema._operators.smoothing import NAMES, Alpha, Com, DecayRate, Halflife, Rates, Span, rates

FORGOTTEN = 44  # a weight of e to minus this is far below rounding

smooth = stage(
    "ema",
    initial=exponential.initial,
    started=("mean", "last"),
    repeats=lambda p: p.repeats,
    scans=SCANS,
    forgets=lambda p: FORGOTTEN / p.alpha + p.min_periods,
    wish=lambda p: Wish.ACROSS_ON_SOME_GAPS if exponential.fades_evenly(p) else Wish.ACROSS_ON_GAPS,
    steady=exponential.steady,
    one_row=exponential.one_row,
    reduction=running_mean.REDUCTION,
    memory_bound=True,
)(exponential.over_rows)

_smooth_over_time = stage(
    "timed_ema",
    initial=lambda p: (*exponential.initial(p), 0.0),
    repeats=lambda p: p.repeats,
    scans=SCANS,
    cost=lambda p: 8,
    forgets=lambda p: p.min_periods,
    fades=lambda p: FORGOTTEN / math.log(2) / p.alpha,
)(exponential.over_time)


class Start(NamedTuple):
    """What `init` asks for."""

    seeded: bool  # the mean of the first values
    value: float  # or else this


NO_START = Start(False, math.nan)


class _Init(Parameter):
    def check(self, name: str, value: object) -> object:
        expected = "'sma', a finite number or one for each series"
        if isinstance(value, str):
            if value != "sma":
                raise ValueError(f"{name} must be {expected}, got {value!r}")
            return Start(True, math.nan)
        if np.isscalar(value):
            return Start(False, _checks.real(name, value, math.isfinite, expected))
        starts = as_numbers(value, name).astype(np.float64)
        if not np.isfinite(starts).all():
            raise ValueError(f"{name} must be {expected}, got {value!r}")
        return PerSeries(starts, Start(False, 0.0)) if starts.ndim else Start(False, float(starts))

    def compiled(self, name: str, kind: types.Type) -> Callable[..., object]:
        require_type(name, kind, (*NUMBERS, *TEXT), "'sma' or a number")
        seeded = isinstance(kind, TEXT)

        @jitable
        def check(value: float | str) -> Start:
            start = math.nan if seeded else float(value)
            if value != "sma" if seeded else not math.isfinite(start):
                raise ValueError("init must be 'sma' or a finite number")
            return Start(seeded, start)

        return check


@inline
def decay_of(
    smoothing: Rates, adjust: bool, start: Start, ignore_na: bool, least: int, repeats: bool
) -> Decay:
    """The kernel's settings. With neither `adjust` nor a start, the first value is the seed."""
    seed = int(not adjust and start.value != start.value)
    if start.seeded:  # rounded half up, and 1 / (1 - 0.6) must count as 2.5
        seed = int(min(smoothing.window * (1 + 1e-13), LONGEST) + 0.5)
    return Decay(
        alpha=smoothing.alpha,
        decay=smoothing.decay,
        adjust=adjust,
        ignore_na=ignore_na,
        repeats=repeats,
        whole_ticks=False,
        init=start.value,
        seed=float(seed),
        min_periods=float(max(seed, least, 1)),
        query=NO_QUERY,
    )


_Rule = tuple[bool, Start, bool, int]  # adjust, the start, ignore_na and min_periods


@inline
def _over_rows(
    span: float | None,
    alpha: float | None,
    decay: float | None,
    com: float | None,
    halflife: float | None,
    rule: _Rule,
) -> Decay:
    adjust, start, ignore_na, least = rule
    return decay_of(rates(span, alpha, decay, com, halflife), adjust, start, ignore_na, least, True)


def _over_time(*arguments: object) -> TimedDecay:
    halflife, (adjust, start, ignore_na, least) = cast(tuple[Ticks, _Rule], arguments[-2:])
    if ignore_na or start.seeded or start.value == start.value:
        option = "ignore_na=True" if ignore_na else "init"
        raise ValueError(f"{option} cannot be used with times or a duration; leave it out")
    per_tick = float(1 / max(halflife.length, Fraction(1e-300)))
    p = decay_of(Rates(per_tick, 0.5, 1.0), adjust, start, True, least, True)
    return TimedDecay(*p._replace(whole_ticks=halflife.clock.whole))


weights_of = or_over_time(_over_rows, _over_time)
weighted_mean = by_type({Decay: smooth, TimedDecay: _smooth_over_time})


@operator(one_of=NAMES, usual=lambda init, **_: {"adjust": init is None, "min_periods": 1})
def ema(
    x: Signal,
    span: Span,
    alpha: Alpha,
    decay: DecayRate,
    com: Com,
    halflife: Halflife,
    adjust: Annotated[bool | None, Flag(optional=True)],
    init: Annotated[Start | None, _Init(optional=True)],
    ignore_na: Switch,
    min_periods: MinPeriods,
) -> Signal:
    adjusted = init is None if adjust is None else adjust
    if adjusted and init is not None:
        raise ValueError("init implies adjust=False, got adjust=True; leave one of them out")
    start = NO_START if init is None else init
    rule = adjusted, start, ignore_na, 1 if min_periods is None else min_periods
    return weighted_mean(weights_of(span, alpha, decay, com, halflife, rule), x)
