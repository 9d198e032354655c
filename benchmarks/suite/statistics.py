"""The work of the moving statistics and the indicators, with the peers' calls for each."""

from functools import partial
from typing import Any

import numpy as np

import fastema as fe

from . import loops
from .peers import Call, Peers, columns, from_polars
from .workloads import MILLION, WINDOW, Work, noise, reading, uneven_times

PAIRED = ("cov", "corr", "beta")
_POPULATION = {"ddof": 0}  # as in the chart libraries
ARGUMENTS = {"var": _POPULATION, "std": _POPULATION, "zscore": _POPULATION, "quantile": {"q": 0.25}}


def series(kind: str = "walk", seed: int = 0, missing: float = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    steps = rng.standard_normal(MILLION)
    x = 1000 + 0.05 * {"walk": steps, "trend": steps + 1, "flat": 0 * steps}[kind].cumsum()
    x[rng.random(MILLION) < missing] = np.nan
    return x


def _pandas(pd: Any, x: np.ndarray) -> Any:
    return pd.Series(x) if x.ndim == 1 else pd.DataFrame(x)


def rolling_peers(method: str, x: np.ndarray, y: np.ndarray, window: int, least: int) -> Peers:
    """Those that take a whole window only are left out by their values, where that matters."""
    own = ARGUMENTS.get(method, {})

    def talib(name: str, *more: Any) -> Any:
        inputs = (y, x) if method in PAIRED else (x,)
        return lambda ta: columns(getattr(ta, name), *inputs, window, *more)

    def wickra(name: str) -> Any:
        return lambda ta: columns(lambda a: getattr(ta, name)(window).batch_fast(a), x)

    def vector_ta(name: str) -> Any:
        return lambda ta: columns(getattr(ta, name), x, window)

    def bottleneck(bn: Any) -> Call:
        call = partial(getattr(bn, f"move_{method}"), x, window, least, 0)
        return reading(call, lambda r: (r + 1) * (window - 1) / 2 + 1) if method == "rank" else call

    def numbagg(nb: Any) -> Call:
        inputs = (x, y) if method in PAIRED else (x,)
        function = getattr(nb, f"move_{method}")
        return partial(function, *inputs, window=window, min_count=least, axis=0)

    def numbagg_beta(nb: Any) -> Call:
        options = {"window": window, "min_count": least, "axis": 0}
        return lambda: nb.move_cov(x, y, **options) / nb.move_var(y, **options)

    def polars(pl: Any) -> Call:
        options = {"quantile": 0.25, "interpolation": "linear"} if method == "quantile" else own
        name = f"rolling_{method}"
        return from_polars(pl, x, name, window_size=window, min_samples=least, **options)

    def pandas(pd: Any) -> Call:
        other = [_pandas(pd, y)] if method in PAIRED else []
        return partial(getattr(_pandas(pd, x).rolling(window, least), method), *other, **own)

    def pandas_zscore(pd: Any) -> Call:
        data = _pandas(pd, x)
        windows = data.rolling(window, least)
        return lambda: (data - windows.mean()) / windows.std(**own)

    def pandas_beta(pd: Any) -> Call:
        first, other = _pandas(pd, x).rolling(window, least), _pandas(pd, y)
        return lambda: first.cov(other) / other.rolling(window, least).var()

    def numpy_argmax(_: Any) -> Call:
        newest_first = np.lib.stride_tricks.sliding_window_view(x, window, 0)[..., ::-1]
        return partial(newest_first.argmax, -1)

    def coreforecast(library: Any) -> Call:
        return columns(getattr(library, f"rolling_{method}"), x, window, least)

    general = {"bottleneck": bottleneck, "numbagg": numbagg, "polars": polars, "pandas": pandas}
    extreme = {"TA-Lib": talib(method.upper()), "coreforecast": coreforecast}
    return general | {
        "sum": {"TA-Lib": talib("SUM")},
        "var": {
            "TA-Lib": talib("VAR"),
            "vector-ta": vector_ta("var"),
            "wickra": wickra("Variance"),
        },
        "std": {
            "TA-Lib": talib("STDDEV"),
            "vector-ta": vector_ta("stddev"),
            "wickra": wickra("StdDev"),
        },
        "zscore": {
            "vector-ta": vector_ta("zscore"),
            "wickra": wickra("ZScore"),
            "pandas": pandas_zscore,
        },
        "corr": {"TA-Lib": talib("CORREL")},
        "beta": {"numbagg": numbagg_beta, "pandas": pandas_beta},
        "argmax": {"NumPy": numpy_argmax},
        "min": extreme,
        "max": extreme,
        "median": {"TA-Lib": talib("MEDIAN")},
    }.get(method, {})


def rolling(method: str, window: int = WINDOW, kind: str = "walk", missing: float = 0) -> Work:
    x, y, least = series(kind, 0, missing), series(kind, 1), 1 if missing else window
    own = {"y": y} if method in PAIRED else ARGUMENTS.get(method, {})
    return Work(
        lambda: getattr(fe.rolling(x, window, min_periods=least), method)(**own),
        rolling_peers(method, x, y, window, least),
        partial(loops.copying, x),
        tolerance=1e-3,  # the peers' running sums drift
    )


def ewm_peers(method: str, x: np.ndarray, y: np.ndarray, span: int) -> Peers:
    inputs, alpha = (x, y) if method in PAIRED else (x,), 2 / (span + 1)

    def pandas(pd: Any) -> Call:
        first, *other = (_pandas(pd, array) for array in inputs)
        return partial(getattr(first.ewm(span=span), method), *other)

    return {
        "numbagg": lambda nb: partial(
            getattr(nb, f"move_exp_nan{method}"), *inputs, alpha=alpha, axis=0
        ),
        "polars": lambda pl: from_polars(pl, x, f"ewm_{method}", span=span),
        "pandas": pandas,
    }


def ewm(method: str, missing: float = 0) -> Work:
    x, y = series(missing=missing), series(seed=1)
    other = [y] if method in PAIRED else []
    return Work(
        lambda: getattr(fe.ewm(x, span=WINDOW), method)(*other),
        ewm_peers(method, x, y, WINDOW),
        partial(loops.copying, x),
        tolerance=1e-3,
    )


def expanding(method: str) -> Work:
    x = series()
    peers = {
        "pandas": lambda pd: getattr(pd.Series(x).expanding(), method),
        "polars": lambda pl: from_polars(pl, x, f"cum_{method}"),
    }
    return Work(lambda: getattr(fe.expanding(x), method)(), peers, partial(loops.copying, x))


def groups(method: str) -> Work:
    import polars as pl

    x = noise()
    frame = pl.DataFrame({"x": x, "key": np.random.default_rng(1).integers(1000, size=len(x))})
    over = getattr(pl.col("x"), f"rolling_{method}")(WINDOW).over("key")
    return Work(
        lambda: getattr(fe.rolling(frame, WINDOW, by="key"), method)(),
        {"polars": lambda _: partial(frame.select, over)},
        partial(loops.copying, x),
    )


def times(method: str, center: bool = False) -> Work:
    x, when, length = noise(), uneven_times(), np.timedelta64(WINDOW, "s")

    def polars(pl: Any) -> Call:
        return partial(
            getattr(pl.Series(x), f"rolling_{method}_by"), pl.Series(when), length.item()
        )

    def pandas(pd: Any) -> Call:
        return getattr(pd.Series(x, when).rolling(length.item(), center=center), method)

    return Work(
        lambda: getattr(fe.rolling(x, length, times=when, center=center), method)(),
        {"pandas": pandas} if center else {"polars": polars, "pandas": pandas},
        partial(loops.copying, x),
    )


def indicator_peers(name: str, x: np.ndarray, high: Any, low: Any, window: int) -> Peers:
    bars = high, low, x
    talib = {
        "rsi": ("RSI", x, window),
        "atr": ("ATR", *bars, window),
        "macd": ("MACD", x),
        "bbands": ("BBANDS", x, window, 2.0, 2.0),
        "stoch": ("STOCH", *bars, window, 3, 0, 3, 0),
    }[name]

    def wickra(ta: Any) -> Call:
        kind = {
            "rsi": ta.RSI,
            "atr": ta.ATR,
            "macd": lambda _: ta.MACD(),
            "bbands": ta.BollingerBands,
        }
        call = columns(
            lambda *a: kind[name](window).batch_fast(*a), *bars[0 if name == "atr" else 2 :]
        )
        return reading(call, lambda r: np.asarray(r)[:, :3]) if name == "bbands" else call

    return {"TA-Lib": lambda ta: columns(getattr(ta, talib[0]), *talib[1:]), "wickra": wickra}


def indicator(name: str) -> Work:
    x, function = series(), getattr(fe, name)
    high, low = x + noise() / 1000, x - noise()[::-1] / 1000
    bars = {"high": high, "low": low} if name in ("atr", "stoch") else {}
    call = partial(function, x, *[WINDOW] * (name != "macd"), **bars)
    outputs = {"macd": 3, "bbands": 3, "stoch": 2}.get(name, 1)
    peers = indicator_peers(name, x, high, low, WINDOW)
    return Work(call, peers, partial(loops.copying, x, outputs), tolerance=1e-4)
