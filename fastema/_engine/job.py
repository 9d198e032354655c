"""A planned call of the driver: shares out the tasks, and mends wrong guesses at a state."""

import functools
from collections.abc import Callable

import numpy as np

from fastema._data.arrays import Array
from fastema._describe.operators import Operator
from fastema._describe.stages import Wish
from fastema._engine import plan, tuning
from fastema._engine.boundaries import guess_checker, repeater
from fastema._engine.crew import crew
from fastema._engine.driver import driver
from fastema._engine.plan import Cuts, Problem, Storage
from fastema._engine.program import Program, assemble

Bounds = tuple[
    Array | None, Array | None
]  # of the keys in the inputs and outputs; None for one key


def _has_many_gaps(x: Array) -> bool:
    """By a sample. A series' first or last missing rows are one run, and count for little."""
    missing = np.isnan(x.flat[:: x.size // tuning.GAP_SAMPLES | 1])
    if (count := np.count_nonzero(missing)) < tuning.LEAST_GAPS:
        return False
    runs = np.count_nonzero(missing[1:] > missing[:-1])
    return bool(runs >= tuning.LEAST_GAPS or count > tuning.MOSTLY_GAPS * len(missing))


def _with_gaps(problem: Problem, cuts: Cuts, may_fold: bool) -> Problem | None:
    """The problem to solve in place of this one if the data has many gaps, where that differs."""
    if problem.storage.dtype.kind != "f" or problem.values < tuning.FOLDED_ROWS:
        return None
    if problem.wish is Wish.ACROSS_WITHOUT_GAPS and (cuts.stacked or problem.folded):
        return problem._replace(wish=Wish.ANY, folded=False)
    if problem.wish is not Wish.ACROSS_ON_GAPS or cuts.across:
        return None
    if plan.should_stack(stacked := problem._replace(wish=Wish.ACROSS)):
        return stacked
    return problem._replace(folded=True) if may_fold else None


class Job:
    """All that can be settled before seeing the values."""

    def __init__(
        self, operator: Operator, problem: Problem, storages: tuple[Storage, ...], carried: bool
    ) -> None:
        may_fold = operator.folds and not problem.folded and plan.can_fold(problem)
        if may_fold and problem.wish in plan.ACROSS_IF_POSSIBLE:
            problem = problem._replace(folded=True)
        self._operator, self._problem, self._storages = operator, problem, storages
        self._cuts = cuts = plan.cut(problem)
        self._program, self._carried = self._assemble(cuts, carried), carried
        self._pieces = -(-problem.rows // cuts.piece)
        self._batches = -(-problem.series // cuts.batch)
        self._tasks = -(-self._pieces // cuts.fold) * self._batches
        self._size = len(operator.fields) * problem.series  # of the state
        self._guesses = self._size > 0 and self._pieces > 1

        self._if_gaps = _with_gaps(problem, cuts, may_fold)

    def direct(self, rows: int) -> Callable[[tuple[Array, ...]], object] | None:
        """`run` for one key with no carry, if it needs only the arrays' addresses."""
        if self._guesses or self._if_gaps:
            return None
        program, initial, drive = self._program, self._operator.initial, driver().call

        def arguments(arrays: tuple[Array, ...]) -> tuple[Array | None, ...]:
            """It holds on to the whole program, which keeps alive what the code points to."""
            return program.code, None, None, initial, None, None, *arrays

        if self._tasks == 1:
            return lambda arrays: drive(None, arguments(arrays), rows, rows)
        share, tasks = crew().run, range(self._tasks)
        return lambda arrays: share(tasks, self._cuts.is_large, arguments(arrays), rows, rows)

    def _assemble(self, cuts: Cuts, own_states: bool) -> Program:
        problem = self._problem
        shape = problem.keys, problem.outers, problem.inners
        return assemble(self._operator, self._storages, cuts, shape, problem.reach, own_states)

    @functools.cached_property
    def _for_gaps(self) -> "Job":
        assert self._if_gaps is not None
        return Job(self._operator, self._if_gaps, self._storages, self._carried)

    @functools.cached_property
    def _repair(self) -> Program:
        """The program that does a piece again, from a state that is given."""
        return self._assemble(self._cuts._replace(fold=1, warm_up=0), True)

    def run(
        self,
        arrays: tuple[Array, ...],
        bounds: Bounds = (None, None),
        ticks: Array | None = None,
        state: Array | None = None,
    ) -> Array | None:
        """`arrays` are the inputs, then the outputs. Given a `state`, this returns the next."""
        x, pieces, drive = arrays[0], self._pieces, driver().call
        if self._if_gaps and _has_many_gaps(x):
            return self._for_gaps.run(arrays, bounds, ticks, state)

        boundaries = None
        if self._guesses or state is not None:
            boundaries = np.empty((pieces + self._cuts.fold, 2, self._size))
        entering = self._operator.initial if state is None else np.ascontiguousarray(state)
        arguments = self._program.code, *bounds, entering, boundaries, ticks, *arrays
        sizes = x.shape[1], arrays[-1].shape[1]
        if self._tasks == 1:
            drive(None, arguments, *sizes)
        else:
            crew().run(range(self._tasks), self._cuts.is_large, arguments, *sizes)
        if boundaries is None:
            return None

        def redo(piece: int) -> None:
            again = self._repair.code, *bounds, boundaries[piece - 1, 1], boundaries, ticks, *arrays
            tasks = range(piece * self._batches, (piece + 1) * self._batches)
            crew().run(tasks, self._cuts.is_large, again, *sizes)

        if self._guesses:
            # A spike, an infinity or a long gap outlives a warm-up.
            piece, first_wrong = 0, guess_checker().call
            while piece := first_wrong(boundaries, self._size, piece + 1, pieces):
                redo(piece)
            if state is not None and self._cuts.fold > 1:  # the last piece ran on past the end
                redo(pieces - 1)
            if self._operator.repeats and x.dtype.kind == "f":
                self._repeat_over_cuts(x, arrays[self._operator.inputs :])
        return None if state is None else boundaries[pieces - 1, 1].reshape(state.shape)

    def _repeat_over_cuts(self, x: Array, outputs: tuple[Array, ...]) -> None:
        lag, piece = self._operator.lag, self._cuts.piece
        recent = x.shape[1] - outputs[0].shape[1]
        shift = recent - lag  # row r's result goes to row r - shift of the outputs
        begin = max(recent - max(lag, 0), 0)  # the first row that was computed
        dropped = max(shift - begin, 0) // piece  # whole pieces that a negative lag does not show
        before_cut = begin + (dropped + 1) * piece - 1
        x = x[:, before_cut : x.shape[1] - max(lag, 0)]
        if x.shape[1] > 1 and np.count_nonzero(np.isnan(x[:, 1::piece])):
            for out in outputs:
                repeater(x.dtype, out.dtype).call(x, out[:, before_cut - shift :], piece)


@functools.lru_cache(512)
def job_for(
    operator: Operator,
    shape: tuple[int, ...],
    storages: tuple[tuple[np.dtype, tuple[int, ...]], ...],
    out_rows: int,
    keys: int = 1,
    carried: bool = False,
    timed: tuple[int, int] | None = None,
    padded_keys: bool = False,
    is_alone: bool = False,
) -> Job:
    """The job for inputs of this shape, given each array's dtype and strides.

    With times, `timed` holds the most rows in a window, and those over which the state fades.
    """
    outers, rows, inners = shape
    # NumPy gives an axis of one element any stride. Here it is dense.
    plain = tuple(
        Storage(
            dtype,
            tuple(s if n > 1 else dtype.itemsize for n, s in zip(shape, strides, strict=True)),
        )
        for dtype, strides in storages
    )
    window, fading = timed or (0, 0)
    problem = Problem(
        outers=outers,
        rows=out_rows if keys > 1 else max(min(out_rows, rows - operator.lag), 1),
        inners=inners,
        keys=keys,
        storage=plain[0],
        reach=min(sum(operator.reach) + window, 2 * rows),
        forgets=operator.forgets + fading,
        cost=operator.cost,
        wish=operator.wish,
        timed=timed is not None,
        padded_keys=padded_keys,
        is_alone=is_alone,
        bounded=not operator.durations,
    )
    return Job(operator, problem, plain, carried)
