"""The two kinds of method: a moving average from the engine, and a model of `_models`."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from fastema._data.arrays import Array
from fastema._data.rows import Rows
from fastema._describe.definitions import Request
from fastema._engine.execute import compute
from fastema.forecasting._kernels import Job, fitter, forecaster
from fastema.forecasting._models.base import PARAMETERS, Model
from fastema.forecasting._panel import Forecasts, Panel
from fastema.forecasting._search import grid_of
from fastema.forecasting._tasks import run
from fastema.forecasting._values import Values

Candidate = Callable[[Panel], Forecasts]

_ROW_COST = 4  # in one pass of a model, as `run` counts
_UNUSED = {"beta": (0.0,), "gamma": (0.0,), "phi": (1.0,)}  # values that have no effect


@dataclass(frozen=True)
class Average:
    """A moving average, moved down one row and held flat beyond the last."""

    request: Request

    @property
    def sweeps(self) -> bool:
        """Whether to pick among its candidates."""
        return self.request.sweep

    @property
    def chooses(self) -> bool:
        """Whether parameters are picked or fitted, and so belong to their series."""
        return self.sweeps

    def candidates(self) -> list[Candidate]:
        """One for each value of a sweep, or else the only one."""
        return [partial(self._member, k) for k in range(len(self.request.values))]

    def again(self, panel: Panel, parameters: Array) -> Forecasts:
        """Forecast with each series' own parameters, as a candidate has given them."""
        result = panel.blank(1)
        for k in range(len(self.request.values)):
            series = parameters[:, 0] == self._value(k)
            if series.any():
                panel.copy(self._member(k, panel), result, series)
        return result

    def named(self, panel: Panel, parameters: Array) -> dict[str, Values]:
        """Those parameters as `Forecast.params`."""
        name, values = self.request.name, parameters[:, 0]
        if name == "weights":
            return {name: cast(Values, copy.copy(self.request.values[0]))}  # calls share a request
        whole = name == "window" and (values < 2**63).all()
        return {name: panel.per_series(values.astype(np.int64) if whole else values)}

    def _value(self, k: int) -> float:
        is_number = self.request.name != "weights"
        return float(cast(float, self.request.values[k])) if is_number else math.nan

    def _member(self, k: int, panel: Panel) -> Forecasts:
        # Averages are written one place on, where each is the next row's forecast.
        buffer, ahead = np.empty(panel.values.size + 1), np.empty((panel.count, panel.horizon))
        fitted, averages = (part.reshape(panel.values.shape) for part in (buffer[:-1], buffer[1:]))
        if panel.values.size:
            operator, state = self.request.operators()[k], None
            rows = Rows((panel.values,), panel.bounds, None)
            if isinstance(panel.init, np.ndarray):
                state = operator.initial_state(rows.keys, rows.series, panel.init)
            compute(operator, rows, (averages,), panel.bounds, state)
            ahead[:] = buffer[panel.extents.sum(1), None]
        return panel.started(Forecasts(fitted, ahead, np.full((panel.count, 1), self._value(k))))


@dataclass(frozen=True)
class Smoothing:
    """A model, with a value, a sweep or NaN (to fit it) for each parameter that it uses."""

    model: Model
    settings: tuple[object, ...]
    values: Mapping[str, tuple[float, ...]]
    season: int = 1

    @property
    def sweeps(self) -> bool:
        return any(len(values) > 1 for values in self.values.values())

    @property
    def chooses(self) -> bool:
        return self.sweeps or any(math.isnan(values[0]) for values in self.values.values())

    def candidates(self) -> list[Candidate]:
        each = [self.values.get(name) or _UNUSED[name] for name in PARAMETERS]
        return [partial(self._fitted, given) for given in itertools.product(*each)]

    def again(self, panel: Panel, parameters: Array) -> Forecasts:
        fitted, ahead = np.empty(panel.values.shape), np.empty((panel.count, panel.horizon))
        arguments = self._job(panel, parameters), fitted.ravel(), ahead
        run(forecaster(self.model), panel.values, panel.extents, *arguments, cost=_ROW_COST)
        return panel.started(Forecasts(fitted, ahead, parameters))

    def named(self, panel: Panel, parameters: Array) -> dict[str, Values]:
        columns = zip(PARAMETERS, parameters.T, strict=True)
        return {name: panel.per_series(own) for name, own in columns if name in self.values}

    def _fitted(self, given: tuple[float, ...], panel: Panel) -> Forecasts:
        free = [k for k, value in enumerate(given) if math.isnan(value)]
        parameters = np.full((panel.count, len(given)), math.nan if free else given)
        if free:
            grid = grid_of(len(free))
            axes = tuple(free.index(k) if k in free else 0 for k in range(len(given)))
            arguments = self._job(panel, parameters), panel.scales, given, axes, grid
            cost = _ROW_COST * len(grid.points)
            run(fitter(self.model), panel.values, panel.extents, *arguments, cost=cost)
        return self.again(panel, parameters)

    def _job(self, panel: Panel, parameters: Array) -> Job:
        # Scratch space is for a season, and a series that is shorter needs none.
        return Job(panel.inits, self.settings, min(self.season, panel.values.shape[1]), parameters)


Method = Average | Smoothing  # a way to forecast, with its arguments checked. It can be pickled
