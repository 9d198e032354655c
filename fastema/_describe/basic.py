"""The stages that the engine itself adds to operators."""

import math
from typing import NamedTuple

from fastema._describe.stages import Block, pointwise, stepwise
from fastema._jit.compile import inline
from fastema._simd.scans import forward_fill, last
from fastema._simd.vectors import Vector, any_missing, everywhere, where
from fastema._simd.views import height, load_each, offsets, store_each


@pointwise
def copy(x: Vector) -> Vector:
    """It also converts between dtypes and strides, as its views differ."""
    return x


class Held(NamedTuple):
    last: Vector


@inline
def within(block: Block, row: int, values: Vector) -> Vector:
    """The vector that starts at `row`, with the rows past the block's end missing."""
    if row + height(block.inputs[0]) <= block.stop:
        return values
    return where(offsets(block.inputs[0]) < block.stop - row, values, math.nan)


@inline
def fill_gaps(
    block: Block, row: int, checked: bool, marks: Vector, values: Vector, held: Vector
) -> Vector:
    """`values`, with the last one before in place of those where `marks` is missing.

    Rows past the block's end count as missing, so `last` of the result is the next `held`.
    """
    if checked:
        marks = within(block, row, marks)
    return forward_fill(marks == marks, values, held)[0] if any_missing((marks,)) else values


@stepwise(
    "hold",
    inputs=2,
    initial=inline(lambda _: (math.nan,)),
    repeats=lambda _: True,
    cost=lambda _: 0,
    forgets=lambda _: 1,
    steady=inline(lambda p, state, values: (values[1:], last(values[1:]), everywhere(values[1]))),
)
def hold(p: None, state: Held, block: Block, row: int, checked: bool) -> Held:
    """`hold(x, results)` repeats the last result on the rows where `x` is missing."""
    x, results = load_each(block.inputs, row, checked)
    results = fill_gaps(block, row, checked, x, results, state.last)
    store_each(block.outputs, row, (results,), checked)
    return Held(last(results))
