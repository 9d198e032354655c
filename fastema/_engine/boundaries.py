"""Kernels for the boundaries between pieces, each of which starts from a guess at its state."""

import numba
import numpy as np
from numba import types

from fastema._data.arrays import FLOAT32, FLOAT64, Array
from fastema._jit.compile import Compiled, build, builder
from fastema._jit.memory import ADDRESS, WORD, as_int, read


def _first_wrong_guess(boundaries: int, size: int, piece: int, pieces: int) -> int:
    for k in range(piece, pieces):
        for place in range(2 * k * size, (2 * k + 1) * size):
            guess, _ = read(as_int(boundaries) + place * WORD, types.float64)
            true, _ = read(as_int(boundaries) + (place - size) * WORD, types.float64)
            close = abs(guess - true) < 1e-13 * abs(true) + 1e-305
            if not (close or guess == true or (guess != guess and true != true)):
                return k
    return 0


@builder()
def guess_checker() -> Compiled:
    """Compile `check(boundaries, the size of one, piece, pieces)`.

    It returns the first piece from there on that did not start from the state in which the one
    before it ended, or 0.
    """
    return build(_first_wrong_guess, ADDRESS, *[types.int64] * 3, nogil=False, _nrt=False)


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
def repeater(dtype: np.dtype, out_dtype: np.dtype) -> Compiled:
    """Compile `repeat(x, out, piece)`, for pieces that start at row 1.

    Missing rows at a piece's start get the last result of the piece before, which a good guess
    may still miss by an ulp.
    """
    x, out = (types.Array(numba.from_dtype(kind), 3, "A") for kind in (dtype, out_dtype))
    return build(_repeat, x.copy(readonly=True), out, types.int64, _nrt=False)
