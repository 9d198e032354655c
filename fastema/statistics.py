"""Moving statistics: over a window, over all rows so far, or under an EMA's weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Generic, ParamSpec, TypeVar, overload

from fastema._describe.families import Family
from fastema._interfaces.call import Orders, apply
from fastema._interfaces.registry import Floats, Plain, public_family
from fastema._operators.statistics import EWM, EXPANDING, ROLLING
from fastema._types import Axis, Closed, Column, Data, Lengths, Numbers

P = ParamSpec("P")
T = TypeVar("T")


class _Statistics(Generic[T]):
    _family: ClassVar[Family]
    __slots__ = ("_axis", "_by", "_lag", "_orders", "_shared", "_times", "_x")

    def __init__(
        self, x: T, shared: tuple[object, ...], lag: int, times: object, by: object, axis: object
    ) -> None:
        self._family.methods["mean"].request(times is not None, lag, *shared)  # to fail early
        self._x, self._shared, self._lag = x, shared, lag
        self._times, self._by, self._axis = times, by, axis
        self._orders: Orders = {}

    def _apply(self, method: str, *own: object, further: dict[str, object] | None = None) -> T:
        times, definition = self._times, self._family.methods[method]
        request = definition.request(times is not None, self._lag, *self._shared, *own)
        result = apply(request, self._x, self._axis, self._by, times, None, further, self._orders)
        return result  # type: ignore[return-value]

    def mean(self) -> T:
        """The mean of the values present."""
        return self._apply("mean")

    def sum(self) -> T:
        """The sum of the values present. Under `ewm`, each is decayed to this row or its time."""
        return self._apply("sum")

    def corr(self, y: Column) -> T:
        """The correlation with `y`, or NaN where either is flat.

        `y` has the shape of `x`, or one value for each row, or is a column's name. Only rows that
        have both count.
        """
        return self._apply("corr", further={"y": y})

    def beta(self, y: Column) -> T:
        """The slope against `y`, cov(x, y) ÷ var(y), or NaN where `y` is flat. See `corr`."""
        return self._apply("beta", further={"y": y})

    def agg(self, func: Sequence[str]) -> T:
        """Several methods that need no argument, by name, laid out as a sweep is."""
        if isinstance(func, str):
            self._family.methods["agg"].parameters["func"].check("func", [func])
            return getattr(self, func)()
        return self._apply("agg", func, self._lag)


class Expanding(_Statistics[T]):
    """What `expanding` returns. Each method gives a result like `x`."""

    _family = EXPANDING
    __slots__ = ()

    def count(self) -> T:
        """The number of values present. Here `min_periods` counts rows, missing or not."""
        return self._apply("count")

    def var(self, ddof: int = 1) -> T:
        """The variance, with the count less `ddof` as its divisor."""
        return self._apply("var", ddof)

    def std(self, ddof: int = 1) -> T:
        """The standard deviation, which is the root of `var`."""
        return self._apply("std", ddof)

    def zscore(self, ddof: int = 1) -> T:
        """``(x - mean()) / std()``. With ``lag=1``, a row is judged by those before it."""
        return self._apply("zscore", ddof, self._lag)

    def cov(self, y: Column, ddof: int = 1) -> T:
        """The covariance with `y`. See `corr` and `var`."""
        return self._apply("cov", ddof, further={"y": y})

    def min(self) -> T:
        """The least value."""
        return self._apply("min")

    def max(self) -> T:
        """The greatest value."""
        return self._apply("max")


class Rolling(Expanding[T]):
    """What `rolling` returns. Each method gives a result like `x`."""

    _family = ROLLING
    __slots__ = ()

    def argmin(self) -> T:
        """How many rows back the least value lies. The newest wins a tie."""
        return self._apply("argmin")

    def argmax(self) -> T:
        """How many rows back the greatest value lies. The newest wins a tie."""
        return self._apply("argmax")

    def median(self) -> T:
        """The middle value, or the mean of the middle two."""
        return self._apply("median")

    def quantile(self, q: float) -> T:
        """The quantile for `q` from 0 to 1, by linear interpolation."""
        return self._apply("quantile", q)

    def rank(self, pct: bool = False) -> T:
        """The rank of the window's last row, from 1, or with `pct` divided by the count.

        Ties share the average rank.
        """
        return self._apply("rank", pct)


class Ewm(_Statistics[T]):
    """What `ewm` returns. Each method gives a result like `x`."""

    _family = EWM
    __slots__ = ()

    def var(self, bias: bool = False) -> T:
        """The variance under the weights w; unless `bias`, times (Σw)² ÷ ((Σw)² - Σw²)."""
        return self._apply("var", bias)

    def std(self, bias: bool = False) -> T:
        """The standard deviation, which is the root of `var`."""
        return self._apply("std", bias)

    def zscore(self, bias: bool = False) -> T:
        """``(x - mean()) / std()``. With ``lag=1``, a row is judged by those before it."""
        return self._apply("zscore", bias, self._lag)

    def cov(self, y: Column, bias: bool = False) -> T:
        """The covariance with `y`. See `corr` and `var`."""
        return self._apply("cov", bias, further={"y": y})


@overload
def rolling(x: Plain, window: Lengths, **options: object) -> Rolling[Floats]: ...
@overload
def rolling(x: T, window: Lengths, **options: object) -> Rolling[T]: ...
def rolling(  # type: ignore[misc]
    x: Data,
    window: Lengths,
    *,
    min_periods: int | None = None,
    center: bool = False,
    closed: Closed = "right",
    lag: int = 0,
    times: Column = None,
    by: Column = None,
    axis: Axis = 0,
) -> Rolling:
    """Statistics over a window of rows or of time. Its `mean()` is `sma`.

    Keys are hashed and rows ordered once, however many methods are called.

    Parameters
    ----------
    x, window, min_periods, center, closed, lag, times, by, axis
        As in `sma`.

    Examples
    --------
    >>> fe.rolling([1, 2, 3, 10], 3).max()
    array([nan, nan,  3., 10.])
    >>> fe.rolling([1, 2, 3, 10], 3, lag=1).zscore()
    array([nan, nan, nan,  8.])
    >>> fe.rolling([1, 3, 7], 2).agg(["mean", "var"])
    array([[nan, nan],
           [ 2.,  2.],
           [ 5.,  8.]])
    """
    return Rolling(x, (window, min_periods, center, closed), lag, times, by, axis)


@overload
def expanding(x: Plain, **options: object) -> Expanding[Floats]: ...
@overload
def expanding(x: T, **options: object) -> Expanding[T]: ...
def expanding(  # type: ignore[misc]
    x: Data, *, min_periods: int = 1, lag: int = 0, by: Column = None, axis: Axis = 0
) -> Expanding:
    """Statistics over all rows so far.

    Parameters
    ----------
    x, min_periods, lag, by, axis
        As in `sma`.

    Examples
    --------
    >>> fe.expanding([3, None, 5, 4]).max()
    array([3., 3., 5., 5.])
    """
    return Expanding(x, (min_periods,), lag, None, by, axis)


@overload
def ewm(x: Plain, **options: object) -> Ewm[Floats]: ...
@overload
def ewm(x: T, **options: object) -> Ewm[T]: ...
def ewm(  # type: ignore[misc]
    x: Data,
    *,
    span: Numbers | None = None,
    alpha: Numbers | None = None,
    decay: Numbers | None = None,
    com: Numbers | None = None,
    halflife: Lengths | None = None,
    adjust: bool = True,
    ignore_na: bool = False,
    min_periods: int | None = None,
    lag: int = 0,
    times: Column = None,
    by: Column = None,
    axis: Axis = 0,
) -> Ewm:
    """Statistics under the weights that an EMA gives the values. Its `mean()` is `ema`.

    The smoothing must be named, since pandas' first argument is `com` and that of `ema` is `span`.

    Parameters
    ----------
    x, span, alpha, decay, com, halflife, adjust, ignore_na, min_periods, lag, times, by, axis
        As in `ema`.

    Examples
    --------
    >>> fe.ewm([1, 3, 3], alpha=0.5).var()
    array([       nan, 2.        , 0.85714286])
    >>> fe.ewm([1, 1, 1], halflife=10, times=[0, 0, 10]).sum()
    array([1., 2., 2.])
    """
    shared = span, alpha, decay, com, halflife, adjust, ignore_na, min_periods
    return Ewm(x, shared, lag, times, by, axis)


public_family(ROLLING, Rolling, rolling)
public_family(EXPANDING, Expanding, expanding)
public_family(EWM, Ewm, ewm)
