"""The Dask tasks that compute one run of chunks along the time axis."""

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from dask.task_spec import List, Task, TaskRef

from fastema._interfaces.dask import steps
from fastema._interfaces.dask.steps import HEAD, TAIL, Call
from fastema._interfaces.dask.table import Table

# A chain of tasks, however small, waits for the scheduler at each link, and meanwhile chunks pile
# up in memory. So a scan has one link for this many chunks, and each task redoes the steps since.
_STRIDE = 8

Key = tuple[str | int, ...]
References: TypeAlias = Sequence[TaskRef | Task | None]  # to a task's result for each chunk
Step: TypeAlias = Callable[..., tuple[Table, object]]


class Graph:
    """Tasks under one name."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.tasks: dict[Key, Task] = {}

    def _add(self, step: str, key: Key, function: Callable[..., object], *args: object) -> TaskRef:
        """Add the task for `key`, or for a named step towards it."""
        key = (f"{step}-{self.name}", *key[1:]) if step else key
        self.tasks[key] = Task(key, steps.alone, function, *args)
        return self.tasks[key].ref()

    def add_run(
        self, call: Call, keys: list[Key], chunks: list[List], spans: Sequence[range] = ()
    ) -> None:
        """Add the tasks that compute each chunk under its key.

        `spans` holds, for each chunk, all the chunks whose rows its results read, if that is known.
        """
        operators, nothing = call.request.samples, [None] * len(keys)
        tails, heads = (
            self._edges(call, side, keys, chunks, spans)
            if steps.reach_of(operators, side) != (0, 0, None)
            else nothing
            for side in (TAIL, HEAD)
        )
        states = [self._states(call, k, keys, chunks, tails) for k in range(len(operators))]
        for key, *arguments in zip(keys, chunks, tails, heads, *states, strict=True):
            self._add("", key, steps.finish, call, *arguments)

    def _edges(
        self, call: Call, side: str, keys: list[Key], chunks: list[List], spans: Sequence[range]
    ) -> References:
        """For each chunk, the tail of all rows before it or the head of all after."""
        own = [
            self._add(side, k, steps.edge, call, c, side) for k, c in zip(keys, chunks, strict=True)
        ]
        if not spans:
            way = slice(None, None, 1 if side == TAIL else -1)
            return self._scan(f"all-{side}", steps.pass_edge, keys[way], own[way], _STRIDE)[way]
        edges = []
        for k, (key, span) in enumerate(zip(keys, spans, strict=True)):
            others = own[span.start : k] if side == TAIL else own[span.stop - 1 : k : -1]
            edges.append(self._add(f"all-{side}", key, steps.joined_edges, *others))
        return edges

    def _states(
        self, call: Call, member: int, keys: list[Key], chunks: list[List], tails: References
    ) -> References:
        """For each chunk, the state of one of the request's operators before it."""
        values: References = [None] * len(keys)
        for number, scan in enumerate(steps.scans_of(call.request.samples[member])):
            name = f"{member}.{number}"
            summaries = [
                self._add(
                    f"summary{name}", key, steps.summarise, call, chunk, member, number, *before
                )
                for key, chunk, *before in zip(keys, chunks, tails, values, strict=True)
            ]
            stride = 1 if scan is steps.IN_TURN else _STRIDE
            values = self._scan(f"scan{name}", steps.pass_value, keys, summaries, stride)
        return values

    def _scan(
        self, name: str, step: Step, keys: list[Key], own: list[TaskRef], stride: int
    ) -> list[Task]:
        """Each chunk's result from `table, result = step(table, own)`, done in turn."""
        pairs: list[TaskRef] = []
        for k, key in enumerate(keys):
            first = k - k % stride
            table = Task(None, operator.getitem, pairs[first - 1], 0) if first else None
            last = k % stride == stride - 1
            pairs.append(self._add(name, key, _fold, step, table, last, *own[first : k + 1]))
        return [Task(None, operator.getitem, pair, 1) for pair in pairs]


def _fold(
    step: Step, table: Table | None, linked: bool, *summaries: object
) -> tuple[Table | None, object]:
    table, result = table or Table(), None
    for summary in summaries:
        table, result = step(table, summary)
    return table if linked else None, result
