"""What all streams do, whatever their operator."""

import copy
import functools
import inspect
from collections.abc import Hashable
from typing import ClassVar, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from fastema._containers import Arguments, Unwrapped, unwrap
from fastema._containers.names import is_name, require_fixed_bins
from fastema._data.arrays import FLOAT64, Array, result_dtype
from fastema._data.durations import is_duration, seconds_in
from fastema._data.order import check_lengths
from fastema._describe.definitions import Definition, Request
from fastema._engine.evaluate import require_times, starts_of
from fastema._engine.line import Line
from fastema._engine.table import Table
from fastema._interfaces.parts import as_matrix, from_matrix
from fastema._interfaces.stream import saved
from fastema._interfaces.stream.past import Past, advance

Container = TypeVar("Container")


class Stream:
    """An operator that takes its data a part at a time.

    It takes its function's arguments, less `center`, sweeps and `out`. `times`, `by` and any
    further input may name the columns that every update is to use.
    """

    _definition: ClassVar[Definition]
    _defaults: ClassVar[dict[str, object]]  # of the function's parameters that a stream lacks
    __signature__: ClassVar[inspect.Signature]

    def __init__(self, *args: object, **kwargs: object) -> None:
        bound, definition = self.__signature__.bind(*args, **kwargs), self._definition
        bound.apply_defaults()
        given = bound.arguments
        self._columns = {k: given.pop(k, None) for k in ("by", "times", *definition.inputs[1:])}
        self._axis, self._arguments = given.pop("axis"), copy.deepcopy(given)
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
        self._timed = is_duration(request.values[0])

        usual = definition.usual(**given)
        settings = {k: self._plain(k, usual.get(k) if v is None else v) for k, v in given.items()}
        self._settings = {"average": definition.name} | settings
        self._past: Past | None = None
        self._line: Line | None = None  # if there is one, it is ahead of `_past`
        self._value: object = None

    def _plain(self, name: str, value: object) -> object:
        """A setting in one spelling, as plain Python."""
        if name == self._definition.duration and is_duration(value):
            return f"{seconds_in(name, value)} s"
        return np.asarray(value).tolist()

    def _request(self, timed: bool) -> Request:
        arguments = self._defaults | self._arguments
        values = map(arguments.__getitem__, self._definition.parameters)
        return self._definition.request(timed, arguments["lag"], *values)

    @property
    def value(self) -> float | NDArray[np.floating] | None:
        """The last row's result: a float, or an array for several series. None before any row."""
        return cast(float, copy.deepcopy(self._value))

    @overload
    def update(self, x: float | None, **columns: object) -> float: ...
    @overload
    def update(self, x: list | tuple, **columns: object) -> NDArray[np.floating]: ...
    @overload
    def update(self, x: Container, **columns: object) -> Container: ...
    def update(self, x: object, *, times: object = None, by: object = None) -> object:  # type: ignore[misc]
        """Take in more rows, and return their results. If this raises, nothing has changed.

        An operator's further inputs go by name, as in `update(price, volume=v)`.

        Parameters
        ----------
        x : float, array-like, or a pandas, polars or xarray object
            Rows down axis 0, with the same columns at every update. A single number is one row of
            one series.
        times : array-like or column name, optional
            Each row's time. A key's times may not go back.
        by : array-like, column name or list of names, optional
            Each row's key. Keys may be new.

        Returns
        -------
        The same kind of container as `x`, or a float for a single number
        """
        line = self._line
        if line is not None and times is None and by is None:
            if isinstance(x, float) or type(x) is int:
                self._value = value = line.push(x)
                return value
            if type(x) is np.ndarray and x.dtype is FLOAT64 and x.ndim == 1 and line.takes(x):
                results = line.extend(x)
                self._value = results.item(-1)
                return results
        return self._update_with(x, times=times, by=by)

    def _update_with(self, x: object, **columns: object) -> object:
        """`Stream.update`, with any further inputs by name."""
        single = x is None or is_name(x) or getattr(x, "shape", None) == ()
        data = unwrap([x] if single else x, *self._arguments_of(columns, single), self._timed)
        request = self._request(data.times is not None)
        outputs = self._update(data.aligned(request), data)
        if request.stacked:
            stack = np.stack(outputs, -1)
            return stack[0] if single else data.wrap(stack, request)
        return request.named([out.item() if single else data.wrap(out) for out in outputs])

    def _arguments_of(self, given: dict[str, object], single: bool) -> Arguments:
        if unknown := given.keys() - self._columns.keys():
            raise TypeError(f"update takes {', '.join(self._columns)}, got {unknown.pop()}")
        columns = self._columns | {name: v for name, v in given.items() if v is not None}
        for name in self._definition.inputs[1:]:
            if columns[name] is None and name not in given:
                raise TypeError(f"update needs {name}=")
        require_fixed_bins(columns["by"])
        by, times = columns.pop("by"), columns.pop("times")
        if single:
            by, times = (None if one is None else [one] for one in (by, times))
            columns = {name: [value] for name, value in columns.items()}
        return Arguments(0 if single else self._axis, by, times, columns)

    def _update(self, request: Request, data: Unwrapped) -> list[Array]:
        require_times(request, data.times)
        inputs, axis = data.inputs, data.axis
        shape, row = inputs[0].shape, inputs[0].shape[:axis] + inputs[0].shape[axis + 1 :]
        starts_of(request, shape, axis)
        check_lengths(data.by, data.times, shape[axis])
        if not shape[axis]:
            return [np.empty(shape, result_dtype(inputs[0])) for _ in request.samples[0].outputs]

        clock = data.times and data.times.clock
        past = self._settled() or Past(row, data.columns, data.by is not None, clock)
        order = _column_order(past, data, row)
        if request.starts is not None:
            request = request.starting(request.starts.values.ravel()[order])
        matrices = [as_matrix(array, axis)[:, order] for array in inputs]
        results, past = advance(past, request, matrices, data.by, data.times)
        self._adopt(past, [result[-1].reshape(past.shape).copy() for result in results])
        if not isinstance(order, slice):
            results = [result[:, np.argsort(order)] for result in results]
        return [from_matrix(result, shape, axis) for result in results]

    def _adopt(self, past: Past | None, last: saved.Value) -> None:
        line = value = None
        if past is not None and last is not None:
            request = self._request(past.clock is not None)
            value = request.named([row if row.ndim else row.item() for row in last])
            value = np.stack(last, -1) if request.stacked else value
            if not (past.shape or past.keyed or past.clock) and past.table.levels:
                (operator,) = request.operators()
                line = Line(operator, past.table.whole()[1]) if Line.suits(operator) else None
        self._past, self._line, self._value = past, line, value

    def _settled(self) -> Past | None:
        if self._past and self._line:
            return self._past._replace(table=Table().updated([None], self._line.carry()))
        return self._past

    def state_dict(self) -> saved.State:
        """Return a copy of the state, as plain Python and NumPy values with a "format" number."""
        past = self._settled()
        value = list(self._value) if isinstance(self._value, tuple) else self._value
        return saved.save(self._settings, past, value, self._request)

    def load_state_dict(self, state: saved.State) -> None:
        """Continue from what `state_dict` returned. If this raises, nothing has changed.

        Raises
        ------
        ValueError
            If the state is damaged, has a newer format, or was saved with other settings.
        """
        self._adopt(*saved.load(state, self._settings, self._request))

    def __reduce__(self) -> tuple[object, ...]:
        columns = {name: value for name, value in self._columns.items() if value is not None}
        new = functools.partial(type(self), **self._arguments, **columns, axis=self._axis)
        return new, (), self.state_dict()

    def __setstate__(self, state: saved.State) -> None:
        self.load_state_dict(state)

    def __repr__(self) -> str:
        parameters = self.__signature__.parameters
        given = (f"{k}={v!r}" for k, v in self._arguments.items() if v is not parameters[k].default)
        return f"{type(self).__name__}({', '.join(given)})"


def _column_order(past: Past, data: Unwrapped, row: tuple[int, ...]) -> slice | list[int]:
    """Check that an update is like those before, and find their columns among its own."""
    for name, before, given in ("by", past.keyed, data.by), ("times", bool(past.clock), data.times):
        if before != (given is not None):
            had = "had" if before else "did not have"
            raise ValueError(f"{name} must be in all updates or none, but earlier ones {had} it")
    old, new = past.columns, data.columns
    if old is not None and new is not None and old != new:
        if set(old) != set(new) or not len(old) == len(set(old)) == len(new):
            raise ValueError(f"x must have the columns of earlier updates, {old}, got {new}")
        if row == past.shape == (len(old),):
            places: dict[Hashable, int] = {name: k for k, name in enumerate(new)}
            return [places[name] for name in old]
        raise ValueError(f"x must have its variables in the order of earlier updates, {old}")
    if row != past.shape:
        raise ValueError(
            f"x must have rows of shape {past.shape}, as in earlier updates, got {row}"
            + "; for one row, pass [row]" * (len(row) < len(past.shape))
        )
    return slice(None)
