"""How other libraries compute each average.

A table maps a peer's name, whose first word is a key of `LIBRARIES`, to a function that takes the
imported library and returns the call to time. Putting the data in the peer's own container is not
timed. A peer need not suit every input: only those that give fastema's values are compared.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Call = Callable[[], Any]
Peers = dict[str, Callable[[Any], Call]]

LIBRARIES = {  # the name on PyPI: the module to import
    "fastema": "fastema",
    "TA-Lib": "talib",
    "vector-ta": "vector_ta",
    "ferro-ta": "ferro_ta",
    "wickra": "wickra",
    "bottleneck": "bottleneck",
    "numbagg": "numbagg",
    "coreforecast": "coreforecast.rolling",
    "polars": "polars",
    "pandas": "pandas",
    "NumPy": "numpy",
    "Python": "builtins",
    "SciPy": "scipy",
    "Dask": "dask",
    "statsmodels": "statsmodels.api",
    "statsforecast": f"{__package__}.apart",
    "torch": "torch",
}
_DIRECT = 1000  # the most taps that are worth trying without an FFT


def prepare(peers: Peers, name: str) -> Call:
    """Import a peer's library and return its call."""
    return peers[name](importlib.import_module(LIBRARIES[name.split()[0]]))


def columns(function: Callable[..., Any], *args: Any, dtype: Any = float) -> Call:
    """Apply a function that takes only contiguous series, at the least cost.

    The first arguments that are arrays of one shape are those series, or matrices of them.
    """
    x = args[0]
    count = sum(getattr(arg, "shape", None) == x.shape for arg in args)
    inputs, rest, dense = args[:count], args[count:], partial(np.ascontiguousarray, dtype=dtype)
    if x.ndim > 1 and count == 1:
        return lambda: [function(np.ascontiguousarray(column, dtype), *rest) for column in x.T]
    if x.ndim > 1:
        return lambda: [
            function(*map(dense, row), *rest) for row in zip(*(a.T for a in inputs), strict=True)
        ]
    if x.flags.c_contiguous and x.dtype == dtype:
        return partial(function, *args)
    return lambda: function(*map(dense, inputs), *rest)


def from_polars(pl: Any, x: np.ndarray, method: str, **options: Any) -> Call:
    if x.ndim == 1:
        return partial(getattr(pl.Series(x, nan_to_null=True), method), **options)
    frame = pl.DataFrame(x, orient="row", nan_to_null=True)
    return partial(frame.select, getattr(pl.all(), method)(**options))


def _pandas(pd: Any, x: np.ndarray, method: str, **options: Any) -> Call:
    windows = getattr(pd.Series(x) if x.ndim == 1 else pd.DataFrame(x), method)
    return lambda: windows(**options).mean()


def _coreforecast(module: str, function: str, x: np.ndarray, *args: Any) -> Call:
    function = getattr(importlib.import_module(f"coreforecast.{module}"), function)
    skip_missing = bool(np.isnan(x).any())
    return columns(function, x, *args, skip_missing, dtype=np.result_type(x, np.float32))


def chart(name: str, x: np.ndarray, *args: Any) -> Peers:
    """The technical-analysis libraries' version of an average. The window comes last."""

    def vector_ta(ta: Any) -> Call:
        last = args[-1] - 1
        shape = {"t3": (0.7,), "alma": (int(0.85 * last) / last, 6.0)}.get(name, ())
        function = getattr(ta, {"rma": "wilders", "t3": "tilson"}.get(name, name))
        return columns(function, x, *args, *shape)

    def ferro_ta(ta: Any) -> Call:
        function = getattr(ta, "HULL_MA" if name == "hma" else name.upper())
        skipping = partial(function, nan_policy="skip")
        return columns(skipping if np.isnan(x).any() else function, x, *args)

    def wickra(ta: Any) -> Call:
        kind, window = getattr(ta, "SMMA" if name == "rma" else name.upper()), args[-1]
        method = "batch_fast" if hasattr(kind, "batch_fast") else "batch"
        return columns(lambda *series: getattr(kind(window), method)(*series), x, *args[:-1])

    return {
        "TA-Lib": lambda ta: columns(getattr(ta, name.upper()), x, *args),
        "vector-ta": vector_ta,
        "ferro-ta": ferro_ta,
        "wickra": wickra,
    }


def _charts_in_batch(name: str, x: np.ndarray, window: int) -> Peers:
    batch = {"ferro-ta batch": lambda ta: partial(getattr(ta.batch, f"batch_{name}"), x, window)}
    return chart(name, x, window) | (batch if x.ndim > 1 else {})


def ema(x: np.ndarray, span: int, adjust: bool = True, init: Any = None) -> Peers:
    alpha, adjust = 2 / (span + 1), adjust and init is None
    return _charts_in_batch("ema", x, span) | {
        "numbagg": lambda nb: partial(nb.move_exp_nanmean, x, alpha=alpha, axis=0),
        "coreforecast": lambda _: _coreforecast(
            "exponentially_weighted", "exponentially_weighted_mean", x, alpha
        ),
        "polars": lambda pl: from_polars(pl, x, "ewm_mean", span=span, adjust=adjust),
        "pandas": lambda pd: _pandas(pd, x, "ewm", span=span, adjust=adjust),
        "SciPy": lambda sp: partial(sp.signal.lfilter, [alpha], [1, alpha - 1], x, axis=0),
    }


def sma(x: np.ndarray, window: int, min_periods: int | None = None) -> Peers:
    least = min_periods or window
    filtered = {"axis": 0, "output": np.result_type(x, np.float32), "origin": (window - 1) // 2}
    return _charts_in_batch("sma", x, window) | {
        "bottleneck": lambda bn: partial(bn.move_mean, x, window, least, 0),
        "numbagg": lambda nb: partial(nb.move_mean, x, window=window, min_count=least, axis=0),
        "coreforecast": lambda _: _coreforecast("rolling", "rolling_mean", x, window, least),
        "polars": lambda pl: from_polars(
            pl, x, "rolling_mean", window_size=window, min_samples=least
        ),
        "pandas": lambda pd: _pandas(pd, x, "rolling", window=window, min_periods=least),
        "SciPy": lambda sp: partial(sp.ndimage.uniform_filter1d, x, window, **filtered),
        **_convolved(x, np.ones(window), min_periods),
    }


def wma(
    x: np.ndarray, window: int = 0, weights: Any = None, min_periods: int | None = None
) -> Peers:
    weights = np.arange(1.0, window + 1) if window else weights
    taps = (weights / weights.sum()).astype(np.result_type(x, np.float32))
    kernel = taps[::-1].reshape(-1, *[1] * (x.ndim - 1))
    peers = chart("wma", x, window) if window else {}
    peers["SciPy FFT"] = lambda sp: partial(sp.signal.oaconvolve, x, kernel, "valid", axes=0)
    if len(taps) <= _DIRECT:
        peers["SciPy direct"] = lambda sp: partial(
            sp.ndimage.correlate1d, x, taps, 0, taps.dtype, origin=(len(taps) - 1) // 2
        )
    return peers | _convolved(x, weights, min_periods)


def _convolved(x: np.ndarray, weights: np.ndarray, min_periods: int | None) -> Peers:
    kernel = (weights[::-1] / weights.sum()).astype(np.result_type(x, np.float32))

    def over_gaps(series: np.ndarray, *args: Any) -> np.ndarray:
        here = series == series
        return np.convolve(np.where(here, series, 0), *args) / np.convolve(here, *args)

    function = over_gaps if min_periods else np.convolve
    peer = {"NumPy": lambda _: columns(function, x, kernel, "valid", dtype=kernel.dtype)}
    return peer if len(weights) <= _DIRECT else {}


def sweep(name: str, x: np.ndarray, windows: range) -> Peers:
    """Each peer of an average in a loop, and vector-ta's own sweep."""
    tables = [globals()[name](x, window) for window in windows]

    def looped(peer: str, library: Any) -> Call:
        calls = [table[peer](library) for table in tables]
        return lambda: [call() for call in calls]

    def batch(ta: Any) -> Call:
        function = getattr(ta, f"{name}_batch")
        return lambda: function(x, (windows[0], windows[-1], windows.step))["values"].T

    return {peer: partial(looped, peer) for peer in tables[0]} | {"vector-ta batch": batch}
