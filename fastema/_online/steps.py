"""Compiles a stage's kernel into a routine that computes one row of a record."""

import functools
from collections.abc import Callable, Iterator

from numba import types
from numba.core import cgutils

from fastema._data.arrays import FLOAT64
from fastema._describe.stages import STAGES, Block, Stage
from fastema._engine.kernels import GATHER, SCATTER, view_type
from fastema._jit.compile import BUILDERS, inline, routine
from fastema._jit.memory import WORD, read, record_type
from fastema._jit.primitives import Emitter, keep_loops, primitive
from fastema._online.layout import PLACE_BYTES, Place, Plan, Step, ring_of
from fastema._simd.access import RING, ViewType
from fastema._simd.vectors import ACROSS, SINGLE
from fastema._simd.views import View, Views, load_state, store_state

_Fields = tuple[int, int, int, int, int]


@primitive(lambda kind, _: kind.instance_type)
def _view(e: Emitter, kind: ViewType, fields: _Fields) -> View:
    members = cgutils.unpack_tuple(e.ir, fields)
    return cgutils.make_anonymous_struct(e.ir, members)


def _viewer(kind: ViewType, count: int) -> Callable[..., Views]:
    """Make the function that gives views of rows `first` to `end`, for consecutive places."""
    if not count:
        return inline(lambda plan, record, places, first, end: ())
    others, row_bytes = _viewer(kind, count - 1), kind.direction.lanes * WORD

    @inline
    def views(plan: Plan, record: int, places: int, first: int, end: int) -> Views:
        place, following = read(places, Place)
        address, room = ring_of(plan, record) if place.in_ring else (plan.cells, 2)
        origin = address + place.column * room * row_bytes
        view = _view(kind, (origin, room - 1, place.delay, max(first, place.delay), end))
        return (view,) + others(plan, record, following, first, end)  # noqa: RUF005

    return views


def _entry(stage: Stage, across: bool) -> Callable[[int, int, int, int], None]:
    direction = ACROSS if across else SINGLE
    ring, dense = ViewType(types.float64, direction, RING), view_type(FLOAT64, direction)
    times_at, inputs_at, outputs_at = (_viewer(ring, n) for n in (1, stage.inputs, stage.outputs))
    settings, state, lanes = record_type(stage.settings or float), stage.state, direction.lanes
    kernel, online = stage.one_row or stage.kernel, stage.online
    has_state, has_memo = bool(state), bool(online)  # Numba drops the branches that these rule out
    to_outputs = (1 + stage.inputs) * PLACE_BYTES

    def one_row(code: int, address: int, record: int, row: int) -> None:
        keep_loops()
        plan, (step, places) = read(code, Plan)[0], read(address, Step)
        (times,) = times_at(plan, record, places, 0, row + 1)
        inputs = inputs_at(plan, record, places + PLACE_BYTES, 0, row + 1 + plan.lag)
        outputs = outputs_at(plan, record, places + to_outputs, row, row + 1)
        start, room = ring_of(plan, record)
        scratch = start + step.scratch * room * lanes * WORD
        block = Block(row, row + 1, scratch, room, 0, times, inputs, outputs)
        p, kept = read(step.settings, settings)[0], record + step.state * WORD
        if has_state:
            memory = _view(dense, (kept, lanes * WORD, lanes, 0, 0))
            store_state(memory, kernel(p, load_state(memory, state), block))  # type: ignore[arg-type]
        elif has_memo:
            online(p, kept, block)  # type: ignore[misc]
        else:
            kernel(p, block)

    return one_row


@functools.cache
def step_address(stage: Stage, across: bool) -> int:
    """Compile `kernel(code, step, record, row)`."""
    return routine(_entry(stage, across), 4, (stage.name, across), stage.ours)


def _all_steps() -> Iterator[int]:
    for stage in STAGES:
        if stage not in (GATHER, SCATTER):
            yield step_address(stage, False)
            if stage.along:
                yield step_address(stage, True)


BUILDERS.append(lambda: list(_all_steps()))
