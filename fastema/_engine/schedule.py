"""Cuts an array into tasks for the driver, and runs them.

The cuts depend on the data alone, never on the thread count, so results do not either.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastema._engine import threads
from fastema._engine.average import Array, Average
from fastema._kernels.driver import driver, seam_checker
from fastema._kernels.lanes import LANES
from fastema._kernels.plan import Plan
from fastema._kernels.tracks import ACROSS, DENSE, STRIDED
from fastema._kernels.walks import folded, stacked, whole
from fastema._kernels.window import CHUNK

THREADED = 2**18  # work, in values, below which waking a thread costs more than it gains
_TASK = 2**15  # values in a task: enough to hide the cost of starting it
FOLDED = 2**15  # rows from which folding can pay
_SHORT = 192  # rows up to which series are stacked, if there are as many of them
_WIDE = 512  # neighbouring series that move down the rows together

ONE_TASK = np.empty(0, np.int64)
NO_SEAMS = np.empty((0, 0, 0, 0))

Layout = tuple[np.dtype[Any], tuple[int, ...]]  # dtype and strides


class Job(NamedTuple):
    """All that can be settled before seeing the values."""

    drive: Callable[..., None]
    plan: Plan
    pieces: int
    batches: int
    bounds: Array  # for a single group
    fresh: Array  # (fields, series)
    probe: int  # if gaps call for another job: the distance between rows to look at
    stack: bool  # whether the outer axis is walked as the inner one


def _up(value: float, unit: int) -> int:
    return -(-math.ceil(value) // unit) * unit


def _task(values: int, cost: int) -> int:
    """The values in a task. Large jobs get larger ones, up to a size that Ctrl-C can wait for."""
    work = values * cost
    return values if work < THREADED else min(max(work // 64, _TASK), 128 * _TASK) // cost + 1


def chain_block(reach: int, across: bool) -> int:
    """The rows that a chain takes at a time: few enough to stay in the cache between its steps."""
    return _up(max(64 if across else 512, 4 * reach), LANES)


@functools.lru_cache(512)
def prepare(
    average: Average,
    shape: tuple[int, ...],
    x: Layout,
    side: Layout | None,
    out: Layout,
    groups: int = 1,
    span: tuple[int, int] | None = None,
    gaps: bool = False,
) -> Job:
    """Choose a driver and a plan for the rows of `span` (by default all) in each group."""
    outers, length, inners = shape
    start, stop = span or (0, length)
    rows, series = stop - start, groups * outers * inners
    layouts = [x, side or x, out]
    adjacent = all(strides[2] == dtype.itemsize for dtype, strides in layouts)
    across = adjacent and inners > 2 and side is None
    tracks = [
        (dtype, ACROSS if across else DENSE if strides[1] == dtype.itemsize else STRIDED)
        for dtype, strides in layouts
    ]
    reach = min(average.back, length) + min(average.ahead, length)
    warm_up = _up(min(average.forgets, rows), LANES)
    values = outers * rows * inners
    turnable = side is None and not across
    packed = all(strides[:2] == (length * d.itemsize, d.itemsize) for d, strides in layouts)
    short = LANES <= rows == length <= _SHORT <= outers
    stack = turnable and packed and short and inners == groups == 1
    lanes = LANES if across or stack else 1

    # Long series are cut into pieces, unless there are enough of them to share out whole. A piece
    # must be long beside the rows that it reads before its first result.
    task, batch, piece = _task(values, average.cost), min(inners, _WIDE), rows
    if groups == 1 and (inners > 1 or outers < 16):
        warm_ups = 8 if series > 1 else 128 if gaps else 16
        least = max(task // batch, warm_ups * warm_up, min(16 * reach, 4 * _TASK), 2 * reach, LANES)
        piece = min(_up(rows / max(rows // least & ~1, 1), LANES), rows)  # an even number of them
    if piece == rows:
        batch = max(task * groups // rows, 16 * LANES if across else 1)
        batch = -(-series // -(-series // batch))  # in equal shares
    batch = min(_up(batch, lanes), series)

    # Neighbouring columns share cache lines, so they take turns; but each turn visits every group.
    block, band = chain_block(reach, lanes > 1) if average.chained else 0, piece
    if inners > 1 and groups <= 16 and not average.unbounded:
        turn = max(16, 2**11 // inners, block) if across else 2**14
        band = _up(turn, _up(reach + 1, LANES // lanes))  # in whole windows

    foldable = turnable and min(band, rows // groups) >= max(32 * warm_up, FOLDED // 2)
    fold = foldable and gaps
    room = (reach + (rows if stack else min(block, rows))) * lanes + (CHUNK + 4) * LANES
    plan = Plan(
        series=series,
        batch=batch,
        start=start,
        stop=stop,
        piece=piece,
        warm_up=warm_up,
        band=band,
        block=block or band,
        slots=average.slots,
        room=room + (length if average.unbounded else 0),
        ring=32 if fold else rows if stack else 0,
    )
    walk = folded if fold else stacked if stack else whole
    return Job(
        driver(average.kernel, average.settings_type, walk, *tracks),
        plan,
        -(-rows // piece),
        -(-series // batch),
        np.array([0, length]),
        np.broadcast_to(np.array(average.fresh)[:, None], (len(average.fresh), series)),
        values // 256 | 1 if foldable and average.folds_gaps and not fold else 0,
        stack,
    )


def sweep(fill: Callable[[int], None], count: int, size: int) -> None:
    """Fill `count` results of `size` values, side by side if each is too small to share out."""
    if size < THREADED <= size * count:
        threads.each(fill, count)
    else:
        for k in range(count):
            fill(k)


def run(
    average: Average,
    x: Array,
    out: Array,
    side: Array | None = None,
    bounds: Array | None = None,
    state: Array | None = None,
    span: tuple[int, int] | None = None,
) -> Array | None:
    """Average the non-empty `x` into `out`. Both are (outer, rows, inner), and must not overlap.

    `bounds` holds the rows at which groups start, and the end. Given a `state` of shape
    (fields, series) to start from, this returns the state after the last row.
    """
    if bounds is not None and len(bounds) == 2:  # plans for one group take it for the whole array
        keyed = np.s_[:, bounds[0] : bounds[1]]
        x, out, side, bounds = x[keyed], out[keyed], None if side is None else side[keyed], None
    problem = (
        average,
        x.shape,
        (x.dtype, x.strides),
        None if side is None else (side.dtype, side.strides),
        (out.dtype, out.strides),
        1 if bounds is None else len(bounds) - 1,
        span,
    )
    job = prepare(*problem)
    if job.probe and math.isnan(x.flat[:: job.probe].min()):
        job = prepare(*problem, gaps=True)
    drive, plan, pieces, batches, edges, fresh, _, stack = job
    if stack:
        x, out = x.T, out.T

    entering = fresh if state is None else state
    guessed = pieces > 1 and len(fresh) > 0
    seams = np.empty((pieces, 2, *fresh.shape)) if guessed or state is not None else NO_SEAMS
    data = (
        average.settings,
        x,
        x if side is None else side,
        out,
        edges if bounds is None else bounds,
    )
    if pieces * batches == 1:
        drive(ONE_TASK, plan, *data, entering, seams)
    else:
        threads.share(drive, pieces * batches, plan, *data, entering, seams)

    # A warm-up is only a guess: a spike, an infinity or a long gap outlives it. Redo those pieces.
    piece = seam_checker()(seams, 1) if guessed else 0
    while piece:
        again = plan._replace(start=plan.start + piece * plan.piece)
        threads.share(drive, batches, again, *data, seams[piece - 1, 1], seams[piece:])
        piece = seam_checker()(seams, piece + 1)
    return None if state is None else seams[-1, 1]
