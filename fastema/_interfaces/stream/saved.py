"""A stream's state as plain Python and NumPy values. docs/streams.md describes the format."""

import contextlib
import datetime
import decimal
import math
import numbers
import uuid
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from fastema._data.arrays import Array
from fastema._data.rows import Rows, bounds_of
from fastema._data.times import Clock, Times
from fastema._describe.definitions import Request
from fastema._describe.operators import Operator
from fastema._engine.carry import Carry
from fastema._engine.execute import compute
from fastema._interfaces.stream.keys import identities, objects, shown
from fastema._interfaces.stream.past import Contents, Past, filled_store

FORMAT = 2

State: TypeAlias = dict[str, Any]  # what users saved, which may hold anything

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
    value = key if isinstance(key, _SPELLED) else ""  # others may show an id
    return f"{type(key).__name__}{value}"


def _sum_of(past: State) -> int:
    """Of a past whose entries are arrays."""
    spelled = "\0".join(map(_spelled, past["keys"])).encode("utf-8", "surrogatepass")
    floats = [*past["state"].values(), *past["rows"].values(), past["last"]]
    floats += [] if past["starts"] is None else [past["starts"]]
    arrays = past["lengths"], past["ticks"], *floats, *map(np.isnan, floats)
    return _checksum(*arrays, start=zlib.crc32(spelled))


def entries(past: Past, inputs: tuple[str, ...]) -> State:
    """A past by its entries, with the keys as an array and no checksum."""
    (keys, (state, recent), last, starts), clock = Contents.of(past.store), past.store.clock
    return {
        "shape": list(past.shape),
        "columns": past.labels and [*map(shown, past.labels)],
        "keyed": past.store.keyed,
        "clock": clock and clock._asdict() | {"seconds": clock.seconds and str(clock.seconds)},
        "keys": keys if past.store.keyed else objects([None]),
        "state": dict(zip(past.store.operator.fields, state, strict=True)),
        "last": last,
        "starts": None if starts is None else starts.copy(),
        "lengths": recent.lengths,
        "rows": {name: rows[0] for name, rows in zip(inputs, recent.inputs, strict=True)},
        "ticks": recent.times.ticks if recent.times else np.empty(0, np.int64),
    }


def sealed(past: State) -> State:
    """Those entries, as a `state_dict` has them."""
    past = past | {"keys": past["keys"].tolist()}
    return past | {"checksum": _sum_of(past)}


def check_format(state: object) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be what state_dict() returned, got {type(state).__name__}")
    version, saved = state.get("format"), state.get("settings")
    if isinstance(version, int | np.integer) and version > FORMAT:
        raise ValueError(
            f"state has format {version}, but this fastema reads up to format {FORMAT}; upgrade it"
        )
    if not (isinstance(version, int | np.integer) and version >= 1 and isinstance(saved, Mapping)):
        raise ValueError("state is damaged: it lacks a valid 'format' or 'settings'")


def check_settings(state: State, settings: State) -> None:
    saved = {"lag": 0, **state["settings"]} if state["format"] == 1 else state["settings"]
    names = ["average"] if saved.get("average") != settings["average"] else settings
    changes = [
        f"{name}={saved.get(name)!r:.80} there and {settings[name]!r:.80} here"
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


def _from_format_1(saved: State, operator: Operator, ticks: Array) -> State:
    """Format 1 had `values`: for each key its state, field after field, or else its rows."""
    lengths, values = np.array(saved["lengths"], np.int64), np.array(saved["values"], np.float64)
    checksum = _checksum(lengths, values, np.isnan(values), ticks)
    _require(saved["checksum"] == checksum, "its checksum is wrong")
    keys, series, fields = len(lengths), math.prod(saved["shape"]), operator.fields
    _require(values.size == lengths.sum() * series, "its values do not fit its shape")
    last = np.full((1, keys, series), np.nan)  # see `_recover_last`
    saved = saved | {"starts": None, "last": last}
    if not fields:
        return saved | {"state": {}, "rows": {"x": values}}
    _require(np.all(lengths == len(fields)), "its values do not fit the settings")
    state = dict(zip(fields, values.reshape(keys, len(fields), series).swapaxes(0, 1), strict=True))
    # With times it had the time of each key's last row, whose value is not read again.
    rows = np.full((len(ticks), series), np.nan)
    lengths = np.full(keys, int(saved["clock"] is not None))
    return saved | {"state": state, "rows": {"x": rows}, "lengths": lengths}


def _recover_last(contents: Contents, operator: Operator) -> Array:
    """Each key's last result, which format 1 did not hold. It is NaN where it cannot be told."""
    (state, recent), last = contents.carry, contents.last.copy()
    if operator.stateful:  # a missing row repeats it
        missing = Rows((last.copy(),), np.arange(recent.keys + 1), recent.times)
        compute(operator, recent.followed_by(missing), (last,), missing.bounds, state)
        return last
    results, lengths = np.empty_like(recent.inputs[0]), recent.lengths
    compute(operator, recent, (results,), recent.bounds)
    whole = (lengths > 0) & ((lengths < operator.history.rows) | bool(operator.durations))
    last[:, whole] = results[:, recent.bounds[1:][whole] - 1]
    return last


def _without_twins(contents: Contents) -> Contents:
    """Version 0.1 kept some equal keys apart, by their types. The later one stands for both."""
    places = {key: k for k, key in enumerate(identities(contents.keys)[0].tolist())}
    kept = np.fromiter(places.values(), np.int64, len(places))
    return Contents(contents.keys[kept], contents.carry.select(kept), contents.last[:, kept], None)


def _clock(saved: State | None) -> Clock | None:
    if saved is None:
        return None
    epsilon = 0.0 if saved["whole"] else float(saved.get("epsilon", 2.0**-52))
    seconds = saved["seconds"] and Fraction(*map(int, saved["seconds"].split("/")))
    valid = seconds is None or (seconds > 0 and saved["whole"])
    _require(valid and (saved["whole"] or 0 < epsilon < 1), "its clock is not valid")
    return Clock(seconds, bool(saved["whole"]), epsilon, str(saved.get("kind", "")))


def _typed(saved: State, operator: Operator, inputs: tuple[str, ...], ticks: Array) -> State:
    """The entries as arrays of the right shapes, whether or not they had become lists."""
    keys = len(saved["keys"])
    series = math.prod(saved["shape"])
    lengths = np.asarray(saved["lengths"], np.int64)
    _require(lengths.shape == (keys,), "its keys do not fit its values")
    least, most = bool(saved["clock"]), math.inf if operator.durations else operator.history.total
    fitting = (lengths >= least) & (lengths <= min(most, 2**40))
    _require(fitting.all(), "its rows do not fit the settings")

    def floats(values: object, *shape: int) -> Array:
        return np.asarray(values, np.float64).reshape(shape)

    return saved | {
        "state": {name: floats(saved["state"][name], keys, series) for name in operator.fields},
        "rows": {name: floats(saved["rows"][name], lengths.sum(), series) for name in inputs},
        "last": floats(saved["last"], len(operator.outputs), keys, series),
        "starts": None if saved["starts"] is None else floats(saved["starts"], series).copy(),
        "lengths": lengths,
        "ticks": ticks,
    }


def _past(saved: State, version: int, request: Request, is_sealed: bool) -> Past:
    clock, shape, keyed = _clock(saved["clock"]), tuple(saved["shape"]), bool(saved["keyed"])
    _require(request.timed == (clock is not None), "its clock does not fit the settings")
    (operator,), series = request.operators(clock), math.prod(shape)
    ticks = np.asarray(saved["ticks"], np.float64 if clock and not clock.whole else np.int64)
    saved = dict(saved, keys=objects(map(_key, saved["keys"]))) if is_sealed else saved
    if version == 1:
        saved = _from_format_1(saved, operator, ticks)
    saved = _typed(saved, operator, request.definition.inputs, ticks)
    if is_sealed and version > 1:
        intact = saved["checksum"] == _sum_of(saved)
        _require(intact, "its checksum is wrong, so a value or a key has changed")

    keys, columns, bounds = saved["keys"], saved["columns"], bounds_of(saved["lengths"])
    if keyed:
        _require(keys.dtype != object or None not in keys.tolist(), "its keys do not fit 'keyed'")
    else:
        _require(keys.tolist() in ([], [None]), "its keys do not fit 'keyed'")
        keys = np.zeros(len(keys), np.int64)
    too_many = columns is not None and series and len(columns) > series
    _require(not too_many, "its columns do not fit its shape")
    _require(ticks.shape == (bounds[-1] if clock else 0,), "its times do not fit its rows")
    goes_back = np.flatnonzero(ticks[1:] < ticks[:-1]) + 1
    ascending = not operator.durations or np.isin(goes_back, bounds).all()
    _require(ascending and np.isfinite(ticks).all(), "its times go back")

    state = np.reshape([*saved["state"].values()], (len(operator.fields), len(keys), series))
    inputs = tuple(x[None] for x in saved["rows"].values())
    recent = Rows(inputs, bounds, clock and Times(ticks, clock))
    contents = Contents(keys, Carry(state, recent), saved["last"], saved["starts"])
    if version == 1 and saved["last"].size:
        contents = _without_twins(contents._replace(last=_recover_last(contents, operator)))
    store = filled_store(request, contents, clock, keyed)
    return Past(shape, columns and [*map(_key, columns)], store)


@contextlib.contextmanager
def damage_reported() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"state is damaged: {cause!s:.200}") from None


def load(
    state: State, requests: Callable[[bool], Request], is_sealed: bool
) -> tuple[Past | None, Array | None, int]:
    """The past, the last row of each output, and the count of late rows, of a checked state.

    `requests(timed)` describes the stream's operator.
    """
    with damage_reported():
        past, value, skipped = state["past"], state["value"], int(state.get("skipped", 0))
        if past is None:
            return None, None, skipped
        request = requests(past["clock"] is not None)
        last = np.array(value, getattr(value, "dtype", np.float64))
        if request.stacked:
            last = np.moveaxis(last, -1, 0)
        elif not request.output_names:
            last = last[None]
        shape = len(request.samples[0].outputs), *past["shape"]
        _require(last.shape == shape, "its value does not fit its shape")
        return _past(past, state["format"], request, is_sealed), last, skipped
