"""All the series of one input, end to end, with their one-step forecasts and scores."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastema import _threads
from fastema._containers import Unwrapped
from fastema._data.arrays import FLOAT64, Array
from fastema._data.rows import Rows
from fastema._describe.definitions import Request
from fastema._describe.operators import Operator
from fastema._engine.evaluate import arrange, starts_of
from fastema._engine.execute import compute
from fastema._jit.compile import Compiled
from fastema.forecasting import _kernels

_TASK = 2**17  # rows in a task
_TOP_EXPONENT = 450  # of scaled values: 2^900 leaves room for sums, and much more for small errors


class Forecasts(NamedTuple):
    fitted: Array  # like `Panel.values`
    next: Array  # for each series


class Panel:
    """Data as float64 of shape (columns, rows, 1), with the rows of each key together.

    Series are numbered by column, then by key. Rows with no key come first, and belong to none.
    """

    def __init__(self, data: Unwrapped, request: Request) -> None:
        values, self.data = data.values, data
        moved = np.moveaxis(values, data.axis, -1)
        self.row_shape, rows = moved.shape[:-1], moved.shape[-1]
        columns = math.prod(self.row_shape)
        self.order = arrange(request, rows, data.by, data.times)._replace(times=None)
        self.values = self.order.arrange(
            np.ascontiguousarray(moved, FLOAT64).reshape(columns, rows, 1)
        )

        self.bounds, self.used = np.array([0, rows]), np.array([True])
        if self.order.bounds is not None:  # a key may have no rows
            self.used = np.diff(self.order.bounds) > 0
            self.bounds = self.order.bounds[np.append(self.used, True)]
        self.shape = columns, len(self.bounds) - 1
        origins = np.arange(columns)[:, None] * rows + self.bounds[:-1]
        self.extents = np.column_stack((origins.ravel(), np.tile(np.diff(self.bounds), columns)))

        self.starts = starts_of(request, values.shape, data.axis)
        operator = request.operators()[0]
        first = dict(zip(operator.fields, operator.initial, strict=True)).get("last", math.nan)
        self.inits = np.full(len(self.extents), first)
        if self.starts is not None:
            self.inits = self.starts.repeat(self.shape[1])
        self.scales = self._scales()

    def _scales(self) -> Array:
        """For each series, a power of two under which its squared errors can be summed."""
        # Against forecasts of zero, the error is the mean magnitude. Shrunk, it cannot overflow.
        shrunk, zeros = np.full(len(self.inits), 2.0**-64), np.zeros(self.values.size)
        sizes = scored(_kernels.scorer(), self.values, self.extents, shrunk, zeros)[_kernels.MAE]
        sizes = np.fmax(sizes, np.abs(self.inits) * shrunk)
        exponents = _TOP_EXPONENT - 64 - np.frexp(np.fmax(sizes, 5e-324))[1]
        return np.where(np.isfinite(sizes), np.ldexp(1.0, np.minimum(exponents, 1000)), 1.0)

    def shifted(self, fill: Callable[[Array], object]) -> Forecasts:
        """Make the averages that `fill(out)` writes into forecasts for the rows after theirs."""
        buffer, following = np.empty(self.values.size + 1), self.inits.copy()
        if self.extents[:, 1].any():
            fill(buffer[1:].reshape(self.values.shape))
            following = buffer[self.extents.sum(1)]
            buffer[self.extents[:, 0]] = self.inits
        fitted = buffer[:-1].reshape(self.values.shape)
        fitted[:, : self.bounds[0]] = math.nan
        return Forecasts(fitted, following)

    def forecasts(self, operator: Operator) -> Forecasts:
        rows, state = Rows((self.values,), self.bounds, None), None
        if self.starts is not None:
            state = operator.initial_state(rows.keys, rows.series, self.starts)
        return self.shifted(lambda out: compute(operator, rows, (out,), self.bounds, state))

    def scores(self, fitted: Array, actual: Array | None = None) -> Array:
        """Each series' scores, as (3, series), on the rows that `actual` has, under `scales`."""
        actual = self.values if actual is None else actual
        return scored(_kernels.scorer(), actual, self.extents, self.scales, fitted.ravel())

    def copy(self, source: Forecasts, target: Forecasts, series: Array) -> None:
        """Copy the forecasts of the series that are flagged."""
        rows = series.reshape(self.shape).repeat(np.diff(self.bounds), 1)[..., None]
        keyed = np.s_[:, self.bounds[0] :]
        np.copyto(target.fitted[keyed], source.fitted[keyed], where=rows)
        np.copyto(target.next, source.next, where=series)

    def per_row(self, results: Array) -> object:
        """Put an array like `values` in the input's container."""
        if self.order.places is not None:
            arranged, results = results, np.empty_like(results)
            self.order.restore(arranged, results)
        return self.data.wrap(self._like_input(results, results.shape[1]))

    def per_series(self, results: Array) -> object:
        """Label a result for each series as the input's container would."""
        keyed = np.zeros((self.shape[0], len(self.used)), results.dtype)
        keyed[:, self.used] = results.reshape(self.shape)
        return self.data.per_series(self._like_input(keyed, len(self.used)))

    def _like_input(self, results: Array, rows: int) -> Array:
        return np.moveaxis(results.reshape(*self.row_shape, rows), -1, self.data.axis)


def scored(kernel: Compiled, values: Array, extents: Array, *arguments: object) -> Array:
    """Run a kernel of `_kernels` on all threads. Return the scores as (3, extents)."""
    count = len(extents)
    scores = np.empty((count, 3))
    batch = _TASK * count // (int(extents[:, 1].sum()) + 64 * count + 1) + 1
    _threads.share(
        kernel.call, -(-count // batch), batch, scores, values.ravel(), extents, *arguments
    )
    return scores.T
