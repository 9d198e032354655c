"""The Dask tasks that average one run of chunks along the time axis."""

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from dask.task_spec import List, Task

from fastema._chunks import exponential, windows
from fastema._chunks.rows import Rows
from fastema._containers import unwrap
from fastema._engine import threads
from fastema._engine.average import Array, Average, Clock, Request
from fastema._engine.times import is_duration
from fastema._kernels.period import AHEAD

# A chain of tasks, however small, waits for the scheduler at each link, and meanwhile chunks pile
# up in memory. So a scan has one link for this many chunks, and each task redoes the steps since.
_STRIDE = 8

Chunk = tuple[Any, Any, Any]  # x, by and times, as the arguments of a task


@dataclass(frozen=True)
class Job:
    """A request, as it travels to the workers."""

    request: Request
    axis: int

    @classmethod
    def of(cls, request: Request, axis: int) -> "Job":
        members = tuple(map(inspect.unwrap, request.members))  # a cache cannot be pickled
        return cls(replace(request, members=members), axis)

    def samples(self) -> Sequence[Average]:
        """The averages, on any clock that suits them if they need one."""
        request = self.request
        clock = Clock(Fraction(1) if is_duration(request.values[0]) else None, True)
        return [member(clock) for member in request.members] if request.timed else request.members

    def summarise(self, step: Callable[..., Any], x: Any, by: Any, times: Any, *args: Any) -> Any:
        """Run a step on a chunk."""
        return self._run(step, x, by, times, *args)[1]

    def finish(self, step: Callable[..., Array], x: Any, by: Any, times: Any, *args: Any) -> Any:
        """Run the last step on a chunk, and put its results in the chunk's kind of container."""
        data, results = self._run(step, x, by, times, *args)
        shape = np.moveaxis(data.values, self.axis, 0).shape + results.shape[2:]
        return data.wrap(np.moveaxis(results.reshape(shape), 0, self.axis), self.request)

    def _run(self, step: Callable[..., Any], x: Any, by: Any, times: Any, *args: Any) -> Any:
        with threads.alone():  # Dask already runs a task on each core
            data = unwrap(x, self.axis, by, times, None, self.request.timed)
            request = data.aligned(self.request)
            if request.init is not None:
                request = replace(request, init=request.init.ravel())
            rows = Rows.of(data.values, self.axis, data.by, data.times)
            return data, step(request, rows, *args)


class Graph:
    """Tasks under one name. The results of chunk i of a run have the key `keys[i]`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.tasks: dict[Any, Task] = {}

    def add(self, key: Any, function: Callable[..., Any], *args: Any, step: str = "") -> Any:
        """Add the task for `key`, or for a step towards it, and return a reference."""
        key = (f"{step}-{self.name}", *key[1:]) if step else key
        self.tasks[key] = Task(key, function, *args)
        return self.tasks[key].ref()

    def average(
        self, job: Job, keys: list[Any], chunks: list[Chunk], sizes: Sequence[float] = ()
    ) -> None:
        """Add the tasks for a run of chunks. `sizes` are their rows, where those are known."""
        samples = job.samples()
        if samples[0].fresh:
            self._exponential(job, keys, chunks)
            return
        if job.request.timed or chunks[0][1] is not None or math.isnan(sum(sizes)):
            sizes = ()  # any chunk may be in reach
        tails, heads = self._edges(job, windows.TAIL, keys, chunks, sizes), [None] * len(keys)
        if any(a.settings.end == AHEAD if job.request.timed else a.ahead for a in samples):
            heads = self._edges(job, windows.HEAD, keys[::-1], chunks[::-1], sizes[::-1])[::-1]
        for key, chunk, tail, head in zip(keys, chunks, tails, heads, strict=True):
            self.add(key, job.finish, windows.finish, *chunk, tail, head)

    def _edges(
        self, job: Job, side: str, keys: list[Any], chunks: list[Chunk], sizes: Sequence[float]
    ) -> list[Any]:
        """For each chunk, the edge of all those that come before it in the list."""
        own: list[Any] = []
        edges: list[Any] = [None]
        first, rows = 0, 0.0  # the farthest chunk in reach, and the rows from there on
        for k, (key, chunk) in enumerate(zip(keys[:-1], chunks[:-1], strict=True)):
            own.append(self.add(key, job.summarise, windows.edge, *chunk, side, step=side))
            if sizes:
                rows += sizes[k]
                while first < k and rows - sizes[first] >= windows.reach(job.request, side):
                    first, rows = first + 1, rows - sizes[first]
                parts = own[first:]
            else:
                first = k - k % _STRIDE
                parts = [edges[first], *own[first:]] if first else own[:]
            if len(parts) > 1:
                parts = [
                    self.add(key, windows.extend, job.request, side, *parts, step=f"all-{side}")
                ]
            edges.append(parts[0])
        return edges

    def _exponential(self, job: Job, keys: list[Any], chunks: list[Chunk]) -> None:
        runs = list(zip(keys, chunks, strict=True))
        counted = [
            (self.add(key, job.summarise, exponential.survey, *chunk, step="survey"),)
            for key, chunk in runs
        ]
        pasts = self._scan(exponential.tally, keys, counted)
        responses = [
            (past, self.add(key, job.summarise, exponential.respond, *chunk, past, step="respond"))
            for (key, chunk), past in zip(runs, pasts, strict=True)
        ]
        states = self._scan(exponential.advance, keys, responses)
        for (key, chunk), state in zip(runs, states, strict=True):
            self.add(key, job.finish, exponential.finish, *chunk, state)

    def _scan(self, step: Any, keys: list[Any], arguments: list[tuple[Any, ...]]) -> list[Task]:
        """Each chunk's result from `carried, result = step(carried, *arguments)`, done in turn."""
        pairs: list[Any] = []
        for k, key in enumerate(keys):
            first = k - k % _STRIDE
            carried = _part(pairs[first - 1], 0) if first else None
            since = (List(*args) for args in arguments[first : k + 1])
            pairs.append(self.add(key, _fold, step, carried, *since, step=step.__name__))
        return [_part(pair, 1) for pair in pairs]


def _fold(step: Any, carried: Any, *arguments: list[Any]) -> tuple[Any, Any]:
    for args in arguments:
        carried, result = step(carried, *args)
    return carried, result


def _part(pair: Any, index: int) -> Task:
    return Task(None, operator.getitem, pair, index)
