"""Calls with no keys or times on vectors or dense matrices, with as little Python as can be.

A request keeps a *route* for each layout that it has met, in which all is settled but the values.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from fastema._data.arrays import FLOAT32, FLOAT64, PLACED, Array, allocate
from fastema._data.rows import Rows
from fastema._describe.definitions import Request
from fastema._describe.operators import Operator
from fastema._describe.stages import Signal, Stage
from fastema._engine.driver import driver
from fastema._engine.evaluate import each_member, side_by_side
from fastema._engine.execute import compute
from fastema._engine.job import Job, job_for
from fastema._engine.kernels import INTEGERS
from fastema._engine.plan import Cuts, Storage, least_shared, shortest_folded
from fastema._engine.program import Program, assemble
from fastema._engine.skipping import has_gap

_RESULT_DTYPES = dict.fromkeys((FLOAT64, *INTEGERS), FLOAT64) | {FLOAT32: FLOAT32}
_MOST_ROUTES = 64  # of one request

Route = Callable[..., object]  # from inputs to the result
Runner = Callable[[tuple[Array, ...]], object]  # of inputs, then outputs to fill


def longest_line(operator: Operator) -> int:
    """The rows from which a series may be better off with a plan of its own."""
    return min(
        least_shared(bool(operator.stateful)) // operator.cost, shortest_folded(operator.wish)
    )


@functools.lru_cache(512)
def line_program(operator: Operator, *inputs: tuple[np.dtype, int]) -> Program:
    """The program for one series of any length as one task, given each input's dtype and stride."""
    result = _RESULT_DTYPES[inputs[0][0]]
    arrays = *inputs, *[(result, result.itemsize)] * len(operator.outputs)
    storages = [Storage(dtype, (0, stride, 0)) for dtype, stride in arrays]
    return assemble(operator, storages, Cuts(), (1, 1, 1), sum(operator.reach), False)


def alone(stage: Stage, settings: object, skipped: int) -> Callable[[Array], Array]:
    """A function that runs one stage over a float64 series, for all but its first rows."""
    operator = Operator(1, (stage(settings, Signal(None, 0, 0)),))
    program = functools.cache(lambda: line_program(operator, (FLOAT64, FLOAT64.itemsize)))

    def apply(x: Array) -> Array:
        out = np.empty(len(x) - skipped)
        arguments = program().code, None, None, operator.initial, None, None, x, out
        driver().call(None, arguments, len(x), len(out))
        return out

    return apply


def _job(operator: Operator, cubes: Sequence[Array], is_alone: bool) -> Job:
    """For (outer, rows, inner) inputs like these, and outputs in C order."""
    shape, result = cubes[0].shape, _RESULT_DTYPES[cubes[0].dtype]
    dense = tuple(math.prod(shape[axis + 1 :]) * result.itemsize for axis in range(3))
    storages = (
        *((cube.dtype, cube.strides) for cube in cubes),
        *[(result, dense)] * len(operator.outputs),
    )
    return job_for(operator, shape, storages, shape[1], is_alone=is_alone)


def _as_one_task(operator: Operator, rows: int, inputs: Sequence[Array]) -> Runner:
    program = line_program(operator, *((x.dtype, x.strides[0]) for x in inputs))
    drive, initial = driver().call, operator.initial
    return lambda arrays: drive(
        None, (program.code, None, None, initial, None, None, *arrays), rows, rows
    )


def _runner(operator: Operator, inputs: Sequence[Array], is_alone: bool) -> Runner:
    """For arrays like these inputs, and outputs in their order."""
    x = inputs[0]
    axes = (None, ..., None) if x.ndim == 1 else None if x.flags.c_contiguous else (..., None)

    def cubes(arrays: Sequence[Array]) -> tuple[Array, ...]:
        return tuple([array[None] if axes is None else array.T[axes] for array in arrays])

    shape = cubes(inputs)[0].shape
    rows, bounds = shape[1], np.array([0, shape[1]])

    def in_general(arrays: tuple[Array, ...]) -> object:
        given = cubes(arrays)
        return compute(
            operator, Rows(given[: operator.inputs], bounds, None), given[operator.inputs :], bounds
        )

    if operator.lag or operator.other_method(rows):
        return in_general
    if x.ndim == 1 and rows < longest_line(operator):
        usual = _as_one_task(operator, rows, inputs)
    else:
        job = _job(operator, cubes(inputs), is_alone)
        usual = job.direct(rows) or (lambda arrays: job.run(cubes(arrays)))
    if not operator.skips_gaps:
        return usual
    return lambda arrays: (in_general if has_gap(cubes(arrays[:1])[0]) else usual)(arrays)


def _route_for_any_length(operator: Operator, x: Array) -> Route:
    """For a short series, whatever its length, so that each new length needs no plan."""
    result, drive, empty = _RESULT_DTYPES[x.dtype], driver().call, np.empty
    program, initial = line_program(operator, (x.dtype, x.strides[0])), operator.initial

    def route(x: Array) -> Array:
        rows = len(x)
        out = empty(rows, result) if rows < PLACED else allocate(rows, result, x)
        drive(None, (program.code, None, None, initial, None, None, x, out), rows, rows)
        return out

    return route


def _route(request: Request, inputs: Sequence[Array]) -> Route:
    x = inputs[0]
    operators, result = request.operators(None, len(x)), _RESULT_DTYPES[x.dtype]
    shape, size, is_alone = x.shape, x.size, side_by_side(len(operators), x.size)
    runners = [_runner(operator, inputs, is_alone) for operator in operators]
    order: Literal["C", "F"] = "C" if x.flags.c_contiguous else "F"
    run, count, empty = runners[0], len(operators[0].outputs), np.empty

    def new(x: Array) -> Array:
        return (
            empty(shape, result, order)
            if size < PLACED
            else allocate(size, result, x).reshape(shape, order=order)
        )

    def for_one_output(*arrays: Array) -> Array:
        out = new(arrays[0])
        run((*arrays, out))
        return out

    def for_several(*arrays: Array) -> object:
        outputs = [new(arrays[0]) for _ in range(count)]
        run((*arrays, *outputs))
        return request.named(outputs)

    def for_a_sweep(*arrays: Array) -> Array:
        results = allocate(size * len(runners), result, arrays[0]).reshape(-1, size)
        each_member(lambda k: runners[k]((*arrays, results[k])), len(runners), size)
        return results.T

    return for_a_sweep if request.sweep else for_several if request.output_names else for_one_output


def _suits(request: Request, inputs: Sequence[Array]) -> bool:
    x = inputs[0]
    if request.stacked or request.timed or request.starts or not x.size:
        return False
    if request.sweep and (request.output_names or x.ndim > 1):
        return False
    dense = x.ndim == 1 or (x.ndim == 2 and x.flags.forc)
    return dense and all(a.shape == x.shape and a.dtype in _RESULT_DTYPES for a in inputs)


def _keep(request: Request, key: object, route: tuple[Route, int]) -> tuple[Route, int]:
    if len(request.routes) >= _MOST_ROUTES:
        request.routes.clear()
    request.routes[key] = route
    return route


def shortcut(request: Request, x: Array) -> object:
    """The result for a lone input with time down axis 0, or None if it needs more of the engine."""
    if not x.flags.aligned:
        return None
    line = request.routes.get((x.dtype, x.strides))
    if line is not None and 0 < len(x) < line[1]:
        return line[0](x)
    if line is None and x.ndim == 1 and _suits(request, [x]) and not request.last_axis:
        (operator,) = request.samples
        plain = len(operator.outputs) == 1 and not (operator.lag or operator.skips_gaps)
        if plain and len(x) < (longest := longest_line(operator)):
            route = _route_for_any_length(operator, x)
            _keep(request, (x.dtype, x.strides), (route, longest))
            return route(x)
    return shortcut_for_any(request, (x,))


def shortcut_for_any(request: Request, inputs: Sequence[Array]) -> object:
    """The same for any number of inputs, which must be aligned."""
    key = tuple([(array.dtype, array.strides, array.shape) for array in inputs])
    if (found := request.routes.get(key)) is None:
        if not _suits(request, inputs):
            return None
        found = _keep(request, key, (_route(request, inputs), 0))
    return found[0](*inputs)
