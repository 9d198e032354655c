"""Vectors whose lanes are *trials*: one series under several values of its parameters.

A recurrence leaves most of a core idle while each step waits for the last, so trials side by side
cost about what one does. They all read the same value, so a gap is a plain branch, series may have
any lengths, and no series' result depends on its neighbours.
"""

from fastema._data.arrays import Array
from fastema._jit.compile import inline
from fastema._simd.vectors import SINGLE, Direction, Vector, VectorType, broadcast
from fastema._simd.views import pull, push

TRIALS = Direction.TRIALS.lanes

MANY = VectorType(Direction.TRIALS)
ONE = VectorType(SINGLE)


@inline
def load_trials(table: Array, row: int) -> Vector:
    """A row of a contiguous table that has a column for each trial."""
    return pull(table.ctypes.data, row, (broadcast(0.0, MANY),))[0]


@inline
def store_trials(table: Array, row: int, values: Vector) -> None:
    push(table.ctypes.data, row, (values,))
