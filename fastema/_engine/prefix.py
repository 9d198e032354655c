"""The middle of a parallel prefix scan: from pieces' own states to those they enter with."""

import functools

import numpy as np
from numba import types

from fastema._data.arrays import Array
from fastema._describe.operators import Operator
from fastema._describe.stages import STAGES, Stage
from fastema._jit.compile import BUILDERS, Compiled, build
from fastema._jit.memory import ADDRESS, as_int, read
from fastema._simd.vectors import SINGLE_VECTOR
from fastema._simd.views import pull, push


@functools.cache
def _accumulator(stage: Stage) -> Compiled:
    """Compile the running merge, in place, of states that lie as (series, pieces, fields)."""
    assert stage.reduction
    merge, state = stage.reduction.merge, types.UniTuple(SINGLE_VECTOR, len(stage.fields))

    def accumulate(states: int, series: int, pieces: int) -> None:
        for first in range(0, series * pieces, pieces):
            total = pull(as_int(states), first, read(states, state)[0])
            for k in range(first + 1, first + pieces):
                total = merge(total, pull(as_int(states), k, total))
                push(as_int(states), k, total)

    arguments = ADDRESS, types.int64, types.int64
    return build(accumulate, *arguments, variant=stage.name, cached=stage.ours, _nrt=False)


BUILDERS.append(lambda: [_accumulator(stage) for stage in STAGES if stage.reduction])


def entering_states(operator: Operator, first: Array, own: Array) -> Array:
    """`first` is (fields, series) or (fields,). The others are (pieces, fields, series)."""
    states, field = np.empty_like(own), 0
    states[0], states[1:] = first.reshape(len(first), -1), own[:-1]
    for node in operator.stateful:
        part = states[:, field : field + len(node.stage.fields)].transpose(2, 0, 1)
        dense, field = part.copy(), field + len(node.stage.fields)
        _accumulator(node.stage).call(dense, *dense.shape[:2])
        part[...] = dense
    return states
