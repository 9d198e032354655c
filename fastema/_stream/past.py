"""What a stream remembers of each key, and the update that moves it on."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fastema._engine.arrays import Cube, result_dtype
from fastema._engine.average import Array, Average, Clock, Request
from fastema._engine.compute import compute, gaps_in
from fastema._engine.evaluate import started
from fastema._engine.keys import Keys
from fastema._engine.order import Order, order_of
from fastema._engine.times import Times
from fastema._kernels import period


class Kept(NamedTuple):
    """What is kept of one key."""

    rows: Array  # (fields, series) for an average with a state, else the last rows' values
    ticks: Array  # with times: those of the rows, or for a state that of the last row


@dataclass
class Past:
    shape: tuple[int, ...]  # of one row
    columns: list[Any] | None
    keyed: bool
    clock: Clock | None
    kept: dict[Any, Kept] = field(default_factory=dict)  # under None if there are no keys


NO_TICKS = np.empty(0, np.int64)


def average_of(request: Request, clock: Clock | None) -> Average:
    (member,) = request.members
    return member if clock is None else member(clock)


def _finer(a: Clock, b: Clock) -> Clock:
    """A clock that can count the ticks of both."""
    if a.seconds is None or b.seconds is None:
        return Clock(None, a.whole and b.whole, max(a.epsilon, b.epsilon))
    scale = a.seconds.denominator * b.seconds.denominator
    return Clock(Fraction(math.gcd(int(a.seconds * scale), int(b.seconds * scale)), scale), True)


def _recounted(ticks: Array, old: Clock, new: Clock) -> Array:
    if not new.whole:
        return ticks.astype(np.float64, copy=False)
    factor = int(old.seconds / new.seconds) if old.seconds and new.seconds else 1
    if max(-int(ticks.min()), int(ticks.max())) * factor >= 2**63:
        raise ValueError("times must fit 64-bit integers in the finest unit that updates have used")
    return ticks.astype(np.int64, copy=False) * factor


def advance(
    past: Past, request: Request, x: Array, keys: Keys | None, times: Times | None
) -> Array:
    """Average (rows, series) after `past`, which changes only if nothing is raised.

    The caller has checked that `keys` and `times` have an entry for each row.
    """
    kept, clock = past.kept, None
    if times is not None:
        average_of(request, times.clock)  # refuses the wrong kind of times
        clock = _finer(past.clock or times.clock, times.clock)
        times = Times(_recounted(times.ticks, times.clock, clock), clock)
        if past.clock not in (None, clock):
            kept = {
                k: Kept(v.rows, _recounted(v.ticks, past.clock, clock)) for k, v in kept.items()
            }
    average, labels = average_of(request, clock), [None]
    if keys is not None:
        keys = keys.trimmed()
        labels = keys.listed()
    if not labels:
        past.kept, past.clock = kept, clock
        return np.full(x.shape, np.nan, result_dtype(x))

    resume = _from_state if average.fresh else _from_rows
    results, after = resume(request, average, [kept.get(key) for key in labels], x, keys, times)
    kept.update(zip(labels, after, strict=True))
    past.kept, past.clock = kept, clock
    return results


def _refuse_late(row: int | None) -> None:
    if row is not None:
        raise ValueError(
            f"times may not go back in a stream, but row {row} is earlier than one before it with "
            "its key; sort the rows by time, or drop late ones"
        )


def _run(
    average: Average, x: Array, order: Order, *side_and_state: Any
) -> tuple[Array, Array, Any]:
    """Return the results, the arranged rows and the state after them."""
    cube = Cube.of(x, 0)
    results = cube.empty(x, result_dtype(x), 1)[..., 0]
    if not x.size:
        return results, x, side_and_state[-1]
    values, target = order.arrange(cube.view(x)), cube.view(results)
    arranged = order.blank(target)
    state = compute(average, values, arranged, order, *side_and_state)
    order.restore(arranged, target)
    return results, values.swapaxes(0, 1).reshape(x.shape), state


def _from_state(
    request: Request,
    average: Average,
    before: list[Kept | None],
    x: Array,
    keys: Keys | None,
    times: Times | None,
) -> tuple[Array, list[Kept]]:
    order = order_of(keys, times, len(x))
    _refuse_late(order.late)
    if request.init is None:
        fresh = np.repeat(np.array(average.fresh)[:, None], x.shape[1], axis=1)
    else:
        fresh = started(average, request.init, 1)
    state = np.concatenate([kept.rows if kept else fresh for kept in before], axis=1)
    gaps, lasts = None, [NO_TICKS] * len(before)
    if order.times is not None:
        ticks, bounds = order.times.ticks, order.edges(len(x))
        firsts = bounds[:-1]
        previous = np.array(
            [k.ticks[0] if k else ticks[i] for k, i in zip(before, firsts, strict=True)]
        )
        for place in firsts[ticks[firsts] < previous][:1]:
            _refuse_late(place if order.places is None else (order.places == place).argmax())
        gaps = gaps_in(order.times, order.bounds)
        gaps[firsts] = order.times.unsigned[firsts] - Times(previous, order.times.clock).unsigned
        lasts = [ticks[end - 1 : end].copy() for end in bounds[1:]]
    results, _, state = _run(average, x, order, gaps, state)
    states = state.reshape(len(state), len(before), x.shape[1]).swapaxes(0, 1)
    return results, [Kept(rows.copy(), last) for rows, last in zip(states, lasts, strict=True)]


def _from_rows(
    request: Request,
    average: Average,
    before: list[Kept | None],
    x: Array,
    keys: Keys | None,
    times: Times | None,
) -> tuple[Array, list[Kept]]:
    known = [kept for kept in before if kept]
    rows = np.concatenate([*(kept.rows for kept in known), x], dtype=np.float64)
    old = len(rows) - len(x)
    if keys is not None:
        codes = np.repeat(np.arange(len(before)), [len(k.rows) if k else 0 for k in before])
        keys = Keys(np.concatenate([codes, keys.codes]), keys.labels)
    if times is not None:
        times = Times(np.concatenate([*(kept.ticks for kept in known), times.ticks]), times.clock)
    order = order_of(keys, times, len(rows))
    _refuse_late(None if order.late is None else order.late - old)
    results, arranged, _ = _run(average, rows, order, None, None)

    bounds, ticks = order.edges(len(rows)), NO_TICKS
    ends = bounds[1:]
    if order.times is None:
        starts = np.maximum(ends - average.back, bounds[:-1])
    else:
        ticks, unsigned = order.times.ticks, order.times.unsigned
        ages = np.repeat(unsigned[ends - 1], np.diff(bounds)) - unsigned[bounds[0] :]
        near = ages <= period.kept(average.settings, "back", unsigned[bounds[0] :])
        starts = ends - np.add.reduceat(near, bounds[:-1] - bounds[0])
    spans = zip(starts.tolist(), ends.tolist(), strict=True)
    after = [Kept(arranged[a:b].copy(), ticks[a:b].copy()) for a, b in spans]
    return results[old:].astype(result_dtype(x), copy=old > len(x)), after
