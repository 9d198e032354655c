"""Averages that take their data a part at a time, and can be saved and resumed.

However the data is cut, the results are the function's on the whole, within the accuracy bounds.
"""

from typing import Any, Literal

from numpy.typing import ArrayLike

from fastema._describe import exponential, windows
from fastema._engine.average import Request
from fastema._kernels.smoothing import NAMES
from fastema._stream.base import Stream
from fastema.averages import Closed, Duration, Number

__all__ = ["EMA", "SMA", "WMA"]


class EMA(Stream):
    """`fastema.ema` as a stream. It keeps six numbers at most for each series.

    It takes that function's arguments, less sweeps and `out`. `times` and `by` may name the columns
    that every update is to use.

    Examples
    --------
    >>> stream = fe.stream.EMA(alpha=0.5, adjust=False)
    >>> stream.update([3, 12, 6])
    array([3.  , 7.5 , 6.75])
    >>> resumed = fe.stream.EMA(alpha=0.5, adjust=False)
    >>> resumed.load_state_dict(stream.state_dict())
    >>> resumed.update(13)
    9.875
    """

    _average = "ema"

    def __init__(
        self,
        span: Number | None = None,
        *,
        alpha: Number | None = None,
        decay: Number | None = None,
        com: Number | None = None,
        halflife: Number | Duration | None = None,
        adjust: bool | None = None,
        init: Literal["sma"] | ArrayLike | None = None,
        ignore_na: bool = False,
        min_periods: int | None = None,
        times: Any = None,
        by: Any = None,
        axis: int = 0,
    ) -> None:
        smoothing = dict(zip(NAMES, (span, alpha, decay, com, halflife), strict=True))
        start = {"adjust": adjust, "init": init, "ignore_na": ignore_na, "min_periods": min_periods}
        super().__init__(smoothing | start, times, by, axis, adjust=init is None, min_periods=1)

    def _request(self, timed: bool) -> Request:
        return exponential.ema(*self._arguments.values(), timed)


class SMA(Stream):
    """`fastema.sma` as a stream. It keeps the rows of the last window.

    It takes that function's arguments, less `center`, sweeps and `out`. `times` and `by` may name
    the columns that every update is to use.

    Examples
    --------
    >>> stream = fe.stream.SMA(2)
    >>> stream.update([1, 10, 3], by=["a", "b", "a"])
    array([nan, nan,  2.])
    >>> stream.update(20, by="b")
    15.0
    """

    _average = "sma"

    def __init__(
        self,
        window: Number | Duration,
        *,
        min_periods: int | None = None,
        times: Any = None,
        closed: Closed = "right",
        by: Any = None,
        axis: int = 0,
    ) -> None:
        arguments = {"window": window, "min_periods": min_periods, "closed": closed}
        super().__init__(arguments, times, by, axis)

    def _request(self, timed: bool) -> Request:
        window, min_periods, closed = self._arguments.values()
        return windows.sma(window, min_periods, False, closed, timed)


class WMA(Stream):
    """`fastema.wma` as a stream. It keeps the rows of the last window.

    It takes that function's arguments, less `center`, sweeps and `out`. `by` may name the columns
    that every update is to use.

    Examples
    --------
    >>> stream = fe.stream.WMA(3)
    >>> stream.update([3, 6])
    array([nan, nan])
    >>> stream.update(12)
    8.5
    """

    _average = "wma"

    def __init__(
        self,
        window: Number | None = None,
        *,
        weights: ArrayLike | None = None,
        min_periods: int | None = None,
        by: Any = None,
        axis: int = 0,
    ) -> None:
        arguments = {"window": window, "weights": weights, "min_periods": min_periods}
        super().__init__(arguments, None, by, axis)

    def _request(self, timed: bool) -> Request:
        if timed:
            raise TypeError("times cannot be used with WMA, whose window is rows; use SMA or EMA")
        return windows.wma(*self._arguments.values(), False)
