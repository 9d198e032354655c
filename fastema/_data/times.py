"""From times of any kind to exact counts of ticks."""

import datetime
import functools
import math
import numbers
from fractions import Fraction
from typing import NamedTuple, cast

import numpy as np

from fastema._data.arrays import Array, is_missing, unmasked
from fastema._data.durations import tick_of

NAIVE, ZONED = "datetimes with no zone", "datetimes with a zone"


class Clock(NamedTuple):
    """What the ticks of a column of times are."""

    seconds: Fraction | None  # in a tick, or None for plain numbers
    whole: bool  # whether ticks are integers
    epsilon: float = 0.0  # of the float type that they were given in
    kind: str = ""  # of times that have a unit, such as "timedeltas"; empty if that is not known


class Times(NamedTuple):
    ticks: Array  # int64, uint64 or float64
    clock: Clock

    @property
    def unsigned(self) -> Array:
        """Ticks whose forward differences are exact even where int64 would overflow."""
        return self.ticks.view(np.uint64) if self.clock.whole else self.ticks

    def widened(self, span: float) -> float:
        """More than rounding can make of a span, between ascending ticks that are made floats."""
        size = max(abs(float(self.ticks[0])), abs(float(self.ticks[-1])))
        return span * (1 + 1e-5) + 8 * max(self.clock.epsilon, 2.0**-52) * size


def _plain(time: object) -> tuple[str, object]:
    """The kind of one Python object, and it as a NumPy scalar with any zone turned into UTC."""
    if isinstance(time, datetime.datetime) and time.utcoffset() is not None:
        utc = time.astimezone(datetime.UTC).replace(tzinfo=None)
        return ZONED, _plain(utc)[1]
    if calendar := getattr(time, "calendar", None):  # cftime's dates count days in their own way
        date = cast(datetime.datetime, time)
        seconds = ((date.toordinal() * 24 + date.hour) * 60 + date.minute) * 60 + date.second
        return f"{calendar} dates", np.timedelta64(seconds * 10**6 + date.microsecond, "us")
    if isinstance(time, datetime.date | np.datetime64):
        return NAIVE, np.datetime64(getattr(time, "asm8", time))
    if isinstance(time, datetime.timedelta | np.timedelta64):
        return "timedeltas", np.timedelta64(getattr(time, "asm8", time))
    return ("numbers", time) if isinstance(time, numbers.Real) else (type(time).__name__, time)


def _typed(objects: Array) -> tuple[str, Array]:
    require_present(np.fromiter(map(is_missing, objects), bool, len(objects)))
    pairs = [_plain(time) for time in objects]
    kinds = sorted({kind for kind, _ in pairs})
    if len(kinds) > 1:
        raise TypeError(f"times must be of one kind, got {' and '.join(kinds)}")
    return "".join(kinds), np.array([time for _, time in pairs])


def require_present(missing: Array) -> None:
    if missing.any():
        raise ValueError(f"times must all be present and finite, but row {missing.argmax()} is not")


def times_of(times: object, zoned: bool = False) -> Times:
    """Read a one-dimensional array-like of datetimes, timedeltas or numbers.

    Datetimes that are `zoned` have already been turned into UTC.
    """
    if isinstance(times, Times):
        return times
    array, mask = unmasked(times, "times")
    if array.ndim == 0:
        raise TypeError(f"times must give a time for each row (names need a frame), got {times!r}")
    if mask is not None:
        require_present(mask)
    described = "timedeltas" if array.dtype.kind == "m" else ZONED if zoned else NAIVE
    if array.dtype.kind == "O" and array.ndim == 1:
        described, array = _typed(array)
    if array.ndim > 1:
        raise ValueError(f"times must have one dimension, got shape {array.shape}")

    kind = array.dtype.kind
    if kind in "SUT":
        raise TypeError(
            "times must be datetimes, timedeltas or numbers, got text; parse it first, such as "
            "with pandas.to_datetime or polars' str.to_datetime"
        )
    if kind == "M" and not tick_of(array.dtype):  # months and years vary in length
        array = array.astype("M8[D]")
    seconds = tick_of(array.dtype) if kind in "mM" else None
    if kind not in "iuf" and not seconds:
        raise TypeError(f"times must be datetimes, timedeltas or numbers, got dtype {array.dtype}")
    if seconds:
        array = array.astype(array.dtype.newbyteorder("="), copy=False).view(np.int64)
        require_present(array == np.iinfo(np.int64).min)
    ticks = np.require(array, {"f": np.float64, "u": np.uint64}.get(kind, np.int64), ["C", "A"])
    if kind == "f":
        require_present(~np.isfinite(ticks))
        return Times(ticks, Clock(None, False, max(float(np.finfo(array.dtype).eps), 2.0**-52)))
    return Times(ticks, Clock(seconds, True, 0.0, described if seconds else ""))


def finer(a: Clock, b: Clock) -> Clock:
    """A clock that can count the ticks of both."""
    if a.kind and b.kind and a.kind != b.kind:
        raise TypeError(f"times must be {a.kind}, as they were before, got {b.kind}")
    if a.seconds is None or b.seconds is None:
        return Clock(None, a.whole and b.whole, max(a.epsilon, b.epsilon))
    scale = a.seconds.denominator * b.seconds.denominator
    seconds = Fraction(math.gcd(int(a.seconds * scale), int(b.seconds * scale)), scale)
    return Clock(seconds, True, 0.0, a.kind or b.kind)


def recounted(times: Times, clock: Clock) -> Times:
    """The same times as int64 or float64 ticks of a clock that is at least as fine."""
    ticks, old = times
    if not clock.whole:
        return Times(ticks.astype(np.float64, copy=False), clock)
    if old == clock and ticks.dtype == np.int64:
        return times
    factor = int(old.seconds / clock.seconds) if old.seconds and clock.seconds else 1
    if max(-int(ticks.min(initial=0)), int(ticks.max(initial=0))) * factor >= 2**63:
        raise ValueError("times must fit 64-bit integers in the finest unit that updates have used")
    return Times(ticks.astype(np.int64, copy=False) * min(factor, 2**62), clock)


_EPOCHS = {
    NAIVE: datetime.datetime(1970, 1, 1),
    ZONED: datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC),
}
_MICROSECOND, _MICROSECONDS = datetime.timedelta(microseconds=1), np.dtype("M8[us]")


@functools.lru_cache(64)
def _ratio(unit: np.dtype, tick: tuple[int, int]) -> tuple[int, int]:
    """The ticks in one of a dtype's units, or 0 if that is not fixed. Fractions hash slowly."""
    return ((tick_of(unit) or 0) / Fraction(*tick)).as_integer_ratio()


def tick_on(time: object, clock: Clock) -> object:
    """One time in ticks, with no arrays made; or None, where only `times_of` can tell."""
    if clock.seconds is None:
        return time.item() if isinstance(time, np.integer) else time
    if isinstance(time, datetime.datetime) and time == time:
        if clock.kind != (NAIVE if time.utcoffset() is None else ZONED):
            return None
        if not hasattr(time, "asm8"):  # pandas' may have nanoseconds
            return _exactly((time - _EPOCHS[clock.kind]) // _MICROSECOND, _MICROSECONDS, clock)
        time = time.asm8
    elif not (isinstance(time, np.datetime64) and clock.kind == NAIVE and time == time):
        return None
    return _exactly(int(time.astype(np.int64)), time.dtype, clock)  # type: ignore[attr-defined]


def _exactly(count: int, unit: np.dtype, clock: Clock) -> int | None:
    above, below = _ratio(unit, cast(Fraction, clock.seconds).as_integer_ratio())
    ticks, rest = divmod(count * above, below)
    return ticks if above and not rest else None
