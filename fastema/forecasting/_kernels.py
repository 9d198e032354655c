"""The two kernels of each model, for `_tasks.run`: one fits its parameters, and one forecasts."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types

from fastema._data.arrays import Array
from fastema._jit.compile import Compiled, build, builder, inline, jitable
from fastema._jit.memory import WORD, floats_at, record_type
from fastema._jit.primitives import out_of_line
from fastema._simd.vectors import at_most, broadcast
from fastema._simd.views import pull, push
from fastema.forecasting._lanes import ONE, TRIALS, load_trials, store_trials
from fastema.forecasting._models.base import PARAMETERS, Errors, Model, Parameters, Series
from fastema.forecasting._models.croston import CROSTON
from fastema.forecasting._models.holt_winters import HOLT_WINTERS
from fastema.forecasting._models.simple import SIMPLE
from fastema.forecasting._search import Grid, minimise, workspace_for
from fastema.forecasting._tasks import FLOATS, SHARED, TABLE, next_series

_MODELS = (SIMPLE,), (HOLT_WINTERS,), (CROSTON,)
_COUNT = len(PARAMETERS)
_LINE = 64  # bytes of a cache line


class Job(NamedTuple):
    """What both kernels take."""

    inits: Array  # each series' `Series.init`
    settings: tuple[object, ...]
    season: int  # the rows of scratch space
    parameters: Array  # row k is series k's `PARAMETERS`


class _Problem(NamedTuple):
    """The fit of one series."""

    parameters: Callable[..., Parameters]  # these two are the `Model`'s
    smooth: Callable[..., Errors]
    settings: tuple[object, ...]
    start: tuple[object, ...]
    series: Series
    given: tuple[float, ...]  # NaN where a parameter is fitted
    axes: tuple[int, ...]  # for each fitted parameter, its dimension in the search


@inline
def _parameters_at(problem: _Problem, points: Array) -> Parameters:
    first, second, third, fourth = problem.axes
    point = (
        load_trials(points, first),
        load_trials(points, second),
        load_trials(points, third),
        load_trials(points, fourth),
    )
    return problem.parameters(problem.settings, problem.start, problem.given, point)


@inline
def _loss(problem: _Problem, points: Array, out: Array) -> None:
    """The mean squared error: infinite if the recurrence broke down, NaN if no row is scored."""
    out_of_line()
    parameters = _parameters_at(problem, points)
    squares, scored = problem.smooth(problem.settings, problem.start, problem.series, parameters)
    store_trials(out, 0, at_most(squares, math.inf) / scored)


@jitable
def _scratch(season: int, lanes: int) -> tuple[Array, int]:
    """`Series.tables`, and the address of `Series.ring`, which lies behind them."""
    space = np.empty((2 + lanes) * season + _LINE)
    tables = space[: 2 * season].reshape(2, season)
    return tables, (int(tables.ctypes.data) + tables.nbytes + _LINE) & -_LINE


@jitable
def _part(array: Array, first: int, length: int) -> Array:
    """A slice with no count of references, for which the threads would contend."""
    return floats_at(array.ctypes.data + first * WORD, length)


@builder(*_MODELS)
def fitter(model: Model) -> Compiled:
    """Compile the kernel that gives each series the parameters with the least squared error."""
    _, start_of, parameters_of, smooth = model

    def fit(
        counter: int,
        batch: int,
        x: Array,
        extents: Array,
        job: Job,
        scales: Array,
        given: tuple[float, ...],
        axes: tuple[int, ...],
        grid: Grid,
    ) -> None:
        inits, settings, season, parameters = job
        tables, ring = _scratch(season, TRIALS)
        work, nowhere, found = workspace_for(grid), np.empty(0), np.empty((_COUNT, TRIALS))
        k = next_series(counter, batch, extents, -1)
        while k >= 0:
            values = _part(x, extents[k, 0], extents[k, 1])
            series = Series(values, scales[k], inits[k], nowhere, nowhere, tables, ring)
            start = start_of(settings, series)
            problem = _Problem(parameters_of, smooth, settings, start, series, given, axes)
            if minimise(_loss, problem, grid, work):
                for j in range(len(work.best)):
                    work.stencil[j, 0] = work.best[j]
                push(found.ctypes.data, 0, _parameters_at(problem, work.stencil))
                for j in range(_COUNT):
                    parameters[k, j] = found[j, 0]
            k = next_series(counter, batch, extents, k)

    grid = types.NamedTuple((types.float64[:, :, ::1], types.int64), Grid)
    given, axes = (types.UniTuple(kind, _COUNT) for kind in (types.float64, types.int64))
    return build(fit, *_shared(model), FLOATS, given, axes, grid, variant=smooth.__module__)


@builder(*_MODELS)
def forecaster(model: Model) -> Compiled:
    """Compile the kernel that fills `fitted` and `ahead`, with NaN where there is no forecast."""
    _, start_of, _, smooth = model

    def forecast(
        counter: int, batch: int, x: Array, extents: Array, job: Job, fitted: Array, ahead: Array
    ) -> None:
        inits, settings, season, parameters = job
        tables, ring = _scratch(season, 1)
        one = broadcast(0.0, ONE)
        k = next_series(counter, batch, extents, -1)
        while k >= 0:
            first, rows, horizon = extents[k, 0], extents[k, 1], ahead.shape[1]
            results = _part(fitted, first, rows), _part(ahead, k * horizon, horizon)
            series = Series(_part(x, first, rows), 1.0, inits[k], *results, tables, ring)
            series.fitted.fill(math.nan)
            series.ahead.fill(math.nan)
            if not math.isnan(parameters[k, 0]):
                own = pull(parameters.ctypes.data, k, (one, one, one, one))
                smooth(settings, start_of(settings, series), series, own)
            k = next_series(counter, batch, extents, k)

    return build(forecast, *_shared(model), FLOATS, TABLE, variant=smooth.__module__)


def _shared(model: Model) -> tuple[types.Type, ...]:
    return *SHARED, types.NamedTuple((FLOATS, record_type(model.settings), types.int64, TABLE), Job)
