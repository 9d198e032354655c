"""Keys and settings as JSON that keeps their types, and from which no code can be run."""

import datetime
import decimal
import fractions
import uuid
import zoneinfo
from collections.abc import Callable

import numpy as np


def _zoned(text: str, zone: str | None, fold: int) -> datetime.datetime:
    time = datetime.datetime.fromisoformat(text)
    return time.astimezone(zoneinfo.ZoneInfo(zone)) if zone else time.replace(fold=fold)


_READERS: dict[str, Callable[..., object]] = {
    "list": lambda *items: [*map(decoded, items)],
    "tuple": lambda *items: tuple(map(decoded, items)),
    "bytes": bytes.fromhex,
    "datetime": _zoned,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "datetime64": np.datetime64,
    "timedelta64": np.timedelta64,
    "uuid": uuid.UUID,
    "decimal": decimal.Decimal,
    "fraction": fractions.Fraction,
}


def encoded(value: object) -> object:
    """A value as JSON has it, or else as a list of its type's name and its parts."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if type(value) is list or type(value) is tuple:
        return [kind.__name__, *map(encoded, value)]
    if type(value) is datetime.datetime:
        return ["datetime", value.isoformat(), getattr(value.tzinfo, "key", None), value.fold]
    if kind in (datetime.date, datetime.time, uuid.UUID, decimal.Decimal, fractions.Fraction):
        return [kind.__name__.lower(), str(value)]
    if type(value) is datetime.timedelta:
        return ["timedelta", value.days, value.seconds, value.microseconds]
    if isinstance(value, np.datetime64 | np.timedelta64):
        unit, count = np.datetime_data(value.dtype)
        return [kind.__name__, int(value.astype(np.int64)) * count, unit]
    if type(value) is bytes:
        return ["bytes", value.hex()]
    raise TypeError(
        f"{value!r:.60} ({kind.__name__}) cannot be saved; keys and labels must be numbers, text, "
        "bytes, dates, times, UUIDs or tuples of those"
    )


def decoded(value: object) -> object:
    return _READERS[value[0]](*value[1:]) if isinstance(value, list) else value
