"""The exponential moving average: every start rule, gaps and irregular times, from one step."""

import math
from typing import NamedTuple

from fastema._describe.stages import Block
from fastema._jit.compile import inline
from fastema._simd.scans import (
    affine_scan,
    backward_fill,
    cumulative_sum,
    first,
    forward_fill,
    last,
    onward,
    shifted,
)
from fastema._simd.vectors import (
    Mask,
    Operand,
    Vector,
    any_lane,
    at_least,
    at_most,
    is_finite,
    split_power,
    tick_difference,
    where,
)
from fastema._simd.views import (
    View,
    filled,
    height,
    load,
    load_inside,
    offsets,
    prefetch,
    store,
    used,
)

_SMALLEST_NORMAL = 2.3e-308
_SLIGHT = 1e-30  # a vector of smaller decays would underflow, so they take a row at a time
_RUN = 64  # vectors between two checks for denormals, which are slow
_CLEAN = 16  # vectors with no gap, after which the fast loop is tried again
_FORGOTTEN = 100.0  # half-lives after which a weight no longer counts beside a new one
LONGEST_WAIT = 1e4  # half-lives; more would change nothing


class State(NamedTuple):
    mean: Vector  # of the finite values
    weight: Vector  # that the mean has against the next value
    last: Vector  # the last result, whether or not `min_periods` hid it
    count: Vector  # type: ignore[assignment]  # of values present; it stops at `min_periods`
    inf_sum: Vector  # the sum of the infinities: 0, either infinity or NaN


class TimedState(NamedTuple):
    mean: Vector
    weight: Vector
    last: Vector
    count: Vector  # type: ignore[assignment]
    inf_sum: Vector
    waited: Vector  # half-lives from the last value present to the last row


class Decay(NamedTuple):
    alpha: float  # with times: half-lives per tick
    decay: float
    adjust: bool  # whether weights add up, or start again from 1 after each value
    ignore_na: bool
    repeats: bool  # whether a missing row gets the last result, or NaN
    whole_ticks: bool  # whether times are integers
    init: float  # the mean before the first row, or NaN
    seed: float  # how many of the first values are averaged evenly
    min_periods: float  # at least `seed`


@inline
def weight_floor(p: Decay) -> float:
    """A weight that is nothing beside a new value's."""
    return 1e-30 if p.adjust else max(1e-30 * min(p.alpha, 1.0), 1e-305)


@inline
def initial(p: Decay) -> tuple[float, ...]:
    mean, weight = (p.init, 1.0) if p.init == p.init else (0.0, weight_floor(p))
    return mean, weight, p.init, 0.0, 0.0


@inline
def _step(
    p: Decay, state: State, x: Vector, live: Mask, decay: Operand, alpha: Operand, started: bool
) -> tuple[Vector, State]:
    """Take in the `live` rows of `x`. Return their results and the new state.

    The mean moves as keep * mean + share * x, with both factors positive and found separately, so
    nothing cancels however uneven they are. With `started`, all series have had `min_periods`.
    """
    mean, weight, previous, count, inf_sum = state
    present, counts, floor = (x == x) & live, count, weight_floor(p)
    if not started:
        if any_lane(count == 0):  # the first result is the first value itself
            first_value = backward_fill(present, x, previous)[1]
            previous = where((previous == previous) | (count > 0), previous, first_value)
        counts, count = cumulative_sum(where(present, 1.0, 0.0), count)

    # The seed's values are averaged evenly: they neither decay nor get the share alpha.
    seeded = (counts > p.seed) | (~present & (counts >= max(p.seed, 1.0))) | started
    kept = where(seeded & (present | (live & (not p.ignore_na))), decay, 1.0)
    new = where(present, where(seeded & (not p.adjust), alpha, 1.0), 0.0)
    restart = present & ((counts >= p.seed) | started) & (not p.adjust)
    weights, weight_after = affine_scan(where(restart, 0.0, kept), where(restart, 1.0, new), weight)

    # In a long gap the weight stops at a floor and the mean fades in its place, so that the
    # product of the two stays right where the weight alone would underflow.
    old = kept * at_least(shifted(weights, weight, 1), floor)
    total = at_least(old + new, floor)
    scale = 1.0 / total
    finite = present & is_finite(x)
    keep = where(old == total, 1.0, old * scale)
    means, mean = affine_scan(keep, where(finite, new * scale * x, 0.0), mean)
    inf_sums = inf_sum
    if any_lane(present & ~finite):
        inf_sums, inf_sum = cumulative_sum(where(~finite & (new > 0), x, 0.0), inf_sum)

    # A value equal to the last result cannot move it, so flat data stays exactly flat.
    moved = present & onward(present & (x != previous))
    results, previous = forward_fill(moved, where(p.decay == 0, x, means + inf_sums), previous)
    shown = ((counts >= p.min_periods) | started) & (present | p.repeats)
    state = State(mean, at_least(weight_after, floor), previous, count, inf_sum)
    return where(shown, results, math.nan), state


_SERIES = tuple(math.log(2) ** k / math.factorial(k) for k in range(1, 14))  # of 2^y - 1


@inline
def _fade(halflives: Vector) -> tuple[Vector, Vector]:
    """Return q = 2^-halflives and 1 - q, both to full precision, for up to 1,022 half-lives."""
    power, rest = split_power(halflives)
    c, y, y2 = _SERIES, rest, rest * rest
    y4 = y2 * y2  # Estrin's scheme: parts that can be computed side by side
    low = c[0] + y * c[1] + y2 * (c[2] + y * c[3])
    middle = c[4] + y * c[5] + y2 * (c[6] + y * c[7])
    high = c[8] + y * c[9] + y2 * (c[10] + y * c[11]) + y4 * c[12]
    series = y * (low + y4 * (middle + y4 * high))
    return power + power * series, (1.0 - power) - power * series


@inline
def _halflives(p: Decay, times: View, row: int) -> Vector:
    """The half-lives from the row before to each row."""
    now, before = load(times, row), load(times, row - 1)
    return (tick_difference(now, before) if p.whole_ticks else now - before) * p.alpha


@inline
def _fast_loop(
    p: Decay, state: State, block: Block, row: int, stop: int, modes: tuple[bool, bool, bool]
) -> tuple[int, State]:
    """Run the textbook recurrence while values are finite. Return the row reached and the state.

    Unless the weight is `steady`, it runs on sums. With `flat`, series of one value are kept exact.
    """
    (x,), (out,), (timed, steady, flat) = block.inputs, block.outputs, modes
    mean, weight, previous, count, inf_sum = state
    rows, total, results = height(x), mean * weight, previous
    unmoved = first(load(x, row)) == previous
    while row + rows <= stop:
        prefetch(x, row)
        values = load_inside(x, row)
        decay, alpha = filled(x, p.decay), filled(x, p.alpha)
        if timed:
            prefetch(block.times, row)
            passed = _halflives(p, block.times, row)
            if any_lane(passed > _FORGOTTEN):
                break
            decay, alpha = _fade(passed)
        if any_lane(~is_finite(values)):
            break
        if steady:
            results, mean = affine_scan(decay, alpha * values, mean)
        else:
            totals, total = affine_scan(decay, values, total)
            weights, weight = affine_scan(decay, filled(x, 1.0), weight)
            results, mean = totals / weights, total / weight
        results += inf_sum
        if flat:
            moved = onward(values != previous)
            results = where(unmoved & ~moved, previous, results)
            stop = row if any_lane(unmoved & moved) else stop
        prefetch(out, row)
        store(out, row, results)
        row += rows
    return row, State(mean, weight, last(results), count, inf_sum)


@inline
def _try_fast_loop(
    p: Decay, state: State, block: Block, row: int, stop: int, timed: bool
) -> tuple[int, State]:
    """Take in any rows on which `_step` comes down to `_fast_loop`, which is far quicker."""
    (x,), (mean, weight, previous, count, inf_sum) = block.inputs, state
    state = State(where(abs(mean) < _SMALLEST_NORMAL, 0.0, mean), weight, previous, count, inf_sum)
    values = load(x, row)
    if p.decay < _SLIGHT or any_lane(used(x) & ~((count >= p.min_periods) & is_finite(values))):
        return row, state

    # On complete data the weight settles at a level, as nearly as rounding lets it.
    level = 1.0 / max(p.alpha, 1e-300) if p.adjust else 1.0
    unsettled = abs(weight - level) > level * min(1e-15 * level, 1e-9)
    steady = not (timed and p.adjust) and not any_lane(used(x) & unsettled)
    flat = any_lane(used(x) & (first(values) == previous))
    if steady and not flat:  # the usual case gets a loop of its own
        return _fast_loop(p, state, block, row, stop, (timed, True, False))
    if steady or p.adjust:
        return _fast_loop(p, state, block, row, stop, (timed, steady, flat))
    return row, state


@inline
def _step_over_gaps(
    p: Decay, state: State, block: Block, row: int, stop: int, started: bool
) -> tuple[int, State]:
    """Take steps until gaps seem to be over. Return the row reached and the state."""
    (x,), (out,) = block.inputs, block.outputs
    rows, steps = 1 if 0 < p.decay < _SLIGHT else height(x), 1
    while steps and row < stop:
        prefetch(x, row)
        prefetch(out, row)
        values, live = load(x, row), (offsets(x) < min(rows, stop - row)) | (height(x) == 1)
        results, state = _step(p, state, values, live, p.decay, p.alpha, started)
        store(out, row, results)
        row, steps = min(row + rows, stop), _CLEAN if any_lane(values != values) else steps - 1
    return row, state


@inline
def _capped(p: Decay, state: State) -> State:
    """The count stops, so that a state from a warm-up can equal the true one."""
    mean, weight, previous, count, inf_sum = state
    return State(mean, weight, previous, at_most(count, p.min_periods), inf_sum)


def over_rows(p: Decay, state: State, block: Block) -> State:
    """The EMA over evenly spaced rows."""
    (x,), row = block.inputs, block.start
    while row < block.stop:
        start, stop = row, min(row + _RUN * height(x), block.stop)
        row, state = _try_fast_loop(p, state, block, row, stop, False)
        if row == start and any_lane(used(x) & (state.count < p.min_periods)):
            row, state = _step_over_gaps(p, state, block, row, stop, False)
        elif row == start:
            row, state = _step_over_gaps(p, state, block, row, stop, True)
    return _capped(p, state)


def over_time(p: Decay, state: TimedState, block: Block) -> TimedState:
    """The EMA over rows at any times."""
    (x,), (out,), row = block.inputs, block.outputs, block.start
    rows, waited = height(x), state.waited
    ema = State(state.mean, state.weight, state.last, state.count, state.inf_sum)
    while row < block.stop:
        if not any_lane(waited > 0):
            start = row
            row, ema = _try_fast_loop(p, ema, block, row, min(row + _RUN * rows, block.stop), True)
            if row > start:
                rows = height(x)
                continue

        # The time that passes over missing rows counts against the next value present.
        values, live = load(x, row), offsets(x) < min(rows, block.stop - row)
        present = live & (values == values)
        passed = at_most(_halflives(p, block.times, row), LONGEST_WAIT)
        passed = where(live & (offsets(x) + row > 0), passed, 0.0)
        waits, still = affine_scan(where(present, 0.0, 1.0), where(present, 0.0, passed), waited)
        passed = where(present, passed + shifted(waits, waited, 1), 0.0)

        mean = ema.mean
        if any_lane(passed > _FORGOTTEN):
            if rows > 1:  # products of such decays would underflow: take this row alone
                rows = 1
                continue
            excess = at_least(first(passed) - _FORGOTTEN, 0.0)  # it fades the mean instead
            for _ in range(2):
                part = at_most(excess, 1000.0)
                mean, excess = mean * _fade(part)[0], excess - part
        mean = where(abs(mean) < _SMALLEST_NORMAL, 0.0, mean)
        decay, alpha = _fade(at_most(passed, _FORGOTTEN))
        ema = State(mean, ema.weight, ema.last, ema.count, ema.inf_sum)
        results, ema = _step(p, ema, values, live, decay, alpha, False)
        store(out, row, results)
        row, rows, waited = row + rows, height(x), still
    mean, weight, previous, count, inf_sum = _capped(p, ema)
    return TimedState(mean, weight, previous, count, inf_sum, waited)
