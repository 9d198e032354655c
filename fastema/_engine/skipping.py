"""Operators whose windows count only the values present: pack those, compute, and unpack."""

import numpy as np
from numba import types

from fastema._data.arrays import FLOAT64, Array
from fastema._data.rows import Rows
from fastema._describe.operators import Operator
from fastema._engine.run import run
from fastema._jit.compile import Compiled, build, builder, inline


def has_gap(x: Array) -> bool:
    """Whether a value is missing between two that are present, in (outer, rows, inner) data."""
    if x.dtype.kind != "f" or not np.count_nonzero(missing := np.isnan(x)):
        return False
    resumes = missing[:, :-1] > missing[:, 1:]  # once is fine, for a series that starts late
    late = missing[:, 0]
    if np.count_nonzero(late & missing[:, -1]):  # then some series may have no value at all
        late = late & resumes.any(1)
    return bool(np.count_nonzero(resumes) > np.count_nonzero(late))


@inline
def pack(x: Array, packed: Array, count: int) -> int:
    """Append the values present to `packed[:count]`, which has a spare place. Return the count."""
    for row in range(len(x)):
        packed[count] = x[row]
        count += x[row] == x[row]
    return count


@inline
def unpack(x: Array, results: Array, count: int, last: float, out: Array) -> int:
    """Give the rows of `x` their results from `results[count:]`, or else the `last` one again."""
    for row in range(len(x)):
        if x[row] == x[row]:
            last, count = results[count], count + 1
        out[row] = last
    return count


def _pack_all(x: Array, extents: Array, packed: Array, bounds: Array, out_bounds: Array) -> None:
    k = 0
    for key in range(len(extents)):
        first, begin, limit = extents[key, 0], extents[key, 1], extents[key, 2]
        for series in range(len(x)):
            history = pack(x[series, first:begin], packed, bounds[k])
            bounds[k + 1] = pack(x[series, begin:limit], packed, history)
            out_bounds[k + 1] = out_bounds[k] + bounds[k + 1] - history
            k += 1


def _unpack_all(x: Array, extents: Array, results: Array, held: Array, out: Array) -> None:
    count = 0
    for key in range(len(extents)):
        begin, limit = extents[key, 1], extents[key, 2]
        for series in range(len(x)):
            rows, last = out[series, begin:limit], held[key, series]
            count = unpack(x[series, begin:limit], results, count, last, rows)


@builder()
def _kernels() -> tuple[Compiled, Compiled]:
    floats, matrix, integers = types.float64[::1], types.float64[:, ::1], types.int64[::1]
    given = matrix.copy(readonly=True), types.int64[:, ::1]
    return (
        build(_pack_all, *given, floats, integers, integers, _nrt=False),
        build(_unpack_all, *given, floats, matrix, matrix, _nrt=False),
    )


def results_of(
    operator: Operator, rows: Rows, out_bounds: Array, state: Array | None
) -> tuple[Array, Array]:
    """The results that `run` would compute, each at its own row, and the state after them.

    The last field of such an operator's state is its last result.
    """
    (cube,), waiting, series = rows.inputs, max(operator.lag, 0), rows.keys * rows.series
    x = np.ascontiguousarray(cube.swapaxes(1, 2), FLOAT64).reshape(rows.series, -1)
    first, limit = rows.bounds[:-1], rows.bounds[1:] - waiting
    extents = np.column_stack([first, limit - np.diff(out_bounds), limit]).clip(first[:, None])
    packer, unpacker = _kernels()

    packed, (bounds, result_bounds) = np.empty(x.size + 1), np.zeros((2, series + 1), np.int64)
    packer.call(x, extents, packed, bounds, result_bounds)
    results = np.empty(result_bounds[-1])
    before = after = operator.initial_state(rows.keys, rows.series) if state is None else state
    if len(results):
        present = Rows((packed[None, : bounds[-1], None],), bounds, None)
        flat, unlagged = before.reshape(-1, series, 1), operator.unlagged
        ended = run(unlagged, present, (results[None, :, None],), result_bounds, flat)
        after = np.reshape(np.asarray(ended), before.shape)

    out = np.empty_like(x)
    unpacker.call(x, extents, results, np.ascontiguousarray(before[-1]), out)
    return out.reshape(cube.shape[0], cube.shape[2], -1).swapaxes(1, 2), after
