"""A missing row repeats the last result exactly, also where a piece starts with it.

A good guess at the piece's state may still miss that result by an ulp.
"""

import numba
import numpy as np
from numba import types
from numpy.lib.stride_tricks import as_strided

from fastema._data.arrays import FLOAT32, FLOAT64, Array
from fastema._describe.operators import Operator
from fastema._engine.gaps import Probe
from fastema._engine.plan import Arrays
from fastema._jit.compile import Compiled, build, builder


def _repeat(x: Array, out: Array, piece: int) -> None:
    for start in range(1, x.shape[1], piece):
        for outer in range(x.shape[0]):
            for inner in range(x.shape[2]):
                last, guess = out[outer, start - 1, inner], out[outer, start, inner]
                if last == guess or (last != last and guess != guess):
                    continue
                row = start
                while row < min(start + piece, x.shape[1]) and np.isnan(x[outer, row, inner]):
                    out[outer, row, inner] = last
                    row += 1


@builder((FLOAT64, FLOAT64), (FLOAT32, FLOAT32), (FLOAT32, FLOAT64), (FLOAT64, FLOAT32))
def _repeater(dtype: np.dtype, out_dtype: np.dtype) -> Compiled:
    """Compile `repeat(x, out, piece)`, for pieces that start at row 1."""
    x, out = (types.Array(numba.from_dtype(kind), 3, "A") for kind in (dtype, out_dtype))
    return build(_repeat, x.copy(readonly=True), out, types.int64, _nrt=False)


class Repeats:
    """For a job on floats that is cut into pieces of this many rows."""

    def __init__(self, operator: Operator, arrays: Arrays, piece: int) -> None:
        self._inputs, self._arrays, self._piece = operator.inputs, arrays, piece
        (outers, rows, inners), lag = arrays.shape, operator.lag
        recent = rows - arrays.out_rows
        shift = recent - lag  # row r's result goes to row r - shift of the outputs
        begin = max(recent - max(lag, 0), 0)  # the first row that is computed
        dropped = max(shift - begin, 0) // piece  # whole pieces that a negative lag does not show
        before_cut, end = begin + (dropped + 1) * piece - 1, rows - max(lag, 0)
        self._rows, self._results = np.s_[:, before_cut:end], np.s_[:, before_cut - shift :]
        cuts = range(before_cut + 1, end, piece)
        self._at_cuts = Probe(arrays.storages[0], np.ix_(range(outers), cuts, range(inners)))

    def mend(self, arrays: tuple[Array, ...]) -> None:
        if not self._at_cuts.missing(arrays[0])[0]:
            return
        shape, out_rows, storages = self._arrays
        x = as_strided(arrays[0], shape, storages[0].strides)[self._rows]
        for k in range(self._inputs, len(arrays)):
            out = as_strided(arrays[k], (shape[0], out_rows, shape[2]), storages[k].strides)
            _repeater(x.dtype, out.dtype).call(x, out[self._results], self._piece)
