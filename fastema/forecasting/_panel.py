"""All the series of one input, end to end, and the way back to its container."""

import functools
import math
from typing import NamedTuple, cast

import numpy as np

from fastema._containers import Unwrapped
from fastema._data.arrays import FLOAT64, Array
from fastema._data.order import order_of
from fastema._data.rows import from_matrix
from fastema._describe.definitions import LastAxis
from fastema.forecasting._scores import SCORES, scaler, scorer
from fastema.forecasting._tasks import run
from fastema.forecasting._values import Values


class Forecasts(NamedTuple):
    fitted: Array  # like `Panel.values`
    ahead: Array  # (series, horizon)
    parameters: Array  # (series, any number); NaN where there was no row to choose them by


class Panel:
    """Data as float64 of shape (columns, rows, 1), with the rows of each key together, by time.

    Series are numbered by column, then by key. Rows with no key come first, and belong to none.
    """

    def __init__(self, data: Unwrapped, horizon: int, init: Array | float) -> None:
        """`init` is the forecast for each series' first row: one number, or one for each column."""
        self.data, self.horizon, self.init = data, horizon, init
        others = [k for k in range(data.values.ndim) if k != data.axis]
        moved = data.values.transpose(*others, data.axis)
        columns, rows = math.prod(moved.shape[:-1]), moved.shape[-1]
        self.order = order_of(data.by, data.times, rows)._replace(times=None)
        self.values = self.order.arrange(
            np.ascontiguousarray(moved, FLOAT64).reshape(columns, rows, 1)
        )

        self.bounds, self.used = np.array([0, rows]), np.array([True])
        if self.order.bounds is not None:  # a key may have no rows
            self.used = np.diff(self.order.bounds) > 0
            self.bounds = self.order.bounds[np.append(self.used, True)]
        self.shape = columns, len(self.bounds) - 1
        self.count = math.prod(self.shape)
        extents = np.empty((*self.shape, 2), np.int64)
        extents[..., 0] = np.arange(columns)[:, None] * rows + self.bounds[:-1]
        extents[..., 1] = self.bounds[1:] - self.bounds[:-1]
        self.extents = extents.reshape(-1, 2)
        self.inits = np.full(columns, init).repeat(self.shape[1])

    @functools.cached_property
    def scales(self) -> Array:
        """For each series, a power of two under which its squared errors can be summed."""
        scales = np.empty(self.count)
        run(scaler(), self.values, self.extents, self.inits, scales)
        return scales

    def scores(self, fitted: Array, actual: Array | None = None) -> Array:
        """Each series' scores, as a column of `SCORES`, on the rows that `actual` has."""
        scores = np.empty((len(SCORES), self.count))
        actual = self.values if actual is None else actual
        run(scorer(), actual, self.extents, fitted.ravel(), scores)
        return scores

    def blank(self, parameters: int) -> Forecasts:
        """The forecasts of series that have no parameters: none, but for `init`."""
        shapes = self.values.shape, (self.count, self.horizon), (self.count, parameters)
        return self.started(Forecasts(*(np.full(shape, math.nan) for shape in shapes)))

    def started(self, forecasts: Forecasts) -> Forecasts:
        """Write what needs no method: `init` on each first row, and NaN on rows with no key."""
        forecasts.fitted[:, : self.bounds[0]] = math.nan
        if self.values.size:
            forecasts.fitted.ravel()[self.extents[:, 0]] = self.inits
        else:
            forecasts.ahead[:] = self.inits[:, None]
        return forecasts

    def copy(self, source: Forecasts, target: Forecasts, series: Array) -> None:
        """Copy the forecasts of the series that are flagged."""
        rows = series.reshape(self.shape).repeat(np.diff(self.bounds), 1)[..., None]
        keyed = np.s_[:, self.bounds[0] :]
        np.copyto(target.fitted[keyed], source.fitted[keyed], where=rows)
        np.copyto(target.ahead, source.ahead, where=series[:, None])
        np.copyto(target.parameters, source.parameters, where=series[:, None])

    def per_row(self, results: Array) -> Values:
        """Put an array like `values` in the input's container."""
        if self.order.places is not None:
            arranged, results = results, np.empty_like(results)
            self.order.restore(arranged, results)
        return cast(Values, self.data.wrap(self._like_input(results[..., 0])))

    def per_series(self, results: Array, last_axis: LastAxis | None = None) -> Values:
        """Label a result for each series, or a row of them, as the input's container would."""
        keyed = np.zeros((self.shape[0], len(self.used), *results.shape[1:]), results.dtype)
        places = slice(None) if len(self.used) == self.shape[1] else self.used  # a slice is faster
        keyed[:, places] = results.reshape(self.shape + results.shape[1:])
        return cast(Values, self.data.per_series(self._like_input(keyed), last_axis))

    def _like_input(self, results: Array) -> Array:
        """From (columns, rows, ...) to the input's axes."""
        return from_matrix(results.swapaxes(0, 1), self.data.values.shape, self.data.axis)
