"""Turns an operator into the code that a stream runs for each row."""

import math
from typing import NamedTuple

import numpy as np

from fastema._data.arrays import FLOAT64, Array
from fastema._data.times import Clock
from fastema._describe.operators import Operator, Source
from fastema._describe.stages import Signal, Wish
from fastema._engine import program as engine
from fastema._engine.plan import ENDLESS, Cuts, Storage
from fastema._jit.memory import WORD, words
from fastema._online import layout
from fastema._online.layout import PLACE_BYTES, STEP_BYTES, Place, Plan, Step
from fastema._online.steps import step_address
from fastema._simd.vectors import LANES

MEMO_HEAD = 3  # words of a memo before its vectors: a window's `low` and `high`, and one more

_SHORTEST_RUN = 24  # rows, beyond twice the history, from which the kernels for blocks are quicker


class Program(NamedTuple):
    plan: Plan
    code: Array
    alive: list[object]  # what the code points to


class _Places:
    """Hands out the columns of the ring and of the cells."""

    def __init__(self, operator: Operator, timed: bool) -> None:
        self.margins, self.of = operator.margins(0), dict[Source, Place]()
        windows = any(node.stage.online for node in operator.nodes)
        looks_back = operator.reach.before or operator.lag or operator.skips_gaps
        self.has_ring = bool(looks_back or windows)
        self.counts = [0, 0]
        self.times = self.new(self.has_ring, timed)
        for k in range(operator.inputs):
            self.of[None, k] = self.new(self.has_ring)
        if operator.skips_gaps:
            self.of[None, 0] = self.new(True)

    def new(self, in_ring: bool, columns: int = 1) -> Place:
        self.counts[in_ring] += columns
        return Place(in_ring, self.counts[in_ring] - columns, 0)

    def result(self, source: Source) -> Place:
        self.of[source] = self.new(self.margins[source].before > 0)
        return self.of[source]

    def signal(self, signal: Signal) -> Place:
        return self.of[signal.node, signal.index]._replace(delay=signal.delay)


def _run(operator: Operator, series: int, lanes: int) -> engine.Program | None:
    """The code that takes many rows of one key at once, if the operator's kernels can."""
    waits = operator.lag or operator.skips_gaps or operator.durations
    if waits or operator.wish >= Wish.ACROSS or (lanes == 1 and series > 1):
        return None
    arrays = operator.inputs + len(operator.outputs)
    storages = [Storage(FLOAT64, (0, series * WORD, WORD))] * arrays
    reach, shape = operator.reach.before, (1, 1, series)
    return engine.assemble(operator, storages, Cuts(lanes=lanes), shape, reach)


def program_for(operator: Operator, series: int, clock: Clock | None) -> Program:
    stages = [node.stage for node in operator.nodes]
    across = all(stage.along for stage in stages) and not operator.skips_gaps
    lanes = LANES if across and series > 1 else 1
    places = _Places(operator, clock is not None)
    last = layout.LONG_HEAD if places.has_ring else layout.SHORT_HEAD
    state = field = last + len(operator.outputs) * lanes
    end = state + len(operator.fields) * lanes

    steps, alive, stack = [], list[object]([operator]), (0, 0)
    for node in operator.nodes:
        stage, settings = node.stage, words(node.settings, node.stage.settings or float)
        operands = [places.times, *map(places.signal, node.inputs)]
        operands += [places.result((node, k)) for k in range(stage.outputs)]
        step = Step(
            kernel=step_address(stage, lanes > 1),
            settings=settings.ctypes.data,
            state=end if stage.online else field,
            has_memo=bool(stage.online),
            scratch=places.new(True, stage.scratch if stage.online else 0).column,
            before=places.margins[node, 0].before,
            size=STEP_BYTES + len(operands) * PLACE_BYTES,
        )
        steps += [step, *operands]
        stack = (step.scratch, stage.scratch) if stage.online else stack
        alive.append(settings)
        field += len(stage.fields) * lanes
        end += MEMO_HEAD + stage.scratch * lanes if stage.online else 0

    cells, run = np.zeros((places.counts[False] + 1, 2, lanes)), _run(operator, series, lanes)
    ticks = layout.WHOLE_TICKS if clock and clock.whole else layout.FLOAT_TICKS
    plan = Plan(
        series=series,
        lanes=lanes,
        units=math.ceil(series / lanes),
        words=end,
        last=last,
        state=state,
        inputs=operator.inputs,
        outputs=len(operator.outputs),
        steps=len(operator.nodes),
        times=ticks if clock else layout.UNTIMED,
        lag=operator.lag,
        history=operator.history.rows,
        skips_gaps=operator.skips_gaps,
        columns=places.counts[True],
        stack=stack[0],
        stack_width=stack[1],
        cells=cells.ctypes.data,
        run=run.code.ctypes.data if run else 0,
        shortest_run=2 * operator.history.rows + _SHORTEST_RUN if run else ENDLESS,
    )
    records = plan, *map(places.signal, operator.outputs), *steps
    code = np.array([number for record in records for number in record], np.int64)
    return Program(plan, code, [*alive, cells, run])
