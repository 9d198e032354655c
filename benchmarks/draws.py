"""What the survey draws: random data, and the kinds of call to make on it, with their peers."""

import importlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastema as fe

from .suite import peers, statistics
from .suite.peers import Call, Peers

SIZES = 200, 5_000, 50_000, 500_000, 5_000_000

_SLOW = ("pandas", "SciPy", "NumPy")  # never the fastest, where any other peer can do the work


class Data(NamedTuple):
    x: np.ndarray
    y: np.ndarray  # of the same shape and kind
    window: int
    partial: bool  # whether a window with few values has a result
    seed: int
    described: str

    def __str__(self) -> str:
        return f"window {self.window}{', partial' * self.partial}, {self.described}"

    @property
    def least(self) -> int:
        return 1 if self.partial else self.window

    @property
    def series(self) -> np.ndarray:
        """All of `x` as one series."""
        return self.x if self.x.ndim == 1 else self.x.ravel("F")


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> int:
    return int(10 ** rng.uniform(math.log10(low), math.log10(high)))


def draw(rng: np.random.Generator) -> Data:
    size = _log_uniform(rng, SIZES[0], SIZES[-1])
    layout = rng.choice(["vector"] * 3 + ["C", "F", "column"])
    dtype = rng.choice(["f8"] * 4 + ["f4", "i8"])
    kind = rng.choice(["walk", "walk", "trend", "ticks"])
    gaps = "none" if dtype == "i8" else rng.choice(["none", "none", "leading", "rare", "5%"])
    columns = _log_uniform(rng, 2.04, min(4000, size / 30)) if layout in ("C", "F") else 1
    rows = size // columns
    window, is_partial = _log_uniform(rng, 3.02, min(2500, rows / 4)), bool(rng.random() < 0.5)

    def make() -> np.ndarray:
        steps = rng.standard_normal((rows, 5 if layout == "column" else columns))
        if kind == "ticks":
            steps = np.round(steps) * (rng.random(steps.shape) < 0.3)
        x = 1000 + (steps + (kind == "trend")).cumsum(0) * (1 if dtype == "i8" else 0.05)
        if gaps == "leading":
            x[np.arange(rows)[:, None] < rng.integers(1, rows // 3, x.shape[1])] = np.nan
        x[rng.random(x.shape) < {"rare": 0.001, "5%": 0.05}.get(gaps, 0)] = np.nan
        x = x.astype(dtype, order="F" if layout == "F" else "C")
        return x[:, 0].copy() if layout == "vector" else x[:, 3] if layout == "column" else x

    described = f"{rows}x{columns} {layout} {dtype} {kind}, gaps {gaps}"
    return Data(make(), make(), window, is_partial, int(rng.integers(2**32)), described)


Kind = Callable[[Data], tuple[Call, Peers]]


def _quick(table: Peers, whole_only: bool = False) -> Peers:
    """The peers that are worth timing. The chart libraries need whole windows."""
    dropped = _SLOW + ("TA-Lib", "vector-ta", "ferro-ta", "wickra") * whole_only
    return {name: peer for name, peer in table.items() if not name.startswith(dropped)}


def _sma(d: Data) -> tuple[Call, Peers]:
    table = peers.sma(d.x, d.window, d.least)
    return lambda: fe.sma(d.x, d.window, min_periods=d.least), _quick(table, d.partial)


def _ema(d: Data) -> tuple[Call, Peers]:
    ours = partial(fe.ema, d.x, d.window, **{} if d.partial else {"init": "sma"})
    return ours, _quick(peers.ema(d.x, d.window), d.partial)


def _wma(d: Data) -> tuple[Call, Peers]:
    return partial(fe.wma, d.x, d.window), _quick(peers.wma(d.x, d.window))


def _rolling(method: str, d: Data) -> tuple[Call, Peers]:
    own = {"y": d.y} if method in statistics.PAIRED else statistics.ARGUMENTS.get(method, {})
    table = statistics.rolling_peers(method, d.x, d.y, d.window, d.least)
    x, window, least = d.x, d.window, d.least
    return lambda: getattr(fe.rolling(x, window, min_periods=least), method)(**own), _quick(
        table, d.partial
    )


def _ewm_std(d: Data) -> tuple[Call, Peers]:
    return lambda: fe.ewm(d.x, span=d.window).std(), _quick(
        statistics.ewm_peers("std", d.x, d.y, d.window)
    )


def _rsi(d: Data) -> tuple[Call, Peers]:
    return partial(fe.rsi, d.x, d.window), statistics.indicator_peers(
        "rsi", d.x, None, None, d.window
    )


def _chart(name: str, d: Data) -> tuple[Call, Peers]:
    window = min(d.window, 200)
    return partial(getattr(fe, name), d.x, window), peers.chart(name, d.x, window)


def _weights(d: Data) -> tuple[Call, Peers]:
    weights = np.random.default_rng(d.seed).random(d.window)
    return partial(fe.wma, d.x, weights=weights), peers.wma(d.x, weights=weights)


def _centred(d: Data) -> tuple[Call, Peers]:
    options = {"window_size": d.window, "min_samples": d.least, "center": True}
    ours = partial(fe.sma, d.x, d.window, min_periods=d.least, center=True)
    return ours, {"polars": lambda pl: peers.from_polars(pl, d.x, "rolling_mean", **options)}


def _with_accessor(library: str) -> Any:
    importlib.import_module(f"fastema.{library}")
    return importlib.import_module(library)


def _groups(d: Data) -> tuple[Call, Peers]:
    pl, x, rng = _with_accessor("polars"), d.series, np.random.default_rng(d.seed)
    keys = rng.integers(_log_uniform(rng, 2, len(x) / d.window / 2), size=len(x))
    frame = pl.DataFrame({"x": x, "key": np.sort(keys) if d.seed % 2 else keys}, nan_to_null=True)
    over = pl.col("x").rolling_mean(d.window, min_samples=d.least).over("key")
    ours = partial(fe.sma, frame, d.window, min_periods=d.least, by="key")
    return ours, {"polars": lambda _: partial(frame.select, over)}


def _times(d: Data) -> tuple[Call, Peers]:
    x, length = d.series, np.timedelta64(d.window, "s")
    when = np.random.default_rng(d.seed).integers(1, 2000, len(x)).cumsum().astype("M8[ms]")
    table = {
        "polars": lambda pl: partial(
            pl.Series(x, nan_to_null=True).rolling_mean_by, pl.Series(when), length.item()
        ),
        "pandas": lambda pd: partial(lambda s: s.rolling(length.item()).mean(), pd.Series(x, when)),
    }
    return partial(fe.sma, x, length, times=when), table


def _in_pandas(d: Data) -> tuple[Call, Peers]:
    pd = _with_accessor("pandas")
    data = pd.Series(d.x) if d.x.ndim == 1 else pd.DataFrame(d.x)
    table = {"pandas": lambda _: lambda: data.rolling(d.window, d.least).mean()}
    return lambda: data.fastema.rolling(d.window, min_periods=d.least).mean(), table


def _in_polars(d: Data) -> tuple[Call, Peers]:
    pl = _with_accessor("polars")
    frame, column = pl.DataFrame({"x": d.series}, nan_to_null=True), pl.col("x")
    table = {
        "polars": lambda _: lambda: frame.select(column.rolling_mean(d.window, min_samples=d.least))
    }
    return lambda: frame.select(column.fastema.sma(d.window, min_periods=d.least)), table


_CHARTS = "rma", "dema", "tema", "t3", "trima", "hma", "zlema", "kama"

GROUPS: dict[str, dict[str, Kind]] = {
    "averages": {"sma": _sma, "ema": _ema, "wma": _wma},
    "statistics": {
        **{method: partial(_rolling, method) for method in ("std", "max", "median", "corr")},
        "ewm std": _ewm_std,
        "rsi": _rsi,
    },
    "charts": {name: partial(_chart, name) for name in _CHARTS},
    "options": {"groups": _groups, "times": _times, "center": _centred, "weights": _weights},
    "containers": {"pandas": _in_pandas, "polars": _in_polars},
}
