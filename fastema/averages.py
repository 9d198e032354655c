"""The three averages."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from fastema._interfaces.call import apply
from fastema._interfaces.registry import public
from fastema._operators import exponential, weighted, windows
from fastema._operators.smoothing import NAMES, rates
from fastema._types import Axis, Closed, Column, Data, Lengths, Number, Numbers


@public(windows.sma)
def sma(
    x: Data,
    window: Lengths,
    *,
    min_periods: int | None = None,
    center: bool = False,
    times: Column = None,
    closed: Closed = "right",
    lag: int = 0,
    by: Column = None,
    axis: Axis = 0,
    out: np.ndarray | None = None,
) -> Data:
    """Simple moving average: the mean of the values present in each window.

    Parameters
    ----------
    x : array-like, or a pandas, polars, xarray or Dask object
        Real numbers. NaN, None, null and masked entries are missing; an infinity is a value.
    window : int or duration, or a list, tuple or range of them
        The rows to average, this row included; with `times`, a duration such as ``"30min"``.
        Several values make a sweep, which adds a last axis or a column for each.
    min_periods : int, optional
        With fewer values present the result is NaN. By default `window`, or 1 for a duration.
    center : bool
        Put each result in the middle of its window. An even window covers rows ``i - window/2``
        to ``i + window/2 - 1``.
    times : array-like or column name, optional
        Each row's time, in any order. By default a duration uses the time index or coordinate.
    closed : {"right", "left", "both", "neither"}
        Which ends count. By default a duration covers ``(t - window, t]``, and a number of rows
        likewise; so "left" leaves out this row, and takes one more at the far end.
    lag : int
        Give each row the result from this many rows before it in its series, or NaN.
    by : array-like, column name or list of names, optional
        Each row's key. Each key is a series of its own; a row with no key gives NaN.
    axis : int
        The axis along which time runs.
    out : ndarray, optional
        Where to put the result. It may be `x`.

    Returns
    -------
    The same kind of container as `x`, in its shape and row order
        float32 for float32 and float16 input, otherwise float64.

    Examples
    --------
    >>> fe.sma([2, 4, 9, 5], 3)
    array([nan, nan,  5.,  6.])
    >>> fe.sma([2, None, 9, 5], 3, min_periods=1)
    array([2. , 2. , 5.5, 7. ])
    >>> fe.sma([2, 4, 9, 5], 10, times=[0, 5, 20, 21])
    array([2., 3., 9., 7.])
    """
    request = windows.sma.request(times is not None, lag, window, min_periods, center, closed)
    return apply(request, x, axis, by, times, out)


@public(weighted.wma)
def wma(
    x: Data,
    window: Number | range | None = None,
    *,
    weights: ArrayLike | None = None,
    min_periods: int | None = None,
    center: bool = False,
    lag: int = 0,
    by: Column = None,
    axis: Axis = 0,
    out: np.ndarray | None = None,
) -> Data:
    """Weighted moving average: Σ weight × value ÷ Σ weight over the values present.

    Parameters
    ----------
    x, center, lag, by, out, axis
        As in `sma`.
    window : int or range, optional
        Use the linear weights 1, 2, ..., `window`, the newest heaviest. The cost does not depend
        on it. A range makes a sweep, which adds a last axis or a column for each value.
    weights : array-like, optional
        In place of `window`: finite weights, oldest first, whose sum is not zero. Where the
        weights of the values present cancel, the result is NaN.
    min_periods : int, optional
        With fewer values present the result is NaN. By default the whole window.

    Returns
    -------
    The same kind of container as `x`, in its shape and row order
        float32 for float32 and float16 input, otherwise float64.

    Examples
    --------
    >>> fe.wma([3, 6, 12, 0], 3)
    array([nan, nan, 8.5, 5. ])
    >>> fe.wma([4, 8, 0, 4], weights=[1, 2, 1], center=True)
    array([nan,  5.,  3., nan])
    """
    request = weighted.wma.request(False, lag, window, weights, min_periods, center)
    return apply(request, x, axis, by, None, out)


@public(exponential.ema)
def ema(
    x: Data,
    span: Numbers | None = None,
    *,
    alpha: Numbers | None = None,
    decay: Numbers | None = None,
    com: Numbers | None = None,
    halflife: Lengths | None = None,
    adjust: bool | None = None,
    init: Literal["sma"] | ArrayLike | None = None,
    ignore_na: bool = False,
    min_periods: int | None = None,
    times: Column = None,
    lag: int = 0,
    by: Column = None,
    axis: Axis = 0,
    out: np.ndarray | None = None,
) -> Data:
    """Exponential moving average: ``V[t] = decay * V[t-1] + (1 - decay) * x[t]``.

    Give exactly one of `span`, `alpha`, `decay`, `com` and `halflife`. A list, tuple or range
    there makes a sweep, which adds a last axis or a column for each value.

    Parameters
    ----------
    x : array-like, or a pandas, polars, xarray or Dask object
        Real numbers. NaN, None, null and masked entries are missing: they give NaN before the
        first value and repeat the last result after it. An infinity is a value, and stays.
    span : float, optional
        ``alpha = 2 / (span + 1)``, for ``span >= 1``.
    alpha : float, optional
        The newest value's share, ``0 < alpha <= 1``.
    decay : float, optional
        ``1 - alpha``, for ``0 <= decay < 1``.
    com : float, optional
        ``alpha = 1 / (1 + com)``, for ``com >= 0``.
    halflife : float or duration, optional
        The rows over which a weight halves; with `times`, a duration such as ``"30min"``.
    adjust : bool, optional
        True, the default, starts from zero and divides by the weight so far, as pandas and Adam
        do. False starts from the first value.
    init : "sma", float or array-like, optional
        ``"sma"`` starts from the mean of the first `span` (else ``1 / alpha``) values, as TA-Lib
        does. A number, or one for each series, is ``V[-1]``. It implies ``adjust=False``.
    ignore_na : bool
        Let missing rows pass without ageing the average.
    min_periods : int, optional
        The result is NaN until this many values have been present. By default 1.
    times, lag, by, out, axis
        As in `sma`.

    Returns
    -------
    The same kind of container as `x`, in its shape and row order
        float32 for float32 and float16 input, otherwise float64.

    Examples
    --------
    >>> fe.ema([3, 12, 6, 13], alpha=0.5, adjust=False)
    array([3.   , 7.5  , 6.75 , 9.875])
    >>> fe.ema([3, 12, 6, 13], span=3, init="sma")
    array([nan, nan,  7., 10.])
    >>> fe.ema([8, 1, 2, 4], alpha=0.5, by=["a", "b", "a", "b"])
    array([8., 1., 4., 3.])
    """
    timed = times is not None
    request = exponential.ema.request(
        timed, lag, span, alpha, decay, com, halflife, adjust, init, ignore_na, min_periods
    )
    return apply(request, x, axis, by, times, out)


class Smoothing(NamedTuple):
    """One smoothing in all its forms. `window` is the effective window, ``1 / (1 - decay)``."""

    alpha: float
    decay: float
    span: float
    com: float
    halflife: float
    window: float


def smoothing(
    span: Number | None = None,
    *,
    alpha: Number | None = None,
    decay: Number | None = None,
    com: Number | None = None,
    halflife: Number | None = None,
) -> Smoothing:
    """Convert between the ways to give an EMA's smoothing.

    Parameters
    ----------
    span, alpha, decay, com, halflife : float
        Exactly one of them, as in `ema`.

    Returns
    -------
    Smoothing
        A named tuple of `alpha`, `decay`, `span`, `com`, `halflife` and `window`.

    Examples
    --------
    >>> fe.smoothing(3)
    Smoothing(alpha=0.5, decay=0.5, span=3.0, com=1.0, halflife=1.0, window=2.0)
    """
    given = dict(zip(NAMES, (span, alpha, decay, com, halflife), strict=True))
    name = exponential.ema.leading([key for key, value in given.items() if value is not None])
    number = cast(float, exponential.ema.parameters[name].check(name, given[name]))
    a, d, _ = rates(*(number if key == name else None for key in NAMES))
    half = -math.log(2) / (math.log1p(-a) if a < 0.5 else math.log(d)) if d else 0.0
    return Smoothing(a, d, 2 / a - 1, d / a, half, 1 / a)._replace(**{name: number})
