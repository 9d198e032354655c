"""Kernels that turn rows which lie together into lanes across a tile, and back."""

import math
from typing import NamedTuple

from fastema._describe.stages import Block
from fastema._jit.compile import inline
from fastema._simd.vectors import LANES
from fastema._simd.views import View, get, put, transpose


class Spread(NamedTuple):
    """Where the lanes of a view along one series lie, when it stands for eight."""

    apart: int  # bytes from lane to lane
    skew: int  # if the lanes are stretches of that one series: rows from lane to lane


@inline
def _is_whole(p: Spread, view: View, row: int) -> bool:
    """Whether eight rows from `row` on exist in all eight lanes."""
    last_row = row + (LANES - 1) * (p.skew + 1)
    return view.width == LANES and view.first <= row and last_row < view.end


@inline
def _has(p: Spread, view: View, row: int, lane: int) -> bool:
    return view.first <= row + lane * p.skew < view.end


@inline
def gather(p: Spread, block: Block) -> None:
    """Turn eight series, whose rows lie together, into lanes across a tile."""
    (x,), (tile,) = block.inputs, block.outputs
    for start in range(block.start, block.stop, LANES):
        row = max(min(start, block.stop - LANES), block.start)  # the last rows overlap the others
        if row + LANES <= block.stop and _is_whole(p, x, row):
            transpose(x, row, p.apart, tile, row, tile.stride)
            continue
        for row in range(start, min(start + LANES, block.stop)):
            for lane in range(x.width):
                value = get(x, row, lane * p.apart) if _has(p, x, row, lane) else math.nan
                put(tile, row, 8 * lane, value)


@inline
def scatter(p: Spread, block: Block) -> None:
    """Undo `gather`."""
    (tile,), (out,) = block.inputs, block.outputs
    first = max(block.start, out.first)
    for start in range(first, block.stop, LANES):
        row = max(min(start, block.stop - LANES), first)
        if row + LANES <= block.stop and _is_whole(p, out, row):
            transpose(tile, row, tile.stride, out, row, p.apart)
            continue
        for row in range(start, min(start + LANES, block.stop)):
            for lane in range(out.width):
                if _has(p, out, row, lane):
                    put(out, row, lane * p.apart, get(tile, row, 8 * lane))
