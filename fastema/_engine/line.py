"""The carry of one float64 series, laid out for compiled code to take in values cheaply."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types

from fastema._data.arrays import FLOAT64, Array, allocate
from fastema._data.rows import Rows
from fastema._describe.operators import Operator
from fastema._engine.blocks import ARRAYS, CODE, Bundle, Plan, Workspace, walk, workspace
from fastema._engine.carry import Carry
from fastema._engine.short import line_program, longest_line
from fastema._jit.compile import Compiled, build, builder, inline
from fastema._jit.memory import ADDRESS, WORD, as_int, read, word, write
from fastema._jit.primitives import keep_loops

_WIDEST = 2**19  # the longest history for which a line sets room aside


class _Head(NamedTuple):
    """The first words of a line's memory. The driver's arguments follow."""

    rows: int  # the recent ones. There is room for twice the history, so that they seldom move
    history: int
    recent: int  # addresses
    state: int
    cell: int  # for one value and its result


@inline
def _move(source: int, target: int, count: int) -> None:
    for k in range(count):
        write(target + k * WORD, word(source, k))


@inline
def _take(address: int, x: int, out: int, rows: int) -> None:
    keep_loops()
    line, rest = read(address, _Head)
    space, arguments = read(rest, Workspace)
    plan, steps = read(word(arguments, CODE), Plan)

    # The first rows join the recent ones. The others find their history where they are.
    count, joined = line.rows, min(rows, line.history)
    if count + joined > 2 * line.history:
        _move(line.recent + (count - line.history) * WORD, line.recent, line.history)
        count = line.history
    _move(x, line.recent + count * WORD, joined)
    for source, start, stop, shift in (
        (line.recent, count, count + joined, count),
        (x, joined, rows, as_int(0)),
    ):
        write(arguments + ARRAYS * WORD, (source, out))
        bundle = Bundle(
            outer=0,
            inner=0,
            width=1,
            bounds=0,
            origin=0,
            rows=stop,
            out_origin=-shift,
            out_first=start,
            out_end=stop,
            state=line.state,
            state_stride=WORD,
        )
        walk(plan, steps, arguments, space, bundle, start, stop)
    if rows > joined:
        _move(x + (rows - joined) * WORD, line.recent, joined)
        count = 0
    write(address, count + joined)


def _push(address: int, value: float) -> float:
    cell = read(address, _Head)[0].cell
    write(cell, value)
    _take(address, cell, cell + WORD, 1)
    return read(cell + WORD, types.float64)[0]


def _extend(address: int, x: int, out: int, rows: int) -> None:
    _take(address, as_int(x), as_int(out), rows)


@builder()
def _pusher() -> Compiled:
    return build(_push, types.int64, types.float64, nogil=False, _nrt=False)


@builder()
def _extender() -> Compiled:
    return build(_extend, types.int64, ADDRESS, ADDRESS, types.int64, _nrt=False)


class Line:
    @staticmethod
    def suits(operator: Operator) -> bool:
        simple = operator.inputs == len(operator.outputs) == 1
        return simple and not (operator.lag or operator.skips_gaps) and operator.reach[0] <= _WIDEST

    def __init__(self, operator: Operator, carry: Carry) -> None:
        history, recent = operator.reach.before, carry.recent.inputs[0].ravel()
        self._longest, self._program = longest_line(operator), line_program(operator)
        self._state, self._cell = carry.state.copy(), np.empty(2)
        self._recent = np.concatenate([recent, np.empty(2 * history - len(recent))])

        plan = Plan(*self._program.code[: len(Plan._fields)].tolist())
        rows = self._longest + 2 * history
        self._space = np.empty(workspace(plan, rows, 1).end, np.uint8)
        arrays = self._recent, self._state, self._cell
        head = _Head(len(recent), history, *(array.ctypes.data for array in arrays))
        arguments = [self._program.code.ctypes.data] + [0] * (ARRAYS + 1)
        self._words = np.array([*head, *workspace(plan, rows, self._space.ctypes.data), *arguments])
        self._address = self._words.ctypes.data

    @functools.cached_property
    def push(self) -> Callable[[float], float]:
        """Takes in one value, and returns its result."""
        return functools.partial(_pusher().call, self._address)

    def takes(self, x: Array) -> bool:
        return 0 < len(x) < self._longest and x.flags.aligned and x.flags.c_contiguous

    def extend(self, x: Array) -> Array:
        out = allocate(len(x), FLOAT64, x)
        _extender().call(self._address, x, out, len(x))
        return out

    def carry(self) -> Carry:
        count, history = self._words[:2]
        recent = self._recent[None, max(count - history, 0) : count, None].copy()
        return Carry(self._state.copy(), Rows((recent,), np.array([0, recent.size]), None))
