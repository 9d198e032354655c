"""Stages inside a user's `numba.njit` function, where signals are arrays and each runs at once."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import overload, typeof_impl

from fastema._data.arrays import Array
from fastema._describe.stages import SCRATCH_MARGIN, Block, Stage, earlier
from fastema._jit.compile import inline, jitable, renamed
from fastema._jit.helpers import OPTIONS
from fastema._jit.memory import as_int
from fastema._jit.primitives import keep_loops
from fastema._simd.vectors import ALONG, SINGLE, VectorType
from fastema._simd.views import filled_each, height, views_of


def as_compiled(function: Callable[..., object], choose: Callable[..., object]) -> None:
    """Let compiled code call `function`. `choose` maps the arguments' types to the code to run."""
    overload(function, strict=False, jit_options=OPTIONS)(choose)


@jitable
def shift(x: Array, rows: int) -> Array:
    """`earlier`, for an array."""
    if rows == 0:
        return x
    out = np.empty_like(x)
    for row in range(len(x)):
        out[row] = x[row - rows] if 0 <= row - rows < len(x) else math.nan
    return out


as_compiled(earlier, lambda *_: lambda x, rows: shift(x, rows))


def _allocator(count: int) -> Callable[[int], tuple[Array, ...]]:
    """A compiled function that returns `count` new series."""
    if count == 1:
        return jitable(lambda rows: (np.empty(rows),))
    others = _allocator(count - 1)
    return jitable(lambda rows: others(rows) + (np.empty(rows),))  # noqa: RUF005


@inline
def _never(p: object, rows: int) -> bool:
    return False


def _runner(stage: Stage) -> Callable[..., object]:
    kernel, initial, reach, vectors = stage.kernel, stage.initial, stage.reach, stage.scratch
    lanes, allocate = VectorType(ALONG if stage.along else SINGLE), _allocator(stage.outputs)
    state = stage.state
    applies, special = stage.special or (_never, kernel)
    has_settings, has_state, single = bool(stage.settings), bool(stage.state), stage.outputs == 1

    def fill(
        p: object, inputs: tuple[Array, ...], outputs: tuple[Array, ...], scratch: Array
    ) -> None:
        """Views do not keep their arrays alive, but the caller of this function does."""
        keep_loops()
        sources, targets = views_of(inputs, 0, lanes), views_of(outputs, 0, lanes)
        address = as_int(scratch.ctypes.data)
        room = len(scratch) // max(vectors, 1)
        block = Block(0, len(outputs[0]), address, room, 0, sources[0], sources, targets)
        if has_state:
            kernel(p, state(*filled_each(targets[0], initial(p))), block)  # type: ignore[misc]
        elif applies(p, height(targets[0])):
            special(p, block)
        else:
            kernel(p, block)

    fill = jitable(renamed(fill, stage.name))

    def run(*arguments: Array) -> object:
        p = arguments[0] if has_settings else 0.0
        inputs = arguments[1:] if has_settings else arguments
        rows, (back, ahead) = len(inputs[0]), reach(p)
        outputs = allocate(rows)
        fill(p, inputs, outputs, np.empty(vectors * (min(back + ahead, 2 * rows) + SCRATCH_MARGIN)))
        return outputs[0] if single else outputs

    return renamed(run, stage.name)


@typeof_impl.register(Stage)
@functools.cache
def _typeof(stage: Stage, _: object) -> types.Function:
    run = _runner(stage)
    as_compiled(run, lambda *_: run)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(run)
