"""What all descriptions share: sweeps, durations and a memory of recent arguments."""

import functools
from collections.abc import Callable
from datetime import timedelta
from fractions import Fraction
from numbers import Number
from types import FunctionType, NoneType
from typing import Any, TypeVar

import numpy as np

from fastema import _checks
from fastema._engine.average import Clock, Request
from fastema._engine.times import is_duration, seconds_in

T = TypeVar("T")

LONGEST = 2**53  # more rows than any array has

# Not tensors, which can change, nor tuples, where (1, True) would pass for (1, 1).
_FIXED = (NoneType, Number, np.bool_, str, bytes, range, timedelta, FunctionType)


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    """Cache results by positional arguments, if those are plain values.

    Besides saving the checks, that gives the engine the same description to find its plans under.
    """

    @functools.lru_cache(1024, typed=True)
    def cached(*args: Any) -> T:
        if not all(isinstance(arg, _FIXED) for arg in args):
            raise TypeError
        return function(*args)

    def call(*args: Any) -> T:
        try:
            return cached(*args)
        except (TypeError, ValueError):
            pass  # a true error comes again below, with no trace of this attempt
        return function(*args)

    return call


def rows(name: str, value: object, least: int = 1) -> int:
    """Check a number of rows."""
    return min(_checks.whole(name, value, least), LONGEST)


def request(
    name: str,
    given: Any,
    describe: Callable[[Any], Any],
    describe_timed: Callable[[Any], Any] | None = None,
    timed: bool = False,
) -> Request:
    """Describe `given`, or each value of it if it is a sweep."""
    if isinstance(given, np.ndarray) and given.ndim == 0:
        given = given[()]
    sweep = isinstance(given, list | tuple | range)
    if not sweep and np.ndim(given):
        raise TypeError(
            f"{name} cannot be an array, which could mean one value per column; to try each value "
            f"on all the data, write {name}=list(...)"
        )
    values = tuple(given) if sweep else (given,)
    if not values:
        raise ValueError(f"{name} must have at least one value to sweep, got {given!r}")
    if describe_timed and (timed or any(map(is_duration, values))):
        return Request(name, values, tuple(map(describe_timed, values)), sweep, timed=True)
    return Request(name, values, tuple(map(describe, values)), sweep)


def duration(name: str, value: Any) -> Callable[[Clock], Fraction]:
    """Check a duration, and return a function that gives its length in a clock's ticks."""
    if is_duration(value):
        length = seconds_in(name, value)
    else:
        number = _checks.real(name, value, lambda v: v > 0, "a positive number or a duration")
        length = Fraction(int(value) if isinstance(value, int | np.integer) else number)

    def ticks(clock: Clock) -> Fraction:
        if is_duration(value) and not clock.seconds:
            raise TypeError(
                f"times are plain numbers, so {name} must be a number too, got {value!r}"
            )
        if clock.seconds and not is_duration(value):
            raise TypeError(
                f"times are datetimes or timedeltas, so {name} must be a duration such as "
                f"'30min', got {value!r}"
            )
        return length / (clock.seconds or 1)

    return ticks


def per_clock(describe: Callable[[Clock], T]) -> Callable[[Clock], T]:
    """Remember a description for each clock. Unlike functools' caches, this one can be pickled."""
    known: dict[Clock, T] = {}

    @functools.wraps(describe)
    def call(clock: Clock) -> T:
        return known[clock] if clock in known else known.setdefault(clock, describe(clock))

    return call
