"""The EMA's state at every cut, from summaries of a few numbers for each series.

Once it is known how many values came before a chunk and how long ago the last one was, the mean
that leaves the chunk is an affine function of the mean that enters. So there are two scans:

1. `_count` counts each chunk's values, and `_add_counts` adds those up.
2. `_respond` finds each chunk's function by running the kernel; `_advance` applies them in turn.

Arrays that describe series have the shape (..., keys, series).
"""

from typing import NamedTuple, cast

import numpy as np

from fastema._algorithms.decay import LONGEST_WAIT, Decay
from fastema._algorithms.exponential import TimedState, weight_floor
from fastema._data.arrays import Array
from fastema._data.rows import Rows, as_matrix
from fastema._describe.operators import Operator, Scan
from fastema._engine.carry import Carry
from fastema._engine.execute import advance

MEAN, WEIGHT, LAST, COUNT, INF_SUM, WAITED = range(len(TimedState._fields))

_PROBE = 1000  # the probe is 2 to this, so that it lasts as long as any real mean matters


class _Response(NamedTuple):
    """What a chunk does to a state. Series with no earlier value get their true, initial one."""

    p: Decay
    begun: Array  # whether a series has had a value
    end: Array  # the state that the chunk makes of the true one with a mean of zero
    probed: Array  # MEAN and LAST after zeros in place of the values, from the probe as the mean
    low: Array  # the least value in the chunk, or NaN
    high: Array


def _per_key(reduction: np.ufunc, matrix: Array, bounds: Array) -> Array:
    if len(bounds) == 2:  # this is faster than reduceat
        return reduction.reduce(matrix[bounds[0] :], keepdims=True)
    return reduction.reduceat(matrix, bounds[:-1])


def _count(operator: Operator, rows: Rows, before: Carry, earlier: Array | None) -> Array:
    """The values present, and the rows or ticks from the last one (or the cut) to the end."""
    x, bounds = as_matrix(rows.inputs[0], 1), rows.bounds
    first, last, present = bounds[:-1, None], bounds[1:, None] - 1, x == x
    if present.all():
        count, latest = (np.repeat(a, x.shape[1], 1) for a in (last + 1 - first, last))
    else:
        numbers = np.arange(len(x), dtype=np.min_scalar_type(len(x)))[:, None]
        count = _per_key(np.add, present, bounds)
        latest = np.maximum(_per_key(np.maximum, present * numbers, bounds).astype(int), first)
    if rows.times is None or before.recent.times is None:
        return np.array([count, last - latest + (count == 0)], np.float64)

    # The cut is at the time of a key's last row before it, or else of its first after it.
    ticks, known = rows.times.unsigned, before.recent.lengths > 0
    cut = ticks[first]
    cut[known, 0] = before.recent.times.unsigned[before.recent.bounds[1:][known] - 1]
    with np.errstate(over="ignore"):
        return np.array([count, ticks[last] - np.where(count > 0, ticks[latest], cut)], np.float64)


def _add_counts(before: Array, chunk: Array) -> Array:
    return np.array([before[0] + chunk[0], chunk[1] + np.where(chunk[0], 0.0, before[1])])


def _known_state(p: Decay, initial: Array, counts: Array) -> Array:
    """The state before a chunk as far as the counts tell, which is all but the mean.

    With `adjust` the weight is not known either, and `_advance` corrects for that.
    """
    state, begun = initial.copy(), counts[0] > 0
    count, age = counts[:, begun]
    state[:, begun] = 0.0
    state[COUNT, begun] = np.minimum(count, p.min_periods)
    ages = not (p.ignore_na or p.adjust)
    weight = np.maximum(p.decay**age, weight_floor(p)) if ages else 1.0
    state[WEIGHT, begun] = np.where(count < p.seed, count, weight)
    state[WAITED:, begun] = np.minimum(age * p.alpha, LONGEST_WAIT)
    return state


def _probe(operator: Operator, rows: Rows, start: Carry) -> Array:
    """How much of the mean that enters is left at the end, in MEAN and in LAST."""
    state = start.state.copy()
    state[[MEAN, LAST]] = left = np.where(state[COUNT] > 0, 2.0**_PROBE, 0.0)
    # Mostly the probe dies out early in the chunk, and then the rest need not be run.
    parts = [rows]
    if rows.keys == 1 and not rows.bounds[0]:
        parts.insert(0, rows.span(0, rows.bounds[1] // 16 + 1))
    for part in parts:
        if left.any():
            zeros = np.where(np.isnan(part.inputs[0]), np.nan, 0.0)
            probed = advance(operator, part._replace(inputs=(zeros,)), Carry(state, start.recent))
            left = probed[[MEAN, LAST]]
    return np.broadcast_to(left, (2, *state.shape[1:]))


def _respond(operator: Operator, rows: Rows, before: Carry, counts: Array | None) -> _Response:
    assert counts is not None
    p = cast(Decay, operator.nodes[0].settings)
    start = Carry(_known_state(p, before.state, counts), before.recent)
    x = as_matrix(rows.inputs[0], 1)
    low, high = (_per_key(f, x, rows.bounds) for f in (np.fmin, np.fmax))
    end = advance(operator, rows, start)
    return _Response(p, counts[0] > 0, end, _probe(operator, rows, start), low, high)


@np.errstate(invalid="ignore", over="ignore", under="ignore")  # infinities are values
def _advance(before: Array, response: _Response) -> Array:
    p, begun, end, probed, low, high = response
    after = end.copy()

    # The probe's remains, like the mean, may be tiny or huge, so their exponents are added apart.
    fractions, exponents = np.frexp(probed)
    mean, last = np.ldexp(fractions * before[MEAN], exponents - _PROBE)

    # The response assumed a weight of 1. The true one scales the past's share of the total.
    weight = np.where(begun, before[WEIGHT], 1.0) if p.adjust else 1.0
    share = np.ldexp(probed[1], -_PROBE)
    total = weight * share + (1 - share)
    mean, last = mean * (weight / total) + end[MEAN] / total, last * (weight / total)
    after[WEIGHT] = np.maximum(end[WEIGHT] * total, weight_floor(p))
    after[MEAN] = mean * (end[WEIGHT] * total / after[WEIGHT])  # as in the kernel's long gaps
    after[INF_SUM] += before[INF_SUM]
    last += end[LAST] / total + (before[INF_SUM] if p.decay else 0.0)
    unmoved = (low != low) | ((low == before[LAST]) & (high == before[LAST]))
    after[LAST] = np.where(unmoved, before[LAST], last)
    return after


SCANS = Scan(_count, _add_counts, fields=2), Scan(_respond, _advance)
