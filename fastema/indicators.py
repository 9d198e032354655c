"""The chart family: the moving averages of technical analysis.

On complete data they give TA-Lib's values and warm-up rows. They also recover from a missing value:
those over a window are NaN while it is in reach, and recursive ones skip it and repeat their last
result.
"""

from typing import Any

from fastema._containers import apply
from fastema._describe import chart
from fastema.averages import Numbers


def rma(x: Any, window: Numbers, *, by: Any = None, axis: int = 0) -> Any:
    """Wilder's running average: an EMA with ``alpha = 1 / window``, started from an SMA.

    Parameters
    ----------
    x, window, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.rma([2, 4, 9, 5], 2)
    array([nan, 3. , 6. , 5.5])
    """
    return apply(chart.request(chart.rma, window), x, axis, by)


def dema(x: Any, window: Numbers, *, by: Any = None, axis: int = 0) -> Any:
    """Double EMA: ``2 * e1 - e2``, where each ``e`` is the EMA of the one before.

    Parameters
    ----------
    x, window, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.dema([1, 2, 3, 4, 5], 2)
    array([nan, nan,  3.,  4.,  5.])
    """
    return apply(chart.request(chart.dema, window), x, axis, by)


def tema(x: Any, window: Numbers, *, by: Any = None, axis: int = 0) -> Any:
    """Triple EMA: ``3 * e1 - 3 * e2 + e3``, where each ``e`` is the EMA of the one before.

    Parameters
    ----------
    x, window, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.tema([1, 2, 3, 4, 5], 2)
    array([nan, nan, nan,  4.,  5.])
    """
    return apply(chart.request(chart.tema, window), x, axis, by)


def t3(x: Any, window: Numbers, *, vfactor: float = 0.7, by: Any = None, axis: int = 0) -> Any:
    """Tillson's T3: three passes of ``(1 + vfactor) * e1 - vfactor * e2``.

    Parameters
    ----------
    x, window, by, axis
        As in `sma`, with `window` in rows.
    vfactor : float
        From 0, a triple EMA, to 1, a triple `dema`.

    Examples
    --------
    >>> fe.t3(range(8), 2, vfactor=1)[-3:]
    array([nan,  6.,  7.])
    """
    return apply(chart.request(chart.t3, window, vfactor), x, axis, by)


def trima(x: Any, window: Numbers, *, by: Any = None, axis: int = 0) -> Any:
    """Triangular average: an SMA of an SMA, whose weights peak in the middle of the window.

    Parameters
    ----------
    x, window, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.trima([4, 8, 0, 4], 3)
    array([nan, nan,  5.,  3.])
    """
    return apply(chart.request(chart.trima, window), x, axis, by)


def hma(x: Any, window: Numbers, *, by: Any = None, axis: int = 0) -> Any:
    """Hull's average: ``wma(2 * wma(x, window // 2) - wma(x, window), isqrt(window))``.

    Parameters
    ----------
    x, window, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.hma([1, 2, 3, 4, 5, 6], 4)
    array([nan, nan, nan, nan,  5.,  6.])
    """
    return apply(chart.request(chart.hma, window), x, axis, by)


def zlema(x: Any, window: Numbers, *, by: Any = None, axis: int = 0) -> Any:
    """Zero-lag EMA: the EMA of ``2 * x[t] - x[t - (window - 1) // 2]``.

    Parameters
    ----------
    x, window, by, axis
        As in `sma`, with `window` in rows.

    Examples
    --------
    >>> fe.zlema([1, 2, 3, 4, 5], 3)
    array([nan, nan, nan,  4.,  5.])
    """
    return apply(chart.request(chart.zlema, window), x, axis, by)


def alma(
    x: Any,
    window: Numbers,
    *,
    sigma: float = 6,
    offset: float = 0.85,
    by: Any = None,
    axis: int = 0,
) -> Any:
    """Arnaud Legoux's average: a window of Gaussian weights.

    Parameters
    ----------
    x, window, by, axis
        As in `sma`, with `window` in rows.
    sigma : float
        The window divided by the bell's standard deviation.
    offset : float
        Where the bell peaks, from 0 at the oldest row to 1 at the newest, rounded down to a row.

    Examples
    --------
    >>> fe.alma([1, 2, 3, 4], 3, offset=0.5)
    array([nan, nan,  2.,  3.])
    """
    return apply(chart.request(chart.alma, window, sigma, offset), x, axis, by)


def kama(
    x: Any, window: Numbers, *, fast: float = 2, slow: float = 30, by: Any = None, axis: int = 0
) -> Any:
    """Kaufman's adaptive average: an EMA that is quick in a trend and slow in noise.

    Parameters
    ----------
    x, window, by, axis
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
    return apply(chart.request(chart.kama, window, fast, slow), x, axis, by)


def vwma(x: Any, volume: Any, window: Numbers, *, by: Any = None, axis: int = 0) -> Any:
    """Volume-weighted average: Σ volume × value ÷ Σ volume. A window with no volume is NaN.

    Parameters
    ----------
    x, window, by, axis
        As in `sma`, with `window` in rows.
    volume : array-like or column name
        In the shape of `x`, or one value for each row.

    Examples
    --------
    >>> fe.vwma([10, 20, 30], [3, 1, 0], 2)
    array([ nan, 12.5, 20. ])
    """
    return apply(chart.request(chart.vwma, window), x, axis, by, volume=volume)
