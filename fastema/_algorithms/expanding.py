"""An aggregate over all rows so far: a prefix scan, whose state is the summary."""

from collections.abc import Callable

from fastema._algorithms.aggregates import Aggregate, Extent, Summary
from fastema._algorithms.spans import Expanding
from fastema._describe.basic import within
from fastema._describe.stages import Block, Reduction
from fastema._jit.compile import inline
from fastema._simd.scans import last, shifted
from fastema._simd.vectors import Vector
from fastema._simd.views import View, filled_each, height, load_each, prefetch, store

Kernel = Callable[[Expanding, Summary, Block], Summary]


def expanding(aggregate: Aggregate, state: type) -> tuple[Kernel, Reduction]:
    """Make the kernels for an aggregate that counts its own values, and has no use for distances.

    `state` is a named tuple of the summary's fields.
    """
    empty, lift, merge, finish = aggregate[:4]

    @inline
    def lifted(block: Block, row: int) -> tuple[Vector, Summary]:
        prefetch(block.inputs, row)
        values = load_each(block.inputs, row, True)
        x = within(block, row, values[0])
        return x, lift(x, *values[1:])

    @inline
    def scan(total: Summary, lanes: Summary, out: View) -> Summary:
        if height(out) > 1:
            nothing = filled_each(out, empty)
            lanes = merge(shifted(lanes, nothing, 1), lanes, 1.0, 1.0)
            lanes = merge(shifted(lanes, nothing, 2), lanes, 1.0, 1.0)
            lanes = merge(shifted(lanes, nothing, 4), lanes, 1.0, 1.0)
        return merge(total, lanes, 1.0, 1.0)

    def kernel(p: Expanding, summary: Summary, block: Block) -> Summary:
        (out,), total = block.outputs, summary[:]
        for row in range(block.start, block.stop, height(out)):
            prefetch(out, row)
            x, lanes = lifted(block, row)
            lanes = scan(total, lanes, out)
            extent = Extent(0, 1, 0, 1, p.least, 0, p.query, block.inputs[0], row)
            store(out, row, finish(lanes, x, extent))
            total = last(lanes)
        return state(*total)

    @inline
    def reduce(p: Expanding, summary: Summary, block: Block) -> Summary:
        """Each lane takes its own rows, so the lanes are merged only once."""
        (out,) = block.outputs
        lanes = filled_each(out, empty)
        for row in range(block.start, block.stop, height(out)):
            lanes = merge(lanes, lifted(block, row)[1], 1.0, 1.0)
        return state(*last(scan(summary[:], lanes, out)))

    return kernel, Reduction(reduce, inline(lambda older, newer: merge(older, newer, 1.0, 1.0)))
