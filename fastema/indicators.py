"""The chart family: the moving averages and indicators of technical analysis.

On complete data they give TA-Lib's values and warm-up rows. They also recover from a missing value:
those over a window are NaN while it is in reach, and recursive ones skip it and repeat their last
result.
"""

from __future__ import annotations

from fastema._interfaces.call import apply
from fastema._interfaces.registry import public, public_tuple
from fastema._operators import chart, indicators, windows
from fastema._types import Axis, Column, Data, Lengths, Numbers


@public(chart.rma)
def rma(x: Data, window: Numbers, *, lag: int = 0, by: Column = None, axis: Axis = 0) -> Data:
    """Wilder's running average: an EMA with ``alpha = 1 / window``, started from an SMA.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.rma([2, 4, 9, 5], 2)
    array([nan, 3. , 6. , 5.5])
    """
    return apply(chart.rma.request(False, lag, window), x, axis, by)


@public(chart.dema)
def dema(x: Data, window: Numbers, *, lag: int = 0, by: Column = None, axis: Axis = 0) -> Data:
    """Double EMA: ``2 * e1 - e2``, where each ``e`` is the EMA of the one before.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.dema([1, 2, 3, 4, 5], 2)
    array([nan, nan,  3.,  4.,  5.])
    """
    return apply(chart.dema.request(False, lag, window), x, axis, by)


@public(chart.tema)
def tema(x: Data, window: Numbers, *, lag: int = 0, by: Column = None, axis: Axis = 0) -> Data:
    """Triple EMA: ``3 * e1 - 3 * e2 + e3``, where each ``e`` is the EMA of the one before.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.tema([1, 2, 3, 4, 5], 2)
    array([nan, nan, nan,  4.,  5.])
    """
    return apply(chart.tema.request(False, lag, window), x, axis, by)


@public(chart.t3)
def t3(
    x: Data,
    window: Numbers,
    *,
    vfactor: float = 0.7,
    lag: int = 0,
    by: Column = None,
    axis: Axis = 0,
) -> Data:
    """Tillson's T3: three passes of ``(1 + vfactor) * e1 - vfactor * e2``.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.
    vfactor : float
        From 0, a triple EMA, to 1, a triple `dema`.

    Examples
    --------
    >>> fe.t3(range(8), 2, vfactor=1)[-3:]
    array([nan,  6.,  7.])
    """
    return apply(chart.t3.request(False, lag, window, vfactor), x, axis, by)


@public(chart.trima)
def trima(x: Data, window: Numbers, *, lag: int = 0, by: Column = None, axis: Axis = 0) -> Data:
    """Triangular average: an SMA of an SMA, whose weights peak in the middle of the window.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.trima([4, 8, 0, 4], 3)
    array([nan, nan,  5.,  3.])
    """
    return apply(chart.trima.request(False, lag, window), x, axis, by)


@public(chart.hma)
def hma(x: Data, window: Numbers, *, lag: int = 0, by: Column = None, axis: Axis = 0) -> Data:
    """Hull's average: ``wma(2 * wma(x, window // 2) - wma(x, window), isqrt(window))``.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.hma([1, 2, 3, 4, 5, 6], 4)
    array([nan, nan, nan, nan,  5.,  6.])
    """
    return apply(chart.hma.request(False, lag, window), x, axis, by)


@public(chart.zlema)
def zlema(x: Data, window: Numbers, *, lag: int = 0, by: Column = None, axis: Axis = 0) -> Data:
    """Zero-lag EMA: the EMA of ``2 * x[t] - x[t - (window - 1) // 2]``.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.zlema([1, 2, 3, 4, 5], 3)
    array([nan, nan, nan,  4.,  5.])
    """
    return apply(chart.zlema.request(False, lag, window), x, axis, by)


@public(chart.alma)
def alma(
    x: Data,
    window: Numbers,
    *,
    sigma: float = 6,
    offset: float = 0.85,
    floor: bool = True,
    lag: int = 0,
    by: Column = None,
    axis: Axis = 0,
) -> Data:
    """Arnaud Legoux's average: a window of Gaussian weights.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.
    sigma : float
        The window divided by the bell's standard deviation.
    offset : float
        Where the bell peaks, from 0 at the oldest row to 1 at the newest.
    floor : bool
        Whether to round that down to a row. False gives TradingView's default.

    Examples
    --------
    >>> fe.alma([1, 2, 3, 4], 3, offset=0.5)
    array([nan, nan,  2.,  3.])
    """
    return apply(chart.alma.request(False, lag, window, sigma, offset, floor), x, axis, by)


@public(chart.kama)
def kama(
    x: Data,
    window: Numbers,
    *,
    fast: float = 2,
    slow: float = 30,
    lag: int = 0,
    by: Column = None,
    axis: Axis = 0,
) -> Data:
    """Kaufman's adaptive average: an EMA that is quick in a trend and slow in noise.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.
    fast : float
        Sets the smoothing when the window's path is straight: ``alpha = (2 / (fast + 1)) ** 2``.
    slow : float
        Likewise, when the path ends where it began.

    Examples
    --------
    >>> fe.kama([1, 2, 11], 2)
    array([nan, nan,  6.])
    """
    return apply(chart.kama.request(False, lag, window, fast, slow), x, axis, by)


@public(windows.vwma)
def vwma(
    x: Data,
    volume: Column,
    window: Lengths,
    *,
    min_periods: int | None = None,
    center: bool = False,
    times: Column = None,
    lag: int = 0,
    by: Column = None,
    axis: Axis = 0,
) -> Data:
    """Volume-weighted average: Σ volume × value ÷ Σ volume. A window with no volume is NaN.

    Parameters
    ----------
    x, window, min_periods, center, times, lag, by, axis
        As in `sma`. A row is present if it has both a value and a volume.
    volume : array-like or column name
        In the shape of `x`, or one value for each row.

    Examples
    --------
    >>> fe.vwma([10, 20, 30], [3, 1, 0], 2)
    array([ nan, 12.5, 20. ])
    """
    request = windows.vwma.request(times is not None, lag, window, min_periods, center)
    return apply(request, x, axis, by, times, further={"volume": volume})


@public(indicators.rsi)
def rsi(x: Data, window: Numbers, *, lag: int = 0, by: Column = None, axis: Axis = 0) -> Data:
    """Wilder's relative strength index: the gains' share of all moves, from 0 to 100.

    Gains and losses are averaged by `rma`. Until there has been a move it is 50.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.rsi([1, 4, 3, 3], 2)
    array([nan, nan, 75., 75.])
    """
    return apply(indicators.rsi.request(False, lag, window), x, axis, by)


@public(indicators.atr)
def atr(
    x: Data,
    window: Numbers,
    *,
    high: Column,
    low: Column,
    lag: int = 0,
    by: Column = None,
    axis: Axis = 0,
) -> Data:
    """Average true range: the `rma` of each bar's range, widened to take in the close before it.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with the close as `x` and `window` in rows.
    high, low : array-like or column name
        In the shape of `x`, or one value for each row. A bar that lacks any price is skipped.

    Examples
    --------
    >>> fe.atr([5, 6, 9], 2, high=[6, 7, 10], low=[4, 5, 8])
    array([nan, nan,  3.])
    """
    request = indicators.atr.request(False, lag, window)
    return apply(request, x, axis, by, further={"high": high, "low": low})


@public_tuple(indicators.macd)
def macd(
    x: Data,
    fast: int = 12,
    slow: int = 26,
    signal: int = 9,
    *,
    lag: int = 0,
    by: Column = None,
    axis: Axis = 0,
) -> Data:
    """Moving average convergence and divergence: a fast EMA less a slow one.

    Parameters
    ----------
    x, lag, by, axis
        As in `sma`.
    fast, slow : int
        The spans of the two EMAs. There is no sweep.
    signal : int
        The span of the EMA of their difference.

    Returns
    -------
    A named tuple of `macd`, `signal` and `hist`, which is `macd - signal`

    Examples
    --------
    >>> fe.macd([1, 2, 3, 4, 5], 1, 3, 2).macd
    array([nan, nan, nan,  1.,  1.])
    """
    return apply(indicators.macd.request(False, lag, fast, slow, signal), x, axis, by)


@public_tuple(indicators.bbands)
def bbands(
    x: Data, window: Numbers, k: float = 2, *, lag: int = 0, by: Column = None, axis: Axis = 0
) -> Data:
    """Bollinger's bands: the SMA, and `k` standard deviations (with ``ddof=0``) on either side.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with `window` in rows.
    k : float
        The bands' distance from the middle, in standard deviations.

    Returns
    -------
    A named tuple of `upper`, `middle` and `lower`

    Examples
    --------
    >>> fe.bbands([1, 3, 7], 2).upper
    array([nan,  4.,  9.])
    """
    return apply(indicators.bbands.request(False, lag, window, k), x, axis, by)


@public_tuple(indicators.stoch)
def stoch(
    x: Data,
    window: Numbers,
    smooth: int = 3,
    signal: int = 3,
    *,
    high: Column,
    low: Column,
    lag: int = 0,
    by: Column = None,
    axis: Axis = 0,
) -> Data:
    """Lane's stochastic oscillator: where the close lies in its window's range, from 0 to 100.

    In a window with no range that is 0.

    Parameters
    ----------
    x, window, lag, by, axis
        As in `sma`, with the close as `x` and `window` in rows.
    smooth : int
        The rows of the SMA that makes `k` of it.
    signal : int
        The rows of the SMA that makes `d` of `k`.
    high, low : array-like or column name
        In the shape of `x`, or one value for each row.

    Returns
    -------
    A named tuple of `k` and `d`

    Examples
    --------
    >>> fe.stoch([5, 7, 6], 2, 1, 1, high=[6, 8, 9], low=[4, 5, 6]).k
    array([nan, 75., 25.])
    """
    request = indicators.stoch.request(False, lag, window, smooth, signal)
    return apply(request, x, axis, by, further={"high": high, "low": low})
