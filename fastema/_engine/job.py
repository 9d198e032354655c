"""A planned call of the driver: shares out the tasks, and mends wrong guesses at a state."""

import functools

import numpy as np

from fastema._data.arrays import Array
from fastema._describe.operators import Operator
from fastema._engine import plan
from fastema._engine.blocks import Context, Entering
from fastema._engine.boundaries import guess_checker
from fastema._engine.crew import crew
from fastema._engine.driver import driver
from fastema._engine.gaps import Gaps, Probe, alternatives
from fastema._engine.plan import Arrays, Cuts, Problem, Storage
from fastema._engine.prefix import entering_states
from fastema._engine.program import Program, assemble
from fastema._engine.repeats import Repeats

Bounds = tuple[Array | None, Array | None]  # of the keys in the inputs and outputs; None for one


class Job:
    """All that can be settled before seeing the values."""

    def __init__(self, operator: Operator, problem: Problem, arrays: Arrays, carried: bool) -> None:
        may_fold = operator.folds and not problem.folded and plan.can_fold(problem)
        if may_fold and problem.wish in plan.ACROSS_IF_POSSIBLE:
            problem = problem._replace(folded=True)
        self._operator, self._problem, self._arrays = operator, problem, arrays
        self._cuts = cuts = plan.cut(problem)
        entering = Entering.OWN if carried else Entering.SHARED
        self._program = self._assemble(cuts, Entering.BY_PIECE if problem.two_passes else entering)
        self._carried = carried
        self.context = Context(self._program.code, operator.initial)
        self._pieces = -(-problem.rows // cuts.piece)
        self._batches = -(-problem.series // cuts.batch)
        self._tasks = range(-(-self._pieces // cuts.fold) * self._batches)
        self._size = len(operator.fields) * problem.series  # of the state
        self._is_cut = self._size > 0 and (self._pieces > 1 or problem.two_passes)
        repeats = self._is_cut and operator.repeats and problem.storage.dtype.kind == "f"
        self._repeats = Repeats(operator, arrays, cuts.piece) if repeats else None
        self._if_gaps = alternatives(problem, cuts, may_fold)
        self._for_gaps: dict[Gaps, Job] = {}

    @property
    def is_small(self) -> bool:
        """Whether it is one short call of the driver with its `context`."""
        return len(self._tasks) == self._pieces == 1 and not (self._if_gaps or self._cuts.is_large)

    def _assemble(self, cuts: Cuts, entering: Entering) -> Program:
        problem, storages = self._problem, self._arrays.storages
        shape = problem.keys, problem.outers, problem.inners
        return assemble(self._operator, storages, cuts, shape, problem.reach, entering)

    @functools.cached_property
    def _sample(self) -> Probe:
        return Probe.throughout(self._problem.storage, self._arrays.shape)

    def _job_for(self, gaps: Gaps) -> "Job":
        if gaps not in self._for_gaps:
            problem = self._if_gaps[gaps]
            self._for_gaps[gaps] = Job(self._operator, problem, self._arrays, self._carried)
        return self._for_gaps[gaps]

    @functools.cached_property
    def _repair(self) -> Program:
        """The program that does a piece again, from a state that is given."""
        return self._assemble(self._cuts._replace(fold=1, warm_up=0), Entering.OWN)

    @functools.cached_property
    def _first_pass(self) -> Program:
        return self._assemble(self._cuts, Entering.NOTHING)

    def _drive(self, tasks: range, arguments: tuple[Array | None, ...]) -> None:
        (_, rows, _), out_rows, _ = self._arrays
        if len(self._tasks) == self._pieces == 1:
            driver().call(None, arguments, rows, out_rows)
        else:
            crew().run(tasks, self._cuts.is_large, arguments, rows, out_rows)

    def run(
        self,
        arrays: tuple[Array, ...],
        bounds: Bounds = (None, None),
        ticks: Array | None = None,
        state: Array | None = None,
    ) -> Array | None:
        """Given a `state`, this returns the next.

        `arrays` are the inputs, then the outputs. Only their addresses count, not their shapes.
        """
        if self._if_gaps and (gaps := self._sample.gaps(arrays[0])) in self._if_gaps:
            return self._job_for(gaps).run(arrays, bounds, ticks, state)
        if not self._is_cut and state is None:
            plain = bounds[0] is ticks is None
            context = self.context if plain else Context(*self.context[:2], *bounds, None, ticks)
            self._drive(self._tasks, context + arrays)
            return None

        boundaries = np.empty((self._pieces + self._cuts.fold, 2, self._size))
        entering = self._operator.initial if state is None else np.ascontiguousarray(state)
        context = Context(self._program.code, entering, *bounds, boundaries, ticks)
        if self._problem.two_passes:
            context = context._replace(entering=self._reduce(context, boundaries, arrays))
        self._drive(self._tasks, context + arrays)
        if self._is_cut and not self._problem.two_passes:
            self._mend(context, boundaries, arrays)
        if self._repeats:
            self._repeats.mend(arrays)
        return None if state is None else boundaries[self._pieces - 1, 1].reshape(state.shape)

    def _reduce(self, context: Context, boundaries: Array, arrays: tuple[Array, ...]) -> Array:
        """The state that each piece enters with, from a pass that writes no results."""
        alone = context._replace(code=self._first_pass.code, entering=self._operator.initial)
        self._drive(self._tasks[: -self._batches], alone + arrays)
        own = boundaries[: self._pieces, 1].reshape(self._pieces, -1, self._problem.series)
        return entering_states(self._operator, context.entering, own)

    def _mend(self, context: Context, boundaries: Array, arrays: tuple[Array, ...]) -> None:
        """Make each piece go on from the one before."""

        def redo(piece: int) -> None:
            again = context._replace(code=self._repair.code, entering=boundaries[piece - 1, 1])
            self._drive(range(piece * self._batches, (piece + 1) * self._batches), again + arrays)

        # A spike, an infinity or a long gap outlives a warm-up.
        piece, first_wrong = 0, guess_checker().call
        while piece := first_wrong(boundaries, self._size, piece + 1, self._pieces):
            redo(piece)
        if self._carried and self._cuts.fold > 1:  # the last piece ran on past the end
            redo(self._pieces - 1)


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
        cost=plan.cost_of(operator, plain[0], inners),
        wish=operator.wish,
        timed=timed is not None,
        padded_keys=padded_keys,
        bounded=not operator.durations,
    )
    if operator.reduces and plan.should_take_two_passes(problem):
        problem = problem._replace(forgets=0, two_passes=True)
    return Job(operator, problem, Arrays((outers, rows, inners), out_rows, plain), carried)
