"""From a duration of any kind to exact seconds."""

import datetime
import re
from fractions import Fraction
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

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


def is_duration(value: object) -> bool:
    """Whether `value` is meant as a length of time."""
    return isinstance(value, datetime.timedelta | np.timedelta64 | str) or _is_offset(value)


def _is_offset(value: object) -> TypeGuard["pd.DateOffset"]:
    """Whether `value` is one of pandas' date offsets."""
    return hasattr(value, "is_on_offset")


def tick_of(dtype: np.dtype) -> Fraction | None:
    """The seconds in one unit of a NumPy dtype of times, if that is fixed."""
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


def _offset_seconds(offset: "pd.DateOffset") -> Fraction | None:
    if offset.normalize:
        return None
    if type(offset).__name__ != "DateOffset":
        return _parse(re.sub(r"W-\w+$", "W", offset.freqstr))  # any week has seven days
    parts = offset.kwds or {"days": 1}
    if not all(unit.endswith("s") for unit in parts):  # `hour=2` sets a field of the time
        return None
    seconds = _parse(" ".join(f"{count} {unit}" for unit, count in parts.items()))
    return seconds and seconds * offset.n


def seconds_in(name: str, duration: object) -> Fraction:
    """Return a positive duration in seconds, exactly."""
    if isinstance(duration, str):
        seconds = _parse(duration)
    elif _is_offset(duration):
        seconds = _offset_seconds(duration)
    elif isinstance(duration, datetime.timedelta) and not hasattr(duration, "asm8"):
        seconds = Fraction(duration // duration.resolution, 10**6)
    else:
        exact = np.asarray(getattr(duration, "asm8", duration))  # pandas' has nanoseconds
        tick = tick_of(exact.dtype)
        seconds = tick and tick * int(exact.astype(np.int64))
    if seconds is None or seconds <= 0:
        raise ValueError(
            f"{name} must be a number, or a positive duration of fixed length such as '30min', "
            f"got {duration!r}"
        )
    return seconds
