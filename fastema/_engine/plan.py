"""How to cut a problem into tasks. The cuts depend on the data alone, never on the thread count.

A task is one *piece* of the rows of one *batch* of series. It takes them in *bands*, in which each
series of the batch has its turn while the rows are in the cache, and those in *blocks*, which pass
through all the stages.
"""

import math
from typing import NamedTuple

import numpy as np

from fastema._describe.operators import Operator
from fastema._describe.stages import Wish
from fastema._engine import tuning
from fastema._simd.vectors import LANES

ENDLESS = 2**60  # rows
ACROSS_IF_POSSIBLE = Wish.ACROSS_WITHOUT_GAPS, Wish.ACROSS_IF_LONG, Wish.ACROSS


class Storage(NamedTuple):
    """How an array of shape (outer, rows, inner) lies in memory."""

    dtype: np.dtype
    strides: tuple[int, ...]

    def is_dense(self, axis: int) -> bool:
        return self.strides[axis] == self.dtype.itemsize


class Arrays(NamedTuple):
    """All that a job knows of its arrays."""

    shape: tuple[int, int, int]  # of the inputs: (outer, rows, inner)
    out_rows: int
    storages: tuple[Storage, ...]  # of the inputs, then the outputs


class Problem(NamedTuple):
    """All that the plan depends on."""

    outers: int
    rows: int  # to work through, of all keys together
    inners: int
    keys: int
    storage: Storage  # of the first input
    reach: int  # rows that a result reads besides its own
    forgets: float  # rows after which the state no longer matters
    cost: int
    wish: Wish = Wish.ANY
    timed: bool = False
    bounded: bool = True  # whether the kernels read no more than `reach` rows
    padded_keys: bool = False  # whether eight keys at a time are to be padded to one length
    folded: bool = False  # whether eight pieces at a time are to be the lanes
    two_passes: bool = False  # whether a first pass finds the state that each piece enters with

    @property
    def series(self) -> int:
        return self.keys * self.outers * self.inners

    @property
    def values(self) -> int:
        return self.outers * self.rows * self.inners


class Cuts(NamedTuple):
    """The defaults make one task of one series of any length."""

    lanes: int = 1  # series in a vector
    fold: int = 1  # pieces in a vector
    stacked: bool = False  # whether neighbouring series are those of the outer axis
    batch: int = 1
    piece: int = ENDLESS
    warm_up: int = 0  # rows before a later piece from which its state is guessed
    band: int = ENDLESS
    by_key: bool = False  # whether neighbouring series are those of consecutive keys
    is_large: bool = False  # whether the work is worth waking a thread, or compiling a kernel

    @property
    def across(self) -> bool:
        return self.lanes * self.fold > 1

    @property
    def transposed(self) -> bool:
        """Whether neighbouring lanes come from one column."""
        return self.fold > 1 or self.by_key


def round_up(value: float, unit: int) -> int:
    return -(-math.ceil(value) // unit) * unit


def least_shared(has_state: bool) -> int:
    return tuning.SHARED_WORK_WITH_STATE if has_state else tuning.SHARED_WORK


def longest_line(operator: Operator, storage: Storage) -> int:
    """The rows from which one series may be better off with a plan of its own."""
    shared = least_shared(bool(operator.stateful)) // cost_of(operator, storage, 1)
    return min(shared, shortest_folded(operator.wish))


def cost_of(operator: Operator, storage: Storage, inners: int) -> int:
    """Values that lie apart take a pass of their own."""
    return operator.cost + (not storage.is_dense(2 if inners >= tuning.LEAST_COLUMNS else 1))


def task_values(problem: Problem) -> int:
    """The values in a task. Larger jobs get larger ones, up to a limit."""
    work = problem.values * problem.cost
    if work < least_shared(problem.forgets > 0 and problem.series == 1):
        return problem.values
    task = min(max(work // tuning.TASKS, tuning.LEAST_TASK), tuning.MOST_TASK, work // 2 - 1)
    return max(task // problem.cost, 1)


def warm_up_rows(problem: Problem) -> int:
    return round_up(min(problem.forgets, problem.rows), LANES)


def has_adjacent_columns(problem: Problem) -> bool:
    adjacent = problem.inners >= tuning.LEAST_COLUMNS and problem.storage.is_dense(2)
    return adjacent and problem.wish is not Wish.NOT_ACROSS


def should_stack(problem: Problem) -> bool:
    """Whether to transpose eight series at a time. A short one is mostly ends to lanes along."""
    if problem.inners > 1 or problem.keys > 1 or not problem.bounded or problem.rows < LANES:
        return False
    if problem.wish in ACROSS_IF_POSSIBLE:
        return problem.outers >= tuning.LEAST_STACKED
    settling = problem.forgets if problem.cost > 1 else 0  # rows that take a slower loop
    short = problem.rows <= tuning.SHORT_SERIES + settling and problem.outers >= tuning.MANY_SERIES
    return short and problem.wish is not Wish.NOT_ACROSS


def should_take_two_passes(problem: Problem) -> bool:
    """Whether a state that never forgets would leave much work to one thread."""
    few = problem.keys == problem.outers == 1 and problem.inners <= tuning.LEAST_BATCH
    work = problem.rows * problem.cost * math.ceil(problem.inners / LANES)
    return few and work >= tuning.TWO_PASS_WORK


def shortest_folded(wish: Wish) -> int:
    if wish in (Wish.ANY, Wish.NOT_ACROSS):
        return ENDLESS
    return tuning.EAGERLY_FOLDED_ROWS if wish is Wish.ACROSS else tuning.FOLDED_ROWS


def can_fold(problem: Problem) -> bool:
    eager = problem.wish is Wish.ACROSS
    windows = tuning.EAGERLY_FOLDED_WINDOWS if eager else tuning.FOLDED_WINDOWS
    least = windows * max(warm_up_rows(problem), problem.reach)
    long = problem.rows >= max(least, shortest_folded(problem.wish))
    has_lanes = has_adjacent_columns(problem) or should_stack(problem)
    return long and problem.keys == 1 and not (problem.timed or problem.two_passes or has_lanes)


def piece_rows(problem: Problem) -> int:
    """Long series are cut up, unless there are enough of them to share out whole."""
    rows = problem.rows
    if problem.keys > 1 or (problem.inners == 1 and problem.outers >= tuning.WHOLE_SERIES):
        return rows
    warm_ups = tuning.PIECE_PER_WARM_UP if problem.series == 1 else tuning.PIECE_PER_WARM_UP_WIDE
    shared = task_values(problem) // min(problem.inners, tuning.WIDEST_BATCH)
    least = max(
        shared,
        warm_ups * warm_up_rows(problem),
        min(tuning.PIECE_PER_REACH * problem.reach, tuning.AMPLE_PIECE),
        2 * problem.reach,
        LANES,
    )
    pieces = max(rows // least // 2 * 2, 1)  # an even number, so that two threads finish together
    overlap = tuning.HALF_PER_WARM_UP * (warm_up_rows(problem) + problem.reach)
    if pieces == 1 and problem.outers == 1 and 2 * max(overlap, shared, LANES) <= rows:
        pieces = 2
    return min(round_up(rows / pieces, LANES), rows)


def folded_piece_rows(problem: Problem) -> int:
    """A task has eight pieces, which together are as long as `piece_rows` would make one."""
    forgets, reach = LANES * problem.forgets, LANES * problem.reach
    task = piece_rows(problem._replace(inners=1, forgets=forgets, reach=reach))
    # An odd number of cache lines between the pieces keeps them out of each other's cache sets.
    return (round_up(task / LANES, LANES) // LANES | 1) * LANES


def batch_series(problem: Problem, piece: int, lanes: int) -> int:
    batch = min(problem.inners, tuning.WIDEST_BATCH)
    if piece == problem.rows:
        least = tuning.LEAST_BATCH if has_adjacent_columns(problem) else 1
        most = max(task_values(problem) * problem.keys // problem.rows, least)
        batch = math.ceil(problem.series / math.ceil(problem.series / most))  # in equal shares
    return min(round_up(batch, lanes), problem.series)


def band_rows(problem: Problem, lanes: int) -> int:
    """Neighbouring columns share cache lines, so they take turns."""
    if problem.inners == 1 or problem.keys > tuning.BANDED_KEYS or not problem.bounded:
        return ENDLESS
    if lanes == 1:
        return round_up(tuning.STRIDED_BAND, round_up(problem.reach + 1, LANES))
    rows = max(tuning.BAND_VALUES // problem.inners, tuning.LEAST_BAND)
    if problem.wish is Wish.ACROSS and problem.forgets == 0:  # such a stage is slow to start
        rows = max(rows, tuning.PIECE_PER_REACH * problem.reach)
    rows = round_up(rows, max(problem.reach, 1))  # in whole blocks of a sliding window
    return rows if 2 * rows <= problem.rows else ENDLESS


def block_rows(reach: int, across: bool) -> int:
    """The rows of a tile."""
    least = tuning.TILE_ACROSS if across else tuning.TILE_ALONG
    return min(round_up(max(least, tuning.TILE_PER_REACH * reach), LANES), ENDLESS)


def _cut(problem: Problem) -> Cuts:
    if problem.folded:
        problem = problem._replace(forgets=tuning.WARM_UP_OVER_GAPS * problem.forgets)
        return Cuts(fold=LANES, piece=folded_piece_rows(problem), warm_up=warm_up_rows(problem))
    if problem.padded_keys:
        return Cuts(lanes=LANES, by_key=True, batch=batch_series(problem, problem.rows, LANES))
    stacked = should_stack(problem)
    lanes = LANES if stacked or has_adjacent_columns(problem) else 1
    piece = piece_rows(problem)
    return Cuts(
        lanes=lanes,
        stacked=stacked,
        batch=batch_series(problem, piece, lanes),
        piece=piece if piece < problem.rows else ENDLESS,
        warm_up=warm_up_rows(problem),
        band=band_rows(problem, lanes),
    )


def cut(problem: Problem) -> Cuts:
    return _cut(problem)._replace(is_large=problem.values * problem.cost >= tuning.WAKING_WORK)
