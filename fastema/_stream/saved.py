"""A stream's state as plain Python and NumPy values. docs/streams.md describes the format."""

import copy
import math
import zlib
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from fastema._engine.average import Array, Clock, Request
from fastema._stream.past import Kept, Past, average_of

FORMAT = 1


def _checksum(lengths: Array, values: Array, ticks: Array) -> int:
    """The same on every machine, and whatever bits a NaN has."""
    numbers = np.where(np.isnan(values), np.inf, values).astype("<f8")
    parts = (
        lengths.astype("<i8"),
        numbers,
        np.isnan(values),
        ticks.astype(ticks.dtype.newbyteorder("<")),
    )
    return zlib.crc32(b"".join(part.tobytes() for part in parts))


def save(settings: dict[str, Any], past: Past | None, value: Any) -> dict[str, Any]:
    state = {"format": FORMAT, "settings": settings, "value": value, "past": None}
    if past is not None:
        kept, clock = past.kept.values(), past.clock
        lengths = np.array([len(k.rows) for k in kept], np.int64)
        values = np.concatenate([np.empty((0, math.prod(past.shape))), *(k.rows for k in kept)])
        ticks = np.concatenate([np.empty(0, np.int64), *(k.ticks for k in kept)])
        state["past"] = {
            "shape": list(past.shape),
            "columns": past.columns,
            "keyed": past.keyed,
            "clock": clock and clock._asdict() | {"seconds": clock.seconds and str(clock.seconds)},
            "keys": list(past.kept),
            "lengths": lengths,
            "values": values,
            "ticks": ticks,
            "checksum": _checksum(lengths, values, ticks),
        }
    return copy.deepcopy(state)


def check_settings(state: Any, settings: dict[str, Any]) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be what state_dict() returned, got {type(state).__name__}")
    version, saved = state.get("format"), state.get("settings")
    if isinstance(version, int | np.integer) and version > FORMAT:
        raise ValueError(
            f"state has format {version}, but this fastema reads up to format {FORMAT}; upgrade it"
        )
    if not (
        isinstance(version, int | np.integer) and version == FORMAT and isinstance(saved, Mapping)
    ):
        raise ValueError("state is damaged: it lacks a valid 'format' or 'settings'")
    names = ["average"] if saved.get("average") != settings["average"] else settings
    changes = [
        f"{name}={saved.get(name)!r} there and {settings[name]!r} here"
        for name in names
        if not np.array_equal(np.asarray(saved.get(name), object), settings[name])
    ]
    if changes:
        raise ValueError(f"state was saved with other settings: {'; '.join(changes)}")


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _past(saved: Any, requests: Any) -> Past:
    shape, columns, keyed, keys = (saved[name] for name in ("shape", "columns", "keyed", "keys"))
    clock = saved["clock"]
    if clock is not None:
        clock = Clock(clock["seconds"] and Fraction(clock["seconds"]), bool(clock["whole"]))
        if not clock.whole:
            clock = clock._replace(epsilon=float(saved["clock"].get("epsilon", 2.0**-52)))
    request: Request = requests(clock is not None)
    _require(request.timed == (clock is not None), "its clock does not fit the settings")
    average = average_of(request, clock)
    lengths, values = np.array(saved["lengths"], np.int64), np.array(saved["values"], np.float64)
    ticks = np.array(saved["ticks"], np.float64 if clock and not clock.whole else np.int64)
    _require(saved["checksum"] == _checksum(lengths, values, ticks), "its checksum is wrong")

    values = values.reshape(lengths.sum(), math.prod(shape))
    _require(len(set(keys)) == len(keys) == len(lengths), "its keys do not fit its values")
    _require(None not in keys if keyed else list(keys) == [None], "its keys do not fit 'keyed'")
    _require(columns is None or [len(columns)] == list(shape), "its columns do not fit its shape")
    if average.fresh:
        _require(np.all(lengths == len(average.fresh)), "its values do not fit the settings")
    else:
        _require(clock or np.all(lengths <= average.back), "its values do not fit the settings")
    counts = (np.ones_like(lengths) if average.fresh else lengths) * (clock is not None)
    parts = np.split(values, lengths.cumsum()), np.split(ticks, counts.cumsum())
    kept = dict(zip(keys, map(Kept, *parts), strict=False))
    return Past(tuple(shape), columns and list(columns), bool(keyed), clock, kept)


def load(state: Any, settings: dict[str, Any], requests: Any) -> tuple[Past | None, Any]:
    """Return the past and the last value. `requests(timed)` describes the stream's average."""
    check_settings(state, settings)
    try:
        past, value = state["past"], state["value"]
        past = None if past is None else _past(past, requests)
        if value is not None:
            value = (
                np.array(value, np.float64) if not isinstance(value, np.ndarray) else value.copy()
            )
            _require(past is None or value.shape == past.shape, "its value does not fit its shape")
            value = value if value.ndim else float(value)
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"state is damaged: {cause}") from None
    return past, value
