"""Short ways into a kernel for one contiguous series, where a call's overhead is what counts."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from fastema._kernels.jit import allocating, build, inline
from fastema._kernels.lanes import LANES, keep_loops
from fastema._kernels.tracks import line, line_memory
from fastema._kernels.window import CHUNK

_MEMORY = types.float64[::1]


@inline
def _walk(run: Any, p: Any, state: Any, x: Any, out: Any, block: int, scratch: Any) -> None:
    """Tracks do not keep their arrays alive, but the caller of this function does."""
    keep_loops()
    start, values = len(x) - len(out), line(x, 0)
    results = line(out, start)
    while start < len(x):
        run(
            p,
            line_memory(state, 0),
            values,
            values,
            results,
            start,
            min(start + block, len(x)),
            scratch,
        )
        start += block


@allocating
def walk(
    run: Any, p: Any, state: Any, x: Any, out: Any, slots: int, reach: int, block: int
) -> None:
    """Average the last `len(out)` rows of `x`, in blocks if `block` is not 0. Updates `state`."""
    room = min(reach, 2 * len(x)) + min(block, len(x)) + (CHUNK + 4) * LANES
    _walk(run, p, state, x, out, block or len(x), np.empty((slots, room)))


@functools.cache
def walker(run: Callable[..., None], settings: Any, dtype: np.dtype[Any]) -> Callable[..., None]:
    """Compile `walk`, less its first argument, for arrays of a float dtype."""

    def walk_line(p: Any, state: Any, x: Any, out: Any, slots: int, reach: int, block: int) -> None:
        walk(run, p, state, x, out, slots, reach, block)

    out = numba.from_dtype(dtype)[::1]
    sizes = [types.int64] * 3
    return build(
        walk_line, settings, _MEMORY, out.copy(readonly=True), out, *sizes, variant=run.__name__
    )


@allocating
def _resume(
    run: Any, p: Any, state: Any, past: Any, x: Any, out: Any, slots: int, back: int
) -> None:
    """Average `x` after the rows that `past` holds: their number, then room for 2 * back."""
    keep_loops()
    rows, count, head = past[1:], int(past[0]), min(len(x), back)
    if count + head > len(rows):
        for k in range(back):
            rows[k] = rows[count - back + k]
        count = back
    for k in range(head):
        rows[count + k] = x[k]
    count += head
    if head:
        walk(run, p, state, rows[:count], out[:head], slots, back, 0)
    if head < len(x):
        walk(run, p, state, x, out[head:], slots, back, 0)
        for k in range(back):
            rows[k] = x[len(x) - back + k]
        count = back
    past[0] = count


@functools.cache
def resumer(run: Callable[..., None], settings: Any) -> Callable[..., None]:
    """Compile `resume(p, state, past, x, out, slots, back)`, which takes in a float64 chunk."""

    def resume(p: Any, state: Any, past: Any, x: Any, out: Any, slots: int, back: int) -> None:
        _resume(run, p, state, past, x, out, slots, back)

    arrays = _MEMORY, _MEMORY, _MEMORY.copy(readonly=True), _MEMORY
    return build(resume, settings, *arrays, types.int64, types.int64, variant=run.__name__)


@functools.cache
def pusher(run: Callable[..., None], settings: Any) -> Callable[..., float]:
    """Compile `push(p, state, past, value, slots, back)`, which takes in one value."""

    def push(p: Any, state: Any, past: Any, value: float, slots: int, back: int) -> float:
        cells = np.full(2, value)
        _resume(run, p, state, past, cells[:1], cells[1:], slots, back)
        return cells[1]

    numbers = types.float64, types.int64, types.int64
    return build(push, settings, _MEMORY, _MEMORY, *numbers, variant=run.__name__, nogil=False)
