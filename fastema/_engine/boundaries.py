"""Checks the boundaries between pieces, each of which starts from a guess at its state."""

from numba import types

from fastema._jit.compile import Compiled, build, builder
from fastema._jit.memory import ADDRESS, WORD, as_int, read
from fastema._jit.primitives import keep_loops


def _first_wrong_guess(boundaries: int, size: int, piece: int, pieces: int) -> int:
    keep_loops()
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
