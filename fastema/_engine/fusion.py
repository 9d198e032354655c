"""Loop fusion: the steady steps of all of an operator's stages, with nothing stored in between.

The fused kernel goes as far as those steps are right, and tells the driver where it stopped. The
stages' own kernels do the rest: a series' start, gaps and infinities.
"""

import collections
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types

from fastema._data.arrays import FLOAT64, Array
from fastema._describe.definitions import DEFINED
from fastema._describe.operators import Operator
from fastema._describe.stages import Signal, Stage, Steady
from fastema._engine.kernels import frame_type, view_type
from fastema._jit.compile import BUILDERS, inline, routine
from fastema._jit.memory import read, record_type, words
from fastema._jit.primitives import Emitter, keep_loops, primitive
from fastema._simd.vectors import ACROSS, ALONG, any_lane, any_missing, everywhere, is_finite
from fastema._simd.views import (
    Vectors,
    common_rows,
    height,
    load_each,
    load_state,
    prefetch,
    store,
    store_state,
    used,
)

Step = Callable[[tuple[object, ...], Vectors, Vectors], Steady]


class _Graph(NamedTuple):
    """Values are numbered: the inputs, then each stage's outputs in turn."""

    inputs: int
    stages: tuple[tuple[Stage, tuple[int, ...]], ...]  # each with the values that it reads
    outputs: tuple[int, ...]


class Fused(NamedTuple):
    kernel: int
    settings: Array
    inputs: list[Signal]  # an input comes again for each delay under which it is read


def _picker(indices: tuple[int, ...]) -> Callable[[Vectors], Vectors]:
    @primitive(lambda values: types.UniTuple(values[0], len(indices)))
    def pick(e: Emitter, values: Vectors) -> Vectors:
        return e.pack(*(e.ir.extract_value(values, k) for k in indices))

    return pick


def _chain(stages: tuple[tuple[Stage, tuple[int, ...]], ...]) -> Step:
    """Make the steady step of all, given all settings and fields. Its results are all values."""
    if not stages:
        return inline(lambda settings, fields, values: (values, (), everywhere(values[0])))
    (stage, reads), number = stages[-1], len(stages) - 1
    earlier, steady, pick = _chain(stages[:-1]), stage.steady, _picker(reads)
    first = sum(len(other.fields) for other, _ in stages[:-1])
    end = first + len(stage.fields)
    assert steady, f"{stage} has no steady step"

    @inline
    def step(settings: tuple[object, ...], fields: Vectors, values: Vectors) -> Steady:
        values, done, usual = earlier(settings, fields, values)
        results, state, right = steady(settings[number], fields[first:end], pick(values))
        return values + results, done + state, usual & right

    return step


@functools.cache
def _kernel(graph: _Graph, across: bool) -> int:
    stages = [stage for stage, _ in graph.stages]
    view = view_type(FLOAT64, ACROSS if across else ALONG)
    step, pick = _chain(graph.stages), _picker(graph.outputs)
    frame = frame_type((view,) * graph.inputs, (view,) * len(graph.outputs))
    records = types.Tuple([record_type(stage.settings or float) for stage in stages])
    names = [f"field{k}" for k in range(sum(len(stage.fields) for stage in stages))]
    state = collections.namedtuple("state", names)  # type: ignore[misc]

    def fused(settings_address: int, frame_address: int) -> int:
        keep_loops()
        memory, block = read(frame_address, frame)[0]
        settings = read(settings_address, records)[0]
        inputs, outputs, row = block.inputs, block.outputs, block.start
        fields: Vectors = load_state(memory, state)[:]
        rows = height(inputs[0])
        first, end = common_rows(inputs)
        last = min(end, block.stop) - rows
        if not first <= row <= last:
            return row
        if any_lane(used(inputs[0]) & ~step(settings, fields, load_each(inputs, row, False))[2]):
            return row
        while row <= last:
            prefetch(inputs, row)
            prefetch(outputs, row)
            values = load_each(inputs, row, False)
            if any_missing(values):
                break
            results, fields, _ = step(settings, fields, values)
            store(outputs, row, pick(results))
            row += rows
        for field in fields:
            if any_lane(used(inputs[0]) & ~is_finite(field)):
                return block.start
        store_state(memory, fields)
        return row

    return routine(fused, 2, (graph, across), all(stage.ours for stage in stages))


def fuse(operator: Operator, across: bool) -> Fused:
    read_by_any = [x for node in operator.nodes for x in node.inputs]
    inputs = [*dict.fromkeys(x for x in read_by_any if x.node is None)]
    sources = [(node, k) for node in operator.nodes for k in range(node.stage.outputs)]

    def numbers(signals: tuple[Signal, ...]) -> tuple[int, ...]:
        assert not any(x.node and x.delay for x in signals), "it keeps no earlier results"
        return tuple(
            len(inputs) + sources.index((x.node, x.index)) if x.node else inputs.index(x)
            for x in signals
        )

    stages = tuple((node.stage, numbers(node.inputs)) for node in operator.nodes)
    graph = _Graph(len(inputs), stages, numbers(operator.outputs))
    settings = [words(node.settings, node.stage.settings or float) for node in operator.nodes]
    return Fused(_kernel(graph, across), np.concatenate(settings), inputs)


def _fuse_all() -> None:
    for definition in list(DEFINED.values()):
        for across in (False, True) if definition.fused else ():
            fuse(definition.request(False, 0, *definition.fused).samples[0], across)


BUILDERS.append(_fuse_all)
