"""Short ways into a kernel for one contiguous series, where a call's overhead is what counts."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from fastema._kernels.jit import allocating, build, inline
from fastema._kernels.lanes import LANES, Emitter, keep_loops, primitive
from fastema._kernels.tracks import line, line_memory
from fastema._kernels.window import CHUNK

_MEMORY = types.float64[::1]
_ROOM = (CHUNK + 4) * LANES  # of scratch space, beyond a window


@primitive(lambda *_: types.none, widen=False)
def put(e: Emitter, address: Any, value: Any) -> None:
    e.ir.store(value, e.ir.inttoptr(address, value.type.as_pointer()))


@primitive(lambda _, kind: kind.instance_type, widen=False)
def get(e: Emitter, address: Any, kind: Any) -> Any:
    return e.ir.load(e.ir.inttoptr(address, e.context.get_value_type(e.result).as_pointer()))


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
    room = min(reach, 2 * len(x)) + min(block, len(x)) + _ROOM
    _walk(run, p, state, x, out, block or len(x), np.empty((slots, room)))


@functools.cache
def walker(run: Callable[..., None], settings: Any, dtype: np.dtype[Any]) -> Callable[..., None]:
    """Compile `walk`, less its first argument, for a float dtype. It leaves `state` as it is."""

    def walk_line(p: Any, state: Any, x: Any, out: Any, slots: int, reach: int, block: int) -> None:
        walk(run, p, state.copy(), x, out, slots, reach, block)

    out = numba.from_dtype(dtype)[::1]
    sizes = [types.int64] * 3
    return build(
        walk_line, settings, _MEMORY, out.copy(readonly=True), out, *sizes, variant=run.__name__
    )


@inline
def _resume(run: Any, p: Any, state: Any, past: Any, x: Any, out: Any, scratch: Any) -> None:
    """Average `x` after the rows that `past` holds: their number, then room for two windows."""
    keep_loops()
    rows, back = past[1:], len(past) // 2
    count, head = int(past[0]), min(len(x), back)
    if count + head > len(rows):
        for k in range(back):
            rows[k] = rows[count - back + k]
        count = back
    for k in range(head):
        rows[count + k] = x[k]
    count += head
    if head:
        _walk(run, p, state, rows[:count], out[:head], head, scratch)
    if head < len(x):
        _walk(run, p, state, x, out[head:], len(x), scratch)
        for k in range(back):
            rows[k] = x[len(x) - back + k]
        count = back
    past[0] = count


@functools.cache
def resumer(run: Callable[..., None], settings: Any) -> Callable[..., None]:
    """Compile `resume(p, state, past, x, out, slots)`, which takes in a float64 chunk."""

    def resume(p: Any, state: Any, past: Any, x: Any, out: Any, slots: int) -> None:
        _resume(run, p, state, past, x, out, np.empty((slots, len(past) // 2 + _ROOM)))

    arrays = _MEMORY, _MEMORY, _MEMORY.copy(readonly=True), _MEMORY
    return build(resume, settings, *arrays, types.int64, variant=run.__name__)


@functools.cache
def pusher(run: Callable[..., None], settings: Any) -> Callable[..., Callable[[float], float]]:
    """Compile `bind(p, state, past, slots)`, which returns a function that takes in one value.

    Unpacking those arguments would take most of each call's time, so they are parked in memory
    once.
    """
    parked = types.Tuple([settings, _MEMORY, _MEMORY, types.float64[:, ::1]])

    def park(address: int, arguments: Any) -> None:
        put(address, arguments)

    def push(address: int, value: float) -> float:
        p, state, past, scratch = get(address, parked)
        cells = scratch[-1]
        cells[0] = value
        _resume(run, p, state, past, cells[:1], cells[1:2], scratch)
        return cells[1]

    options: Any = {"variant": (run.__name__, parked), "nogil": False, "_nrt": False}
    compiled_park = build(park, types.int64, parked, **options)
    compiled_push = build(push, types.int64, types.float64, **options)

    def bind(p: Any, state: Any, past: Any, slots: int) -> Callable[[float], float]:
        space, scratch = np.empty(64), np.empty((slots + 1, len(past) // 2 + 4 * LANES))
        compiled_park(space.ctypes.data, (p, state, past, scratch))
        bound = functools.partial(compiled_push, space.ctypes.data)
        vars(bound)["alive"] = space, p, state, past, scratch
        return bound

    return bind
