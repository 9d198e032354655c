"""The compiled loop that takes one vector's worth of series through a program, block by block."""

import enum
from typing import NamedTuple

from fastema._data.arrays import Array
from fastema._describe.stages import SCRATCH_MARGIN
from fastema._jit.compile import inline
from fastema._jit.memory import WORD, invoke, read, word, write
from fastema._simd.vectors import LANES


class Context(NamedTuple):
    """The driver's first arguments. It gets each one's address, or 0 for None."""

    code: Array
    entering: Array  # the state before the first row. See `Entering`
    bounds: Array | None = None  # the row of the inputs at which each key starts, and the end
    out_bounds: Array | None = None  # the same in the outputs, whose rows are each key's last
    boundaries: Array | None = None  # gets each piece's first and last state: (pieces, 2, state)
    ticks: Array | None = None


# Their positions. The inputs follow, then the outputs.
CODE, ENTERING, BOUNDS, OUT_BOUNDS, BOUNDARIES, TICKS, ARRAYS = range(len(Context._fields) + 1)

TILE = -1  # in place of an array's position

# A step's role. A fused one returns the row that it reached, and those that it covers start there.
PLAIN, FUSED, COVERED = range(3)

_UNFUSED = 64  # rows before a fused step is tried again. They double while it gets nowhere
_CACHE_LINE, _PAGE = 64, 4096
_VIEW = 5 * WORD
_NO_START = -(2**60)


class Entering(enum.IntEnum):
    """The state from which the rows go on."""

    NOTHING = enum.auto()  # the next, and only each piece's last state is wanted
    SHARED = enum.auto()  # the initial one: (fields,)
    OWN = enum.auto()  # one for each series: (fields, series)
    BY_PIECE = enum.auto()  # and piece: (pieces, fields, series)


class Plan(NamedTuple):
    """The head of a program. `Cuts` explains the middle part."""

    outers: int
    inners: int
    series: int  # in all: one for each key, outer and inner index, in that order

    lanes: int
    fold: int
    by_key: int
    batch: int
    piece: int
    warm_up: int
    band: int
    block: int

    lag: int
    fields: int  # of the state
    entering: int  # an `Entering`
    reach: int
    scratch: int  # vectors for each vector of `reach`
    tiles: int
    margin: int  # the most rows that a tile has beyond a block
    operands: int  # the most in a step
    steps: int


class Step(NamedTuple):
    kernel: int
    settings: int
    field: int  # the first of its state
    before: int  # rows that it computes beyond the block
    after: int
    operands: int  # its inputs, then its outputs
    role: int


class Operand(NamedTuple):
    array: int  # among the driver's arguments, or TILE
    is_output: int
    outer_stride: int
    row_stride: int
    inner_stride: int
    tile: int = 0
    before: int = 0  # the tile's rows beyond the block
    after: int = 0
    delay: int = 0


_OPERAND = len(Operand._fields) * WORD


class Workspace(NamedTuple):
    """Where one thread's memory lies."""

    frame: int  # a kernel's arguments
    scratch: int
    room: int  # its rows
    tiles: int
    tile_bytes: int
    end: int


class Bundle(NamedTuple):
    """Up to eight series that share a vector. Rows are counted from their key's first."""

    outer: int
    inner: int
    width: int
    bounds: int  # the address of its key's
    origin: int  # that first row, in the inputs
    rows: int
    out_origin: int  # where its result would go, in the outputs
    out_first: int  # the rows whose results are kept
    out_end: int
    state: int  # an address
    state_stride: int  # bytes from field to field


@inline
def _aligned(address: int) -> int:
    return (address + _CACHE_LINE - 1) & -_CACHE_LINE


@inline
def _row_bytes(plan: Plan) -> int:
    return WORD * plan.lanes * plan.fold


@inline
def workspace(plan: Plan, rows: int, address: int) -> Workspace:
    """Lay out the memory for series of up to `rows` rows. From address 1, `end` is its size."""
    frame = _aligned(address)
    scratch = _aligned(frame + 5 * WORD + (plan.operands + 2) * _VIEW)
    scratch_rows = min(plan.reach, 2 * rows) + SCRATCH_MARGIN
    tiles = _aligned(scratch + plan.scratch * scratch_rows * _row_bytes(plan))

    # A load stalls if its address matches a pending store's within a page. So each tile starts a
    # little earlier in its page than the one that it is computed from.
    tile_rows = min(plan.block, rows) + min(plan.margin, 2 * rows) + LANES
    pages = (tile_rows * _row_bytes(plan) + 5 * _CACHE_LINE) // _PAGE + 1
    tile_bytes = pages * _PAGE - 5 * _CACHE_LINE
    return Workspace(
        frame, scratch, scratch_rows, tiles, tile_bytes, tiles + plan.tiles * tile_bytes
    )


@inline
def walk(
    plan: Plan, steps: int, arguments: int, space: Workspace, at: Bundle, start: int, stop: int
) -> None:
    """Compute rows `start` to `stop`. `steps` is the address of the first step."""
    # Later lanes of a folded series have rows before those of the first.
    lowest = 0 if plan.fold == 1 else _NO_START
    times = word(arguments, TICKS) + at.origin * WORD, WORD, 1, 0, at.rows
    unfused = _UNFUSED // 2
    while start < stop:
        block_stop, code, reached = min(start + plan.block, stop), steps, start
        for _ in range(plan.steps):
            step, code = read(code, Step)
            begin = reached if step.role == COVERED else start
            if begin == block_stop:
                code += step.operands * _OPERAND
                continue
            state = at.state + step.field * at.state_stride, at.state_stride, at.width, 0, 0
            low, high = max(begin - step.before, lowest), min(block_stop + step.after, at.rows)
            frame = write(
                write(space.frame, state), (low, high, space.scratch, space.room, at.bounds)
            )
            frame = write(frame, times)
            for _ in range(step.operands):
                operand, code = read(code, Operand)
                if operand.array == TILE:
                    stride, first = _row_bytes(plan), max(start - operand.before, lowest)
                    origin = space.tiles + operand.tile * space.tile_bytes - first * stride
                    end = min(block_stop + operand.after, at.rows)
                else:
                    stride, origin = operand.row_stride, word(arguments, operand.array)
                    origin += at.outer * operand.outer_stride + at.inner * operand.inner_stride
                    origin += (at.out_origin if operand.is_output else at.origin) * stride
                    first, end = (at.out_first, at.out_end) if operand.is_output else (0, at.rows)
                if operand.delay:
                    origin, end = origin - operand.delay * stride, min(end + operand.delay, at.rows)
                    first = min(max(first + operand.delay, lowest), end)
                frame = write(frame, (origin, stride, at.width, first, end))
            result = invoke(step.kernel, step.settings, space.frame)
            if step.role == FUSED:
                unfused = _UNFUSED if result > start else min(2 * unfused, plan.block)
                reached, block_stop = result, min(result + unfused, block_stop)
        start = block_stop
