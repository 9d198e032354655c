"""What a forecast returns, and what it keeps in order to be applied again."""

import copy
import math
from typing import NamedTuple, Self

import numpy as np

from fastema._containers import Unwrapped, unwrap
from fastema._containers.base import is_listed
from fastema._containers.names import is_name
from fastema._data.arrays import Array, result_dtype
from fastema._describe.definitions import LastAxis
from fastema._types import Axis, Column, Data
from fastema.forecasting._arguments import horizon_of
from fastema.forecasting._matching import ABSENT, Columns, Groups
from fastema.forecasting._methods import Method
from fastema.forecasting._panel import Forecasts, Panel
from fastema.forecasting._scores import rescaled
from fastema.forecasting._values import Values

_BARE = (
    "this Forecast has only its five items, as it was built from them or saved by fastema 0.1; "
    "call forecast again"
)


class Recipe(NamedTuple):
    """How a forecast was made. It holds none of the data."""

    method: Method
    horizon: int
    axis: Axis
    by: Column  # if that was given by name
    init: Array | float  # one for each column, or for all
    columns: Columns | None  # None unless they differ in their parameters or `init`
    groups: Groups | None
    parameters: Array  # (columns, keys, any number)


class _Fields(NamedTuple):
    fitted: Values
    next: Values
    params: dict[str, Values]
    mse: Values
    mae: Values


class Forecast(_Fields):
    """What `forecast` returns: a named tuple of `fitted`, `next`, `params`, `mse` and `mae`.

    All but `fitted` hold results for each series: a scalar for one, otherwise an array, which is
    labelled by column and key if the input has labels. Keys are in sorted order.

    Attributes
    ----------
    fitted : the same kind of container as the input
        Each row's forecast from the rows before it, or NaN while the method is starting.
    next
        The forecast for the row after the last.
    params : dict
        The parameters that were given, picked or fitted, such as ``{"alpha": 0.977}``.
    mse, mae
        The mean squared and the mean absolute error, over the rows with a value and a forecast.
    ahead
        The forecasts for the `horizon` rows after the last: like `next`, with a last axis that is
        labelled from 1. It is not one of the tuple's items.
    """

    _ahead: Values | None = None
    _recipe: Recipe | None = None

    @property
    def ahead(self) -> Values:
        """The forecasts for the `horizon` rows after the last."""
        if self._ahead is None:
            raise AttributeError(f"ahead is missing: {_BARE}")
        return self._ahead

    def _replace(self, **items: object) -> Self:
        """A copy with some items replaced, and the same `ahead` and `apply`."""
        result = super()._replace(**items)  # type: ignore[arg-type]
        vars(result).update(vars(self))
        return result

    __replace__ = _replace

    def apply(
        self, x: Data, *, horizon: int | None = None, by: Column = None, axis: Axis | None = None
    ) -> "Forecast":
        """Forecast other data by the same method, start rule and parameters, with no fitting.

        Each series runs from its own first row, so to carry on, pass the old rows with the new.

        Parameters
        ----------
        x : array-like, or a pandas, polars or xarray object in memory
            Its series are matched by key and by the labels of columns, or else by position. One
            that had no parameters picked or fitted for it gives NaN.
        horizon, axis : optional
            As for `forecast`. By default, those of this forecast.
        by : array-like, column name or list of names, optional
            Each row's key, if this forecast had keys. By default, the columns that it named.

        Returns
        -------
        Forecast
            With scores over all rows of `x`.

        Examples
        --------
        >>> f = fe.forecast([1, 5, 1, 5], "sma", window=[1, 2])
        >>> f.apply([1, 5, 1, 5, 7, 9]).fitted
        array([nan, nan,  3.,  3.,  3.,  6.])
        """
        old = self._recipe
        if old is None:
            raise ValueError(f"apply has no method to run: {_BARE}")
        horizon = old.horizon if horizon is None else horizon_of(horizon)
        by, axis = old.by if by is None else by, old.axis if axis is None else axis
        if by is None and old.groups is not None:
            raise TypeError("by must give each row's key, as it did for this forecast")
        if by is not None and old.groups is None:
            raise TypeError("by cannot be used, as this forecast was made without keys")

        data = unwrap(x, axis, by, timed=True)
        columns = Columns.of(data).places_in(old.columns) if old.columns else np.empty(0, int)
        panel = Panel(data, horizon, _init_for(columns, old.init))
        if old.method.chooses:
            forecasts = old.method.again(panel, _parameters_for(panel, columns, old))
        else:
            forecasts = old.method.candidates()[0](panel)
        return result_of(old.method, panel, forecasts, panel.scores(forecasts.fitted), axis, by)


def _init_for(columns: Array, init: Array | float) -> Array | float:
    if not isinstance(init, np.ndarray):
        return init
    if ABSENT in columns:
        raise ValueError("x must have only the forecast's columns, as init has a value for each")
    return init[columns]


def _parameters_for(panel: Panel, columns: Array, old: Recipe) -> Array:
    groups = Groups.of(panel.data, panel.used)
    keys = groups.places_in(old.groups) if groups and old.groups else np.zeros(1, np.int64)
    # `ABSENT` is -1, and so finds the padding.
    padded = np.pad(old.parameters, [(0, 1), (0, 1), (0, 0)], constant_values=math.nan)
    return padded[columns[:, None], keys].reshape(panel.count, padded.shape[2])


def _names(by: Column, data: Unwrapped) -> Column:
    """`by` if it names columns, which other data can have too; else None."""
    looked_up = data.arguments.by is not by
    named = looked_up and all(map(is_name, by if is_listed(by) else [by]))
    return copy.copy(by) if named else None


def result_of(
    method: Method, panel: Panel, forecasts: Forecasts, scores: Array, axis: Axis, by: Column
) -> Forecast:
    """Put forecasts and their scores in the input's containers."""
    data, (fitted, ahead, parameters) = panel.data, forecasts
    dtype = result_dtype(data.values)
    with np.errstate(over="ignore"):  # a result too large for its dtype is infinite
        fitted, ahead = fitted.astype(dtype, copy=False), ahead.astype(dtype, copy=False)
    mse, mae = rescaled(scores)
    result = Forecast(
        panel.per_row(fitted),
        panel.per_series(ahead[:, 0]),
        method.named(panel, parameters),
        panel.per_series(mse),
        panel.per_series(mae),
    )
    steps = LastAxis("horizon", tuple(range(1, panel.horizon + 1)))
    result._ahead = panel.per_series(ahead, steps)
    result._recipe = Recipe(
        method=method,
        horizon=panel.horizon,
        axis=axis,
        by=_names(by, data),
        init=panel.init,
        columns=Columns.of(data) if method.chooses or np.ndim(panel.init) else None,
        groups=Groups.of(data, panel.used),
        parameters=parameters.reshape(*panel.shape, parameters.shape[1]),
    )
    return result
