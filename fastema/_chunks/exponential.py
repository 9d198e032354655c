"""The EMA across chunks, from summaries of a few numbers for each series.

Once it is known how many values came before a chunk and how long ago the last one was, the mean
that leaves the chunk is affine in the mean that enters. So there are two scans:

1. `survey` counts each chunk's values, and `tally` adds up the counts.
2. `respond` finds each chunk's map by running the kernel, and `advance` applies the maps in turn.

Then `finish` runs the kernel on each chunk from its true state. Arrays that describe series have
the shape (..., keys, series), with one key if there is no `by`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastema._chunks.rows import Rows, merged, require_alike, unsorted
from fastema._engine.arrays import Cube, result_dtype
from fastema._engine.average import Array, Average, Request
from fastema._engine.compute import compute
from fastema._engine.evaluate import averages_of, evaluate, started
from fastema._engine.order import Order
from fastema._engine.times import Times
from fastema._kernels.exponential import COUNT, HELD, MEAN, PENDING, WEIGHT, WILD

_POWER = 1000  # the probe is 2 to this, so that it lasts as long as any real mean matters


class Census(NamedTuple):
    """Where the values are in some rows. Ages are in rows, or with times in ticks."""

    labels: Array
    counts: Array  # of values present
    age: Array  # from the last value, or else the start, to the key's last row
    last: Times | None  # of each key's last row
    first: Times | None = None


class Past(NamedTuple):
    """What came before a chunk, for its keys only."""

    places: Array  # of those keys among all so far
    counts: Array
    age: Array


class Response(NamedTuple):
    """What a chunk does to a state. Series with no earlier value get their true, fresh one."""

    settings: Any
    start: Array  # the state before the chunk, but with a mean of zero
    end: Array  # the state that the chunk makes of that
    echo: Array  # MEAN and HELD after zeros in place of the values, from the probe as the mean
    low: Array  # the least value in the chunk, or NaN
    high: Array


def _per_key(reduction: np.ufunc, array: Array, bounds: Array) -> Array:
    if len(bounds) == 2:  # this is faster than reduceat
        return reduction.reduce(array[bounds[0] :], keepdims=True)
    return reduction.reduceat(array, bounds[:-1])


def _arranged(request: Request, rows: Rows) -> tuple[Array, Order]:
    order = rows.order(request)
    return order.arrange(rows.values[None])[0], order


def _elapsed(earlier: Array, later: Array) -> Array:
    with np.errstate(over="ignore"):
        return (later - earlier).astype(np.float64)


def _widened(table: Array, keys: int) -> Array:
    """A copy with zeros for new keys."""
    wide = np.zeros((*table.shape[:-2], keys, table.shape[-1]), table.dtype)
    wide[..., : table.shape[-2], :] = table
    return wide


def _run(average: Average, x: Array, out: Array, order: Order, state: Array) -> Array:
    cube = Cube.of(x, 0)
    end = compute(average, cube.view(x), cube.view(out), order, state=state.reshape(len(state), -1))
    return np.reshape(np.asarray(end), state.shape)


def survey(request: Request, rows: Rows) -> Census | None:
    """The census of one chunk, or None if it has nothing to average."""
    x, order = _arranged(request, rows)
    bounds = order.edges(len(x))
    if not x.size or len(bounds) < 2:
        return None
    first, last = bounds[:-1, None], bounds[1:, None] - 1
    present = x == x
    if present.all():
        count, latest = (np.repeat(a, x.shape[1], 1) for a in (last + 1 - first, last))
    else:
        numbers = np.arange(len(x), dtype=np.min_scalar_type(len(x)))[:, None]
        count = _per_key(np.add, present, bounds)
        latest = np.maximum(_per_key(np.maximum, present * numbers, bounds).astype(int), first)
    labels = np.array([None]) if rows.keys is None else rows.keys.labels
    if order.times is None:
        return Census(labels, count, (last - latest + (count == 0)).astype(float), None)
    ticks, clock = order.times
    age = _elapsed(order.times.unsigned[latest], order.times.unsigned[last])
    return Census(labels, count, age, Times(ticks[last], clock), Times(ticks[first], clock))


def tally(before: Census | None, chunk: Census | None) -> tuple[Census | None, Past | None]:
    """The census up to a chunk's end, and that chunk's past."""
    if chunk is None:
        return before, None
    if before is None:
        nothing = np.zeros_like(chunk.counts)
        return chunk, Past(np.arange(len(nothing)), nothing, nothing)
    labels, places = merged(before.labels, chunk.labels)
    count, age, last = _widened(before.counts, len(labels)), _widened(before.age, len(labels)), None
    if before.last is not None and chunk.first is not None and chunk.last is not None:
        require_alike(before.last, chunk.last)
        last = Times(_widened(before.last.ticks, len(labels)), before.last.clock)
        new = places >= len(before.labels)
        last.ticks[places[new]] = chunk.first.ticks[new]
        late = chunk.first.ticks < last.ticks[places]
        if late.any():
            raise unsorted(chunk.labels[late.argmax()])
        age[places] += _elapsed(last.unsigned[places], chunk.first.unsigned)
        last.ticks[places] = chunk.last.ticks
    past = Past(places, count[places], age[places])
    count[places] += chunk.counts
    age[places] = chunk.age + np.where(chunk.counts, 0.0, past.age)
    return Census(labels, count, age, last), past


def _start(request: Request, average: Average, past: Past) -> Array:
    """The state before a chunk as far as its past tells, which is all but the mean.

    With `adjust` the weight is not known either, and `advance` corrects for that.
    """
    p, begun = average.settings, past.counts > 0
    if request.init is None:
        state = np.repeat(average.fresh, begun.size)
    else:
        state = started(average, request.init, len(begun))
    state = state.reshape(-1, *begun.shape)
    count, age = past.counts[begun], past.age[begun]
    state[:, begun] = 0.0
    state[COUNT, begun] = np.minimum(count, p.least)
    weight = np.maximum(p.decay**age, p.floor) if p.ages and not p.adjust else 1.0
    state[WEIGHT, begun] = np.where(count < p.seed, count, weight)
    if request.timed:
        state[PENDING, begun] = np.minimum(age * p.alpha, 1e4)
    return state


def _echo(average: Average, x: Array, scratch: Array, order: Order, start: Array) -> Array:
    probe = start.copy()
    probe[[MEAN, HELD]] = echo = np.where(start[COUNT] > 0, 2.0**_POWER, 0.0)
    # Mostly the probe dies out early in the chunk, and then the rest need not be run.
    for size in (len(x) // 16 + 1, len(x)) if order.bounds is None else (len(x),):
        if echo.any():
            times = order.times and Times(order.times.ticks[:size], order.times.clock)
            zeros = np.where(x[:size] == x[:size], 0.0, np.nan)
            echo = _run(average, zeros, scratch[:size], order._replace(times=times), probe)
            echo = echo[[MEAN, HELD]]
    return np.broadcast_to(echo, (2, *start.shape[1:]))


def respond(request: Request, rows: Rows, past: Past | None) -> list[Response] | None:
    """The chunk's response for each average of the request."""
    if past is None:
        return None
    x, order = _arranged(request, rows)
    low, high = (_per_key(f, x, order.edges(len(x))) for f in (np.fmin, np.fmax))
    scratch, responses = np.empty_like(x, np.float64), []
    for average in averages_of(request, order):
        start = _start(request, average, past)
        end, echo = (
            _run(average, x, scratch, order, start),
            _echo(average, x, scratch, order, start),
        )
        responses.append(Response(average.settings, start, end, echo, low, high))
    return responses


def _through(response: Response, carried: Array) -> tuple[Array, Array]:
    """The true states before and after a chunk."""
    p, start, end, echo, low, high = response
    begun, before, after = start[COUNT] > 0, start.copy(), end.copy()
    for field in MEAN, WEIGHT, HELD, WILD:
        before[field, begun] = carried[field, begun]

    # The echo, like the mean, may be tiny or huge, so their exponents are added apart.
    fractions, exponents = np.frexp(echo)
    mean, held = np.ldexp(fractions * before[MEAN], exponents - _POWER)

    # The response assumed a weight of 1. The true one scales the past's share of the total.
    weight = np.where(begun, before[WEIGHT], 1.0) if p.adjust else 1.0
    share = np.ldexp(echo[1], -_POWER)
    total = weight * share + (1 - share)
    mean, held = mean * (weight / total) + end[MEAN] / total, held * (weight / total)
    after[WEIGHT] = np.maximum(end[WEIGHT] * total, p.floor)
    after[MEAN] = mean * (end[WEIGHT] * total / after[WEIGHT])  # as in the kernel's long gaps
    after[WILD] += before[WILD]
    held += end[HELD] / total + (before[WILD] if p.decay else 0.0)
    still = (low != low) | ((low == before[HELD]) & (high == before[HELD]))
    after[HELD] = np.where(still, before[HELD], held)
    return before, after


def advance(
    states: Array | None, past: Past | None, responses: list[Response] | None
) -> tuple[Array | None, Array | None]:
    """The states of all keys after a chunk, and those of its own keys before it."""
    if past is None or responses is None:
        return states, None
    if states is None:
        states = np.zeros((len(responses), *responses[0].start.shape))
    states = _widened(states, max(states.shape[-2], past.places.max() + 1))
    with np.errstate(invalid="ignore", over="ignore", under="ignore"):  # infinities are values
        before, after = zip(*map(_through, responses, states[:, :, past.places]), strict=True)
    states[:, :, past.places] = after
    return states, np.array(before)


def finish(request: Request, rows: Rows, states: Array | None) -> Array:
    """A chunk's results, given the states before it."""
    if states is None:
        return evaluate(request, rows.values, 0, rows.order(request))
    x, order = _arranged(request, rows)
    results = []
    for average, state in zip(averages_of(request, order), states, strict=True):
        out = np.empty_like(rows.values, result_dtype(x))[None]
        arranged = order.blank(out)
        _run(average, x, arranged[0], order, state)
        order.restore(arranged, out)
        results.append(out[0])
    return np.moveaxis(np.array(results), 0, -1) if request.sweep else results[0]
