"""Stages, the parts that operators are made of, and the signals that flow between them.

An operator is a function from signals to signals. Python calls it with placeholders, and so learns
which stages to run. Numba compiles the same function with arrays for signals (see `eager`).
"""

import enum
import functools
import inspect
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from fastema._data.arrays import Array
from fastema._jit.compile import inline
from fastema._simd.vectors import Mask, Vector, everywhere
from fastema._simd.views import (
    Vectors,
    View,
    Views,
    common_rows,
    height,
    load_each,
    prefetch,
    store_each,
)

if TYPE_CHECKING:
    from fastema._describe.operators import Scan

P = TypeVar("P")
S = TypeVar("S")

SCRATCH_MARGIN = 48  # rows beyond a stage's reach, for whole vectors at both ends

Steady = tuple[Vectors, Vectors, Mask]  # results, the next state, and the lanes where that is right


class Block(NamedTuple):
    """What a kernel works on. It writes rows `start` to `stop` of its outputs."""

    start: int
    stop: int
    scratch: int  # an address, for `push` and `pull`
    room: int  # the rows of reach that the scratch space is for
    bounds: int  # the address of the bounds of its key and the next ones, for the engine's use
    times: View  # the ticks' bits, for a stage that declares `duration` or `fades`
    inputs: Views
    outputs: Views


@dataclass(frozen=True, eq=False)
class Signal:
    """A series that is yet to be computed: an input, or an output of a stage."""

    node: "Node | None"  # None for an input
    index: int  # among the inputs, or the node's outputs
    rows: int  # no series will be longer
    delay: int = 0

    def __len__(self) -> int:
        return self.rows

    if TYPE_CHECKING:  # a stage with several outputs returns a tuple in its place

        def __iter__(self) -> Iterator["Signal"]: ...


def earlier(x: Signal, rows: int) -> Signal:
    """Each row has the value from `rows` rows before it. It costs nothing."""
    return replace(x, delay=x.delay + rows)


class Wish(enum.IntEnum):
    """Where a stage wants its lanes. Among several stages, the greatest wish counts."""

    ANY = enum.auto()
    ACROSS_ON_SOME_GAPS = enum.auto()  # as the next, unless nearly all values are missing
    ACROSS_ON_GAPS = enum.auto()  # missing values slow it much less with lanes across
    ACROSS_WITHOUT_GAPS = enum.auto()  # a long series is a little quicker so, but along skips gaps
    ACROSS_IF_LONG = enum.auto()  # it is quicker so either way
    ACROSS = enum.auto()  # that is always worth a transposition
    NOT_ACROSS = enum.auto()  # it cannot run so


class Reduction(NamedTuple):
    """For a state that never forgets, so that threads can start in the middle of a series."""

    kernel: Callable[..., object]  # a stage's kernel that writes nothing, and so is quicker
    merge: Callable[[Vectors, Vectors], Vectors]  # the state before some rows, and theirs alone
    applies: Callable[..., bool] = lambda _: True  # to these settings


def never_across(p: object) -> Wish:
    return Wish.NOT_ACROSS


@inline
def _no_reach(p: object) -> tuple[int, int]:
    return 0, 0


@dataclass(frozen=True, eq=False)
class Stage(Generic[S]):
    """A kernel, and all that the engine must know about it. Functions take the kernel's settings.

    A kernel is `kernel(p, block)`, or `kernel(p, state, block) -> state` if it has a state. Its
    annotations name the settings and the state: a number or a named tuple of numbers and arrays,
    and a named tuple of vectors. Call a stage as `stage(p, *signals)`.
    """

    kernel: Callable[..., object]
    name: str  # unique, since it keys the compile cache; a state is saved under it
    settings: type | None  # None if the stage is called with signals alone
    state: type | None = None
    inputs: int = 1
    outputs: int = 1

    # With no state: a kernel for some settings, and the test for those, which is
    # `applies(p, the rows in a vector)`. Only the kernel that a call needs is compiled.
    special: tuple[Callable[[S, int], bool], Callable[..., object]] | None = None

    # What it reads. `reach` and `initial` must be callable from kernels.
    reach: Callable[[S], tuple[int, int]] = _no_reach  # rows before and after a result's own
    duration: Callable[[S], tuple[float, float | None]] | None = None  # the same in ticks
    scratch: int = 0  # vectors of scratch space for each vector of its reach
    sees_edges: Callable[[S], bool] = lambda _: (
        False
    )  # tells rows outside the data from missing ones

    # Its lanes.
    along: bool = True  # if not, one series has a single lane, and so has each in a stream
    across: Callable[..., object] | None = None  # the kernel for lanes across, if that is another
    wish: Callable[[S], Wish] = lambda _: Wish.ANY

    # For a stream, if `kernel` would read its whole reach for each row: `online(p, memo, block)`.
    # It goes on from the last row, with its scratch space and the words at `memo` as it left them.
    # Those are its window's `low` and `high` row, one more, and `scratch` vectors; it starts with
    # the three equal.
    online: Callable[[S, int, Block], None] | None = None

    one_row: Callable[..., object] | None = None  # for a stream: a shorter `kernel`, with a state

    # For fusion with its neighbours: `steady(p, state, values) -> Steady`, the step on a vector
    # with no missing input. Where it is right, it must stay so while its state stays finite.
    steady: Callable[[S, Vectors, Vectors], Steady] | None = None

    # Its state.
    initial: Callable[[S], tuple[float, ...]] | None = None
    started: tuple[str, ...] = ()  # the fields that take a series' own start value
    repeats: Callable[[S], bool] = lambda _: False  # the last result, where input 0 is missing
    scans: "tuple[Scan, ...]" = ()  # a way to find the state after a chunk without waiting
    reduction: Reduction | None = None

    # Hints for speed, which change no result beyond rounding.
    cost: Callable[[S], int] = lambda _: 1  # of a row, against a plain pass over memory
    forgets: Callable[[S], float] = lambda _: 0  # rows after which its state no longer matters
    fades: Callable[[S], float] | None = None  # and ticks. It then reads the last row's time
    memory_bound: bool = False  # then it pays to compile it for more dtypes than float64
    # For this many rows with no keys: another method, as a function of `x` and `out`, or None.
    instead: Callable[[S, int], Callable[[Array, Array], None] | None] = lambda *_: None

    def __post_init__(self) -> None:
        STAGES.append(self)

    def __call__(self, *arguments: object) -> Signal:
        """The stage's output. If it has several, this is a tuple of them."""
        settings, inputs = (arguments[0], arguments[1:]) if self.settings else (0.0, arguments)
        node = Node(self, settings, typing.cast(tuple[Signal, ...], inputs))
        outputs = tuple(Signal(node, k, len(node.inputs[0])) for k in range(self.outputs))
        return outputs[0] if self.outputs == 1 else outputs  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"Stage({self.name})"

    @property
    def fields(self) -> tuple[str, ...]:
        return getattr(self.state, "_fields", ())

    @functools.cached_property
    def ours(self) -> bool:
        """Whether its source is in this package, which is all that the compile cache watches."""
        return self.kernel.__module__.startswith("fastema.")


STAGES: list[Stage] = []


@dataclass(frozen=True, eq=False)
class Node:
    """One use of a stage."""

    stage: Stage
    settings: object
    inputs: tuple[Signal, ...]


def stage(name: str, **needs: object) -> Callable[[Callable[..., object]], Stage]:
    """Make a kernel a `Stage` with these attributes."""

    def describe(kernel: Callable[..., object]) -> Stage:
        hints = inspect.get_annotations(kernel)
        given = {"settings": hints["p"], "state": hints.get("state"), **needs}
        return Stage(inline(kernel), name, **given)

    return describe


def each_vector(step: Callable[[P, S, Block, int, bool], S]) -> Callable[[P, S, Block], S]:
    """Make the loop `state = step(p, state, block, row, checked)` over a block's vectors.

    `checked` is a constant, which is False for vectors that lie inside the block and all views.
    """

    @inline
    def loop(p: P, state: S, block: Block) -> S:
        row, rows = block.start, height(block.outputs[0])
        (first, end), (out_first, out_end) = common_rows(block.inputs), common_rows(block.outputs)
        first, end = max(first, out_first), min(end, out_end, block.stop)
        while row < block.stop:
            while first <= row <= end - rows:
                prefetch(block.inputs, row)
                prefetch(block.outputs, row)
                state, row = step(p, state, block, row, False), row + rows
            if row < block.stop:
                state, row = step(p, state, block, row, True), row + rows
        return state

    return loop


def stepwise(name: str, **needs: object) -> Callable[[Callable[..., object]], Stage]:
    """Make a `Stage` with a state from the step of `each_vector`."""

    def describe(step: Callable[..., object]) -> Stage:
        hints, loop = inspect.get_annotations(step), each_vector(inline(step))
        loop.__module__ = step.__module__
        return Stage(loop, name, hints["p"], hints["state"], **needs)  # type: ignore[arg-type]

    return describe


def pointwise(function: Callable[..., Vector | Vectors], **needs: object) -> Stage:
    """Make a stage of a function of one row: of vectors, which may follow its settings."""
    *hints, result = inspect.get_annotations(function).values()
    outputs = len(typing.get_args(result)) or 1
    settings, formula = None if hints[0] is Vector else hints[0], inline(function)

    def plain(p: object, values: Vectors) -> Vector | Vectors:
        return formula(*values)

    def tuned(p: object, values: Vectors) -> Vector | Vectors:
        return formula(p, *values)

    apply = inline(tuned if settings else plain)
    results_of = inline(lambda p, values: (apply(p, values),)) if outputs == 1 else apply

    @inline
    def step(p: object, state: tuple[()], block: Block, row: int, checked: bool) -> tuple[()]:
        results = results_of(p, load_each(block.inputs, row, checked))
        store_each(block.outputs, row, results, checked)  # type: ignore[arg-type]
        return state

    needs["steady"] = inline(lambda p, state, xs: (results_of(p, xs), state, everywhere(xs[0])))
    loop = each_vector(step)

    def kernel(p: object, block: Block) -> None:
        loop(p, (), block)

    kernel.__module__ = function.__module__
    needs |= {"inputs": hints.count(Vector), "outputs": outputs, "cost": lambda _: 0}
    return stage(function.__name__, settings=settings, **needs)(kernel)
