"""The exponential moving average: every start rule, gaps and irregular times, from one step."""

import math
from typing import Any, NamedTuple

from fastema._kernels.jit import inline, routine
from fastema._kernels.lanes import (
    Vector,
    accumulate,
    at_least,
    at_most,
    before,
    finite,
    first,
    hold,
    hold_back,
    keep_loops,
    last,
    onward,
    recur,
    some,
    split_power,
    where,
)
from fastema._kernels.smoothing import rates, seed_rows
from fastema._kernels.tracks import (
    Rows,
    filled,
    height,
    load,
    load_inside,
    offsets,
    prefetch,
    store,
    store_inside,
    used,
)

# The state of a series, in order.
MEAN = 0  # of the finite values
WEIGHT = 1  # that the mean has against the next value
HELD = 2  # the last result, whether or not `least` hid it
COUNT = 3  # of values present; it stops once it reaches `least`
WILD = 4  # the sum of the infinities: 0, either infinity or NaN
FIELDS = 5
PENDING = 5  # with times only: half-lives since the last value present

State = tuple[Vector, Vector, Vector, Vector, Vector]

_SMALLEST_NORMAL = 2.3e-308
_SLIGHT = 1e-30  # a vector of smaller decays would underflow, so they take a row at a time
_RUN = 64  # vectors between two checks for denormals, which are slow
_FORGOTTEN = 100.0  # half-lives after which a weight no longer counts beside a new one


class Decay(NamedTuple):
    alpha: float  # with times: half-lives per tick
    decay: float
    adjust: bool  # whether weights add up, or start again from 1 after each value
    ages: bool  # whether a missing row decays the weight
    seed: float  # how many of the first values are averaged evenly
    least: float  # values needed for a result; at least `seed`
    floor: float  # a weight that is nothing beside a new value's
    level: float  # where the weight settles on complete data
    slack: float  # how near to `level` rounding lets it come


@inline
def decay_of(alpha: float, decay: float, adjust: bool, ages: bool, seed: int, least: int) -> Decay:
    """Fill in the settings that follow from the others."""
    level = 1.0 / max(alpha, 1e-300) if adjust else 1.0
    floor = 1e-30 if adjust else max(1e-30 * min(alpha, 1.0), 1e-305)
    slack = level * min(1e-15 * level, 1e-9)
    needed = float(max(seed, least, 1))
    return Decay(alpha, decay, adjust, ages, float(seed), needed, floor, level, slack)


@inline
def evenly(
    kind: int, value: float, adjust: bool, seeded: bool, init: float, ages: bool, least: int
) -> Decay:
    """The settings for a smoothing and a start: the first values' mean, `init`, or neither."""
    alpha, decay = rates(kind, value)
    seed = seed_rows(kind, value) if seeded else int(not adjust and init != init)
    return decay_of(alpha, decay, adjust, ages, seed, least)


@inline
def fresh(p: Decay, init: float) -> tuple[float, ...]:
    """The state before the first row: a mean of `init`, or none if that is NaN."""
    if init == init:
        return init, 1.0, init, 0.0, 0.0
    return 0.0, p.floor, init, 0.0, 0.0


@inline
def step(
    p: Decay, state: State, x: Vector, live: Vector, decay: Any, alpha: Any, started: bool
) -> Any:
    """Take in the `live` rows of `x`. Return their results and the new state.

    The mean moves as keep * mean + share * x, with both factors positive and found separately, so
    nothing cancels however uneven they are. With `started`, all series have had `least` values.
    """
    mean, weight, held, count, wild = state
    here, counts = (x == x) & live, count
    if not started:
        if some(count == 0):  # the first result is the first value itself
            held = where((held == held) | (count > 0), held, hold_back(here, x, held)[1])
        counts, count = accumulate(where(here, 1.0, 0.0), count)
    running = (counts > p.seed) | (~here & (counts >= max(p.seed, 1.0))) | started
    kept = where(running & (here | (live & p.ages)), decay, 1.0)
    new = where(here, where(running & (not p.adjust), alpha, 1.0), 0.0)
    restart = here & ((counts >= p.seed) | started) & (not p.adjust)
    weights, weight_after = recur(where(restart, 0.0, kept), where(restart, 1.0, new), weight)

    # In a long gap the weight stops at a floor and the mean fades in its place, so that the
    # product of the two stays right where the weight alone would underflow.
    old = kept * at_least(before(weights, weight), p.floor)
    total = at_least(old + new, p.floor)
    scale = 1.0 / total
    tame = here & finite(x)
    keep = where(old == total, 1.0, old * scale)
    means, mean = recur(keep, where(tame, new * scale * x, 0.0), mean)
    wilds = wild
    if some(here & ~tame):
        wilds, wild = accumulate(where(~tame & (new > 0), x, 0.0), wild)

    # A value equal to the last result cannot move it, so flat data stays exactly flat.
    moved = here & onward(here & (x != held))
    results, held = hold(moved, where(p.decay == 0, x, means + wilds), held)
    state = mean, at_least(weight_after, p.floor), held, count, wild
    return where((counts >= p.least) | started, results, math.nan), state


@inline
def read(memory: Rows) -> State:
    return (
        load_inside(memory, MEAN),
        load_inside(memory, WEIGHT),
        load_inside(memory, HELD),
        load_inside(memory, COUNT),
        load_inside(memory, WILD),
    )


@inline
def write(p: Decay, memory: Rows, state: State) -> None:
    mean, weight, held, count, wild = state
    store_inside(memory, MEAN, mean)
    store_inside(memory, WEIGHT, weight)
    store_inside(memory, HELD, held)
    store_inside(memory, COUNT, at_most(count, p.least))
    store_inside(memory, WILD, wild)


_SERIES = tuple(math.log(2) ** k / math.factorial(k) for k in range(1, 14))  # of 2^y - 1


@inline
def _fade(halflives: Vector) -> tuple[Vector, Vector]:
    """Return q = 2^-halflives and 1 - q, both to full precision, for up to 1,022 half-lives."""
    power, rest = split_power(halflives)
    c, y, y2 = _SERIES, rest, rest * rest
    y4 = y2 * y2  # in parts that can be computed side by side
    low = c[0] + y * c[1] + y2 * (c[2] + y * c[3])
    middle = c[4] + y * c[5] + y2 * (c[6] + y * c[7])
    high = c[8] + y * c[9] + y2 * (c[10] + y * c[11]) + y4 * c[12]
    series = y * (low + y4 * (middle + y4 * high))
    return power + power * series, (1.0 - power) - power * series


@inline
def _plainly(
    p: Decay,
    state: State,
    x: Rows,
    gaps: Rows,
    out: Rows,
    i: int,
    stop: int,
    timed: bool,
    settled: bool,
    watch: bool,
) -> Any:
    """Run the textbook recurrence while values are finite. Return the row reached and the state.

    Unless the weight has `settled`, it runs on sums. With `watch`, flat series are kept exact.
    """
    keep_loops()
    mean, weight, held, count, wild = state
    rows, total, results, flat = height(x), mean * weight, held, first(load(x, i)) == held
    while i + rows <= stop:
        prefetch(x, i)
        values = load_inside(x, i)
        decay, alpha = filled(x, p.decay), filled(x, p.alpha)
        if timed:
            passed = load_inside(gaps, i) * p.alpha
            if some(passed > _FORGOTTEN):
                break
            decay, alpha = _fade(passed)
        if some(~finite(values)):
            break
        if settled:
            results, mean = recur(decay, alpha * values, mean)
        else:
            totals, total = recur(decay, values, total)
            weights, weight = recur(decay, filled(x, 1.0), weight)
            results, mean = totals / weights, total / weight
        results += wild
        if watch:
            moved = onward(values != held)
            results = where(flat & ~moved, held, results)
            stop = i if some(flat & moved) else stop
        prefetch(out, i)
        store(out, i, results)
        i += rows
    return i, (mean, weight, last(results), count, wild)


@inline
def _quickly(
    p: Decay, state: State, x: Rows, gaps: Rows, out: Rows, i: int, stop: int, timed: bool
) -> Any:
    """Take in any rows from `i` on which `step` comes down to `_plainly`, which is far quicker."""
    mean, weight, held, count, wild = state
    state = where(abs(mean) < _SMALLEST_NORMAL, 0.0, mean), weight, held, count, wild
    values = load(x, i)
    if p.decay < _SLIGHT or some(used(x) & ~((count >= p.least) & finite(values))):
        return i, state
    settled = not (timed and p.adjust) and not some(used(x) & (abs(weight - p.level) > p.slack))
    watch = some(used(x) & (first(values) == held))
    if settled and not watch:  # the usual case gets a loop of its own
        return _plainly(p, state, x, gaps, out, i, stop, timed, True, False)
    if settled or p.adjust:
        return _plainly(p, state, x, gaps, out, i, stop, timed, settled, watch)
    return i, state


@inline
def _stepwise(p: Decay, state: State, x: Rows, out: Rows, i: int, stop: int, started: bool) -> Any:
    """Take `step`s until gaps seem to be over. Return the row reached and the state."""
    keep_loops()
    rows, steps = 1 if 0 < p.decay < _SLIGHT else height(x), 1
    while steps and i < stop:
        prefetch(x, i)
        prefetch(out, i)
        values, live = load(x, i), (offsets(x) < min(rows, stop - i)) | (height(x) == 1)
        results, state = step(p, state, values, live, p.decay, p.alpha, started)
        store(out, i, results)
        i, steps = min(i + rows, stop), 16 if some(values != values) else steps - 1
    return i, state


@routine
def ema(
    p: Decay, memory: Rows, x: Rows, side: Any, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    """The EMA over evenly spaced rows."""
    keep_loops()
    state, i = read(memory), start
    while i < stop:
        begin, end = i, min(i + _RUN * height(x), stop)
        i, state = _quickly(p, state, x, x, out, i, end, False)
        if i == begin and some(used(x) & (state[COUNT] < p.least)):
            i, state = _stepwise(p, state, x, out, i, end, False)
        elif i == begin:
            i, state = _stepwise(p, state, x, out, i, end, True)
    write(p, memory, state)


@routine
def ema_timed(
    p: Decay, memory: Rows, x: Rows, gaps: Rows, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    """The EMA over rows that lie `gaps` ticks after the row before."""
    keep_loops()
    state, pending = read(memory), load_inside(memory, PENDING)
    i, rows = start, height(x)
    while i < stop:
        if not some(pending > 0):
            begin = i
            i, state = _quickly(p, state, x, gaps, out, i, min(i + _RUN * rows, stop), True)
            if i > begin:
                rows = height(x)
                continue
        values, live = load(x, i), offsets(x) < min(rows, stop - i)
        here = live & (values == values)
        passed = where(live, at_most(load(gaps, i) * p.alpha, 1e4), 0.0)
        waits, waited = recur(where(here, 0.0, 1.0), where(here, 0.0, passed), pending)
        passed = where(here, passed + before(waits, pending), 0.0)
        mean, weight, held, count, wild = state
        if some(passed > _FORGOTTEN):
            if rows > 1:  # products of such decays would underflow: take this row alone
                rows = 1
                continue
            excess = at_least(first(passed) - _FORGOTTEN, 0.0)
            for _ in range(2):
                part = at_most(excess, 1000.0)
                mean, excess = mean * _fade(part)[0], excess - part
        mean = where(abs(mean) < _SMALLEST_NORMAL, 0.0, mean)
        decay, alpha = _fade(at_most(passed, _FORGOTTEN))
        results, state = step(
            p, (mean, weight, held, count, wild), values, live, decay, alpha, False
        )
        store(out, i, results)
        i, rows, pending = i + rows, height(x), waited
    write(p, memory, state)
    store_inside(memory, PENDING, pending)
