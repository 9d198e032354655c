"""Finds the lowest point of a loss over the unit cube, in one to four dimensions.

The loss may have several dips, so a grid comes first. From each of its dips, a trust-region Newton
method goes to the bottom. `loss(problem, points, out)` takes `TRIALS` points at once, as columns,
which is enough for a point with all its first and second differences.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from fastema._data.arrays import Array
from fastema._jit.compile import inline, jitable
from fastema.forecasting._lanes import TRIALS

P = TypeVar("P")
Loss = Callable[[P, Array, Array], None]

_SIDES = {1: 48, 2: 16, 3: 8, 4: 6}  # by dimensions; each grid is a multiple of `TRIALS`
_MOST_DIPS = 8  # only rounding errors or jumps make more
_MOST_STEPS = 60
_MOST_SWEEPS = 50
_NARROWEST, _WIDEST = 1e-6, 1e-3  # of a finite difference
_TOLERANCE = 1e-13  # the share of the loss that a further step must promise


class Grid(NamedTuple):
    points: Array  # (batches, dimensions, TRIALS), with the last dimension changing fastest
    side: int  # points along a dimension


@functools.cache
def grid_of(dimensions: int) -> Grid:
    side = _SIDES[dimensions]
    points = np.indices([side] * dimensions).reshape(dimensions, -1, TRIALS) / (side - 1)
    return Grid(np.ascontiguousarray(points.swapaxes(0, 1)), side)


class Workspace(NamedTuple):
    on_grid: Array  # the losses
    dips: Array  # places in the grid
    stencil: Array  # (dimensions, TRIALS)
    on_stencil: Array
    gradient: Array
    hessian: Array
    trial: Array
    point: Array  # the lowest of this dip
    best: Array  # the lowest of all


@jitable
def workspace_for(grid: Grid) -> Workspace:
    batches, dimensions, _ = grid.points.shape
    return Workspace(
        on_grid=np.zeros(batches * TRIALS),
        dips=np.zeros(_MOST_DIPS + 1, np.int64),
        stencil=np.zeros((dimensions, TRIALS)),
        on_stencil=np.zeros(TRIALS),
        gradient=np.zeros(dimensions),
        hessian=np.zeros((dimensions, dimensions)),
        trial=np.zeros(dimensions),
        point=np.zeros(dimensions),
        best=np.zeros(dimensions),
    )


@inline
def _copy(source: Array, target: Array) -> None:
    for k in range(len(source)):
        target[k] = source[k]


@inline
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@inline
def _is_dip(grid: Grid, losses: Array, place: int) -> bool:
    """Whether no neighbour is lower. Of a plateau only the ends count, but both of them.

    One parameter can switch another off, and the way down may start at either end of that one.
    """
    stride, here = 1, losses[place]
    for k in range(grid.points.shape[1] - 1, -1, -1):
        at = grid.points[place // TRIALS, k, place % TRIALS]
        before = losses[place - stride] if at > 0 else math.inf
        after = losses[place + stride] if at < 1 else math.inf
        if not here <= min(before, after) or (0 < at < 1 and before == here == after):
            return False
        stride *= grid.side
    return True


@inline
def _lowest_dips(grid: Grid, losses: Array, dips: Array) -> int:
    """Fill `dips` by insertion sort, and return how many there are."""
    count = 0
    for place in range(len(losses)):
        if _is_dip(grid, losses, place):
            k = count
            while k > 0 and losses[place] < losses[dips[k - 1]]:
                dips[k], k = dips[k - 1], k - 1
            dips[k], count = place, min(count + 1, _MOST_DIPS)
    return count


@inline
def _place_stencil(work: Workspace, width: float) -> None:
    """The trial point; a centre near it; a step to each side of that; a step along each pair.

    The centre is moved in from the faces of the cube, outside which the loss may mean nothing.
    """
    stencil, dimensions = work.stencil, len(work.trial)
    for k in range(dimensions):
        for lane in range(TRIALS):
            stencil[k, lane] = _clip(work.trial[k], width, 1 - width)
        stencil[k, 0] = work.trial[k]
    lane = 2 + 2 * dimensions
    for k in range(dimensions):
        stencil[k, 2 + 2 * k] -= width
        stencil[k, 3 + 2 * k] += width
        for j in range(k):
            stencil[k, lane] += width
            stencil[j, lane] += width
            lane += 1


@inline
def _differentiate(work: Workspace, width: float) -> None:
    """The gradient and Hessian at the trial point, from the losses on its stencil."""
    losses, hessian, dimensions = work.on_stencil, work.hessian, len(work.trial)
    centre, lane = losses[1], 2 + 2 * dimensions
    for k in range(dimensions):
        below, above = losses[2 + 2 * k] - centre, losses[3 + 2 * k] - centre
        work.gradient[k] = (above - below) / (2 * width)
        hessian[k, k] = (above + below) / width**2
        for j in range(k):
            hessian[k, j] = hessian[j, k] = (losses[lane] - losses[3 + 2 * j] - above) / width**2
            lane += 1
    for k in range(dimensions):
        _follow(work, k, work.trial[k] - work.stencil[k, 1])


@inline
def _follow(work: Workspace, k: int, move: float) -> None:
    """Update the gradient for a move along one dimension."""
    for j in range(len(work.gradient)):
        work.gradient[j] += work.hessian[k, j] * move


@inline
def _lowest_move(slope: float, curvature: float, low: float, high: float) -> float:
    """Where a parabola through 0 is lowest, from `low` to `high`. It may open downwards."""
    if curvature > 0:
        return _clip(-slope / curvature, low, high)
    at_low, at_high = low * (slope + curvature * low / 2), high * (slope + curvature * high / 2)
    if not min(at_low, at_high) < 0:
        return 0.0
    return low if at_low <= at_high else high


@inline
def _step(work: Workspace, radius: float) -> float:
    """Move the trial to the quadratic model's bottom, by coordinate descent. Return the gain."""
    total = 0.0
    for _ in range(_MOST_SWEEPS):
        gain = 0.0
        for k in range(len(work.trial)):
            at, slope, curvature = work.trial[k], work.gradient[k], work.hessian[k, k]
            low, high = max(work.point[k] - radius, 0.0), min(work.point[k] + radius, 1.0)
            move = _lowest_move(slope, curvature, low - at, high - at)
            gain -= move * (slope + curvature * move / 2)
            work.trial[k] = high if move == high - at else at + move  # to reach 1 exactly
            _follow(work, k, move)
        total += gain
        if not gain > 1e-4 * total:
            break
    return total


@inline
def _descend(loss: Loss[P], problem: P, work: Workspace, radius: float) -> float:
    """Go down from `work.trial`. Leave the bottom in `work.point`, and return its loss."""
    least, length, width = math.inf, 0.0, _WIDEST
    for _ in range(_MOST_STEPS):
        _place_stencil(work, width)
        loss(problem, work.stencil, work.on_stencil)
        if work.on_stencil[0] <= least:
            least, radius = work.on_stencil[0], max(radius, 2 * length)
            _copy(work.trial, work.point)
            _differentiate(work, width)
            if not _step(work, radius) > _TOLERANCE * least:
                break
            length = 0.0
            for k in range(len(work.point)):
                length = max(length, abs(work.trial[k] - work.point[k]))
            # Differences narrow with the steps: sooner, and rounding errors would swamp them.
            width = _clip(length / 8, _NARROWEST, _WIDEST)
        elif length > _NARROWEST:  # go back, and take a closer look
            radius, length = length / 4, 0.0
            _copy(work.point, work.trial)
        else:
            break
    return least


@inline
def minimise(loss: Loss[P], problem: P, grid: Grid, work: Workspace) -> bool:
    """Leave the lowest point in `work.best`. Return False if the loss is NaN, and there is none.

    The first point of the grid wins a tie.
    """
    for batch in range(len(grid.points)):
        loss(problem, grid.points[batch], work.on_grid[batch * TRIALS :])
    count, least = _lowest_dips(grid, work.on_grid, work.dips), math.nan
    for place in work.dips[:count]:
        _copy(grid.points[place // TRIALS, :, place % TRIALS], work.trial)
        bottom = _descend(loss, problem, work, 1 / (grid.side - 1))
        if not bottom >= least:
            least = bottom
            _copy(work.point, work.best)
    return count > 0
