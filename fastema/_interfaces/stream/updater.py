"""How a stream takes an update: through the gate if it can, else under its lock."""

import copy
import inspect
import math
import threading
from collections.abc import Callable, Iterable
from typing import ClassVar, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from fastema._data.arrays import FLOAT64, Array, result_dtype
from fastema._data.durations import is_duration, seconds_in
from fastema._data.order import check_length
from fastema._data.rows import as_matrix, from_matrix
from fastema._data.times import Clock, recounted, tick_on
from fastema._describe.definitions import Definition, Request
from fastema._describe.parameters import Choice
from fastema._engine.evaluate import require_times, starts_of
from fastema._interfaces.stream import updates
from fastema._interfaces.stream.keys import slots_of
from fastema._interfaces.stream.past import Past, advance, new_store, on_clock, shut
from fastema._online.store import Store

Container = TypeVar("Container")
Given = dict[str, object]  # arguments by name

_LATE = Choice(("raise", "skip"))


class _Turn:
    """What it takes to undo an update that went by way of the lock."""

    is_locked = False
    is_kept = True  # False for a peek
    before: tuple[Past | None, Callable[..., object], object, int]  # the stream's attributes
    store: Store | None = None
    logs: list[Array]
    token: int


class Updater:
    """The part of a stream that takes rows in."""

    _definition: ClassVar[Definition]
    _defaults: ClassVar[dict[str, object]]  # of the function's parameters that a stream lacks
    __signature__: ClassVar[inspect.Signature]

    def __init__(self, *args: object, **kwargs: object) -> None:
        bound, definition = self.__signature__.bind(*args, **kwargs), self._definition
        bound.apply_defaults()
        given = bound.arguments
        self._columns = {k: given.pop(k, None) for k in ("by", "times", *definition.inputs[1:])}
        _LATE.check("late", given["late"])
        self._axis, self._late = given.pop("axis"), given.pop("late")
        self._arguments = copy.deepcopy(given)
        try:
            request = self._request(self._columns["times"] is not None)
        except ValueError as error:  # a window of 2.5 is right if updates bring numeric times
            try:
                request = self._request(True)
            except (TypeError, ValueError):
                raise error from None
        if request.sweep:
            raise TypeError(
                f"{request.name} must be one value in a stream, got {list(request.values)}; "
                "make a stream for each"
            )
        if request.lag < 0:
            raise ValueError(
                f"lag must be at least 0 in a stream, which cannot look ahead, got {request.lag}"
            )
        self._timed, self._starts = is_duration(request.values[0]), request.starts

        usual = definition.usual(**given)
        settings = {k: self._plain(k, usual.get(k) if v is None else v) for k, v in given.items()}
        self._settings = {"average": definition.name} | settings
        self._is_simple = not (definition.outputs or definition.stacks)
        self._lock = threading.RLock()
        self._adopt(None, None, 0)

    def _plain(self, name: str, value: object) -> object:
        """A setting in one spelling, as plain Python."""
        if name == self._definition.duration and is_duration(value):
            return f"{seconds_in(name, value)} s"
        return np.asarray(value).tolist()

    def _request(self, timed: bool) -> Request:
        arguments = self._defaults | self._arguments
        values = map(arguments.__getitem__, self._definition.parameters)
        return self._definition.request(timed, arguments["lag"], *values)

    def _adopt(self, past: Past | None, value: object, skipped: int) -> None:
        push = past.push if past else shut
        if past:
            past.store.open()
        # No call lies between these, so no interrupt can.
        self._past, self._push, self._value, self._skipped = past, push, value, skipped

    def _result(self, outputs: Iterable[Array | float]) -> object:
        """One row's result, from that of each output."""
        definition = self._definition
        rows = [np.array(row) if np.ndim(row) else float(row) for row in outputs]
        if definition.stacks:
            return np.stack(rows, -1)
        return definition.outputs(*rows) if definition.outputs else rows[0]

    @property
    def value(self) -> float | NDArray[np.floating] | None:
        """The last row's result: a float, or an array for several series. None before any row."""
        return cast(float, copy.deepcopy(self._value))

    @property
    def skipped(self) -> int:
        """How many late rows have been left out."""
        return self._skipped

    @overload
    def update(self, x: float | None, **columns: object) -> float: ...
    @overload
    def update(self, x: list | tuple, **columns: object) -> NDArray[np.floating]: ...
    @overload
    def update(self, x: Container, **columns: object) -> Container: ...
    def update(self, x: object, times: object = None, by: object = None) -> object:  # type: ignore[misc]
        """Take in more rows, and return their results. If this raises, nothing has changed.

        An operator's further inputs go by name: `y`, `volume`, `high` or `low`.

        Parameters
        ----------
        x : float, array-like, or a pandas, polars or xarray object
            Rows down axis 0, in any order if they have times. Every update has the same series,
            which are matched by their labels. A single number is one row of one series.
        times : time, array-like or column name, optional
            Each row's time.
        by : key, array-like, column name or list of names, optional
            Each row's key, or one for all rows. Keys may be new.

        Returns
        -------
        The same kind of container as `x`, or a float for a single number
        """
        # Ctrl-C may strike after any call, so the outermost frame must be the one to undo. The last
        # value is the token for that: each update makes a new one, so no two in a row share it.
        before, push, turn = self._value, self._push, None
        try:
            if (value := push(x, times, by, before)) is not None:
                self._value = value
                return value
            if (
                type(x) is np.ndarray
                and times is by is None
                and (out := self._extended(x, before)) is not None
            ):
                return out
            turn = _Turn()
            return self._update(turn, x, times, by, {}, before)
        except BaseException:
            self._take_back(turn, before)
            raise

    def _update_with(
        self, x: object, times: object = None, by: object = None, **further: object
    ) -> object:
        """`update`, with further inputs by name. Taking any keyword would slow the other."""
        before, turn = self._value, _Turn()
        try:
            return self._update(turn, x, times, by, further, before)
        except BaseException:
            self._take_back(turn, before)
            raise

    def peek(
        self, x: object, *, times: object = None, by: object = None, **further: object
    ) -> object:
        """Return what `update` would, and change nothing: for a bar that is still forming."""
        if results := self._one_row(x, times, by, further, None, is_kept=False):
            return results[0] if self._is_simple else self._result(results)
        turn = _Turn()
        turn.is_kept = False
        try:
            return self._by_lock(turn, x, {"times": times, "by": by, **further})
        except BaseException:
            self._undo(turn)
            raise

    def _extended(self, x: Array, token: object) -> Array | None:
        """The results of rows with no keys or times, if they need no lock."""
        past, flags = self._past, x.flags
        if not (past and past.can_extend and self._axis == 0 and x.shape[1:] == past.shape):
            return None
        if not (x.size and x.ndim and x.dtype is FLOAT64 and flags.c_contiguous and flags.aligned):
            return None
        if (out := past.store.extend(x, token)) is None:
            return None
        out = out.reshape(x.shape) if past.shape else out
        self._value = out[-1].copy() if past.shape else out.item(-1)
        return out

    def _update(
        self, turn: _Turn, x: object, times: object, by: object, further: Given, token: object
    ) -> object:
        if results := self._one_row(x, times, by, further, token, is_kept=True):
            self._value = results[0] if self._is_simple else self._result(results)
            return results[0] if self._is_simple else self._result(results)  # the caller's own copy
        turn.is_locked = True
        return self._by_lock(turn, x, {"times": times, "by": by, **further})

    def _one_row(
        self, x: object, times: object, by: object, further: Given, token: object, is_kept: bool
    ) -> tuple[float, ...] | None:
        """Each output of a row of numbers, if its time and key need only a little help."""
        past, names = self._past, self._definition.inputs[1:]
        if past is None or len(further) != len(names) or not isinstance(x, float | int):
            return None
        tick = times if past.store.clock is None else tick_on(times, past.store.clock)
        key = by.item() if isinstance(by, np.integer | np.str_) else by
        push = past.push_prepared if is_kept else past.peek_prepared
        return push((x, *map(further.get, names)), tick, key, token)  # type: ignore[return-value]

    def _by_lock(self, turn: _Turn, x: object, given: Given) -> object:
        if unknown := given.keys() - self._columns.keys():
            raise TypeError(f"update takes {', '.join(self._columns)}, got {unknown.pop()}")
        for name in self._definition.inputs[1:]:
            if self._columns[name] is None and name not in given:
                raise TypeError(f"update needs {name}=")
        with self._lock:
            try:
                update = updates.read(x, given, self._columns, self._axis, self._timed, self._past)
                request = self._request(update.data.times is not None)
                outputs, after = self._take(turn, request, update)
                result = self._wrapped(outputs, request, update)
                if after and turn.is_kept:  # last, as it opens the gate to other threads
                    past, last, late = after
                    self._adopt(past, self._result(last), self._skipped + late)
                else:
                    self._undo(turn)
                return result
            except BaseException:
                self._undo(turn)  # before another thread can see it
                raise

    def _wrapped(self, outputs: list[Array], request: Request, update: updates.Update) -> object:
        if update.single:
            return self._result(out[0] for out in outputs)
        wrap = (lambda out, _: out) if update.bare else update.data.wrap
        if request.stacked:
            return wrap(np.stack(outputs, -1), request)
        return request.named([wrap(out, request) for out in outputs])

    def _take_back(self, turn: _Turn | None, before: object) -> None:
        if turn is not None and turn.is_locked:
            self._undo(turn)
        elif self._past and self._past.store.undo(id(before)):
            self._value = before

    def _undo(self, turn: _Turn) -> None:
        with self._lock:
            if turn.store is not None and turn.store.undo(turn.token):
                self._past, self._push, self._value, self._skipped = turn.before
                if self._past:  # only now, or another thread's value could be overwritten
                    self._past.store.open()

    def _take(
        self, turn: _Turn, request: Request, update: updates.Update
    ) -> tuple[list[Array], tuple[Past, list[Array], int] | None]:
        """The outputs; and if there are rows, the past, the last results and the count of late."""
        data, times = update.data, update.data.times
        require_times(request, times)
        inputs, axis, aligned = data.inputs, data.axis, data.aligned(request)
        shape, dtype = inputs[0].shape, result_dtype(inputs[0])
        rows, row = shape[axis], shape[:axis] + shape[axis + 1 :]
        starts = starts_of(aligned, shape, axis)
        if times is not None:
            check_length("times", len(times.ticks), rows)
        if not inputs[0].size:
            return [np.empty(shape, dtype) for _ in request.samples[0].outputs], None

        past = self._past
        order = updates.series_order(past, update, row) if past else slice(None)
        if past is None:
            store = new_store(request, math.prod(row), times and times.clock, update.by is not None)
            past = Past(row, data.labels, store)
        elif not past.labels and data.labels:
            past = Past(past.shape, data.labels, past.store)
        if times is not None:
            past = on_clock(past, request, times.clock)
            times = recounted(times, cast(Clock, past.store.clock))

        store = past.store
        turn.token, turn.logs = store.begin(), []
        turn.before, turn.store = (self._past, self._push, self._value, self._skipped), store
        if starts is not None and store.starts is None:
            # Those with no labels go by the first update's positions.
            store.starts = starts.ravel()[slice(None) if aligned is request else order]
        slots = slots_of(store, update.by) if store.keyed else None
        if slots is not None:
            check_length("by", len(slots), rows)
        elif not len(store):
            store.add(np.zeros(1, np.int64))

        matrices = [as_matrix(array, axis)[:, order] for array in inputs]
        results, late = advance(store, matrices, slots, times, self._late == "skip", turn.logs)
        results = [result.astype(dtype, copy=False) for result in results]
        last = [result[-1].reshape(past.shape) for result in results]
        if not isinstance(order, slice):
            results = [result[:, np.argsort(order)] for result in results]
        outputs = [from_matrix(result, shape, axis) for result in results]
        return outputs, (past, last, late)
