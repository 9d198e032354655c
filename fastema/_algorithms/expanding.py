"""An aggregate over all rows so far: a prefix scan, whose state is the summary."""

import math
from collections.abc import Callable

from fastema._algorithms.aggregates import Aggregate, Extent, Summary
from fastema._algorithms.spans import Expanding
from fastema._describe.stages import Block
from fastema._simd.scans import last, shifted
from fastema._simd.vectors import where
from fastema._simd.views import filled_each, height, load_each, offsets, prefetch, store


def expanding(aggregate: Aggregate, state: type) -> Callable[[Expanding, Summary, Block], Summary]:
    """Make the kernel for an aggregate that counts its own values, and has no use for distances.

    `state` is a named tuple of the summary's fields.
    """
    empty, lift, merge, finish = aggregate[:4]

    def kernel(p: Expanding, summary: Summary, block: Block) -> Summary:
        inputs, (out,), total = block.inputs, block.outputs, summary[:]
        rows, nothing = height(out), filled_each(out, empty)
        for row in range(block.start, block.stop, rows):
            prefetch(inputs, row)
            prefetch(out, row)
            values = load_each(inputs, row, True)
            x = values[0]
            if row + rows > block.stop:
                x = where(offsets(out) < block.stop - row, x, math.nan)
            lanes = lift(x, *values[1:])
            if rows > 1:
                lanes = merge(shifted(lanes, nothing, 1), lanes, 1.0, 1.0)
                lanes = merge(shifted(lanes, nothing, 2), lanes, 1.0, 1.0)
                lanes = merge(shifted(lanes, nothing, 4), lanes, 1.0, 1.0)
            lanes = merge(total, lanes, 1.0, 1.0)
            extent = Extent(0, 1, 0, 1, p.least, 0, p.query, inputs[0], row)
            store(out, row, finish(lanes, x, extent))
            total = last(lanes)
        return state(*total)

    return kernel
