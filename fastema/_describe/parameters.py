"""The kinds of an operator's parameters. Each checks its value, in Python and in compiled code."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, NamedTuple

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload

from fastema import _checks
from fastema._data.arrays import Array, as_numbers
from fastema._data.durations import is_duration, seconds_in
from fastema._data.times import Clock
from fastema._jit.compile import inline, jitable

LONGEST = 2**53  # more rows than any array has
NUMBERS = (types.Integer, types.Float)
TEXT = (types.UnicodeType, types.StringLiteral)


def require(condition: bool, complaint: str, value: object) -> None:
    """Raise a ValueError unless `condition` holds. Compiled code cannot show the value."""
    if not condition:
        raise ValueError(f"{complaint}, got {value!r}")


@overload(require, strict=False, prefer_literal=True)
def _require(condition: types.Type, complaint: types.Type, value: types.Type) -> object:
    if not isinstance(complaint, types.StringLiteral):
        return None
    text = complaint.literal_value

    def check(condition: bool, complaint: str, value: object) -> None:
        if not condition:
            raise ValueError(text)

    return check


def require_type(name: str, kind: types.Type, allowed: tuple[type, ...], expected: str) -> None:
    if not isinstance(kind, allowed):
        raise TypingError(f"inside njit, {name} must be {expected}, got {kind}")


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """What one argument may be. An operator gets it as `check` returns it, or None if optional."""

    sweeps: tuple[type, ...] = ()  # the containers in which it takes several values
    ambiguous: str = (  # why it takes no others
        "an array, which could mean one value per column; to try each value on all the data, "
        "write {name}=list(...)"
    )
    optional: bool = False

    def check(self, name: str, value: object) -> object:
        """The value in its plain form, which can be hashed."""
        raise NotImplementedError

    def compiled(self, name: str, kind: types.Type) -> Callable[..., object]:
        """`check` as a function of the value alone, for compiled code that has it as this type."""
        raise NotImplementedError


ANY_SWEEP = (list, tuple, range)


@dataclass(frozen=True)
class Real(Parameter):
    valid: Callable[[float], bool]
    expected: str
    fraction: str = ""  # the parameter that a value between 0 and 1 was probably meant for

    def check(self, name: str, value: object) -> object:
        if self.fraction and isinstance(value, float | np.floating) and 0 < value < 1:
            hint = f"did you mean {self.fraction}={value}?"
            raise ValueError(f"{name} must be {self.expected}, got {value}; {hint}")
        return _checks.real(name, value, self.valid, self.expected)

    def compiled(self, name: str, kind: types.Type) -> Callable[..., object]:
        require_type(name, kind, NUMBERS, "a number")
        hint = f"; for a fraction, write {self.fraction}=" * bool(self.fraction)
        valid, complaint = inline(self.valid), f"{name} must be {self.expected}{hint}"

        @inline
        def check(value: float) -> float:
            if not (math.isfinite(value) and valid(float(value))):
                raise ValueError(complaint)
            return float(value)

        return check


@dataclass(frozen=True)
class Whole(Parameter):
    """A number of rows."""

    least: float = 1

    def check(self, name: str, value: object) -> object:
        return max(min(_checks.whole(name, value, self.least), LONGEST), -LONGEST)

    def compiled(self, name: str, kind: types.Type) -> Callable[..., object]:
        require_type(name, kind, NUMBERS, "a number")
        least, complaint = self.least, f"{name} must be {_checks.whole_from(self.least)}"

        @inline
        def check(value: float) -> int:
            if not (value >= least and value % 1 == 0):
                raise ValueError(complaint)
            return int(max(min(value, LONGEST), -LONGEST))

        return check


class Flag(Parameter):
    def check(self, name: str, value: object) -> object:
        return _checks.flag(name, value)

    def compiled(self, name: str, kind: types.Type) -> Callable[..., object]:
        require_type(name, kind, (types.Boolean,), "True or False")
        return bool


@dataclass(frozen=True)
class Choice(Parameter):
    """One of some words. The operator gets its position."""

    words: tuple[str, ...]

    def _complaint(self, name: str) -> str:
        *others, last = map(repr, self.words)
        return f"{name} must be {', '.join(others)} or {last}"

    def check(self, name: str, value: object) -> object:
        if not isinstance(value, str) or value not in self.words:
            error = ValueError if isinstance(value, str) else TypeError
            raise error(f"{self._complaint(name)}, got {value!r}")
        return self.words.index(value)

    def compiled(self, name: str, kind: types.Type) -> Callable[..., object]:
        require_type(name, kind, TEXT, "a string")
        words, complaint = self.words, self._complaint(name)

        @jitable
        def check(value: str) -> int:
            for position in range(len(words)):
                if value == words[position]:
                    return position
            raise ValueError(complaint)

        return check


class Numbers(Parameter):
    """A non-empty sequence of numbers. The operator gets a float64 array."""

    def check(self, name: str, value: object) -> object:
        array = as_numbers(value, name)
        if array.ndim != 1 or not len(array):
            error = ValueError if array.ndim else TypeError
            raise error(f"{name} must be a non-empty sequence of numbers, got {value!r}")
        return array.astype(np.float64, copy=False).tobytes()

    def compiled(self, name: str, kind: types.Type) -> Callable[..., object]:
        complaint = f"{name} must not be empty"

        @jitable
        def check(value: Array) -> Array:
            if not len(value):
                raise ValueError(complaint)
            return np.asarray(value).astype(np.float64)

        return check


class Ticks(NamedTuple):
    """A duration, as an operator over times gets it."""

    length: Fraction
    clock: Clock


class Duration(NamedTuple):
    """A checked duration, which waits for a clock."""

    name: str
    shown: str
    length: Fraction
    in_seconds: bool  # or else in the plain numbers that the times are

    @classmethod
    def of(cls, name: str, value: object) -> "Duration":
        if is_duration(value):
            return cls(name, repr(value), seconds_in(name, value), True)
        number = _checks.real(name, value, lambda v: v > 0, "a positive number or a duration")
        exact = Fraction(int(value) if isinstance(value, int | np.integer) else number)
        if isinstance(value, np.float16 | np.float32) and number % 1:
            exact = Fraction(str(value))  # its own rounding would move it off the times' grid
        return cls(name, repr(value), exact, False)

    def on(self, clock: Clock) -> Ticks:
        if self.in_seconds and not clock.seconds:
            raise TypeError(
                f"times are plain numbers, so {self.name} must be a number too, got {self.shown}"
            )
        if clock.seconds and not self.in_seconds:
            raise TypeError(
                f"times are datetimes or timedeltas, so {self.name} must be a duration such as "
                f"'30min', got {self.shown}"
            )
        return Ticks(self.length / (clock.seconds or 1), clock)


class OrDuration:
    """Marks a parameter that is a duration if there are times. The operator then gets `Ticks`."""


@dataclass(frozen=True)
class PerSeries:
    """What `check` returns for an argument with a value for each series, which starts its state."""

    values: Array
    stand_in: object  # what the operator gets


Rows = Annotated[int, Whole(sweeps=ANY_SWEEP)]
MinPeriods = Annotated[int | None, Whole(0, optional=True)]
Switch = Annotated[bool, Flag()]
Share = Annotated[float, Real(lambda v: 0 <= v <= 1, "a number from 0 to 1")]
