"""Runs an operator's kernels over arranged rows: plans the tasks, shares them out, mends guesses."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastema import _threads
from fastema._data.arrays import FLOAT64, Array
from fastema._data.rows import Rows
from fastema._data.times import Times
from fastema._describe.operators import Operator
from fastema._engine import plan, tuning
from fastema._engine.boundaries import guess_checker, repeater
from fastema._engine.driver import driver
from fastema._engine.plan import Cuts, Problem, Storage
from fastema._engine.program import Program, assemble

_TIME_SAMPLES = 1024


class Job(NamedTuple):
    """All that can be settled before seeing the values."""

    cuts: Cuts
    pieces: int
    batches: int
    program: Program
    probe: int  # if gaps would call for another job: the distance between values to look at


def _program(
    operator: Operator, problem: Problem, storages: tuple[Storage, ...], cuts: Cuts, own: bool
) -> Program:
    shape = problem.keys, problem.outers, problem.inners
    return assemble(operator, storages, cuts, shape, problem.reach, own)


@functools.lru_cache(512)
def _job(operator: Operator, problem: Problem, storages: tuple[Storage, ...], own: bool) -> Job:
    cuts = plan.cut(problem)
    may_fold = operator.slow_on_gaps and operator.lag >= 0 and plan.can_fold(problem)
    return Job(
        cuts,
        -(-problem.rows // cuts.piece),
        -(-problem.series // cuts.batch),
        _program(operator, problem, storages, cuts, own),
        problem.values // tuning.GAP_SAMPLES | 1 if may_fold and not problem.gaps else 0,
    )


@functools.lru_cache(512)
def _repair(operator: Operator, problem: Problem, storages: tuple[Storage, ...]) -> Program:
    """The program that does one of a job's pieces again, from a state that is given."""
    cuts = plan.cut(problem)._replace(fold=1, warm_up=0)
    return _program(operator, problem, storages, cuts, True)


def rows_within(ticks: float, times: Times) -> int:
    """A bound on the rows in any such span of ascending times.

    It is a power of two, so that plans can be used again.
    """
    step = len(times.ticks) // _TIME_SAMPLES + 1
    sample = times.ticks[::step].astype(np.float64)
    with np.errstate(over="ignore"):
        rounding = 8 * max(times.clock.epsilon, 2.0**-52) * (np.abs(sample).max() + ticks)
        behind = np.arange(len(sample)) - np.searchsorted(sample, sample - (ticks + rounding))
    return 1 << (step * (max(int(behind.max()), 0) + 2)).bit_length()


def _problem(operator: Operator, rows: Rows, count: int) -> Problem:
    x, keys = rows.inputs[0], rows.keys
    reach, forgets = sum(operator.reach), operator.forgets
    if rows.times is not None and operator.durations:
        span = max(back + (ahead or 0) for back, ahead in operator.durations)
        longest = 1 << int(rows.lengths.max()).bit_length()
        reach += min(rows_within(span, rows.times), longest) if keys == 1 else longest
    if rows.times is not None and operator.fades and keys == 1:
        forgets += rows_within(operator.fades, rows.times)
    shape = x.shape[0], count, x.shape[2], keys
    storage, timed = Storage(x.dtype, x.strides), rows.times is not None
    reach = min(reach, 2 * x.shape[1])
    return Problem(*shape, storage, reach, forgets, operator.cost, timed, not operator.durations)


def _readable(x: Array) -> Array:
    """A window over a duration may reach any distance, so it cannot read its rows from a tile."""
    if x.shape[2] >= tuning.LEAST_COLUMNS:
        return np.ascontiguousarray(x, FLOAT64)
    return np.ascontiguousarray(x.swapaxes(1, 2), FLOAT64).swapaxes(1, 2)


def _storage(array: Array) -> Storage:
    """NumPy gives an axis of one element any stride. Here it is dense."""
    pairs = zip(array.shape, array.strides, strict=True)
    return Storage(array.dtype, tuple(s if n > 1 else array.itemsize for n, s in pairs))


def run(
    operator: Operator,
    rows: Rows,
    outputs: tuple[Array, ...],
    out_bounds: Array,
    state: Array | None = None,
) -> Array | None:
    """Write the results for each key's last rows, as many as `out_bounds` gives it.

    No array is empty, and no output overlaps an input. Rows that a lag leaves without a result are
    not written. Given a `state` of shape (fields, keys, series), this returns the next.
    """
    bounds: tuple[Array | None, Array | None] = rows.bounds, out_bounds
    if rows.keys == 1:
        bounds, first, out_first = (None, None), rows.bounds[0], out_bounds[0]
        if first or out_first:  # some rows have no key
            rows = rows.span(first, rows.bounds[1])
            outputs = tuple(out[:, out_first:] for out in outputs)
    if operator.durations:
        rows = rows._replace(inputs=tuple(map(_readable, rows.inputs)))
    sizes = rows.inputs[0].shape[1], outputs[0].shape[1]
    count = sizes[1] if rows.keys > 1 else min(sizes[1], sizes[0] - operator.lag)
    if count <= 0:
        return state

    arrays, carried = (*rows.inputs, *outputs), state is not None
    problem, storages = _problem(operator, rows, count), tuple(map(_storage, arrays))
    job = _job(operator, problem, storages, carried)
    if job.probe and math.isnan(arrays[0].flat[:: job.probe].min()):
        problem = problem._replace(gaps=True)
        job = _job(operator, problem, storages, carried)

    size, fold = len(operator.fields) * problem.series, job.cuts.fold
    recorded = carried or (size and job.pieces > 1)
    boundaries = np.empty((plan.round_up(job.pieces, fold), 2, size) if recorded else (0, 2, 0))
    ticks = rows.times and rows.times.ticks

    def drive(program: Program, entering: Array, tasks: int, first: int = 0) -> None:
        head = program.code, *bounds, entering, boundaries if recorded else None, ticks
        if tasks == 1 and not first:
            driver().call(None, (*head, *arrays), *sizes)
        else:
            _threads.share(driver().call, tasks, (*head, *arrays), *sizes, first=first)

    entering = operator.initial if state is None else np.ascontiguousarray(state)
    drive(job.program, entering, -(-job.pieces // fold) * job.batches)
    if not size:
        return state

    def redo(piece: int) -> None:
        repair = _repair(operator, problem, storages)
        drive(repair, boundaries[piece - 1, 1], job.batches, piece * job.batches)

    # A warm-up is only a guess: a spike, an infinity or a long gap outlives it. Redo those pieces.
    piece = 0
    while job.pieces > 1 and (
        piece := guess_checker().call(boundaries, size, piece + 1, job.pieces)
    ):
        redo(piece)
    if fold > 1 and carried:  # the last piece ran on past the end
        redo(job.pieces - 1)
    if job.pieces > 1 and operator.repeats:
        _repeat_over_cuts(operator.lag, arrays[0], outputs, job.cuts.piece)
    return None if state is None else boundaries[job.pieces - 1, 1].reshape(state.shape)


def _repeat_over_cuts(lag: int, x: Array, outputs: tuple[Array, ...], piece: int) -> None:
    rows, shift = x.shape[1], x.shape[1] - outputs[0].shape[1] - lag
    begin = max(shift + min(lag, 0), 0)
    first = begin + max(shift - begin, 0) // piece * piece + piece  # the first cut that shows
    x = x[:, first - 1 : rows - max(lag, 0)]
    if x.dtype.kind == "f" and x.shape[1] > 1 and np.isnan(x[:, 1::piece].min()):
        for out in outputs:
            repeater(x.dtype, out.dtype).call(x, out[:, first - 1 - shift :], piece)
