"""What a stream remembers, and the update that moves it on."""

import math
from collections.abc import Hashable
from fractions import Fraction
from typing import NamedTuple, cast

import numpy as np

from fastema._data.arrays import Array
from fastema._data.key_kernels import WORDS, numberer
from fastema._data.times import Clock, Times, finer, recounted
from fastema._describe.definitions import Request
from fastema._engine.carry import Carry
from fastema._interfaces.stream.keys import identities
from fastema._online.entries import PEEK, PREPARED
from fastema._online.store import Store

_ENDLESS = 2**52  # rows, as a stream has no end


def shut(*_: object) -> None:
    """In place of a way through the gate, where there is none."""


class Past:
    """A store, what its series are, and the ways through its gate that suit them."""

    def __init__(self, shape: tuple[int, ...], labels: list[Hashable] | None, store: Store) -> None:
        self.shape = shape  # of one row
        self.labels = labels  # of its series
        self.store = store  # with one slot, if there are no keys
        operator = store.operator
        is_plain = operator.inputs == len(operator.outputs) == 1 and not operator.names
        self.push = store.pusher(0) if is_plain and not shape else shut
        self.push_prepared = shut if shape else store.pusher(PREPARED)
        self.peek_prepared = shut if shape else store.pusher(PREPARED | PEEK)
        self.can_extend = is_plain and not (store.keyed or store.clock)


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


def on_clock(past: Past, request: Request, clock: Clock) -> Past:
    """The past on a clock that can count this one's ticks too."""
    store = past.store
    if store.clock == clock:
        return past
    request.operators(clock)  # refuses the wrong kind of times
    clock = finer(cast(Clock, store.clock), clock)
    if store.clock == clock:
        return past
    store.begin()
    store = filled_store(request, Contents.of(store), clock, store.keyed)
    return Past(past.shape, past.labels, store)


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


def _lateness(store: Store, row: int, slot: int, times: Times) -> ValueError:
    whose = f" of key {store.keys(slice(slot, slot + 1)).tolist()[0]!r}" * store.keyed
    ticks = times.ticks.item(row), store.last_ticks().item(slot)
    new, old = (_spelled(tick, times.clock) for tick in ticks)
    return ValueError(
        f"row {row}{whose} is late: its time is {new}, but an earlier update had {old}; to leave "
        "such rows out, make the stream with late='skip'"
    )


def advance(
    store: Store,
    inputs: list[Array],
    slots: Array | None,
    times: Times | None,
    skip_late: bool,
    logs: list[Array],
) -> tuple[list[Array], int]:
    """Each output for matrices of (rows, series), and the number of late rows."""
    if times is None:
        return store.take(inputs, slots, None, logs), 0
    ticks, slots = times.ticks, np.zeros(len(times.ticks), np.int64) if slots is None else slots
    late = store.late_rows(slots, ticks)
    if len(late) and not skip_late:
        raise _lateness(store, late[0], slots[late[0]], times)
    slots[late] = -1
    if not (ticks[1:] < ticks[:-1]).any():
        return store.take(inputs, slots, ticks, logs), len(late)

    order = np.argsort(ticks, kind="stable")
    outputs = store.take([x[order] for x in inputs], slots[order], ticks[order], logs)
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
