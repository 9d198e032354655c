"""Calls with no keys or times on a vector or a dense matrix, with as little Python as can be."""

import functools
import math
from collections.abc import Callable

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
from fastema._engine.plan import Cuts, Storage
from fastema._engine.program import Program, assemble

_RESULT_DTYPES = dict.fromkeys((FLOAT64, *INTEGERS), FLOAT64) | {FLOAT32: FLOAT32}


def longest_line(operator: Operator) -> int:
    """The rows from which a series may be better off with a plan of its own."""
    return tuning.FOLDED_ROWS if operator.slow_on_gaps else tuning.THREADED_WORK // operator.cost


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
    operator: Operator, shape: tuple[int, ...], dtype: np.dtype, strides: tuple[int, ...]
) -> Callable[[tuple[Array, Array]], object]:
    """A function of an (outer, rows, inner) input and an output in C order."""
    bounds = np.array([0, shape[1]])
    if operator.lag or operator.skips_gaps or operator.other_method(shape[1]):
        return lambda pair: compute(operator, Rows(pair[:1], bounds, None), pair[1:], bounds)
    result = _RESULT_DTYPES[dtype]
    dense = tuple(math.prod(shape[axis + 1 :]) * result.itemsize for axis in range(3))
    return job_for(operator, shape, ((dtype, strides), (result, dense)), shape[1]).run


@functools.lru_cache(512)
def _filler(operator: Operator, dtype: np.dtype, strides: tuple[int]) -> Callable[..., Array]:
    """A function from a series, and space for its results if there is any yet, to those."""
    result = _RESULT_DTYPES[dtype]
    longest, skips_gaps = 0 if operator.lag else longest_line(operator), operator.skips_gaps
    drive, program, initial = (
        driver().call,
        line_program(operator, dtype, *strides),
        operator.initial,
    )

    def fill(x: Array, out: Array | None = None) -> Array:
        rows = len(x)
        if rows < longest and not (skips_gaps and math.isnan(x.min())):
            if out is None:
                out = np.empty(rows, result) if rows < PLACED else allocate(rows, result, x)
            drive(None, (program.code, None, None, initial, None, None, x, out), rows, rows)
            return out
        out = allocate(rows, result, x) if out is None else out
        cubes = x[None, :, None], out[None, :, None]
        _planned(operator, (1, rows, 1), dtype, (0, *strides, 0))(cubes)
        return out

    return fill


def shortcut(request: Request, x: Array, axis: int) -> Array | None:
    """The result, or None if it needs more of the engine."""
    n, dtype, flags = x.size, x.dtype, x.flags
    result = dtype if dtype is FLOAT64 else _RESULT_DTYPES.get(dtype)
    if not (n and request.is_plain and flags.aligned) or result is None:
        return None
    operators = request.samples if n < USUAL_ROWS else request.operators(None, len(x))
    if x.ndim == 1 and axis in (0, -1):
        if not request.sweep:
            return _filler(operators[0], dtype, x.strides)(x)
        fills = [_filler(operator, dtype, x.strides) for operator in operators]
        results = allocate(n * len(fills), result, x).reshape(-1, n)
        each_member(lambda k: fills[k](x, results[k]), len(fills), n)
        return results.T
    if x.ndim != 2 or axis != 0 or request.sweep or not flags.forc:
        return None
    out = allocate(n, result, x).reshape(x.shape, order="C" if flags.c_contiguous else "F")
    cubes = (x[None], out[None]) if flags.c_contiguous else (x.T[..., None], out.T[..., None])
    _planned(operators[0], cubes[0].shape, dtype, cubes[0].strides)(cubes)
    return out
