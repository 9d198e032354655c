"""The stages that the engine itself adds to operators."""

import math
from typing import NamedTuple

from fastema._describe.stages import Block, pointwise, stage
from fastema._jit.compile import inline
from fastema._simd.scans import forward_fill, last
from fastema._simd.vectors import Vector, any_lane
from fastema._simd.views import height, load, offsets, prefetch, store


@pointwise
def copy(x: Vector) -> Vector:
    """It also converts between dtypes and strides, as its views differ."""
    return x


class Held(NamedTuple):
    last: Vector


@stage(
    "hold",
    inputs=2,
    initial=inline(lambda _: (math.nan,)),
    repeats=lambda _: True,
    cost=lambda _: 0,
    forgets=lambda _: 1,
)
def hold(p: None, state: Held, block: Block) -> Held:
    """`hold(x, results)` repeats the last result on the rows where `x` is missing."""
    (x, results), (out,), held = block.inputs, block.outputs, state.last
    for row in range(block.start, block.stop, height(x)):
        values, result = load(x, row), load(results, row)
        if any_lane(values != values) or row + height(x) > block.stop:
            present = (values == values) & (offsets(x) < block.stop - row)
            result, held = forward_fill(present, result, held)
        else:
            held = last(result)
        prefetch(out, row)
        store(out, row, result)
    return Held(held)
