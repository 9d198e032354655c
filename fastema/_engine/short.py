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
from fastema._describe.definitions import Request, Route
from fastema._describe.operators import Operator
from fastema._engine.execute import compute
from fastema._engine.express import MOST_INPUTS, express
from fastema._engine.job import Job, job_for
from fastema._engine.kernels import INTEGERS
from fastema._engine.line import Line, line
from fastema._engine.plan import Storage, longest_line
from fastema._engine.skipping import has_gap

_RESULT_DTYPES = dict.fromkeys((FLOAT64, *INTEGERS), FLOAT64) | {FLOAT32: FLOAT32}
_MOST_ROUTES = 64  # of one request


def _cube(array: Array, like: Array) -> Array:
    """A vector, or a matrix in the order of `like`, as (outer, rows, inner)."""
    if array.ndim == 1:
        return array[None, :, None]
    return array[None] if like.flags.c_contiguous else array.T[..., None]


def _in_general(operator: Operator, arrays: tuple[Array, ...]) -> object:
    cubes, bounds = tuple([_cube(a, arrays[0]) for a in arrays]), np.array([0, len(arrays[0])])
    rows = Rows(cubes[: operator.inputs], bounds, None)
    return compute(operator, rows, cubes[operator.inputs :], bounds)


def _job(operator: Operator, inputs: Sequence[Array]) -> Job | Line:
    """For arrays like these inputs, and dense outputs in their order."""
    x = inputs[0]
    result, outputs = _RESULT_DTYPES[x.dtype], len(operator.outputs)
    if x.ndim == 1 and len(x) < _longest_line(operator, x):
        vectors = [(array.dtype, array.strides[0]) for array in inputs]
        return line(operator, *vectors, *[(result, result.itemsize)] * outputs)
    shape = _cube(x, x).shape
    dense = tuple(math.prod(shape[axis + 1 :]) * result.itemsize for axis in range(3))
    storages = [(array.dtype, _cube(array, x).strides) for array in inputs]
    return job_for(operator, shape, (*storages, *[(result, dense)] * outputs), len(x))


def _longest_line(operator: Operator, x: Array) -> int:
    return longest_line(operator, Storage(x.dtype, (0, *x.strides, 0)))


def _runner(operator: Operator, inputs: Sequence[Array]) -> Callable[[tuple[Array, ...]], object]:
    """Make a function of the inputs, then the outputs to fill."""
    in_general = functools.partial(_in_general, operator)
    if operator.other_method(len(inputs[0])):
        return in_general
    run, lag = _job(operator, inputs).run, operator.lag
    blank = np.s_[:lag] if lag > 0 else np.s_[lag:]  # the rows that it leaves without a result

    def lagged(arrays: tuple[Array, ...]) -> None:
        run(arrays)
        for out in arrays[operator.inputs :]:
            out[blank] = math.nan

    usual = lagged if lag else run
    if not operator.skips_gaps:
        return usual
    return lambda arrays: (in_general if has_gap(_cube(arrays[0], arrays[0])) else usual)(arrays)


def _order(x: Array) -> Literal["C", "F"]:
    return "C" if x.ndim == 1 or x.flags.c_contiguous else "F"


def _express_route(request: Request, inputs: Sequence[Array]) -> Route | None:
    """If the call is small and plain enough. A line's serves all lengths."""
    x, operator = inputs[0], request.samples[0]
    if request.sweep or request.output_names or operator.lag or operator.skips_gaps:
        return None
    alike = all((array.dtype, array.strides) == (x.dtype, x.strides) for array in inputs)
    if not alike or len(inputs) > MOST_INPUTS or x.size >= PLACED or operator.other_method(len(x)):
        return None
    job = _job(operator, inputs)
    if isinstance(job, Job) and not job.is_small:
        return None
    rows = range(len(x), len(x) + 1)
    if isinstance(job, Line):
        rows = range(1, min(_longest_line(operator, x), PLACED))
    return express(job.context, job, x, rows, _RESULT_DTYPES[x.dtype], _order(x))


def _route(request: Request, inputs: Sequence[Array]) -> Route:
    x = inputs[0]
    runners = [_runner(operator, inputs) for operator in request.operators(None, len(x))]
    run, dtype, shape, size, order = runners[0], _RESULT_DTYPES[x.dtype], x.shape, x.size, _order(x)

    def new(x: Array) -> Array:
        flat = allocate(size, dtype, x)
        return flat if len(shape) == 1 else flat.reshape(shape, order=order)

    def for_one_output(inputs: tuple[Array, ...]) -> Array:
        out = new(inputs[0])
        run((*inputs, out))
        return out

    def for_several(inputs: tuple[Array, ...]) -> object:
        outputs = [new(inputs[0]) for _ in request.output_names]
        run((*inputs, *outputs))
        return request.named(outputs)

    def for_a_sweep(inputs: tuple[Array, ...]) -> Array:
        results = allocate(len(runners) * size, dtype, inputs[0]).reshape(-1, size)
        for run, out in zip(runners, results, strict=True):
            run((*inputs, out))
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


def shortcut(request: Request, inputs: tuple[Array, ...]) -> object:
    """The result with time down axis 0, or None if that needs more of the engine.

    `request.routes.latest` is quicker, and is worth a try first.
    """
    key: tuple[object, ...] = ()
    for array in inputs:
        if type(array) is not np.ndarray or not array.flags.aligned:
            return None
        key += array.dtype, array.strides, array.shape
    routes = request.routes
    if (found := routes.known.get(key)) is None:
        if not _suits(request, inputs):
            return None
        if len(routes.known) >= _MOST_ROUTES:
            routes.known.clear()
        found = routes.known[key] = _route(request, inputs), _express_route(request, inputs)
    usual, quicker = found
    routes.latest = quicker or routes.latest
    return usual(inputs)
