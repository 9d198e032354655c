"""What all streams do, whatever their average."""

import copy
import functools
import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fastema._containers import Unwrapped, unwrap
from fastema._containers.base import is_name, require_fixed_bins
from fastema._engine.arrays import FLOAT64, result_dtype
from fastema._engine.average import Request
from fastema._engine.evaluate import require_times, starts_of
from fastema._engine.line import Line
from fastema._engine.order import check_lengths
from fastema._engine.times import is_duration, seconds_in
from fastema._stream import saved
from fastema._stream.past import NO_TICKS, Kept, Past, advance


def _plain(name: str, value: Any) -> Any:
    """A setting in one spelling, as plain Python."""
    if name in ("window", "halflife") and is_duration(value):
        return f"{seconds_in(name, value)} s"
    return np.asarray(value).tolist()


class Stream:
    """An average that takes its data a part at a time."""

    _average: ClassVar[str]

    def __init__(
        self, arguments: dict[str, Any], times: Any, by: Any, axis: int, **usual: Any
    ) -> None:
        """`usual` holds the meaning of arguments that are None."""
        self._arguments = copy.deepcopy(arguments)
        self._times, self._by, self._axis = times, by, axis
        try:
            request = self._request(times is not None)
        except ValueError as error:  # a window of 2.5 is right if updates bring numeric times
            try:
                request = self._request(True)
            except (TypeError, ValueError):
                raise error from None
        given = {name: usual.get(name) if v is None else v for name, v in arguments.items()}
        if request.sweep:
            raise TypeError(
                f"{request.name} must be one value in a stream, got {list(request.values)}; "
                "make a stream for each"
            )
        self._timed = is_duration(request.values[0])
        self._settings = {"average": self._average} | {k: _plain(k, v) for k, v in given.items()}
        self._past: Past | None = None
        self._line: Line | None = None  # if there is one, it is ahead of `_past`
        self._value: Any = None

    def _request(self, timed: bool) -> Request:
        raise NotImplementedError

    @property
    def value(self) -> Any:
        """The last row's result: a float, or an array for several series. None before any row."""
        return copy.copy(self._value)

    def update(self, x: Any, *, times: Any = None, by: Any = None) -> Any:
        """Take in more rows, and return their results. If this raises, nothing has changed.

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
            if isinstance(x, (float, int)):
                self._value = value = line.push(x)
                return value
            if type(x) is np.ndarray and x.dtype is FLOAT64 and x.ndim == 1 and line.takes(x):
                results = line.extend(x)
                self._value = results.item(-1)
                return results
        times, by = self._times if times is None else times, self._by if by is None else by
        require_fixed_bins(by)
        if x is None or is_name(x) or getattr(x, "shape", None) == ():
            times, by = (None if one is None else [one] for one in (times, by))
            return float(self._update(unwrap([x], 0, by, times))[0])
        return self._update(unwrap(x, self._axis, by, times, None, self._timed))

    def _update(self, data: Unwrapped) -> Any:
        request = data.aligned(self._request(data.times is not None))
        require_times(request, data.times)
        values = np.moveaxis(data.values, data.axis, 0)
        starts_of(request, values.shape, 0)
        check_lengths(data.by, data.times, len(values))
        if not len(values):
            return data.wrap(np.empty(data.values.shape, result_dtype(values)))

        past = self._settled() or Past(
            values.shape[1:], data.columns, data.by is not None, data.times and data.times.clock
        )
        columns = self._columns(past, data, values.shape[1:])
        if request.init is not None:
            request = replace(request, init=request.init.ravel()[columns])
        rows = values.reshape(len(values), math.prod(past.shape))[:, columns]
        results = advance(past, request, rows, data.by, data.times)
        self._adopt(
            past, results[-1].reshape(past.shape).copy() if past.shape else results.item(-1)
        )
        if not isinstance(columns, slice):
            results = results[:, np.argsort(columns)]
        return data.wrap(np.moveaxis(results.reshape(values.shape), 0, data.axis))

    @staticmethod
    def _columns(past: Past, data: Unwrapped, shape: tuple[int, ...]) -> Any:
        """Check that an update is like those before, and find their columns among its own."""
        for name, before, given in (
            ("by", past.keyed, data.by),
            ("times", bool(past.clock), data.times),
        ):
            if before != (given is not None):
                had = "had" if before else "did not have"
                raise ValueError(
                    f"{name} must be in all updates or none, but earlier ones {had} it"
                )
        old, new = past.columns, data.columns
        if old is not None and new is not None and old != new:
            if set(old) != set(new) or not len(old) == len(set(old)) == len(new):
                raise ValueError(f"x must have the columns of earlier updates, {old}, got {new}")
            return [new.index(name) for name in old]
        if shape != past.shape:
            raise ValueError(
                f"x must have rows of shape {past.shape}, as in earlier updates, got {shape}"
                + "; for one row, pass [row]" * (len(shape) < len(past.shape))
            )
        return slice(None)

    def _adopt(self, past: Past | None, value: Any) -> None:
        line = None
        if past and not (past.shape or past.keyed or past.clock):
            (average,) = self._request(False).members
            line = (
                Line(average, past.kept[None].rows[:, 0]) if average.back <= Line.WIDEST else None
            )
        self._past, self._line, self._value = past, line, value

    def _settled(self) -> Past | None:
        if self._past and self._line:
            self._past.kept[None] = Kept(self._line.kept()[:, None], NO_TICKS)
        return self._past

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the state, as plain Python and NumPy values with a "format" number."""
        return saved.save(self._settings, self._settled(), self._value)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned. If this raises, nothing has changed.

        Raises
        ------
        ValueError
            If the state is damaged, has a newer format, or was saved with other settings.
        """
        self._adopt(*saved.load(state, self._settings, self._request))

    def __reduce__(self) -> tuple[Any, ...]:
        rows = {"times": self._times, "by": self._by, "axis": self._axis}
        arguments = self._arguments | {k: v for k, v in rows.items() if v is not None}
        return functools.partial(type(self), **arguments), (), self.state_dict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.load_state_dict(state)

    def __repr__(self) -> str:
        given = (f"{k}={v!r}" for k, v in self._arguments.items() if v is not None)
        return f"{type(self).__name__}({', '.join(given)})"
