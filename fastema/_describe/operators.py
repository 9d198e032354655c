"""An operator with its arguments settled: stages in order, and what they need between them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastema._data.arrays import Array
from fastema._describe.stages import Node, Signal, Wish

Source = tuple[Node | None, int]  # of a signal: a node's output, or an input

# In a fused loop with lanes along, each scan waits for the one before. From this depth a
# transposition is quicker ("tema"), and beyond it so are separate loops ("t3").
DEEP = 3


class Margin(NamedTuple):
    """The rows that are needed on either side of those that get results."""

    before: int = 0
    after: int = 0

    def __or__(self, other: "Margin") -> "Margin":
        return Margin(max(self.before, other.before), max(self.after, other.after))


class Reach(NamedTuple):
    """The rows of a key, on one side of a cut, that results on the other side read."""

    rows: int
    lagged: int  # next to the cut: rows whose results fall on the other side
    ticks: float | None  # beyond those, if the window is a duration

    @property
    def total(self) -> int:
        return self.rows + self.lagged

    @classmethod
    def of_all(cls, reaches: "list[Reach]") -> "Reach":
        rows, lagged, ticks = zip(*reaches, strict=True)
        return cls(max(rows), max(lagged), None if None in ticks else max(ticks))


class Scan(NamedTuple):
    """A way to find a value for each series at every cut, with the heavy work done in parallel.

    Values have the shape (fields, keys, series). The last of an operator's scans finds its state.
    Any before that start from zeros, and help the next.

    `summarise(operator, rows, carry, earlier)` gets a chunk's rows, a carry with the recent rows
    before them and the initial state, and the previous scan's value at the chunk's start.
    `advance(value, summary)` turns the value at the chunk's start into that at its end.
    """

    summarise: Callable[..., object]
    advance: Callable[..., Array]
    fields: int | None = None  # None for the state's


def _in_order(signals: tuple[Signal, ...], done: set[Node]) -> Iterator[Node]:
    for signal in signals:
        if signal.node is not None and signal.node not in done:
            done.add(signal.node)
            yield from _in_order(signal.node.inputs, done)
            yield signal.node


@dataclass(frozen=True, eq=False)
class Operator:
    """All that the engine and the interfaces know about an operator."""

    inputs: int
    outputs: tuple[Signal, ...]
    lag: int = 0
    skips_gaps: bool = False  # whether its windows count only the rows where `x` is present
    names: tuple[str, ...] = ()  # of its outputs, if they are a `Stack`
    fused: bool = False  # whether its stages' steady steps are to run as one loop

    def __post_init__(self) -> None:
        for node in self.nodes:
            looked_at = self.margins(0)[node, 0] != Margin()
            if looked_at and (node.stage.state or node.stage.duration):
                raise TypeError(f"a window cannot read the results of {node.stage}")
            if node.stage.duration and any(x.node or x.delay for x in node.inputs):
                raise TypeError(f"{node.stage} is over a duration, so it can read only inputs")

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Each comes after those that it reads."""
        return tuple(_in_order(self.outputs, set()))

    def margins(self, slack: int) -> dict[Source, Margin]:
        """The margin of each signal, if each window starts `slack` rows early."""
        margins: dict[Source, Margin] = {(None, k): Margin() for k in range(self.inputs)}
        margins |= {(n, k): Margin() for n in self.nodes for k in range(n.stage.outputs)}

        def need(signal: Signal, before: int, after: int) -> None:
            # A node computes all its outputs at once.
            shared = range(signal.node.stage.outputs) if signal.node else [signal.index]
            for index in shared:
                margins[signal.node, index] |= Margin(before + signal.delay, after - signal.delay)

        for signal in self.outputs:
            need(signal, 0, 0)
        for node in reversed(self.nodes):
            (before, after), (back, ahead) = margins[node, 0], node.stage.reach(node.settings)
            for signal in node.inputs:
                need(signal, before + back + slack * (back > 0), after + max(ahead, 0))
        return margins

    @cached_property
    def reach(self) -> Margin:
        """The rows of the inputs that a result reads, but for the lag."""
        margins = [self.margins(0)[None, k] for k in range(self.inputs)]
        return Margin(*map(max, zip(*margins, strict=True)))

    @cached_property
    def durations(self) -> list[tuple[float, float | None]]:
        return [n.stage.duration(n.settings) for n in self.nodes if n.stage.duration]

    @cached_property
    def history(self) -> Reach:
        """What it reads of the rows before a cut."""
        ticks = max((back for back, _ in self.durations), default=None)
        timed_state = any(node.stage.fades for node in self.nodes)
        return Reach(max(self.reach.before, timed_state), max(self.lag, 0), ticks)

    @cached_property
    def lookahead(self) -> Reach:
        """What it reads of the rows after a cut."""
        ticks = max((ahead for _, ahead in self.durations if ahead is not None), default=None)
        rows = max(self.reach.after - max(self.lag, 0), 0)  # under a lag, results wait for the rest
        return Reach(rows, max(-self.lag, 0), ticks)

    @cached_property
    def stateful(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.stage.state)

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """The names of the fields of its state, such as "mean", or "ema2.mean" among several."""
        if len(self.stateful) == 1:
            return self.stateful[0].stage.fields
        stages = [node.stage for node in self.stateful]
        prefixes = [f"{s.name}{stages[: k + 1].count(s)}" for k, s in enumerate(stages)]
        pairs = zip(prefixes, stages, strict=True)
        return tuple(f"{prefix}.{field}" for prefix, stage in pairs for field in stage.fields)

    @cached_property
    def initial(self) -> Array:
        """The state before the first row."""
        parts = [n.stage.initial(n.settings) for n in self.stateful if n.stage.initial]
        return np.array([value for part in parts for value in part], np.float64)

    def initial_state(self, keys: int, series: int, starts: Array | None = None) -> Array:
        """That state as (fields, keys, series), with each series' own start value if given."""
        state = np.empty((len(self.fields), keys, series))
        state[...] = self.initial[:, None, None]
        if starts is not None:
            stages = [node.stage for node in self.stateful]
            state[[field in s.started for s in stages for field in s.fields]] = starts.ravel()
        return state

    @cached_property
    def cost(self) -> int:
        return max(sum(node.stage.cost(node.settings) for node in self.nodes), 1)

    @cached_property
    def forgets(self) -> float:
        """The rows after which it has usually forgotten its state.

        Stages in a row forget side by side, so each further one adds only a little.
        """
        *others, longest = sorted([0, *(n.stage.forgets(n.settings) for n in self.stateful)])
        return longest + sum(others) / 8

    @cached_property
    def fades(self) -> float:
        """The ticks that it takes besides."""
        return sum(n.stage.fades(n.settings) for n in self.stateful if n.stage.fades)

    @cached_property
    def reduces(self) -> bool:
        """Whether its state after some rows can be found without that before them."""

        def alone(node: Node) -> bool:
            reduction, read = node.stage.reduction, _in_order(node.inputs, set())
            stateless = not any(other.stage.state for other in read)
            return stateless and reduction is not None and reduction.applies(node.settings)

        return bool(self.stateful) and all(map(alone, self.stateful))

    @cached_property
    def depth(self) -> int:
        """The cost of the longest chain of stages with a state, each of which reads the last."""
        depths: dict[Node | None, int] = {None: 0}
        for node in self.nodes:
            own = node.stage.cost(node.settings) if node.stage.state else 0
            depths[node] = own + max(depths[x.node] for x in node.inputs)
        return max(depths.values())

    @cached_property
    def wish(self) -> Wish:
        own = Wish.ACROSS_IF_LONG if self.fused and self.depth >= DEEP else Wish.ANY
        return max([own, *(node.stage.wish(node.settings) for node in self.nodes)])

    @cached_property
    def folds(self) -> bool:
        """Whether stretches of one series can be its lanes."""
        return self.lag >= 0 and not any(n.stage.sees_edges(n.settings) for n in self.nodes)

    @cached_property
    def repeats(self) -> bool:
        """Whether each output repeats its last result where `x` is missing."""
        nodes = [signal.node for signal in self.outputs]
        return all(n and n.stage.repeats(n.settings) and not n.inputs[0].node for n in nodes)

    @cached_property
    def only(self) -> Node | None:
        """Its node, if it is just one stage over its inputs."""
        plain = not any(x.delay for node in self.nodes for x in node.inputs + self.outputs)
        return self.nodes[0] if len(self.nodes) == 1 and plain else None

    def other_method(self, rows: int) -> Callable[[Array, Array], None] | None:
        return self.only.stage.instead(self.only.settings, rows) if self.only else None

    @cached_property
    def unlagged(self) -> "Operator":
        return replace(self, lag=0)

    @cached_property
    def lag_alone(self) -> "Operator":
        """The operator that only applies this one's lag."""
        return Operator(1, (Signal(None, 0, 0),), self.lag)
