"""One-step forecasts by moving averages."""

import inspect
from typing import Any, Literal, NamedTuple

import numpy as np

from fastema import _checks, averages
from fastema._containers import unwrap
from fastema._data.arrays import result_dtype
from fastema._describe.definitions import Request
from fastema._interfaces.registry import OPERATORS
from fastema._operators.smoothing import NAMES
from fastema._types import Axis, Column, Data
from fastema.forecasting import _choice
from fastema.forecasting._kernels import MAE, MSE
from fastema.forecasting._panel import Panel

__all__ = ["Forecast", "forecast"]

_METHODS = [function.__name__ for function in (averages.sma, averages.wma, averages.ema)]


class Forecast(NamedTuple):
    """What `forecast` returns.

    All but `fitted` hold one result for each series: a scalar for one, otherwise an array, which
    is labelled by column and key if the input has labels. Keys are in sorted order.

    Attributes
    ----------
    fitted : the same kind of container as the input
        Each row's forecast from the rows before it. The first is NaN, or a numeric `init`.
    next
        The forecast for the row after the last.
    params : dict
        The parameter that was given, picked or fitted, such as ``{"alpha": 0.977}``.
    mse, mae
        The mean squared and the mean absolute error, over the rows with a value and a forecast.
    """

    fitted: Any
    next: Any
    params: dict[str, Any]
    mse: Any
    mae: Any


def forecast(
    x: Data,
    method: Literal["sma", "wma", "ema"],
    *args: object,
    by: Column = None,
    axis: Axis = 0,
    **options: object,
) -> Forecast:
    """Forecast each row as the moving average of the rows before it, and score the errors.

    Each series gets its own parameter and scores, which are NaN if it is too short to score.

    Parameters
    ----------
    x : array-like, or a pandas, polars or xarray object in memory
        Real numbers. Missing rows are forecast, but not scored.
    method : {"sma", "wma", "ema"}
        The average.
    *args, **options
        That average's arguments, less `center`, `times`, `lag` and `out`. From a sweep, the
        candidate with the least `mse` is picked, all scored on the same rows; the first wins a tie.
        For "ema" with no smoothing, alpha is fitted from 1e-4 to 1.
    by : array-like, column name or list of names, optional
        Each row's key. Each key is a series of its own; a row with no key gives NaN.
    axis : int
        The axis along which time runs.

    Returns
    -------
    Forecast
        A named tuple of `fitted`, `next`, `params`, `mse` and `mae`.

    Examples
    --------
    >>> fe.forecast([2, 4, 9, 5], "sma", window=2)
    Forecast(fitted=array([nan, nan, 3. , 6.5]), next=7.0, params={'window': 2},
             mse=19.125, mae=3.75)
    >>> fe.forecast([1, 5, 1, 5, 1, 5], "sma", window=[1, 2, 3]).params
    {'window': 2}
    >>> round(fe.forecast([0, 10, 3], "ema", adjust=False).params["alpha"], 4)
    0.3
    """
    request, fit = _describe(method, args, options)
    data = unwrap(x, axis, by, timed=True)  # a time index sets the order of the rows
    panel = Panel(data, data.aligned(request))
    if fit:
        forecasts, scores, values = _choice.fitted(
            panel, request, isinstance(options.get("init"), str)
        )
    else:
        forecasts, scores, values = (_choice.picked if request.sweep else _choice.given)(
            panel, request
        )

    if request.name == "window" and (values < 2**63).all():
        values = values.astype(np.int64)
    parameter = request.values[0] if request.name == "weights" else panel.per_series(values)
    dtype = result_dtype(data.values)
    with np.errstate(over="ignore"):  # a mean square over 1e308 is infinite
        mse = scores[MSE] / panel.scales / panel.scales
    return Forecast(
        panel.per_row(forecasts.fitted.astype(dtype, copy=False)),
        panel.per_series(forecasts.next.astype(dtype, copy=False)),
        {request.name: parameter},
        panel.per_series(mse),
        panel.per_series(scores[MAE] / panel.scales),
    )


def _describe(
    method: object, args: tuple[object, ...], options: dict[str, object]
) -> tuple[Request, bool]:
    """Check an average's arguments. Return their request, and whether alpha is to be fitted."""
    if not isinstance(method, str) or method not in _METHODS:
        error = ValueError if isinstance(method, str) else TypeError
        raise error(f"method must be 'sma', 'wma' or 'ema', got {method!r}")
    if _checks.flag("center", options.pop("center", False)):
        raise ValueError("center=True looks ahead, which a forecast must not; leave it out")
    if options.pop("times", None) is not None:
        raise ValueError("times cannot be used in a forecast, which steps by rows; leave it out")
    if options.pop("out", None) is not None:
        raise TypeError("out cannot be used in a forecast; leave it out, and read .fitted")
    if options.pop("lag", 0) != 0:
        raise ValueError("lag cannot be used in a forecast, which is one row ahead; leave it out")
    function, definition = OPERATORS[method]
    signature = inspect.signature(function)
    try:
        bound = signature.bind(None, *args, **options)
    except TypeError as error:
        names = [n for n in signature.parameters if n not in ("x", "center", "times", "lag", "out")]
        raise TypeError(f"forecast by {method!r} takes {', '.join(names)}: {error}") from None
    bound.apply_defaults()
    given = bound.arguments

    fit = method == "ema" and all(given[name] is None for name in NAMES)
    if fit:
        given["alpha"] = 1.0
    request = definition.request(False, 0, *(given[name] for name in definition.parameters))
    if request.timed:
        raise ValueError(
            f"{request.name} must be a number of rows in a forecast, got {given[request.name]!r}"
        )
    return request, fit
