"""Compiles a stage's kernel into a C function that the driver can call, once for each layout."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numba
import numpy as np
from numba import types

from fastema._data.arrays import FLOAT32, FLOAT64
from fastema._describe import basic
from fastema._describe.stages import STAGES, Block, Stage
from fastema._engine.transposition import Spread, gather, scatter
from fastema._jit.compile import BUILDERS, build
from fastema._jit.memory import read, record_type
from fastema._jit.primitives import out_of_line
from fastema._simd.access import DENSE, SHARED, STRIDED, Layout, ViewType
from fastema._simd.vectors import ACROSS, ALONG, SINGLE, Direction
from fastema._simd.views import load_state, store_state

GATHER, SCATTER = Stage(gather, "gather", Spread), Stage(scatter, "scatter", Spread)

# The dtypes of input and output that a memory-bound stage takes with no tile in between.
DIRECT_DTYPES = (FLOAT64, FLOAT64), (FLOAT32, FLOAT32), (np.dtype(np.int64), FLOAT64)

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]


def view_type(dtype: np.dtype, direction: Direction, layout: Layout = DENSE) -> ViewType:
    return ViewType(numba.from_dtype(dtype), direction, layout)


def direction_for(stage: Stage, across: bool) -> Direction:
    return ACROSS if across else ALONG if stage.along else SINGLE


def _entry(stage: Stage, frame: types.Type) -> Callable[[int, int], None]:
    kernel, settings, state = stage.kernel, record_type(stage.settings or float), stage.state

    def stateless(settings_address: int, frame_address: int) -> None:
        out_of_line()
        (_, block), _ = read(frame_address, frame)
        kernel(read(settings_address, settings)[0], block)

    def stateful(settings_address: int, frame_address: int) -> None:
        out_of_line()
        (memory, block), _ = read(frame_address, frame)
        p = read(settings_address, settings)[0]
        store_state(memory, kernel(p, load_state(memory, state), block))  # type: ignore[arg-type]

    return stateful if state else stateless


@functools.cache
def address_of(stage: Stage, inputs: tuple[ViewType, ...], outputs: tuple[ViewType, ...]) -> int:
    """Compile `kernel(settings, frame)`, where `frame` holds the state's view and a `Block`."""
    direction = inputs[0].direction
    across = direction is ACROSS
    state = view_type(FLOAT64, direction, DENSE if across else SHARED)
    times = view_type(FLOAT64, direction, SHARED if across else DENSE)
    members = [types.int64] * 3 + [times, types.Tuple(inputs), types.Tuple(outputs)]
    frame = types.Tuple([state, types.NamedTuple(members, Block)])
    options = {"no_cfunc_wrapper": False, "nogil": False, "_nrt": False}
    variant = stage.name, inputs, outputs
    entry = _entry(stage, frame)
    addresses = types.int64, types.int64
    return build(entry, *addresses, variant=variant, cached=stage.ours, **options).address


def stage_address(stage: Stage, across: bool, dtypes: tuple[np.dtype, np.dtype]) -> int:
    source, target = (view_type(dtype, direction_for(stage, across)) for dtype in dtypes)
    return address_of(stage, (source,) * stage.inputs, (target,) * stage.outputs)


def copier_address(array: ViewType, across: bool, inward: bool) -> int:
    """The kernel that copies an array into a tile, or a tile out to it."""
    tile = view_type(FLOAT64, ACROSS if across else ALONG)
    stage = basic.copy if array.direction is tile.direction else GATHER if inward else SCATTER
    source, target = (array, tile) if inward else (tile, array)
    return address_of(stage, (source,), (target,))


def _all_kernels() -> Iterator[int]:
    for stage, across in itertools.product(STAGES, (False, True)):
        for dtypes in DIRECT_DTYPES if stage.memory_bound else DIRECT_DTYPES[:1]:
            if stage not in (GATHER, SCATTER):
                yield stage_address(stage, across, dtypes)
    for dtype in FLOAT64, FLOAT32, *INTEGERS:
        for inward in (True, False) if dtype.kind == "f" else (True,):
            yield copier_address(view_type(dtype, ACROSS), True, inward)
            for layout, across in itertools.product((DENSE, STRIDED), (False, True)):
                yield copier_address(view_type(dtype, ALONG, layout), across, inward)


BUILDERS.append(lambda: list(_all_kernels()))
