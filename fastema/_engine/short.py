"""Contiguous floats with no keys or times, with as little work in Python as can be."""

import functools
from collections.abc import Callable

import numpy as np

from fastema._data.arrays import FLOAT32, FLOAT64, Array, allocate
from fastema._data.rows import Rows
from fastema._describe.definitions import Request
from fastema._describe.operators import Operator
from fastema._describe.stages import Signal, Stage
from fastema._engine import tuning
from fastema._engine.driver import driver
from fastema._engine.evaluate import each_member
from fastema._engine.execute import compute
from fastema._engine.job import job_for
from fastema._engine.plan import Cuts, Storage
from fastema._engine.program import Program, assemble


def longest_line(operator: Operator) -> int:
    """The rows from which a series may be better off with a plan of its own."""
    return tuning.FOLDED_ROWS if operator.slow_on_gaps else tuning.THREADED_WORK // operator.cost


def line_program(operator: Operator, dtype: np.dtype) -> Program:
    """The program for one dense series of any length, as one task."""
    storages = [Storage(dtype, (dtype.itemsize,) * 3)] * 2
    return assemble(operator, storages, Cuts(), (1, 1, 1), sum(operator.reach), False)


@functools.lru_cache(512)
def _planned(
    request: Request, member: int, shape: tuple[int, ...], dtype: np.dtype
) -> Callable[[tuple[Array, Array]], object]:
    """A function of an input and an output of this shape, both in C order."""
    operator, bounds = request.operators(None, shape[1])[member], np.array([0, shape[1]])
    if operator.lag or operator.skips_gaps or (operator.only and operator.only.stage.instead):
        return lambda pair: compute(operator, Rows(pair[:1], bounds, None), pair[1:], bounds)
    size = dtype.itemsize
    storage = dtype, (shape[1] * shape[2] * size, shape[2] * size, size)
    return job_for(operator, shape, (storage, storage), shape[1]).run


def alone(stage: Stage, settings: object, skipped: int) -> Callable[[Array], Array]:
    """A function that runs one stage over a float64 series, for all but its first rows."""
    operator = Operator(1, (stage(settings, Signal(None, 0, 0)),))

    @functools.cache
    def program() -> Program:
        return line_program(operator, FLOAT64)

    def apply(x: Array) -> Array:
        out = np.empty(len(x) - skipped)
        arguments = program().code, None, None, operator.initial, None, None, x, out
        driver().call(None, arguments, len(x), len(out))
        return out

    return apply


@functools.lru_cache(512)
def _filler(request: Request, member: int, dtype: np.dtype) -> Callable[[Array, Array], None]:
    operator = request.operators()[member]
    longest = 0 if operator.lag else longest_line(operator)
    drive, program = driver().call, line_program(operator, dtype)
    initial, skips_gaps = operator.initial, operator.skips_gaps

    def fill(x: Array, out: Array) -> None:
        rows = len(x)
        if rows < longest and not (skips_gaps and np.isnan(x.min())):
            drive(None, (program.code, None, None, initial, None, None, x, out), rows, rows)
        else:
            _planned(request, member, (1, rows, 1), dtype)((x[None, :, None], out[None, :, None]))

    return fill


def shortcut(request: Request, x: Array, axis: int) -> Array | None:
    """The result for a contiguous vector or matrix, or None if it needs more of the engine."""
    n, dtype, flags = x.size, x.dtype, x.flags
    plain = n and (dtype is FLOAT64 or dtype is FLOAT32) and flags.aligned and flags.forc
    if not plain or request.timed or request.starts or request.definition.outputs:
        return None
    if x.ndim == 2 and axis == 0 and not request.sweep:
        out = allocate(n, dtype, x).reshape(x.shape, order="C" if flags.c_contiguous else "F")
        cubes = (x[None], out[None]) if flags.c_contiguous else (x.T[..., None], out.T[..., None])
        _planned(request, 0, cubes[0].shape, dtype)(cubes)
        return out
    if x.ndim != 1 or axis not in (0, -1):
        return None
    if not request.sweep:
        out = allocate(n, dtype, x)
        _filler(request, 0, dtype)(x, out)
        return out
    fills = [_filler(request, k, dtype) for k in range(len(request.members))]
    results = allocate(n * len(fills), dtype, x).reshape(-1, n)
    each_member(lambda k: fills[k](x, results[k]), len(fills), n)
    return results.T
