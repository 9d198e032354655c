"""Kernels that turn eight series, whose rows lie together, into lanes across a tile, and back.

The view along the first series stands for all eight.
"""

from typing import NamedTuple

from fastema._describe.stages import Block
from fastema._jit.compile import inline
from fastema._jit.memory import word
from fastema._simd.vectors import LANES
from fastema._simd.views import (
    View,
    load_masked,
    moved,
    offsets,
    pull,
    push,
    store_masked,
    transpose,
)


class Spread(NamedTuple):
    """Where the series lie."""

    apart: int = 0  # bytes from one to the next
    skew: int = 0  # if they are stretches of one series: rows from one to the next
    by_key: bool = False  # whether instead they are the rows of consecutive keys


@inline
def _lane(p: Spread, block: Block, view: View, lane: int) -> View:
    if lane >= view.width:
        return moved(view, view.origin, 0, 0)
    if p.by_key:
        start, stop = word(block.bounds, lane), word(block.bounds, lane + 1)
        origin = view.origin + (start - word(block.bounds, 0)) * view.stride
        return moved(view, origin, 0, stop - start)
    skew = lane * p.skew
    return moved(view, view.origin + lane * p.apart, view.first - skew, view.end - skew)


@inline
def _is_whole(p: Spread, view: View, row: int) -> bool:
    """Whether all eight series are evenly spaced, and have the eight rows from `row` on."""
    even = view.width == LANES and not p.by_key
    return even and view.first <= row and row + LANES + (LANES - 1) * p.skew <= view.end


@inline
def gather(p: Spread, block: Block) -> None:
    (x,), (tile,) = block.inputs, block.outputs
    square = moved(tile, block.scratch, 0, LANES)
    for row in range(block.start, block.stop, LANES):  # a tile has room for the last rows
        if _is_whole(p, x, row):
            transpose(x, row, p.apart, tile, row, tile.stride)
        else:
            for lane in range(LANES):
                push(block.scratch, lane, (load_masked(_lane(p, block, x, lane), row),))
            transpose(square, 0, tile.stride, tile, row, tile.stride)


@inline
def scatter(p: Spread, block: Block) -> None:
    (tile,), (out,) = block.inputs, block.outputs
    square = moved(tile, block.scratch, 0, LANES)
    for row in range(max(block.start, out.first), block.stop, LANES):
        if row + LANES <= block.stop and _is_whole(p, out, row):
            transpose(tile, row, tile.stride, out, row, p.apart)
        else:
            transpose(tile, row, tile.stride, square, 0, tile.stride)
            for lane in range(out.width):
                view = _lane(p, block, out, lane)
                view = moved(view, view.origin, view.first, min(view.end, block.stop))
                store_masked(view, row, pull(block.scratch, lane, (offsets(out),))[0])
