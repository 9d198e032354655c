"""What the tasks do. Nothing here knows who schedules them.

Steps that read a chunk can all run at once. Those that join their small summaries run in order.
A chunk's *tail* is the rows that later results read, and its *head* those that earlier ones do.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from fastema import _threads
from fastema._containers import unwrap
from fastema._data.arrays import Array, Cube, result_dtype
from fastema._data.rows import Rows, as_matrix, from_matrix
from fastema._data.times import Clock, Times
from fastema._describe.definitions import Request
from fastema._describe.operators import Operator, Reach, Scan
from fastema._engine import carry as carries
from fastema._engine.carry import Carry
from fastema._engine.evaluate import arrange
from fastema._engine.execute import Batch, advance, execute
from fastema._interfaces.dask.table import Labels, Table

T = TypeVar("T")

TAIL, HEAD = "tail", "head"
_ONE_ROW = Reach(1, 0, None)

Chunk = list[object]  # x, by, times and the further inputs


def _unsorted(key: Hashable) -> ValueError:
    where = "" if key is None else f" for the key {key!r}"
    return ValueError(
        f"times must ascend in a Dask object, but they go back{where}; sort the rows by time first"
    )


def _require_alike(*times: Times | None) -> None:
    def kind(ticks: Array, clock: Clock) -> str:
        return f"ticks of {float(clock.seconds):g} s" if clock.seconds else str(ticks.dtype)

    kinds = sorted({kind(*part) for part in times if part})
    if len(kinds) > 1:
        raise TypeError(
            f"times must have the same dtype in all chunks, got {' and '.join(kinds)}; cast them "
            "with astype"
        )


@dataclass(frozen=True)
class Call:
    """A request, as it travels to the workers."""

    request: Request
    axis: int


class Part:
    """A chunk's rows, arranged by keys whose labels can be compared with another chunk's."""

    def __init__(self, call: Call, chunk: Chunk) -> None:
        x, by, times, *further = chunk
        others = dict(zip(call.request.definition.inputs[1:], further, strict=True))
        self.data = data = unwrap(x, call.axis, by, times, others, call.request.timed)
        inputs = [as_matrix(array, call.axis) for array in data.inputs]
        keys, request = data.by and data.by.trimmed(), data.aligned(call.request)
        self.x, self._starts = inputs[0], request.starts.values if request.starts else None
        self.labels: Labels = [None] if keys is None else keys.listed()
        order = arrange(request, len(self.x), keys, data.times)
        if order.late is not None:
            raise _unsorted(keys and self.labels[keys.codes[order.late]])
        self.clock = order.times and order.times.clock
        self.is_empty = not (self.x.size and self.labels)
        if not self.is_empty:
            self._cube = Cube.of(self.x, 0)
            self._batch = Batch.of(tuple(map(self._cube.view, inputs)), order)
            self.rows = self._batch.rows

    def fresh(self, operator: Operator) -> Carry:
        """The carry for its keys, if they are all new."""
        return Carry.fresh(operator, self.rows, self._starts)

    def results(
        self, operator: Operator, state: Array | None, tail: Rows | None, head: Rows | None
    ) -> list[Array]:
        """A matrix for each output."""
        x, dtype = self.x, result_dtype(self.x)
        if self.is_empty:
            return [np.full(x.shape, np.nan, dtype) for _ in operator.outputs]
        fresh = self.fresh(operator)
        carry = Carry(fresh.state if state is None else state, tail or fresh.recent)
        results = [self._cube.empty(x, dtype, 1)[..., 0] for _ in operator.outputs]
        execute(operator, self._batch, tuple(map(self._cube.view, results)), carry, head)
        return results


def alone(step: Callable[..., T], *arguments: object) -> T:
    """Dask already runs a task on each core."""
    with _threads.alone():
        return step(*arguments)


def reach_of(operators: tuple[Operator, ...], side: str) -> Reach:
    return Reach.of_all([op.history if side == TAIL else op.lookahead for op in operators])


class Edge(NamedTuple):
    """The tail or the head of some chunks."""

    labels: Labels
    rows: Rows
    far: Rows  # each key's row at the other end, to check the order of times
    side: str
    reach: Reach
    skips_gaps: bool

    def trimmed(self, rows: Rows) -> Rows:
        if self.side == TAIL:
            return carries.tail(rows, self.reach, self.skips_gaps)
        return carries.head(rows, self.reach)

    def beyond(self, others: Rows) -> Rows:
        """The edge of these chunks together with others that lie further from the cut."""
        _require_alike(others.times, self.rows.times)
        earlier, later = (others, self.far) if self.side == TAIL else (self.far, others)
        if (late := carries.first_late(earlier, later)) is not None:
            raise _unsorted(self.labels[late])
        earlier, later = (others, self.rows) if self.side == TAIL else (self.rows, others)
        return self.trimmed(earlier.followed_by(later))


def edge(call: Call, chunk: Chunk, side: str) -> Edge | None:
    part = Part(call, chunk)
    if part.is_empty:
        return None
    operators, rows = call.request.operators(part.clock), part.rows
    far = carries.head(rows, _ONE_ROW) if side == TAIL else carries.tail(rows, _ONE_ROW)
    whole = Edge(part.labels, rows, far, side, reach_of(operators, side), operators[0].skips_gaps)
    return whole._replace(rows=whole.trimmed(rows))


def joined_edges(*edges: Edge | None) -> Rows | None:
    """The edge of several chunks that have no keys, the farthest first."""
    rows = None
    for one in filter(None, edges):
        rows = one.rows if rows is None else one.beyond(rows)
    return rows


def pass_edge(table: Table, own: Edge | None) -> tuple[Table, Rows | None]:
    """Take a chunk's edge into the table of all keys'. Also return its own keys' edge before."""
    if own is None:
        return table, None
    state = np.empty((0, len(own.labels), own.rows.series))
    if table.levels:
        _require_alike(table.levels[-1].carry.recent.times, own.rows.times)
    before = table.get(own.labels, Carry.of(state, own.rows)).recent
    return table.updated(own.labels, Carry(state, own.beyond(before))), before


def _keep_rows(operator: Operator, rows: Rows, carry: Carry, earlier: None) -> object:
    return operator, rows, carry.recent


def _run_rows(state: Array, summary: tuple[Operator, Rows, Rows]) -> Array:
    operator, rows, recent = summary
    return advance(operator, rows, Carry(state, recent))


IN_TURN = Scan(_keep_rows, _run_rows)  # right for any operator, but each chunk waits for the last


def scans_of(operator: Operator) -> tuple[Scan, ...]:
    if not operator.stateful:
        return ()
    return (operator.only and operator.only.stage.scans) or (IN_TURN,)


class Summary(NamedTuple):
    labels: Labels
    fresh: Carry  # the scan's value for keys that are new
    active: Array  # the keys that the chunk moves on
    content: object
    advance: Callable[..., Array]


def _due(lag: int, rows: Rows, recent: Rows) -> tuple[Rows, Rows, Array]:
    """The rows that a chunk takes into the state, those before them, and the keys that have any.

    Under a lag the state is that many rows behind.
    """
    if lag <= 0:
        return rows, recent, np.arange(rows.keys)
    both = recent.followed_by(rows)
    first = both.bounds[:-1]
    start, stop = (recent.lengths - lag).clip(0), (both.lengths - lag).clip(0)
    active = np.flatnonzero(stop > start)
    first, start, stop = first[active], start[active], stop[active]
    return both.cut(first + start, stop - start), both.cut(first, start), active


def summarise(
    call: Call, chunk: Chunk, member: int, number: int, tail: Rows | None, earlier: Array | None
) -> Summary | None:
    """A chunk's summary for one scan of one operator."""
    part = Part(call, chunk)
    if part.is_empty:
        return None
    operator = call.request.operators(part.clock)[member]
    scan, fresh = scans_of(operator)[number], part.fresh(operator)
    rows, recent, active = _due(operator.lag, part.rows, tail or fresh.recent)
    content = None
    if len(active):
        carry = Carry(fresh.state[:, active], recent)
        before = None if earlier is None else earlier[:, active]
        content = scan.summarise(operator.unlagged, rows, carry, before)
    if scan.fields is not None:
        fresh = Carry(np.zeros((scan.fields, *fresh.state.shape[1:])), fresh.recent)
    return Summary(part.labels, fresh, active, content, scan.advance)


def pass_value(table: Table, summary: Summary | None) -> tuple[Table, Array | None]:
    """Move a scan's values past a chunk. Also return those of its own keys before."""
    if summary is None:
        return table, None
    before, nothing = table.get(summary.labels, summary.fresh)
    after = before.copy()
    if len(summary.active):
        after[:, summary.active] = summary.advance(before[:, summary.active], summary.content)
    return table.updated(summary.labels, Carry(after, nothing)), before


def finish(
    call: Call, chunk: Chunk, tail: Rows | None, head: Rows | None, *states: Array
) -> object:
    """A chunk's results, given the rows around it and each operator's state before it."""
    part, request = Part(call, chunk), call.request
    rows = len(part.x) + sum(int(others.bounds[-1]) for others in (tail, head) if others)
    results = []
    for operator, state in zip(request.operators(part.clock, rows), states, strict=True):
        results += part.results(operator, state, tail, head)
    matrix = np.moveaxis(np.array(results), 0, -1) if request.last_axis else results[0]
    return part.data.wrap(from_matrix(matrix, part.data.values.shape, call.axis), request)
