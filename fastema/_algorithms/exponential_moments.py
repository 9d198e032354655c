"""Sums, variances and covariances under the weights of an EMA.

Where a row keeps the share k of the past and gives its own value the share a, and that value is δ
from the old mean, the variance moves as V = k * (V + a * δ²). All terms are positive. The mean is
carried as the last value less its *deviation*, so the level of the data drops out exactly. To be
unbiased V is divided by `pairs`, 1 - Σ w², which is a positive sum of its own: k² * pairs + 2 k a.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastema._algorithms.decay import (
    RUN,
    Decay,
    elapsed,
    fade,
    flushed,
    is_settled,
    settled_weight,
    shares,
    since_last_value,
)
from fastema._algorithms.moments import association, dispersion
from fastema._describe.stages import Block
from fastema._jit.compile import inline
from fastema._simd.scans import affine_scan, cumulative_sum, forward_fill, last, shifted
from fastema._simd.vectors import (
    Mask,
    Vector,
    any_lane,
    any_missing,
    at_least,
    at_most,
    is_finite,
    where,
)
from fastema._simd.views import (
    Vectors,
    filled,
    height,
    load,
    load_each,
    offsets,
    prefetch,
    store,
    used,
)

# The least share that the past keeps, so that any two values have an unbiased variance.
_FLOOR = 2.0**-500
_UNSTEADY = 16  # vectors between two tries of the steady step


class Variance(NamedTuple):
    weight: Vector  # that the past has against the next value
    count: Vector  # type: ignore[assignment]  # of values present; it stops at `min_periods`
    pairs: Vector
    waited: Vector  # with times: half-lives from the last value present to the last row
    last: Vector
    deviation: Vector
    variance: Vector


class Covariance(NamedTuple):
    weight: Vector
    count: Vector  # type: ignore[assignment]
    pairs: Vector
    waited: Vector
    x_last: Vector
    x_deviation: Vector
    x_variance: Vector
    y_last: Vector
    y_deviation: Vector
    y_variance: Vector
    covariance: Vector


class _Step(NamedTuple):
    """What some rows do to the past."""

    keep: Vector
    share: Vector
    scale: Vector  # of the variances, in the results; NaN where there are too few values
    gaps: bool  # whether any share may be 0


@inline
def _weigh(
    p: Decay, state: Vectors, block: Block, row: int, present: Mask, timed: bool
) -> tuple[_Step, Vectors]:
    """The step for any rows, and the first four fields of the state after it."""
    weight, count, pairs, waited = state
    live = offsets(block.times) < block.stop - row
    present = present & live
    decay, alpha = filled(block.times, p.decay), filled(block.times, p.alpha)
    if timed:
        passed, waited = since_last_value(elapsed(p, block.times, row, live), present, waited)
        decay, alpha = fade(at_most(passed, 500.0))
    counts, first = count, present & False
    if any_lane(count < p.min_periods):
        counts, count = cumulative_sum(where(present, 1.0, 0.0), count)
        first = present & (counts == 1) & (state[1] == 0)
    kept = where(first, 0.0, where(present | (live & (not p.ignore_na)), decay, 1.0))
    new = where(present, where(first | p.adjust, 1.0, alpha), 0.0)
    keep, share, weight = shares(weight, kept, new, present & (not p.adjust), _FLOOR)
    keep = where(present, where(keep > 0, at_least(keep, _FLOOR), 0.0), 1.0)

    all_pairs, pairs = affine_scan(keep * keep, 2.0 * keep * share, pairs)
    scale = where(all_pairs > 0, 1.0 / all_pairs, math.nan) if p.query.number else keep * 0.0 + 1.0
    step = _Step(keep, share, where(counts >= p.min_periods, scale, math.nan), True)
    return step, (weight, at_most(count, p.min_periods), pairs, waited)


@inline
def _deviate(step: _Step, x: Vector, state: Vectors) -> tuple[Vector, Vectors, Vectors]:
    """Return each row's a * δ; its last value, deviation and variance; and those after the last."""
    previous, deviation, variance = state
    if step.gaps:
        x = forward_fill(step.share > 0, x, previous)[0]
    change = x - shifted(x, previous, 1)
    if step.gaps:  # a past with no weight leaves nothing, not even an infinity
        change = where((step.keep > 0) & (step.share > 0), change + (x - x), 0.0)
    deviations, deviation_after = affine_scan(step.keep, step.keep * change, deviation)
    pulls = step.share * (change + shifted(deviations, deviation, 1))
    variances, variance = affine_scan(step.keep, deviations * pulls, variance)
    anything = (x - x) + (deviations - deviations)  # NaN from an infinity on
    return pulls, (x, deviations, variances + anything), (last(x), deviation_after, variance)


@inline
def _take_one(
    p: Decay, step: _Step, values: Vectors, state: Vectors, block: Block, row: int
) -> tuple[Vector, Vectors]:
    _, (x, deviations, variances), state = _deviate(step, values[0], state)
    variances *= step.scale
    return dispersion(p.query, variances, x, 0.0 - deviations, block.inputs[0], row), state


@inline
def _take_two(
    p: Decay, step: _Step, values: Vectors, state: Vectors, block: Block, row: int
) -> tuple[Vector, Vectors]:
    _, (_, deviations, xx), xs = _deviate(step, values[0], state[:3])
    pulls, (_, _, yy), ys = _deviate(step, values[1], state[3:6])
    xy, covariance = affine_scan(step.keep, deviations * pulls, state[6])
    xy += (xx + yy + step.scale) * 0.0  # NaN for infinities, and for too few values
    return association(p.query, xx, yy, xy, step.scale), xs + ys + (covariance,)


@inline
def _flush_one(state: Vectors) -> Vectors:
    return state[0], flushed(state[1]), flushed(state[2])


@inline
def _flush_two(state: Vectors) -> Vectors:
    return _flush_one(state[:3]) + _flush_one(state[3:6]) + (flushed(state[6]),)


@inline
def _steady_step(p: Decay, state: Vectors, block: Block) -> tuple[bool, _Step, Vectors]:
    """Whether the weights have settled, and the step that each complete row then takes.

    It also gives those weights at their very limits, so that they are the same after any warm-up.
    """
    (weight, count, pairs, waited), x = state, block.inputs[0]
    settled_pairs = 2 * p.decay / (1 + p.decay)
    moving = abs(pairs - settled_pairs) > min(1e-15 / p.alpha, 1e-9) * settled_pairs
    unsettled = moving | ~is_settled(p, weight) | (count < p.min_periods)
    steady = p.decay > _FLOOR and not any_lane(used(x) & unsettled)
    scale = filled(x, 1 / settled_pairs if p.query.number else 1.0)
    limits = filled(x, settled_weight(p)), count, filled(x, settled_pairs), waited
    return steady, _Step(filled(x, p.decay), filled(x, p.alpha), scale, False), limits


def _moments(state: type, timed: bool) -> Callable[[Decay, Vectors, Block], Vectors]:
    """Make the kernel for a `Variance` or a `Covariance`."""
    take, flush = (_take_one, _flush_one) if state is Variance else (_take_two, _flush_two)

    def kernel(p: Decay, entering: Vectors, block: Block) -> Vectors:
        inputs, (out,), row = block.inputs, block.outputs, block.start
        rows, weights, past = height(out), entering[:4], entering[4:]
        while row < block.stop:
            stop, past = min(row + RUN * rows, block.stop), flush(past)
            steady, step, limits = _steady_step(p, weights, block)
            if steady and not timed:
                weights = limits
            while steady and not timed and row + rows <= stop:
                prefetch(inputs, row)
                prefetch(out, row)
                values = load_each(inputs, row, False)
                if any_missing(values):
                    break
                results, past = take(p, step, values, past, block, row)
                store(out, row, results)
                row += rows
            stop = min(row + _UNSTEADY * rows, stop)
            while row < stop:
                prefetch(inputs, row)
                prefetch(out, row)
                values = load_each(inputs, row, True)
                present = (values[0] == values[0]) & (values[-1] == values[-1])
                step, weights = _weigh(p, weights, block, row, present, timed)
                results, past = take(p, step, values, past, block, row)
                store(out, row, results)
                row += rows
        return state(*(weights + past))

    return kernel


class Total(NamedTuple):
    total: Vector  # of the finite values
    count: Vector  # type: ignore[assignment]
    inf_sum: Vector


def _decayed_sum(timed: bool) -> Callable[[Decay, Total, Block], Total]:
    """Make the kernel for the sum of all values, each decayed to this row or its time."""

    def kernel(p: Decay, state: Total, block: Block) -> Total:
        (x,), (out,), (total, count, inf_sum) = block.inputs, block.outputs, state
        for row in range(block.start, block.stop, height(x)):
            prefetch(x, row)
            prefetch(out, row)
            values, live = load(x, row), offsets(x) < block.stop - row
            present, finite = live & (values == values), live & is_finite(values)
            if timed:
                keep = fade(at_most(elapsed(p, block.times, row, live), 1022.0))[0]
            else:
                keep = where(present | (live & (not p.ignore_na)), p.decay, 1.0)
            counts, inf_sums = count, inf_sum
            if any_lane(count < p.min_periods):
                counts, count = cumulative_sum(where(present, 1.0, 0.0), count)
            if p.decay == 0:  # nothing stays, not even an infinity
                totals, total = forward_fill(keep == 0, where(present, values, 0.0), total)
            else:
                totals, total = affine_scan(keep, where(finite, values, 0.0), flushed(total))
                if any_lane(present & ~finite):
                    infinities = where(present & ~finite, values, 0.0)
                    inf_sums, inf_sum = cumulative_sum(infinities, inf_sum)
            store(out, row, where(counts >= p.min_periods, totals + inf_sums, math.nan))
        return Total(total, at_most(count, p.min_periods), inf_sum)

    return kernel


def kernel_for(state: type, timed: bool) -> Callable[..., Vectors]:
    return _decayed_sum(timed) if state is Total else _moments(state, timed)
