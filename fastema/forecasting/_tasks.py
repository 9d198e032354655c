"""How kernels share out series among threads. Each series is computed alone, by one thread.

A kernel's first arguments are the counter of tasks, the series in a task, all values end to end,
and `extents`, where row k is series k's first row and its length.
"""

from numba import types

from fastema import _threads
from fastema._data.arrays import Array
from fastema._jit.compile import Compiled, inline
from fastema._jit.memory import ADDRESS, claim

FLOATS, TABLE = types.float64[::1], types.float64[:, ::1]
READ = FLOATS.copy(readonly=True)
SHARED = ADDRESS, types.int64, READ, types.int64[:, ::1]

_TASK = 2**17  # rows in a task of the cheapest kernels
_OVERHEAD = 64  # what a series costs beyond its rows, in rows


def run(kernel: Compiled, values: Array, extents: Array, *arguments: object, cost: int = 1) -> None:
    """Run a kernel on all series. `cost` is its work for a row, against the cheapest's."""
    count = len(extents)
    batch = _TASK * count // (cost * (values.size + _OVERHEAD * count) + 1) + 1
    _threads.share(kernel.call, -(-count // batch), batch, values.ravel(), extents, *arguments)


@inline
def next_series(counter: int, batch: int, extents: Array, previous: int) -> int:
    """This thread's series after `previous`, which is -1 at first. Negative if none is left."""
    following = previous + 1
    if following % batch and following < len(extents):
        return following
    return claim(counter) * batch
