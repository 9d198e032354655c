"""Descriptions of the exponential moving average."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from fastema import _checks
from fastema._describe.common import duration, per_clock, remembered, request, rows
from fastema._engine.arrays import as_numbers
from fastema._engine.average import Array, Average, Clock, Request
from fastema._kernels import exponential, smoothing
from fastema._kernels.smoothing import NAMES, RANGES


def chosen(values: tuple[Any, ...]) -> tuple[str, Any]:
    """The name and value of the one smoothing argument given, from all in the order of `NAMES`."""
    given = [pair for pair in zip(NAMES, values, strict=True) if pair[1] is not None]
    if len(given) != 1:
        got = " and ".join(name for name, _ in given) or "none"
        raise TypeError(f"give exactly one of span, alpha, decay, com and halflife, got {got}")
    return given[0]


def checked(name: str, value: Any) -> tuple[int, float]:
    """Check a smoothing argument, and return its position in `NAMES` and its value."""
    kind = NAMES.index(name)
    if name == "span" and isinstance(value, float | np.floating) and 0 < value < 1:
        raise ValueError(f"span must be {RANGES[kind]}, got {value}; did you mean alpha={value}?")
    return kind, _checks.real(name, value, lambda v: smoothing.valid(kind, v), RANGES[kind])


@remembered
def evenly(
    name: str, value: Any, adjust: bool, init: float | str, ages: bool, least: int
) -> Average:
    """The EMA over evenly spaced rows. `init` is "sma", a start, or NaN for none."""
    seeded, start = (True, math.nan) if isinstance(init, str) else (False, init)
    p = exponential.evenly(*checked(name, value), adjust, seeded, start, ages, least)
    return Average(
        exponential.ema,
        p,
        fresh=exponential.fresh(p, start),
        forgets=44 / p.alpha + p.least,  # e^-44 is far below rounding
        folds_gaps=True,
    )


def _timed(halflife: Any, adjust: bool, least: int) -> Callable[[Clock], Average]:
    ticks = duration("halflife", halflife)

    @per_clock
    def describe(clock: Clock) -> Average:
        rate = float(1 / max(ticks(clock), Fraction(1e-300)))
        p = exponential.decay_of(1.0, 0.5, adjust, False, int(not adjust), least)._replace(
            alpha=rate
        )
        fresh = (*exponential.fresh(p, math.nan), 0.0)
        return Average(exponential.ema_timed, p, fresh=fresh, forgets=p.least, cost=8)

    return describe


def _start(init: Any) -> tuple[float | str, Array | None]:
    """`init` for `evenly`, and the starts if each series has its own."""
    expected = "'sma', a finite number or one for each series"
    if init is None:
        return math.nan, None
    if isinstance(init, str):
        if init != "sma":
            raise ValueError(f"init must be {expected}, got {init!r}")
        return init, None
    if np.isscalar(init):
        return _checks.real("init", init, math.isfinite, expected), None
    starts = as_numbers(init, "init").astype(np.float64)
    if not np.isfinite(starts).all():
        raise ValueError(f"init must be {expected}, got {init!r}")
    return (0.0, starts) if starts.ndim else (float(starts), None)


@remembered
def ema(
    span: Any,
    alpha: Any,
    decay: Any,
    com: Any,
    halflife: Any,
    adjust: Any,
    init: Any,
    ignore_na: Any,
    min_periods: Any,
    timed: bool,
) -> Request:
    name, given = chosen((span, alpha, decay, com, halflife))
    adjusted = init is None if adjust is None else _checks.flag("adjust", adjust)
    if adjusted and init is not None:
        raise ValueError("init implies adjust=False, got adjust=True; leave one of them out")
    start, starts = _start(init)
    ages = not _checks.flag("ignore_na", ignore_na)
    least = 1 if min_periods is None else rows("min_periods", min_periods, 0)
    if timed and name != "halflife":
        raise ValueError(f"times needs a halflife, such as halflife='30min', got {name}={given!r}")
    described = request(
        name,
        given,
        lambda value: evenly(name, value, adjusted, start, ages, least),
        (lambda value: _timed(value, adjusted, least)) if name == "halflife" else None,
        timed,
    )
    if described.timed and (init is not None or not ages):
        option = "init" if ages else "ignore_na=True"
        raise ValueError(f"{option} cannot be used with times or a duration; leave it out")
    return replace(described, init=starts, init_given=init)
