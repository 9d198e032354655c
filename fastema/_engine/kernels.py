"""Compiles a stage's kernel into a routine that the driver can call, once for each layout."""

import enum
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numba
import numpy as np
from numba import types

from fastema._data.arrays import FLOAT32, FLOAT64
from fastema._describe import basic
from fastema._describe.stages import STAGES, Block, Stage, never_across
from fastema._engine.transposition import Spread, gather, scatter
from fastema._jit.compile import BUILDERS, routine
from fastema._jit.memory import read, record_type
from fastema._jit.primitives import keep_loops
from fastema._simd.access import DENSE, SHARED, STRIDED, Layout, ViewType
from fastema._simd.vectors import ACROSS, ALONG, SINGLE, Direction
from fastema._simd.views import load_state, store_state

GATHER: Stage[Spread] = Stage(gather, "gather", Spread)
SCATTER: Stage[Spread] = Stage(scatter, "scatter", Spread)


class Variant(NamedTuple):
    """What a kernel reads and writes."""

    source: np.dtype = FLOAT64
    target: np.dtype = FLOAT64
    layout: Layout = DENSE  # of the source


def variants(stage: Stage, across: bool) -> list[Variant]:
    """Those that a stage is compiled for. Anything else passes through a tile."""
    if not stage.memory_bound:
        return [Variant()]
    dense = [Variant(), Variant(FLOAT32, FLOAT32), Variant(np.dtype(np.int64))]
    rereads = stage.scratch > 0  # and then a tile is quicker than strided loads
    return dense if across or rereads else [*dense, Variant(layout=STRIDED)]


INTEGERS: list[np.dtype] = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]


def view_type(dtype: np.dtype, direction: Direction, layout: Layout = DENSE) -> ViewType:
    return ViewType(numba.from_dtype(dtype), direction, layout)


def _entry(stage: Stage, kernel: Callable[..., object], frame: types.Type) -> Callable[..., None]:
    settings, state = record_type(stage.settings or float), stage.state

    def stateless(settings_address: int, frame_address: int) -> None:
        keep_loops()
        (_, block), _ = read(frame_address, frame)
        kernel(read(settings_address, settings)[0], block)

    def stateful(settings_address: int, frame_address: int) -> None:
        keep_loops()
        (memory, block), _ = read(frame_address, frame)
        p = read(settings_address, settings)[0]
        store_state(memory, kernel(p, load_state(memory, state), block))  # type: ignore[arg-type]

    return stateful if state else stateless


def frame_type(inputs: tuple[ViewType, ...], outputs: tuple[ViewType, ...]) -> types.Type:
    """What the driver hands a kernel: the view of its state, and a `Block`."""
    direction = inputs[0].direction
    across = direction is ACROSS
    state = view_type(FLOAT64, direction, DENSE if across else SHARED)
    times = view_type(FLOAT64, direction, SHARED if across else DENSE)
    members = [types.int64] * 5 + [times, types.Tuple(inputs), types.Tuple(outputs)]
    return types.Tuple([state, types.NamedTuple(members, Block)])


class Which(enum.Enum):
    """Among a stage's kernels."""

    USUAL = enum.auto()
    SPECIAL = enum.auto()
    REDUCTION = enum.auto()


def _kernels(stage: Stage, across: bool) -> dict[Which, Callable[..., object]]:
    kernels = {Which.USUAL: stage.across if across and stage.across else stage.kernel}
    if stage.special:
        kernels[Which.SPECIAL] = stage.special[1]
    if stage.reduction:
        kernels[Which.REDUCTION] = stage.reduction.kernel
    return kernels


@functools.cache
def address_of(
    stage: Stage, inputs: tuple[ViewType, ...], outputs: tuple[ViewType, ...], which: Which
) -> int:
    """Compile `kernel(the settings' address, the frame's)`."""
    kernel = _kernels(stage, inputs[0].direction is ACROSS)[which]
    entry = _entry(stage, kernel, frame_type(inputs, outputs))
    return routine(entry, 2, (stage.name, which.name, inputs, outputs), stage.ours)


def stage_address(stage: Stage, across: bool, variant: Variant, which: Which) -> int:
    direction = ACROSS if across else ALONG if stage.along else SINGLE
    source = view_type(variant.source, direction, variant.layout)
    target = view_type(variant.target, direction)
    return address_of(stage, (source,) * stage.inputs, (target,) * stage.outputs, which)


def copier_address(array: ViewType, across: bool, inward: bool) -> int:
    """The kernel that copies an array into a tile, or a tile out to it."""
    tile = view_type(FLOAT64, ACROSS if across else ALONG)
    stage = basic.copy if array.direction is tile.direction else GATHER if inward else SCATTER
    source, target = (array, tile) if inward else (tile, array)
    return address_of(stage, (source,), (target,), Which.USUAL)


def _all_kernels() -> Iterator[int]:
    for stage, across in itertools.product(STAGES, (False, True)):
        if stage not in (GATHER, SCATTER) and not (across and stage.wish is never_across):
            for variant, which in itertools.product(
                variants(stage, across), _kernels(stage, across)
            ):
                yield stage_address(stage, across, variant, which)
    for dtype in FLOAT64, FLOAT32, *INTEGERS:
        for inward in (True, False) if dtype.kind == "f" else (True,):
            yield copier_address(view_type(dtype, ACROSS), True, inward)
            for layout, across in itertools.product((DENSE, STRIDED), (False, True)):
                yield copier_address(view_type(dtype, ALONG, layout), across, inward)


BUILDERS.append(lambda: list(_all_kernels()))
