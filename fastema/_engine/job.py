"""A planned call of the driver: shares out the tasks, and mends wrong guesses at a state."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastema._data.arrays import Array
from fastema._describe.operators import Operator
from fastema._describe.stages import Wish
from fastema._engine import plan, tuning
from fastema._engine.blocks import Context, Entering
from fastema._engine.boundaries import guess_checker, repeater
from fastema._engine.crew import crew
from fastema._engine.driver import driver
from fastema._engine.gaps import Gaps, Probe
from fastema._engine.plan import Cuts, Problem, Storage
from fastema._engine.prefix import entering_states
from fastema._engine.program import Program, assemble

Bounds = tuple[Array | None, Array | None]  # of the keys in the inputs and outputs; None for one


class Arrays(NamedTuple):
    """All that a job knows of its arrays."""

    shape: tuple[int, int, int]  # of the inputs: (outer, rows, inner)
    out_rows: int
    storages: tuple[Storage, ...]  # of the inputs, then the outputs


def _with_gaps(problem: Problem, cuts: Cuts, may_fold: bool) -> dict[Gaps, Problem]:
    """The problems to solve in place of this one, by the gaps that the data has."""
    if problem.storage.dtype.kind != "f" or problem.values < tuning.FOLDED_ROWS:
        return {}
    along = problem._replace(wish=Wish.ANY, folded=False)
    if problem.wish is Wish.ACROSS_WITHOUT_GAPS and (cuts.stacked or problem.folded):
        return {Gaps.MANY: along}
    if problem.wish is Wish.ACROSS_IF_LONG and problem.folded and problem.forgets:
        return {
            Gaps.LONG: along
        }  # one piece in the gap would keep all eight off their steady steps
    if problem.wish is not Wish.ACROSS_ON_GAPS or cuts.across:
        return {}
    if plan.should_stack(stacked := problem._replace(wish=Wish.ACROSS)):
        return {Gaps.MANY: stacked}
    return {Gaps.MANY: problem._replace(folded=True)} if may_fold else {}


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
        self._if_gaps = _with_gaps(problem, cuts, may_fold)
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
            self._for_gaps[gaps] = Job(
                self._operator, self._if_gaps[gaps], self._arrays, self._carried
            )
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
        if not self._is_cut and bounds[0] is ticks is state is None:
            self._drive(self._tasks, self.context + arrays)
            return None

        boundaries = np.empty((self._pieces + self._cuts.fold, 2, self._size))
        entering = self._operator.initial if state is None else np.ascontiguousarray(state)
        context = Context(self._program.code, entering, *bounds, boundaries, ticks)
        if self._problem.two_passes:
            context = context._replace(entering=self._reduce(context, boundaries, arrays))
        self._drive(self._tasks, context + arrays)
        if self._is_cut and not self._problem.two_passes:
            self._mend(context, boundaries, arrays)
        if self._is_cut and self._at_cuts and self._at_cuts.missing(arrays[0])[0]:
            self._repeat_over_cuts(arrays)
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

    @functools.cached_property
    def _shown(self) -> tuple[range, int]:
        """The rows of `x` from the last before a cut on, if they have results; and where those go.

        Row r's result goes to row r - shift of the outputs.
        """
        (_, rows, _), out_rows, _ = self._arrays
        lag, piece, recent = self._operator.lag, self._cuts.piece, rows - out_rows
        shift = recent - lag
        begin = max(recent - max(lag, 0), 0)  # the first row that was computed
        dropped = max(shift - begin, 0) // piece  # whole pieces that a negative lag does not show
        return range(begin + (dropped + 1) * piece - 1, rows - max(lag, 0)), shift

    @functools.cached_property
    def _at_cuts(self) -> Probe | None:
        """The first row of each later piece, if a missing one must repeat a result exactly."""
        (outers, _, inners), storage = self._arrays.shape, self._problem.storage
        if not self._operator.repeats or storage.dtype.kind != "f":
            return None
        cuts = self._shown[0][1 :: self._cuts.piece]
        return Probe(storage, np.ix_(range(outers), cuts, range(inners)))

    def _repeat_over_cuts(self, arrays: tuple[Array, ...]) -> None:
        (outers, _, inners), out_rows, storages = self._arrays
        rows, shift = self._shown
        x = as_strided(arrays[0], self._arrays.shape, storages[0].strides)[
            :, rows.start : rows.stop
        ]
        for k in range(self._operator.inputs, len(arrays)):
            out = as_strided(arrays[k], (outers, out_rows, inners), storages[k].strides)
            repeater(x.dtype, out.dtype).call(x, out[:, rows.start - shift :], self._cuts.piece)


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
