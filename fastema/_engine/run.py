"""Runs an operator's kernels over arranged rows."""

import numpy as np

from fastema._data.arrays import FLOAT64, Array
from fastema._data.rows import Rows
from fastema._data.times import Times
from fastema._describe.operators import Operator
from fastema._describe.stages import Wish
from fastema._engine import tuning
from fastema._engine.job import Bounds, job_for

_TIME_SAMPLES = 1024  # the most that are looked at
_LEAST_STEP = 64  # rows between them
_FEW_TIMES = 4096  # which are too few to share out, so no closer bound is worth finding


def rows_within(ticks: float, times: Times) -> int:
    """A bound on the rows in any such span of ascending times.

    It is a power of two, so that plans can be used again.
    """
    if len(times.ticks) <= _FEW_TIMES:
        return 1 << len(times.ticks).bit_length()
    step = len(times.ticks) // _TIME_SAMPLES + _LEAST_STEP
    sample = times.ticks[::step].astype(np.float64)
    with np.errstate(over="ignore"):
        behind = np.arange(len(sample)) - np.searchsorted(sample, sample - times.widened(ticks))
    return 1 << (step * (max(int(behind.max()), 0) + 2)).bit_length()


def _in_rows(operator: Operator, rows: Rows, times: Times) -> tuple[int, int]:
    """The most rows in an operator's window of time, and those over which its state fades."""
    if rows.keys > 1:
        return 1 << int(rows.lengths.max()).bit_length() if operator.durations else 0, 0
    span = max((back + (ahead or 0) for back, ahead in operator.durations), default=None)
    window = 0 if span is None else rows_within(span, times)
    return window, rows_within(operator.fades, times) if operator.fades else 0


def _should_pad(operator: Operator, rows: Rows, out: Array) -> bool:
    """Whether eight keys at a time can be padded to one length, as lanes across, and should be."""
    if rows.keys < tuning.LEAST_STACKED or rows.series > 1 or rows.times:
        return False
    if operator.lag or operator.reach.after or out.shape != rows.inputs[0].shape:
        return False
    longest = int(rows.lengths.max())
    if operator.wish is Wish.ACROSS:
        return longest * rows.keys <= tuning.MOST_PADDING * out.size
    return operator.wish is not Wish.NOT_ACROSS and longest <= tuning.SHORT_SERIES <= rows.keys


def _readable(operator: Operator, x: Array) -> Array:
    """A window over a duration may reach any distance, so it cannot read its rows from a tile."""
    if x.shape[2] >= tuning.LEAST_COLUMNS and operator.wish is not Wish.NOT_ACROSS:
        return np.ascontiguousarray(x, FLOAT64)
    return np.ascontiguousarray(x.swapaxes(1, 2), FLOAT64).swapaxes(1, 2)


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
    bounds: Bounds = rows.bounds, out_bounds
    if rows.keys == 1:
        bounds, first, out_first = (None, None), rows.bounds[0], out_bounds[0]
        if first or out_first:  # some rows have no key
            rows = rows.span(first, rows.bounds[1])
            outputs = tuple(out[:, out_first:] for out in outputs)
    if operator.durations:
        rows = rows._replace(inputs=tuple(_readable(operator, x) for x in rows.inputs))
    arrays, times = (*rows.inputs, *outputs), rows.times
    job = job_for(
        operator,
        arrays[0].shape,
        tuple((array.dtype, array.strides) for array in arrays),
        outputs[0].shape[1],
        rows.keys,
        state is not None,
        None if times is None else _in_rows(operator, rows, times),
        state is None and _should_pad(operator, rows, outputs[0]),
    )
    return job.run(arrays, bounds, None if times is None else times.ticks, state)
