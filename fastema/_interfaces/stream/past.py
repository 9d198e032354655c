"""What a stream remembers, and the update that moves it on."""

import math
from collections.abc import Hashable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fastema._data.arrays import Array
from fastema._data.key_kernels import WORDS, numberer
from fastema._data.times import Clock, Times, finer, recounted
from fastema._describe.definitions import Request
from fastema._engine.carry import Carry
from fastema._interfaces.stream.keys import identities
from fastema._online.store import Store

_ENDLESS = 2**52  # rows, as a stream has no end


class Past(NamedTuple):
    shape: tuple[int, ...]  # of one row
    labels: list[Hashable] | None  # of its series
    keyed: bool
    store: Store  # with one slot, if there are no keys


class Contents(NamedTuple):
    """What a store holds, apart from how."""

    keys: Array  # as they are shown
    carry: Carry
    last: Array  # the last results, as (outputs, keys, series)
    starts: Array | None  # of each series, for keys to come

    @classmethod
    def of(cls, store: Store) -> "Contents":
        return cls(store.keys(), store.carry(), store.last_results(), store.starts)


def new_store(request: Request, series: int, clock: Clock | None, keyed: bool) -> Store:
    if keyed:  # so that no later update has to compile
        for word in WORDS:
            numberer(word)
    (operator,) = request.operators(clock, _ENDLESS)
    return Store(operator, series, clock, keyed)


def filled_store(request: Request, contents: Contents, clock: Clock | None, keyed: bool) -> Store:
    """A new store with these contents, whose times are counted anew on this clock."""
    keys, (state, recent), last, starts = contents
    store = new_store(request, last.shape[-1], clock, keyed)
    store.starts = starts
    store.add(*identities(keys))
    if clock and recent.times:
        recent = recent._replace(times=recounted(recent.times, clock))
    store.resume(Carry(state, recent), last)
    return store


def _spelled(tick: float, clock: Clock) -> str:
    if not clock.seconds:
        return repr(tick)
    exact, unit = int(tick) * clock.seconds, "s"
    for smaller in "ms", "us", "ns":
        if exact.denominator > 1:
            exact, unit = exact * 1000, smaller
    if clock.kind.startswith("datetimes"):
        return f"{np.array(int(exact), f'M8[{unit}]')}{'Z' * ('a zone' in clock.kind)}"
    return f"{int(exact)} {unit}"


def _lateness(past: Past, row: int, slot: int, times: Times) -> ValueError:
    whose = f" of key {past.store.keys(slice(slot, slot + 1)).tolist()[0]!r}" * past.keyed
    ticks = times.ticks.item(row), past.store.last_ticks().item(slot)
    new, old = (_spelled(tick, times.clock) for tick in ticks)
    return ValueError(
        f"row {row}{whose} is late: its time is {new}, but an earlier update had {old}; to leave "
        "such rows out, make the stream with late='skip'"
    )


def advance(
    past: Past,
    inputs: list[Array],
    slots: Array | None,
    times: Times | None,
    skip_late: bool,
    logs: list[Array],
) -> tuple[list[Array], int]:
    """Each output for matrices of (rows, series), and the number of late rows."""
    if times is None:
        return past.store.take(inputs, slots, None, logs), 0
    ticks, slots = times.ticks, np.zeros(len(times.ticks), np.int64) if slots is None else slots
    late = past.store.late_rows(slots, ticks)
    if len(late) and not skip_late:
        raise _lateness(past, late[0], slots[late[0]], times)
    slots[late] = -1
    if not (ticks[1:] < ticks[:-1]).any():
        return past.store.take(inputs, slots, ticks, logs), len(late)

    order = np.argsort(ticks, kind="stable")
    outputs = past.store.take([x[order] for x in inputs], slots[order], ticks[order], logs)
    for out in outputs:
        out[order] = out.copy()
    return outputs, len(late)


def idle_since(store: Store, time: Times) -> Array:
    """For each slot, whether its last row is older than a time."""
    if store.clock is None:
        raise ValueError("before= needs a stream with times; to drop by name, pass a list of keys")
    if bool(store.clock.seconds) != bool(time.clock.seconds):
        raise TypeError(f"before must be like the stream's times: {store.clock.kind or 'numbers'}")
    finer(store.clock, time.clock)  # refuses another kind
    limit = Fraction(time.ticks.item()) * (time.clock.seconds or 1) / (store.clock.seconds or 1)
    return store.last_ticks() < (math.ceil(limit) if store.clock.whole else float(limit))
