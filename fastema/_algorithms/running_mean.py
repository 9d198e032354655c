"""The EMA that never forgets is the mean of all values so far, whose states can be merged."""

import math

from fastema._algorithms.decay import Decay
from fastema._algorithms.exponential import State, fades_evenly
from fastema._describe.basic import within
from fastema._describe.stages import Block, Reduction
from fastema._jit.compile import inline
from fastema._simd.scans import backward_fill, cumulative_sum
from fastema._simd.vectors import Vector, at_least, is_finite, where
from fastema._simd.views import Vectors, filled, height, load, prefetch


@inline
def _merge(older: Vectors, newer: Vectors) -> Vectors:
    mean, weight, previous, count, inf_sum = older
    new_mean, new_weight, new_last, new_count, new_inf_sum = newer
    weights, inf_sum = weight + new_weight, inf_sum + new_inf_sum
    mean = (weight * mean + new_weight * new_mean) / weights
    moved = (count > 0) & (new_last != previous)  # a series of one value keeps it exactly
    previous = where(new_count == 0, previous, where(moved, mean + inf_sum, new_last))
    return mean, weights, previous, count + new_count, inf_sum


@inline
def _over_lanes(values: Vector) -> Vector:
    return cumulative_sum(values, 0.0)[1]


@inline
def _reduce(p: Decay, state: State, block: Block) -> State:
    (x,) = block.inputs
    total = count = inf_sum = others = filled(x, 0.0)
    some = filled(x, math.nan)  # a value present in each lane
    for row in range(block.start, block.stop, height(x)):
        prefetch(x, row)
        values = within(block, row, load(x, row))
        present, finite = values == values, is_finite(values)
        total, count = total + where(finite, values, 0.0), count + where(present, 1.0, 0.0)
        inf_sum += where(present & ~finite, values, 0.0)
        others = where(abs(values - some) > 0, 1.0, others)
        some = where(present, values, some)

    one = backward_fill(some == some, some, some)[1]
    flat = _over_lanes(where(abs(some - one) > 0, 1.0, others)) == 0
    count, inf_sum = _over_lanes(count), _over_lanes(inf_sum)
    mean = _over_lanes(total) / at_least(count, 1.0)
    own = mean, count, where(flat, one, mean + inf_sum), count, inf_sum
    return State(*_merge(state[:], own))


REDUCTION = Reduction(_reduce, _merge, lambda p: p.decay == 1 and fades_evenly(p))
