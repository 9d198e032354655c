"""The exponential moving average: every start rule, gaps and irregular times, from one step."""

import math
from typing import NamedTuple

from fastema._algorithms.decay import (
    RUN,
    SMALLEST_NORMAL,
    Decay,
    elapsed,
    fade,
    flushed,
    halflives_to,
    is_settled,
    shares,
    since_last_value,
)
from fastema._describe.stages import Block, Steady
from fastema._jit.compile import inline
from fastema._jit.primitives import out_of_line, rarely
from fastema._simd.scans import (
    affine_scan,
    backward_fill,
    cumulative_sum,
    first,
    forward_fill,
    last,
    onward,
)
from fastema._simd.vectors import (
    Mask,
    Operand,
    Vector,
    all_finite,
    any_lane,
    any_missing,
    at_least,
    at_most,
    everywhere,
    is_finite,
    where,
)
from fastema._simd.views import (
    Vectors,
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

_SLIGHT = 1e-30  # a vector of smaller decays would underflow, so they take a row at a time
_LIGHT = 1e-20  # a weight that is near its floor
_STEADY_RUN = 4 * RUN  # as there is nothing else to look for
_CLEAN = 12  # vectors with no gap, after which the fast loop is tried again
_FORGOTTEN = 100.0  # half-lives after which a weight no longer counts beside a new one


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

    The mean moves as keep * mean + share * x. With `started`, all series have had `min_periods`.
    """
    mean, weight, previous, count, inf_sum = state
    present, counts = (x == x) & live, count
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
    keep, share, weight = shares(weight, kept, new, restart, weight_floor(p))
    finite = present & is_finite(x)
    means, mean = affine_scan(keep, where(finite, share * x, 0.0), mean)
    inf_sums = inf_sum
    if any_lane(present & ~finite):
        inf_sums, inf_sum = cumulative_sum(where(~finite & (new > 0), x, 0.0), inf_sum)

    # A value equal to the last result cannot move it, so flat data stays exactly flat.
    moved = present & onward(present & (x != previous))
    results, previous = forward_fill(moved, where(p.decay == 0, x, means + inf_sums), previous)
    shown = ((counts >= p.min_periods) | started) & (present | p.repeats)
    state = State(mean, weight, previous, count, inf_sum)
    return where(shown, results, math.nan), state


@inline
def _with_mean(state: State, mean: Vector) -> State:
    return State(mean, *state[1:])


@inline
def steady(p: Decay, state: Vectors, values: Vectors) -> Steady:
    """The textbook recurrence. It would move a flat series, unless that is all zeros."""
    (x,), (mean, weight, previous, count, inf_sum) = values, state
    all_zeros = (mean == 0) & (previous == 0)
    usual = (count >= p.min_periods) & is_settled(p, weight) & (inf_sum == 0)
    usual = usual & (((first(x) != previous) & (abs(mean) >= SMALLEST_NORMAL)) | all_zeros)
    results, mean = affine_scan(p.decay, p.alpha * x, mean)
    return (results,), (mean, weight, mean, count, inf_sum), usual & (p.decay >= _SLIGHT)


@inline
def _steady_loop(
    alpha: float, decay: float, mean: Vector, x: View, out: View, row: int, stop: int
) -> tuple[int, Vector]:
    """The usual case, while values are finite. Return the row reached and the mean."""
    while row + height(x) <= stop:
        prefetch(x, row)
        values = load_inside(x, row)
        if rarely(not all_finite(values)):
            break
        results, mean = affine_scan(decay, alpha * values, mean)
        prefetch(out, row)
        store(out, row, results)
        row += height(x)
    return row, mean


@inline
def _steady_loop_apart(
    alpha: float, decay: float, mean: Vector, x: View, out: View, row: int, stop: int
) -> tuple[int, Vector]:
    """Scans need all the registers. Lanes across have none, and runs too short for a call."""
    out_of_line()
    return _steady_loop(alpha, decay, mean, x, out, row, stop)


@inline
def _fast_loop(
    p: Decay, state: State, block: Block, row: int, stop: int, modes: tuple[bool, bool, bool]
) -> tuple[int, State]:
    """Run the textbook recurrence while values are finite. Return the row reached and the state.

    Until the weight has `settled`, it runs on sums. With `flat`, series of one value stay exact.
    """
    (x,), (out,), (timed, settled, flat) = block.inputs, block.outputs, modes
    mean, weight, previous, count, inf_sum = state
    rows, total, results, start = height(x), mean * weight, previous, row
    unmoved = first(load(x, row)) == previous
    while row + rows <= stop:
        prefetch(x, row)
        values = load_inside(x, row)
        decay, alpha = filled(x, p.decay), filled(x, p.alpha)
        if timed:
            prefetch(block.times, row)
            passed = halflives_to(p, block.times, row)
            if any_lane(passed > _FORGOTTEN):
                break
            decay, alpha = fade(passed)
        if not all_finite(values):
            break
        if settled:
            results, mean = affine_scan(decay, alpha * values, mean)
        else:
            totals, total = affine_scan(decay, values, total)
            weights, weight = affine_scan(decay, filled(x, 1.0), weight)
            results = totals / weights
        results += inf_sum
        if flat:
            moved = onward(values != previous)
            results = where(unmoved & ~moved, previous, results)
            stop = row if any_lane(unmoved & moved) else stop
        prefetch(out, row)
        store(out, row, results)
        row += rows
    mean = mean if settled or row == start else total / weight
    return row, State(mean, weight, last(results), count, inf_sum)


@inline
def _try_fast_loop(
    p: Decay, state: State, block: Block, row: int, stop: int, timed: bool
) -> tuple[int, State]:
    """Take in any rows on which `_step` comes down to `_fast_loop`, which is far quicker."""
    (x,), state = block.inputs, _with_mean(state, flushed(state.mean))
    mean, weight, previous, count, inf_sum = state
    values = load(x, row)
    if p.decay < _SLIGHT or any_lane(used(x) & ~((count >= p.min_periods) & is_finite(values))):
        return row, state

    settled = not (timed and p.adjust) and not any_lane(used(x) & ~is_settled(p, weight))
    flat = any_lane(used(x) & (first(values) == previous))
    if settled and not (timed or flat or any_lane(inf_sum != 0)):
        start, stop = row, min(row + _STEADY_RUN * height(x), block.stop)
        arguments = p.alpha, p.decay, mean, x, block.outputs[0], row, stop
        row, mean = _steady_loop_apart(*arguments) if height(x) > 1 else _steady_loop(*arguments)
        return row, State(mean, weight, mean if row > start else previous, count, inf_sum)
    if settled or p.adjust:
        return _fast_loop(p, state, block, row, stop, (timed, settled, flat))
    return row, state


@inline
def fades_evenly(p: Decay) -> bool:
    """Whether every weight fades by the same factor on each row, be that missing or not."""
    return p.adjust and not p.ignore_na and p.decay >= _SLIGHT


@inline
def _try_sums(p: Decay, state: State, block: Block, row: int, stop: int) -> tuple[int, State]:
    """Take in any rows, missing or not, over which the mean is a ratio of two evenly fading sums.

    That holds under `adjust`, and within a seed, where nothing fades.
    """
    (x,), (out,), (mean, weight, previous, count, inf_sum) = block.inputs, block.outputs, state
    rows, start, seeding = height(x), row, (count < p.seed) & (p.decay > 0)
    if any_lane(used(x) & ~((count > 0) & (seeding | fades_evenly(p)))):
        return row, state

    unmoved, may_be_flat = used(x), True
    decay, total = p.decay if p.adjust else 1.0, mean * weight
    hidden, steps = any_lane(used(x) & (count < p.min_periods)), _CLEAN
    while steps and row + rows <= stop:
        prefetch(x, row)
        values = load_inside(x, row)
        present = values == values
        if rarely(may_be_flat):  # until each series has had a value other than its last result
            upcoming = backward_fill(present, values, filled(x, math.nan))[1]
            if any_lane(unmoved & (upcoming == previous)):
                break
            unmoved = unmoved & (upcoming != upcoming)
            may_be_flat = any_lane(unmoved)
        totals, next_total = affine_scan(decay, where(present, values, 0.0), total)
        weights, next_weight = affine_scan(decay, where(present, 1.0, 0.0), weight)
        ends_seed = (next_weight >= p.seed) & (not p.adjust)
        if any_lane(used(x) & ((abs(values) == math.inf) | (next_weight < _LIGHT) | ends_seed)):
            break
        results = previous
        if any_lane(present):
            results, previous = forward_fill(present, totals / weights + inf_sum, previous)
        if hidden:
            counts, count = cumulative_sum(where(present, 1.0, 0.0), count)
            results = where(counts >= p.min_periods, results, math.nan)
        prefetch(out, row)
        store(out, row, where(present | p.repeats, results, math.nan))
        total, weight, row = next_total, next_weight, row + rows
        steps = _CLEAN if hidden or any_missing((values,)) else steps - 1
    return row, State(mean if row == start else total / weight, weight, previous, count, inf_sum)


@inline
def _is_plain(p: Decay, state: State, values: Vector, lanes: Mask) -> bool:
    """Whether the steady step will do. The values are quicker to test than the state."""
    return all_finite(values) and not any_lane(lanes & ~steady(p, state[:], (values,))[2])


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
        # With lanes across, the test for a plain step would cost more than it saves.
        may_be_plain = started and not p.adjust and rows > 1 and row + rows <= stop
        if may_be_plain and _is_plain(p, state, values, used(x)):
            (results,), fields, _ = steady(p, state[:], (values,))
            state = State(*fields)
        elif any_lane(used(x) & ((values == values) | ((state.count > 0) & (not p.ignore_na)))):
            results, state = _step(p, state, values, live, p.decay, p.alpha, started)
        else:  # as before a series' first value: nothing changes
            results = where((state.count >= p.min_periods) & p.repeats, state.last, math.nan)
        store(out, row, results)
        row, steps = min(row + rows, stop), _CLEAN if any_missing((values,)) else steps - 1
        if not (started or any_lane(used(x) & (state.count == 0))):
            break  # a quicker loop may now do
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
        start, stop = row, min(row + RUN * height(x), block.stop)
        row, state = _try_fast_loop(p, state, block, row, stop, False)
        if row == start:
            row, state = _try_sums(p, state, block, row, stop)
        if row == start and any_lane(used(x) & (state.count < p.min_periods)):
            row, state = _step_over_gaps(p, state, block, row, stop, False)
        elif row == start:
            row, state = _step_over_gaps(p, state, block, row, stop, True)
    return _capped(p, state)


@inline
def one_row(p: Decay, state: State, block: Block) -> State:
    """`over_rows` for a stream's row, which has no use for loops."""
    (x,), (out,) = block.inputs, block.outputs
    values = load(x, block.start)
    if _is_plain(p, state, values, used(x)):
        (results,), fields, _ = steady(p, state[:], (values,))
        state = State(*fields)
    else:
        state = _with_mean(state, flushed(state.mean))
        results, state = _step(p, state, values, everywhere(values), p.decay, p.alpha, False)
    store(out, block.start, results)
    return _capped(p, state)


def over_time(p: Decay, state: TimedState, block: Block) -> TimedState:
    """The EMA over rows at any times."""
    (x,), (out,), row = block.inputs, block.outputs, block.start
    rows, waited = height(x), state.waited
    ema = State(state.mean, state.weight, state.last, state.count, state.inf_sum)
    while row < block.stop:
        if not any_lane(waited > 0):
            start = row
            row, ema = _try_fast_loop(p, ema, block, row, min(row + RUN * rows, block.stop), True)
            if row > start:
                rows = height(x)
                continue

        values, live = load(x, row), offsets(x) < min(rows, block.stop - row)
        present = live & (values == values)
        passed, still = since_last_value(elapsed(p, block.times, row, live), present, waited)

        mean = ema.mean
        if any_lane(passed > _FORGOTTEN):
            if rows > 1:  # products of such decays would underflow: take this row alone
                rows = 1
                continue
            excess = at_least(first(passed) - _FORGOTTEN, 0.0)  # it fades the mean instead
            for _ in range(2):
                part = at_most(excess, 1000.0)
                mean, excess = mean * fade(part)[0], excess - part
        decay, alpha = fade(at_most(passed, _FORGOTTEN))
        results, ema = _step(p, _with_mean(ema, flushed(mean)), values, live, decay, alpha, False)
        store(out, row, results)
        row, rows, waited = row + rows, height(x), still
    mean, weight, previous, count, inf_sum = _capped(p, ema)
    return TimedState(mean, weight, previous, count, inf_sum, waited)
