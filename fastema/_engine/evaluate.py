"""The engine's front door: a request and an array in, an array out."""

from typing import Any

import numpy as np

from fastema._engine import schedule
from fastema._engine.arrays import Cube, as_numbers, check_out, result_dtype, time_axis
from fastema._engine.average import Array, Average, Request
from fastema._engine.compute import compute
from fastema._engine.keys import keys_of
from fastema._engine.order import Order, order_of
from fastema._engine.times import is_duration, times_of
from fastema._kernels.exponential import HELD, MEAN


def require_times(request: Request, times: Any) -> None:
    if request.timed and times is None:
        raise ValueError(
            f"{request.name}={next(filter(is_duration, request.values), request.values[0])!r} is a "
            "duration, so it needs times= or an index of times; or give a number of rows"
        )


def arrange(request: Request, rows: int, by: Any, times: Any) -> Order:
    """Check `by` and `times` against a request, and find the order of the rows."""
    require_times(request, times)
    keys = None if by is None else keys_of(by)
    times = None if times is None else times_of(times)
    if times is not None and not (rows or times.clock.seconds) and is_duration(request.values[0]):
        times = times_of(np.zeros(len(times.ticks), "m8[s]"))  # an empty list has no kind
    return order_of(keys, times, rows)


def averages_of(request: Request, order: Order) -> tuple[Average, ...]:
    if order.times is None:
        return request.members
    return tuple(member(order.times.clock) for member in request.members)


def starts_of(request: Request, shape: tuple[int, ...], axis: int) -> Array | None:
    """The request's start for each series, as one row of data of this shape."""
    if request.init is None:
        return None
    row = shape[:axis] + shape[axis + 1 :]
    if request.init.shape != row:
        raise ValueError(
            f"init must be a number, or one for each series with shape {row}, "
            f"got shape {request.init.shape}"
        )
    return np.expand_dims(request.init, axis)


def started(average: Average, starts: Array, groups: int) -> Array:
    """The (fields, series) state of an EMA whose series each have a start, alike in all groups."""
    state = np.repeat(np.array(average.fresh)[:, None], groups * starts.size, axis=1)
    state[MEAN] = state[HELD] = np.tile(starts.ravel(), groups)
    return state


def evaluate(
    request: Request,
    x: Any,
    axis: Any = 0,
    by: Any = None,
    times: Any = None,
    out: Any = None,
    volume: Any = None,
) -> Array:
    """Compute a request on an array-like. A sweep adds a last axis.

    `by` and `times` are array-likes, or already `Keys` and `Times`; `by` may also be the whole
    `Order` that `arrange` gave, to share between calls.
    """
    x = as_numbers(x)
    axis, dtype = time_axis(axis, x.ndim), result_dtype(x)
    order = by if isinstance(by, Order) else arrange(request, x.shape[axis], by, times)
    averages, starts = averages_of(request, order), starts_of(request, x.shape, axis)
    if volume is not None:
        volume = _like(x, axis, as_numbers(volume, "volume"))
    cube = Cube.of(x, axis)
    if out is not None:
        check_out(out, (*x.shape, len(averages)) if request.sweep else x.shape, dtype)
        results = np.asarray(out if request.sweep else out[..., None])
    inputs = x, None if order.times is None else order.times.ticks
    in_place = out is not None and _can_write(results, cube, inputs)
    if not in_place:
        results = cube.empty(x, dtype, len(averages))

    if x.size:
        # A new result has no other use until its rows are put back.
        spare = None if request.sweep or in_place else cube.view(results[..., 0])
        values = order.arrange(cube.view(x), spare)
        side = None if volume is None else order.arrange(cube.view(volume))
        groups = 1 if order.bounds is None else len(order.bounds) - 1

        def fill(k: int) -> None:
            target = cube.view(results[..., k])
            state = None if starts is None else started(averages[k], cube.view(starts), groups)
            arranged = order.blank(target)
            compute(averages[k], values, arranged, order, side, state)
            order.restore(arranged, target)

        schedule.sweep(fill, len(averages), x.size)

    result = results if request.sweep else results[..., 0]
    if out is not None and not in_place:
        np.asarray(out)[...] = result
    return result if out is None else out


def _like(x: Array, axis: int, volume: Array) -> Array:
    if volume.shape == (x.shape[axis],):
        volume = volume.reshape([-1 if k == axis else 1 for k in range(x.ndim)])
    elif volume.shape != x.shape:
        raise ValueError(
            f"volume must have the shape of x, {x.shape}, or one value for each row, "
            f"got shape {volume.shape}"
        )
    return np.broadcast_to(volume, x.shape)


def _can_write(results: Array, cube: Cube, inputs: tuple[Array | None, ...]) -> bool:
    """Whether kernels, which read rows behind the one they write, can write straight there."""
    if not results.size or not results.flags.aligned:
        return False
    viewable = np.may_share_memory(cube.view(results[..., 0]), results)
    return viewable and not any(np.may_share_memory(results, a) for a in inputs if a is not None)
