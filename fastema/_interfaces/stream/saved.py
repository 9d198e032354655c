"""A stream's state as plain Python and NumPy values. docs/streams.md describes the format."""

import copy
import datetime
import decimal
import math
import numbers
import uuid
import zlib
from collections.abc import Callable, Hashable, Mapping
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from fastema._data.arrays import Array
from fastema._data.rows import Rows, bounds_of
from fastema._data.times import Clock, Times
from fastema._describe.definitions import Request
from fastema._engine.carry import Carry
from fastema._engine.table import Table
from fastema._interfaces.stream.past import Past

FORMAT = 2

State: TypeAlias = dict[str, Any]  # what users saved, which may hold anything
Value: TypeAlias = list[Array] | None  # the last row of each output

_SPELLED = (datetime.date, datetime.time, datetime.timedelta, uuid.UUID, decimal.Decimal)


def _checksum(*arrays: Array, start: int = 0) -> int:
    """The same on every machine, and whatever bits a NaN has."""
    for array in arrays:
        plain = np.where(np.isnan(array), np.inf, array) if array.dtype.kind == "f" else array
        start = zlib.crc32(plain.astype(plain.dtype.newbyteorder("<")).tobytes(), start)
    return start


def _spelled(key: object) -> str:
    """A key as text that only a change of its value or its kind changes."""
    if isinstance(key, str):
        return "s" + str.__str__(key)
    if isinstance(key, tuple):
        return f"({','.join(map(_spelled, key))})"
    if isinstance(key, np.datetime64 | np.timedelta64):
        return f"{key.dtype.kind}{key}"
    if isinstance(key, numbers.Integral | float | np.floating | np.bool_):
        return str(int(key)) if key % 1 == 0 else repr(float(key))
    if isinstance(key, bytes):
        return "b" + key.hex()
    return (
        f"{type(key).__name__}{key if isinstance(key, _SPELLED) else ''}"  # others may show an id
    )


def _sum_of(past: State, state: Array, rows: Array, ticks: Array, lengths: Array) -> int:
    keys = zlib.crc32("\0".join(map(_spelled, past["keys"])).encode("utf-8", "surrogatepass"))
    return _checksum(lengths, state, np.isnan(state), rows, np.isnan(rows), ticks, start=keys)


def save(
    settings: State, past: Past | None, value: object, requests: Callable[[bool], Request]
) -> State:
    saved = {"format": FORMAT, "settings": settings, "value": value, "past": None}
    if past is not None:
        request = requests(past.clock is not None)
        (operator,), clock, series = (
            request.operators(past.clock),
            past.clock,
            math.prod(past.shape),
        )
        keys: list[Hashable] = []
        lengths, ticks = np.empty(0, np.int64), np.empty(0, np.int64)
        state, rows = operator.initial_state(0, series), np.empty((operator.inputs, 0, series))
        if past.table.levels:
            keys, (state, recent) = past.table.whole()
            lengths, ticks = recent.lengths, recent.times.ticks if recent.times else ticks
            rows = np.array([x.swapaxes(0, 1).reshape(-1, series) for x in recent.inputs])
        entries = {
            "shape": list(past.shape),
            "columns": past.columns,
            "keyed": past.keyed,
            "clock": clock and clock._asdict() | {"seconds": clock.seconds and str(clock.seconds)},
            "keys": keys,
            "state": dict(zip(operator.fields, state, strict=True)),
            "lengths": lengths,
            "rows": dict(zip(request.definition.inputs, rows, strict=True)),
            "ticks": ticks,
        }
        saved["past"] = entries | {"checksum": _sum_of(entries, state, rows, ticks, lengths)}
    return copy.deepcopy(saved)


def check_settings(state: object, settings: State) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be what state_dict() returned, got {type(state).__name__}")
    version, saved = state.get("format"), state.get("settings")
    if isinstance(version, int | np.integer) and version > FORMAT:
        raise ValueError(
            f"state has format {version}, but this fastema reads up to format {FORMAT}; upgrade it"
        )
    if not (isinstance(version, int | np.integer) and version >= 1 and isinstance(saved, Mapping)):
        raise ValueError("state is damaged: it lacks a valid 'format' or 'settings'")
    saved = {"lag": 0, **saved} if version == 1 else saved
    names = ["average"] if saved.get("average") != settings["average"] else settings
    changes = [
        f"{name}={saved.get(name)!r} there and {settings[name]!r} here"
        for name in names
        if not np.array_equal(np.asarray(saved.get(name), object), settings[name])
    ]
    if changes:
        raise ValueError(f"state was saved with other settings: {'; '.join(changes)}")


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _key(saved: object) -> Hashable:
    """JSON turns tuples into lists."""
    return tuple(map(_key, saved)) if isinstance(saved, list) else saved


def _from_format_1(saved: State, fields: tuple[str, ...], ticks: Array) -> State:
    """Format 1 had `values`: for each key its state, field after field, or else its rows."""
    lengths, values = np.array(saved["lengths"], np.int64), np.array(saved["values"], np.float64)
    checksum = _checksum(lengths, values, np.isnan(values), ticks)
    _require(saved["checksum"] == checksum, "its checksum is wrong")
    keys, series = len(lengths), math.prod(saved["shape"])
    if not fields:
        return saved | {"state": {}, "rows": {"x": values}}
    _require(np.all(lengths == len(fields)), "its values do not fit the settings")
    state = values.reshape(keys, len(fields), series).swapaxes(0, 1)
    # With times it had the time of each key's last row, whose value is not read again.
    rows = np.full((len(ticks), series), np.nan)
    lengths = np.full(keys, int(saved["clock"] is not None))
    return saved | {
        "state": dict(zip(fields, state, strict=True)),
        "rows": {"x": rows},
        "lengths": lengths,
    }


def _clock(saved: State | None) -> Clock | None:
    if saved is None:
        return None
    epsilon = 0.0 if saved["whole"] else float(saved.get("epsilon", 2.0**-52))
    _require(saved["whole"] or 0 < epsilon < 1, "its clock is not valid")
    return Clock(saved["seconds"] and Fraction(saved["seconds"]), bool(saved["whole"]), epsilon)


def _past(saved: State, version: int, requests: Callable[[bool], Request]) -> Past:
    clock, shape, columns = _clock(saved["clock"]), tuple(saved["shape"]), saved["columns"]
    request = requests(clock is not None)
    _require(request.timed == (clock is not None), "its clock does not fit the settings")
    (operator,) = request.operators(clock)
    ticks = np.array(saved["ticks"], np.float64 if clock and not clock.whole else np.int64)
    saved = dict(saved, keys=[*map(_key, saved["keys"])])
    if version == 1:
        saved = _from_format_1(saved, operator.fields, ticks)

    keys, lengths, series = saved["keys"], np.array(saved["lengths"], np.int64), math.prod(shape)
    _require(len(set(keys)) == len(keys) == len(lengths), "its keys do not fit its values")
    _require(
        None not in keys if saved["keyed"] else keys in ([], [None]), "its keys do not fit 'keyed'"
    )
    _require(
        columns is None or len(columns) <= series or not series, "its columns do not fit its shape"
    )
    state = np.array([saved["state"][name] for name in operator.fields], np.float64)
    state = state.reshape(len(operator.fields), len(keys), series)
    rows = np.array([saved["rows"][name] for name in request.definition.inputs], np.float64)
    rows = rows.reshape(operator.inputs, lengths.sum(), series)
    if version > 1:
        intact = saved["checksum"] == _sum_of(saved, state, rows, ticks, lengths)
        _require(intact, "its checksum is wrong, so a value or a key has changed")
    longest = math.inf if operator.durations else operator.history.total
    _require(np.all((lengths >= 0) & (lengths <= longest)), "its rows do not fit the settings")
    _require(len(ticks) == (lengths.sum() if clock else 0), "its times do not fit its rows")

    bounds = bounds_of(lengths)
    _require(np.isin(np.flatnonzero(ticks[1:] < ticks[:-1]) + 1, bounds).all(), "its times go back")
    recent = Rows(tuple(rows[:, None]), bounds, clock and Times(ticks, clock))
    table = Table().updated(keys, Carry(state, recent)) if keys else Table()
    return Past(shape, columns and [*map(_key, columns)], bool(saved["keyed"]), clock, table)


def load(
    state: State, settings: State, requests: Callable[[bool], Request]
) -> tuple[Past | None, Value]:
    """Return the past and the last value. `requests(timed)` describes the stream's operator."""
    check_settings(state, settings)
    try:
        past, value = state["past"], state["value"]
        if past is None:
            return None, None
        past = _past(past, state["format"], requests)
        outputs = value if requests(past.clock is not None).output_names else [value]
        if requests(past.clock is not None).stacked:
            outputs = np.moveaxis(value, -1, 0)
        last = [np.array(one, getattr(one, "dtype", np.float64)) for one in outputs]
        _require(all(one.shape == past.shape for one in last), "its value does not fit its shape")
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"state is damaged: {cause}") from None
    return past, last
