"""The engine's front door: a request and arrays in, arrays out."""

import numpy as np

from fastema._data.arrays import Array, Cube, check_out, result_dtype
from fastema._data.durations import is_duration
from fastema._data.keys import Keys
from fastema._data.order import Order, order_of
from fastema._data.times import Times, times_of
from fastema._describe.definitions import Request
from fastema._describe.operators import Operator
from fastema._engine.carry import Carry
from fastema._engine.execute import Batch, execute


def require_times(request: Request, times: object) -> None:
    if request.timed and times is None:
        raise ValueError(
            f"{request.name}={next(filter(is_duration, request.values), request.values[0])!r} is a "
            "duration, so it needs times= or an index of times; or give a number of rows"
        )


def arrange(request: Request, rows: int, keys: Keys | None, times: Times | None) -> Order:
    """Check the keys and times against a request, and find the order of the rows."""
    require_times(request, times)
    if times is not None and not (rows or times.clock.seconds) and is_duration(request.values[0]):
        times = times_of(np.zeros(len(times.ticks), "m8[s]"))  # an empty list has no kind
    return order_of(keys, times, rows)


def operators_for(request: Request, order: Order, rows: int) -> tuple[Operator, ...]:
    return request.operators(order.times and order.times.clock, rows)


def starts_of(request: Request, shape: tuple[int, ...], axis: int) -> Array | None:
    """The request's start for each series, as one row of data of this shape."""
    if request.starts is None:
        return None
    row, starts = shape[:axis] + shape[axis + 1 :], request.starts
    if starts.values.shape != row:
        raise ValueError(
            f"{starts.name} must be a number, or one for each series with shape {row}, "
            f"got shape {starts.values.shape}"
        )
    return np.expand_dims(starts.values, axis)


def evaluate(
    request: Request, inputs: tuple[Array, ...], axis: int, order: Order, out: Array | None = None
) -> tuple[Array, ...]:
    """Each output of a request, on inputs of one shape, given the order from `arrange`."""
    x, dtype, last_axis = inputs[0], result_dtype(inputs[0]), request.last_axis
    operators = operators_for(request, order, x.shape[axis])
    starts, cube = starts_of(request, x.shape, axis), Cube.of(x, axis)
    count = len(last_axis.labels) if last_axis else 1

    in_place = False
    if out is not None:
        check_out(out, (*x.shape, count) if last_axis else x.shape, dtype)
        results = [np.asarray(out if last_axis else out[..., None])]
        ticks = [order.times.ticks] if order.times else []
        in_place = _can_write(results[0], cube, [*inputs, *ticks])
    if not in_place:
        results = [cube.empty(x, dtype, count) for _ in request.output_names or [0]]

    if x.size:
        # A new result has no other use until its rows are put back.
        spare = None if last_axis or in_place else cube.view(results[0][..., 0])
        batch = Batch.of(tuple(map(cube.view, inputs)), order, spare)
        for k, operator in enumerate(operators):
            carry = None if starts is None else Carry.fresh(operator, batch.rows, cube.view(starts))
            places = range(count) if request.stacked else [k]
            outputs = tuple(cube.view(result[..., j]) for result in results for j in places)
            execute(operator, batch, outputs, carry)

    results = results if last_axis else [result[..., 0] for result in results]
    if out is not None and not in_place:
        np.asarray(out)[...] = results[0]
    return tuple(results) if out is None else (out,)


def _can_write(results: Array, cube: Cube, inputs: list[Array]) -> bool:
    """Whether kernels, which read rows behind the one they write, can write straight there."""
    if not results.size or not results.flags.aligned:
        return False
    viewable = np.may_share_memory(cube.view(results[..., 0]), results)
    return viewable and not any(np.may_share_memory(results, array) for array in inputs)
