"""Calls with no keys or times on a vector or a dense matrix, with as little Python as can be."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from fastema._data.arrays import FLOAT32, FLOAT64, PLACED, Array, allocate
from fastema._data.rows import Rows
from fastema._describe.definitions import USUAL_ROWS, Request
from fastema._describe.operators import Operator
from fastema._describe.stages import Signal, Stage
from fastema._engine import tuning
from fastema._engine.driver import driver
from fastema._engine.evaluate import each_member
from fastema._engine.execute import compute
from fastema._engine.job import job_for
from fastema._engine.kernels import INTEGERS
from fastema._engine.plan import Cuts, Storage, shortest_folded
from fastema._engine.program import Program, assemble

_RESULT_DTYPES = dict.fromkeys((FLOAT64, *INTEGERS), FLOAT64) | {FLOAT32: FLOAT32}


def longest_line(operator: Operator) -> int:
    """The rows from which a series may be better off with a plan of its own."""
    return min(tuning.THREADED_WORK // operator.cost, shortest_folded(operator.wish))


def line_program(operator: Operator, dtype: np.dtype = FLOAT64, stride: int = 8) -> Program:
    """The program for one series of any length, as one task."""
    result = _RESULT_DTYPES[dtype]
    storages = Storage(dtype, (0, stride, 0)), Storage(result, (0, result.itemsize, 0))
    return assemble(operator, storages, Cuts(), (1, 1, 1), sum(operator.reach), False)


def alone(stage: Stage, settings: object, skipped: int) -> Callable[[Array], Array]:
    """A function that runs one stage over a float64 series, for all but its first rows."""
    operator = Operator(1, (stage(settings, Signal(None, 0, 0)),))
    program = functools.cache(lambda: line_program(operator))

    def apply(x: Array) -> Array:
        out = np.empty(len(x) - skipped)
        arguments = program().code, None, None, operator.initial, None, None, x, out
        driver().call(None, arguments, len(x), len(out))
        return out

    return apply


@functools.lru_cache(512)
def _planned(
    operator: Operator, shape: tuple[int, ...], *storages: tuple[np.dtype, tuple[int, ...]]
) -> Callable[[tuple[Array, ...]], object]:
    """A function of (outer, rows, inner) inputs that are stored so, then outputs in C order."""
    bounds, count = np.array([0, shape[1]]), len(storages)
    if operator.lag or operator.skips_gaps or operator.other_method(shape[1]):
        return lambda all: compute(operator, Rows(all[:count], bounds, None), all[count:], bounds)
    result = _RESULT_DTYPES[storages[0][0]]
    dense = tuple(math.prod(shape[axis + 1 :]) * result.itemsize for axis in range(3))
    return job_for(
        operator, shape, storages + ((result, dense),) * len(operator.outputs), shape[1]
    ).run


@functools.lru_cache(512)
def _filler(operator: Operator, dtype: np.dtype, strides: tuple[int]) -> Callable[..., Array]:
    """A function from a series, and space for its results if there is any yet, to those."""
    result, skips_gaps, initial = _RESULT_DTYPES[dtype], operator.skips_gaps, operator.initial
    longest = 0 if operator.lag else longest_line(operator)
    drive, program = driver().call, functools.cache(lambda: line_program(operator, dtype, *strides))

    def fill(x: Array, out: Array | None = None) -> Array:
        rows = len(x)
        if rows < longest and not (skips_gaps and math.isnan(x.min())):
            if out is None:
                out = np.empty(rows, result) if rows < PLACED else allocate(rows, result, x)
            drive(None, (program().code, None, None, initial, None, None, x, out), rows, rows)
            return out
        out = allocate(rows, result, x) if out is None else out
        cubes = x[None, :, None], out[None, :, None]
        _planned(operator, (1, rows, 1), (dtype, (0, *strides, 0)))(cubes)
        return out

    return fill


def shortcut(request: Request, x: Array, axis: int) -> Array | None:
    """The result of a request that `is_plain`, or None if it needs more of the engine."""
    n, dtype = x.size, x.dtype
    if x.ndim != 1 or axis not in (0, -1):
        results = shortcut_for_any(request, (x,), axis)
        return results and results[0]
    result = dtype if dtype is FLOAT64 else _RESULT_DTYPES.get(dtype)
    if not (n and x.flags.aligned) or result is None:
        return None
    operators = request.samples if n < USUAL_ROWS else request.operators(None, n)
    if not request.sweep:
        return _filler(operators[0], dtype, x.strides)(x)
    fills = [_filler(operator, dtype, x.strides) for operator in operators]
    results = allocate(n * len(fills), result, x).reshape(-1, n)
    each_member(lambda k: fills[k](x, results[k]), len(fills), n)
    return results.T


def shortcut_for_any(request: Request, inputs: Sequence[Array], axis: int) -> list[Array] | None:
    """The same for any number of inputs and outputs, as vectors or matrices."""
    x = inputs[0]
    shape, flags = x.shape, x.flags
    if request.last_axis or request.timed or request.starts or axis or not x.size:
        return None
    if not (x.ndim == 1 or (x.ndim == 2 and flags.forc)):
        return None
    for array in inputs:
        if type(array) is not np.ndarray or array.shape != shape:
            return None
        if array.dtype not in _RESULT_DTYPES or not array.flags.aligned:
            return None
    (operator,) = request.samples if len(x) < USUAL_ROWS else request.operators(None, len(x))
    result, by_rows = _RESULT_DTYPES[x.dtype], x.ndim == 2 and flags.c_contiguous
    order: Literal["C", "F"] = "C" if by_rows else "F"
    outputs = [allocate(x.size, result, x).reshape(shape, order=order) for _ in operator.outputs]
    axes = None if by_rows else (None, ..., None) if x.ndim == 1 else (..., None)
    cubes = [a[None] if by_rows else a.T[axes] for a in (*inputs, *outputs)]
    storages = [(cube.dtype, cube.strides) for cube in cubes[: len(inputs)]]
    _planned(operator, cubes[0].shape, *storages)(tuple(cubes))
    return outputs
