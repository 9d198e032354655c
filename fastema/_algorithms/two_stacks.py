"""An aggregate over a window that moves a row at a time, by the two-stack algorithm.

It is the algorithm of `sliding_rows` with blocks of any length, for times and for streams.
A window is a suffix of the last block, whose summaries wait on a stack, and a prefix of this one.
A block ends when that stack is empty.
"""

from collections.abc import Callable
from typing import NamedTuple

from fastema._algorithms.aggregates import Aggregate, Extent, Summary
from fastema._algorithms.spans import Bounds, Period, Window
from fastema._describe.stages import Block
from fastema._jit.compile import inline
from fastema._jit.memory import read, write
from fastema._simd.views import filled_each, load_each, load_inside, pull, push, store

Span = Window | Period

_NO_RING = -1


class Cursor(NamedTuple):
    """The window is rows `low` to `high`. Those before `split` are on the stack."""

    low: int
    high: int
    split: int


def _stepper(aggregate: Aggregate, bounds: Bounds) -> Callable[..., tuple[Cursor, Summary]]:
    empty, lift, merge, finish = aggregate[:4]
    prepend, following, cut_off = aggregate.prepender(), bounds.following, bounds.cut_off

    @inline
    def place(row: int, split: int, ring: int) -> int:
        """In a ring, a new stack leaves the old one whole, so a stream can take a step back."""
        return split - row if ring == _NO_RING else row & ring

    @inline
    def step(
        floats: bool, p: Span, block: Block, row: int, cursor: Cursor, prefix: Summary, ring: int
    ) -> tuple[Cursor, Summary]:
        """Write one row's result. `ring` is the mask of the stack's places, if they form a ring."""
        inputs, (out,), times, stack = block.inputs, block.outputs, block.times, block.scratch
        nothing, split = filled_each(out, empty), cursor.split
        low, high = following(floats, p, times, row, cursor.low, cursor.high)
        if low < split:
            for new in range(cursor.high, high):
                single = lift(*load_each(inputs, new, False))
                prefix = merge(prefix, single, new - split + 0.5, float(new - split))
            suffix = pull(stack, place(low, split, ring), nothing)
            summary = merge(suffix, prefix, split - low - 0.5, float(split - low))
        else:
            split, summary, prefix = high, nothing, nothing
            for old in range(high - 1, low - 1, -1):
                summary = prepend(lift(*load_each(inputs, old, False)), summary, high - 1.0 - old)
                push(stack, place(old, split, ring), summary)

        rows, oldest = high - low, cut_off(floats, p, times, row, low) + 1
        extent = Extent(rows, oldest, row - low, 1, p.least, rows + 16, p.query, inputs[0], row)
        store(out, row, finish(summary, load_inside(inputs[0], max(high - 1, low)), extent))
        return Cursor(low, high, split), prefix

    return step


def over_block(aggregate: Aggregate, bounds: Bounds) -> Callable[[Span, Block], None]:
    """Make the kernel for an aggregate that leaves out missing values."""
    step, empty = _stepper(aggregate, bounds), aggregate.empty
    first, has_floats = bounds.first, bounds.has_floats

    @inline
    def slide(floats: bool, p: Span, block: Block) -> None:
        low = first(floats, p, block.times, block.start)
        cursor, prefix = Cursor(low, low, low), filled_each(block.outputs[0], empty)
        for row in range(block.start, block.stop):
            cursor, prefix = step(floats, p, block, row, cursor, prefix, _NO_RING)

    def kernel(p: Span, block: Block) -> None:
        if has_floats(p):
            slide(True, p, block)
        else:
            slide(False, p, block)

    return kernel


def online(aggregate: Aggregate, bounds: Bounds) -> Callable[[Span, int, Block], None]:
    """The same for a stream. It keeps the cursor, and after that the prefix, at `memo`."""
    step, empty, has_floats = _stepper(aggregate, bounds), aggregate.empty, bounds.has_floats

    def kernel(p: Span, memo: int, block: Block) -> None:
        cursor, after = read(memo, Cursor)
        prefix = pull(after, 0, filled_each(block.outputs[0], empty))
        cursor, prefix = step(has_floats(p), p, block, block.start, cursor, prefix, block.room - 1)
        push(write(memo, cursor), 0, prefix)

    return kernel
