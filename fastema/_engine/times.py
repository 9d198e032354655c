"""From times and durations of any kind to exact counts of ticks."""

import datetime
import numbers
import re
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fastema._engine.arrays import is_missing, unmasked
from fastema._engine.average import Array, Clock

_UNITS = {  # NumPy's code, the seconds in it, and the other spellings that pandas.Timedelta reads
    "W": (Fraction(604800), "w week weeks"),
    "D": (Fraction(86400), "d day days"),
    "h": (Fraction(3600), "h hr hour hours"),
    "m": (Fraction(60), "m min minute minutes"),
    "s": (Fraction(1), "s sec second seconds"),
    "ms": (Fraction(1, 10**3), "ms milli millis millisecond milliseconds"),
    "us": (Fraction(1, 10**6), "us µs micro micros microsecond microseconds"),
    "ns": (Fraction(1, 10**9), "ns nano nanos nanosecond nanoseconds"),
    "ps": (Fraction(1, 10**12), ""),
    "fs": (Fraction(1, 10**15), ""),
    "as": (Fraction(1, 10**18), ""),
}
_WORDS = {word: seconds for seconds, words in _UNITS.values() for word in words.split()}
_MONTHS = ("M", "MS", "Ms")  # to pandas, not minutes or milliseconds
_NUMBER = r"(\d+\.?\d*|\.\d+)"


class Times(NamedTuple):
    ticks: Array  # int64, uint64 or float64
    clock: Clock

    @property
    def unsigned(self) -> Array:
        """Ticks whose forward differences are exact even where int64 would overflow."""
        return self.ticks.view(np.uint64) if self.clock.whole else self.ticks


def is_duration(value: object) -> bool:
    """Whether `value` is meant as a length of time."""
    return isinstance(value, datetime.timedelta | np.timedelta64 | str) or _is_offset(value)


def _is_offset(value: object) -> bool:
    """Whether `value` is one of pandas' date offsets."""
    return hasattr(value, "is_on_offset")


def _tick(dtype: np.dtype[Any]) -> Fraction | None:
    unit, count = np.datetime_data(dtype)
    return _UNITS[unit][0] * count if unit in _UNITS else None


def _parse(text: str) -> Fraction | None:
    if re.search(r"\d,(?!\d{3}(?!\d))\d", text):  # a decimal comma
        return None
    text = re.sub(r"[+,]", "", text).strip()
    if text.isalpha():  # a frequency, such as "D"
        text = f"1{text}"
    if re.fullmatch(rf"P({_NUMBER}[WD])*(T({_NUMBER}[HMS])+)?", text):  # ISO 8601
        text = re.sub("[PT]", "", text).lower()
    text = re.sub(rf"(\d+):(\d+):{_NUMBER}$", r"\1h\2m\3s", text)
    term = rf"{_NUMBER}\s*([^\W\d]+)\s*"
    terms = re.findall(term, text) if re.fullmatch(f"({term})+", text) else []
    if not terms or any(word in _MONTHS or word.lower() not in _WORDS for _, word in terms):
        return None
    return sum((Fraction(number) * _WORDS[word.lower()] for number, word in terms), Fraction())


def _offset_seconds(offset: Any) -> Fraction | None:
    if offset.normalize:
        return None
    if type(offset).__name__ != "DateOffset":
        return _parse(re.sub(r"W-\w+$", "W", offset.freqstr))  # any week has seven days
    parts = offset.kwds or {"days": 1}
    if not all(unit.endswith("s") for unit in parts):  # `hour=2` sets a field of the time
        return None
    seconds = _parse(" ".join(f"{count} {unit}" for unit, count in parts.items()))
    return seconds and seconds * offset.n


def seconds_in(name: str, duration: Any) -> Fraction:
    """Return a positive duration in seconds, exactly."""
    if isinstance(duration, str):
        seconds = _parse(duration)
    elif _is_offset(duration):
        seconds = _offset_seconds(duration)
    elif isinstance(duration, datetime.timedelta) and not hasattr(duration, "asm8"):
        seconds = Fraction(duration // duration.resolution, 10**6)
    else:
        exact = getattr(duration, "asm8", duration)  # pandas' has nanoseconds
        tick = _tick(exact.dtype)
        seconds = tick and tick * int(exact.astype(np.int64))
    if seconds is None or seconds <= 0:
        raise ValueError(
            f"{name} must be a number, or a positive duration of fixed length such as '30min', "
            f"got {duration!r}"
        )
    return seconds


def _plain(time: Any) -> tuple[str, Any]:
    """The kind of one Python object, and it as a NumPy scalar with any zone turned into UTC."""
    if isinstance(time, datetime.datetime) and time.utcoffset() is not None:
        utc = time.astimezone(datetime.UTC).replace(tzinfo=None)
        return "datetimes with a zone", _plain(utc)[1]
    if hasattr(time, "calendar"):  # cftime's dates, which count days by their own calendar
        seconds = ((time.toordinal() * 24 + time.hour) * 60 + time.minute) * 60 + time.second
        return f"{time.calendar} dates", np.timedelta64(seconds * 10**6 + time.microsecond, "us")
    if isinstance(time, datetime.date | np.datetime64):
        return "datetimes", np.datetime64(getattr(time, "asm8", time))
    if isinstance(time, datetime.timedelta | np.timedelta64):
        return "timedeltas", np.timedelta64(getattr(time, "asm8", time))
    return ("numbers", time) if isinstance(time, numbers.Real) else (type(time).__name__, time)


def _typed(objects: Array) -> Array:
    require_present(np.fromiter(map(is_missing, objects), bool, len(objects)))
    pairs = [_plain(time) for time in objects]
    kinds = sorted({kind for kind, _ in pairs})
    if len(kinds) > 1:
        raise TypeError(f"times must be of one kind, got {' and '.join(kinds)}")
    return np.array([time for _, time in pairs])


def require_present(missing: Array) -> None:
    if missing.any():
        raise ValueError(f"times must all be present and finite, but row {missing.argmax()} is not")


def times_of(times: Any) -> Times:
    """Read a one-dimensional array-like of datetimes, timedeltas or numbers."""
    if isinstance(times, Times):
        return times
    array, mask = unmasked(times, "times")
    if array.ndim == 0:
        raise TypeError(f"times must give a time for each row (names need a frame), got {times!r}")
    require_present(np.asarray(mask))
    if array.dtype.kind == "O" and array.ndim == 1:
        array = _typed(array)
    if array.ndim > 1:
        raise ValueError(f"times must have one dimension, got shape {array.shape}")

    kind = array.dtype.kind
    if kind in "SUT":
        raise TypeError(
            "times must be datetimes, timedeltas or numbers, got text; parse it first, such as "
            "with pandas.to_datetime or polars' str.to_datetime"
        )
    if kind == "M" and not _tick(array.dtype):  # months and years vary in length
        array = array.astype("M8[D]")
    seconds = _tick(array.dtype) if kind in "mM" else None
    if kind not in "iuf" and not seconds:
        raise TypeError(f"times must be datetimes, timedeltas or numbers, got dtype {array.dtype}")
    if seconds:
        array = array.astype(array.dtype.newbyteorder("="), copy=False).view(np.int64)
        require_present(array == np.iinfo(np.int64).min)
    ticks = np.require(array, {"f": np.float64, "u": np.uint64}.get(kind, np.int64), ["C", "A"])
    if kind == "f":
        require_present(~np.isfinite(ticks))
        return Times(ticks, Clock(None, False, max(float(np.finfo(array.dtype).eps), 2.0**-52)))
    return Times(ticks, Clock(seconds, True))
