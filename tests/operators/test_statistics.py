"""The statistics on hard cases, at any level, and beside pandas and polars."""

import pickle

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from oracle_statistics import statistic
from samples import hostile, inf, layouts, nan, prices

import fastema as fe
import fastema.pandas
import fastema.xarray

# The method, the data, the window's arguments and the last result. The benchmarks show these too.
HARD = [
    ("std", [10.0**k for k in range(12, 0, -1)] + [1, 2, 3], {"window": 3}, 1),
    ("std", 1e9 + np.arange(1, 9), {"window": 3}, 1),
    ("var", [5, 0.1, 0.1, 0.1], {"window": 3}, 0),
    ("var", [1, inf, 2, 4], {"window": 2}, 2),
    ("sum", [1, 2, nan, 4], {"window": 3, "min_periods": 1}, 6),
    ("zscore", [1, 2, 3, 10], {"window": 3, "lag": 1}, 8),
]
OF_ONE = ["sum", "count", "var", "std", "min", "max", "median", "rank"]


def planted(values, missing):
    """A long series with the values in several places, and the rows at which they end."""
    x, ends = prices(300_000, missing=missing), np.array([40, 4_099, 37_503, 150_001, 299_999])
    for end in ends:
        x[end + 1 - len(values) : end + 1] = values
    return x, ends


@pytest.mark.parametrize(("method", "values", "options", "right"), HARD)
@pytest.mark.parametrize("missing", [0, 0.05])
def test_hard_cases(method, values, options, right, missing):
    assert getattr(fe.rolling(values, **options), method)()[-1] == pytest.approx(right, 1e-14, 0)
    x, ends = planted(values, missing)
    for least in {options.get("min_periods"), 1}:
        for data, back in layouts(x):
            got = getattr(fe.rolling(data, **options | {"min_periods": least}), method)()[back]
            assert got[ends] == pytest.approx(right, 1e-14, 0)


@pytest.mark.parametrize("missing", [0, 0.05])
def test_a_flat_window_has_no_correlation(missing):
    assert np.isnan(fe.rolling([5, 0.1, 0.1, 0.1], 3).corr([1, 2, 4, 3])[-1])
    (x, ends), y = planted([5, 0.1, 0.1, 0.1], missing), prices(300_000, seed=1)
    assert np.isnan(fe.rolling(x, 3, min_periods=1).corr(y)[ends]).all()
    assert np.isnan(fe.rolling(y, 3, min_periods=1).beta(x)[ends]).all()
    assert (fe.rolling(x, 3, min_periods=1).beta(y)[ends] == 0).all()


@pytest.mark.parametrize("missing", [0, 0.05])
@pytest.mark.parametrize("rows", [8, 300_000])
def test_the_level_drops_out_of_an_ewm(rows, missing):
    x = np.arange(rows) % 8 + 1 + 0 * prices(rows, missing=missing)
    high, low = (fe.ewm(level + x, alpha=0.5).std() for level in (1e9, 0))
    np.testing.assert_allclose(high, low, rtol=1e-13)
    np.testing.assert_allclose(low, pd.Series(x).ewm(alpha=0.5).std(), rtol=1e-12)


@pytest.mark.parametrize("missing", [0, 0.05])
def test_tied_times_all_count_in_a_sum(missing):
    assert fe.ewm([1, 1, 1], halflife=10, times=[0, 0, 10]).sum()[-1] == 2
    (x, ends), steps = planted([1, 1, 1], missing), np.ones(300_000, int)
    steps[ends - 2], steps[ends - 1], steps[ends] = 10_000, 0, 10
    assert fe.ewm(x, halflife=10, times=steps.cumsum()).sum()[ends] == pytest.approx(2, 1e-15)


def demanding(kind, rows):
    rng = np.random.default_rng(0)
    x = 1e9 + rng.integers(-1, 2, rows).cumsum() / 100 if kind == "ticks" else np.full(rows, 0.1)
    if kind == "spikes":
        x[rng.random(rows) < 0.0007] = 1e15
        x[rng.random(rows) < 0.0007] += 1e-3
    return x


@pytest.mark.parametrize("kind", ["ticks", "spikes"])
@pytest.mark.parametrize("window", [3, 47, 250, 1000])
@pytest.mark.parametrize("missing", [0, 0.03])
def test_a_variance_is_right_at_any_level(kind, window, missing):
    x = demanding(kind, 70_000) + 0 * prices(70_000, missing=missing)
    y, rows = x[::-1].copy(), np.random.default_rng(1).integers(window, len(x), 60)
    windows = np.lib.stride_tricks.sliding_window_view(np.stack([x, y]), window, 1)[
        :, rows + 1 - window
    ]
    spread = windows.astype(np.longdouble) - np.nanmin(windows, -1, keepdims=True)
    variances = np.nanvar(spread[0], -1).astype(float)
    spread = spread + 0 * spread[::-1]
    spread -= np.nanmean(spread, -1, keepdims=True)
    covariances, scale = np.nanmean(spread.prod(0), -1), np.nanmean(spread**2, -1).prod(0) ** 0.5
    for (data, back), (other, _) in zip(layouts(x), layouts(y), strict=True):
        statistics = fe.rolling(data, window, min_periods=1)
        np.testing.assert_allclose(statistics.var(0)[back][rows], variances, rtol=1e-11)
        assert (abs(statistics.cov(other, 0)[back][rows] - covariances) <= 1e-11 * scale).all()
        assert not (abs(statistics.corr(other)) > 1).any()


@pytest.mark.parametrize("size", [1e-140, 1e140])
def test_a_correlation_is_right_at_any_scale(size):
    x, y = prices(99), prices(99, seed=1)
    for family, length in (fe.rolling, {"window": 9}), (fe.ewm, {"span": 9}), (fe.expanding, {}):
        got = family(size * x, **length).corr(size * y)
        np.testing.assert_allclose(got, family(x, **length).corr(y), atol=1e-11)


@pytest.mark.parametrize("method", [*OF_ONE, "quantile", "cov", "corr"])
@pytest.mark.parametrize(
    "options",
    [
        {"window": 7},
        {"window": 130, "min_periods": 0},
        {"window": 700, "min_periods": 5, "closed": "left"},
        {"window": 30, "center": True},
        {"window": "40s", "closed": "both"},
        {"window": "900s", "min_periods": 3},
    ],
)
def test_rolling_agrees_with_pandas(method, options):
    times = pd.to_datetime(np.random.default_rng(0).integers(1, 4, 40_000).cumsum(), unit="s")
    x, y = (pd.Series(prices(40_000, missing=0.002, seed=k).round(2), times) for k in (0, 1))
    own = {"quantile": [0.3], "cov": [y], "corr": [y]}.get(method, [])
    got, theirs = (getattr(of.rolling(**options), method)(*own) for of in (x.fastema, x))
    pd.testing.assert_series_equal(got, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("method", ["mean", *OF_ONE[:6], "cov", "corr"])
def test_expanding_agrees_with_pandas(method):
    x, y = pd.DataFrame(prices(150_000, 2, missing=0.05)), pd.Series(prices(150_000, seed=1))
    own = [y] * (method in ("cov", "corr"))
    got = getattr(x.fastema.expanding(min_periods=4), method)(*own)
    pd.testing.assert_frame_equal(got, getattr(x.expanding(4), method)(*own), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("method", ["sum", "var", "std", "cov", "corr"])
@pytest.mark.parametrize("options", [{}, {"ignore_na": True, "min_periods": 5}, {"adjust": False}])
@pytest.mark.parametrize("missing", [0, 0.05])
def test_ewm_agrees_with_pandas(method, options, missing):
    x, y = (pd.Series(prices(120_000, missing=missing, seed=k)) for k in (0, 1))
    own = [y] * (method in ("cov", "corr"))
    options = {} if method == "sum" and "adjust" in options else options
    got, theirs = (getattr(of.ewm(span=30, **options), method)(*own) for of in (x.fastema, x))
    pd.testing.assert_series_equal(got, theirs, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("method", ["sum", "std", "min", "max", "median", "rank"])
@pytest.mark.parametrize("keys", [3, 40, 3000])
def test_groups_agree_with_polars(method, keys):
    frame = pl.DataFrame(
        {"x": prices(60_000).round(1), "k": np.random.default_rng(0).integers(keys, size=60_000)}
    )
    theirs = frame.select(getattr(pl.col("x"), f"rolling_{method}")(9).over("k"))
    got = getattr(fe.rolling(frame, 9, by="k"), method)()
    np.testing.assert_allclose(got.to_numpy(), theirs.to_numpy().astype(float), 1e-7, 1e-6)


@pytest.mark.parametrize("window", [60, 450, 3000])
@pytest.mark.parametrize("kind", ["hostile", "rising", "falling", "few"])
def test_long_sorted_windows(window, kind):
    """Each kind of data splits and joins the buckets of a sorted list in its own way."""
    rows = np.arange(12_000.0)
    x = {"hostile": hostile(len(rows)), "rising": rows, "falling": -rows, "few": rows // 700 % 3}[
        kind
    ]
    for options in {}, {"times": rows}:
        statistics = fe.rolling(x, window, min_periods=1, **options)
        lowest, middle, ranks = statistics.quantile(0), statistics.median(), statistics.rank()
        np.testing.assert_equal(lowest, statistics.min())
        for row in range(0, len(x), 97):
            values = x[max(row + 1 - window, 0) : row + 1]
            ordered = np.sort(values[values == values]).tolist() or [nan]
            pair = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
            assert middle[row] == pytest.approx(sum(pair) / 2, 1e-15, 1e-16, nan_ok=True)
            rank = ((values < x[row]).sum() + (values <= x[row]).sum() + 1) / 2
            np.testing.assert_equal(ranks[row], rank if x[row] == x[row] else nan)


@pytest.mark.parametrize("method", ["argmin", "argmax", "zscore", "count"])
@pytest.mark.parametrize("window", [13, 64, 131])
def test_long_windows_against_the_oracle(method, window):
    x, options = hostile(500, 3).round(1), {"min_periods": 2, "center": True}
    expected = statistic("rolling", method, x, window=window, **options)
    for data, back in layouts(x):
        oracle.check(getattr(fe.rolling(data, window, **options), method)()[back], expected)


def test_the_means_are_the_averages():
    x = prices(50_000, missing=0.01)
    np.testing.assert_equal(fe.rolling(x, 9, closed="left").mean(), fe.sma(x, 9, closed="left"))
    np.testing.assert_equal(fe.ewm(x, com=3, adjust=False).mean(), fe.ema(x, com=3, adjust=False))
    assert (fe.expanding(np.full(300_000, 0.1)).mean() == 0.1).all()


@pytest.mark.parametrize("method", ["std", "median", "max"])
def test_the_thread_count_changes_no_bit(method):
    x, before, results = prices(600_000, missing=0.01), fe.get_num_threads(), []
    for threads in 1, 3:
        fe.set_num_threads(threads)
        results += [
            [getattr(fe.rolling(x, 70, min_periods=1), method)(), fe.ewm(x, span=9).corr(x * x)]
        ]
        results[-1] += [getattr(fe.expanding(x), method, fe.expanding(x).sum)()]
    fe.set_num_threads(before)
    np.testing.assert_equal(*results)


def test_agg_is_laid_out_as_a_sweep():
    frame, names = pd.DataFrame(prices(30, 2), columns=["a", "b"]), ["mean", "std", "median"]
    for data in frame, frame.a:
        pd.testing.assert_frame_equal(
            data.fastema.rolling(4).agg(names), data.rolling(4).agg(names)
        )
    assert fe.rolling(pl.from_pandas(frame), 4).agg(names).columns[:2] == ["a_mean", "a_std"]
    array = xr.DataArray(frame, dims=["t", "c"]).fastema.ewm(span=3, dim="t").agg(["sum"])
    assert array.dims == ("t", "c", "statistic")
    pd.testing.assert_frame_equal(frame.fastema.expanding().agg("max"), frame.cummax())
    assert fe.rolling(frame.to_numpy(), [2, 3]).std().shape == (30, 2, 2)


def test_keys_are_hashed_once():
    hashed = []

    class Key(int):
        def __hash__(self):
            hashed.append(self)
            return int(self)

    statistics = fe.rolling([1, 2, 4, 8], 2, by=[*map(Key, (0, 1, 0, 1))])
    assert statistics.agg(["min", "max"])[-1].tolist() == [2, 8]
    before = len(hashed)
    assert (statistics.sum()[-1], statistics.cov([0, 1, 2, 3])[-1]) == (10, 6)
    assert len(hashed) == before


def test_it_can_be_pickled():
    assert pickle.loads(pickle.dumps(fe.rolling([1, 3], 2))).var()[-1] == 2


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: fe.rolling([1], 0), "window"),
        (lambda: fe.ewm([1]), "exactly one of span"),
        (lambda: fe.ewm([1], 3), "positional"),
        (lambda: fe.expanding([1], min_periods=-1), "min_periods"),
        (lambda: fe.rolling([1], 2).quantile(1.5), "q must be a number from 0 to 1"),
        (lambda: fe.rolling([1], 2).std(-1), "ddof"),
        (lambda: fe.rolling([1], 2).rank("yes"), "pct"),
        (lambda: fe.rolling([1], 2).corr([1, 2]), "y must have the shape"),
        (lambda: fe.rolling([1], 2).agg(["quantile"]), "must be among mean, sum.*'quantile'"),
        (lambda: fe.rolling([1], 2).agg([]), "list of names"),
        (lambda: fe.rolling([1], 2).agg(["sum", "sum"]), "repeat"),
        (lambda: fe.ewm([1], span=2).agg("max"), "must be among"),
        (lambda: fe.rolling([1], [2, 3]).agg(["sum"]), "window must be one value"),
    ],
)
def test_bad_arguments(call, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        call()


@pytest.mark.parametrize("window", [1, 7, 60, 900])
@pytest.mark.parametrize("options", [{}, {"closed": "left"}, {"center": True, "closed": "both"}])
@pytest.mark.parametrize("method", ["mean", "count", "var", "corr", "min", "argmax"])
def test_eight_rows_at_a_time_agree_with_one(method, options, window):
    """A matrix takes a row at a time. Bursts and pauses make neighbours' windows unlike."""
    rng, rows = np.random.default_rng(window), 70_001
    steps = rng.choice([0, 1, 3, 2000], rows, p=[0.3, 0.4, 0.299, 0.001])
    steps[20_000:23_000] = 0
    times = steps.cumsum() - 10**5
    x = 1e9 + prices(rows, missing=0.03).round(1)
    x[rng.integers(rows, size=20)] = 1e15
    x[5000:7000] = 0.1
    own = [prices(rows, seed=1)] * (method == "corr")

    def result(x, window, times):
        return getattr(fe.rolling(x, window, times=times, **options), method)(*own)

    expected = result(np.column_stack([x] * 3), window, times)[:, 1]
    tolerance = {"mean": 1e-13, "var": 1e-10, "corr": 1e-10}.get(method, 0)
    for got in result(x, window, times), result(x, window / 10, times / 10):
        np.testing.assert_allclose(got, expected, tolerance, tolerance * (method == "corr"))
        if method == "mean":  # a flat window is exact, also where its row is not in it
            flat = abs(expected - 0.1) < 1e-9
            assert flat.any()
            np.testing.assert_array_equal(got[flat], expected[flat])
