import tracemalloc

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from samples import inf, layouts, nan, prices
from statsmodels.datasets import nile
from statsmodels.tsa.holtwinters import SimpleExpSmoothing

import fastema as fe
import fastema.pandas

GIVEN = [
    ("sma", {"window": 3}),
    ("sma", {"window": 20, "min_periods": 2}),
    ("wma", {"window": 4}),
    ("wma", {"weights": [1, -1, 3], "min_periods": 1}),
    ("ema", {"span": 5}),
    ("ema", {"halflife": 2, "adjust": False, "ignore_na": True}),
    ("ema", {"alpha": 0.25, "init": "sma"}),
    ("ema", {"decay": 0.9, "init": 99.0}),
]
CHOSEN = [
    ("sma", {"window": [1, 2, 5, 9]}),
    ("ema", {"alpha": (0.1, 0.4, 0.9), "init": 100}),
    ("ema", {}),
    ("ema", {"init": "sma"}),
]
GRID = np.union1d(np.geomspace(1e-4, 1, 250), np.linspace(0.01, 1, 100))


def close(got, expected, rtol=1e-9):
    np.testing.assert_allclose(got, expected, rtol=rtol, atol=1e-20)


def noisy(*shape, **options):
    x = prices(*shape, **options)
    return x + np.random.default_rng(1).normal(0, 0.2, shape)


def shifted(x, method, **options):
    """The forecasts for each row and the one after, from the exact averages."""
    init = options.get("init", nan)
    return np.r_[nan if init == "sma" else init, getattr(oracle, method)(x, **options)[0]]


def scores(errors):
    errors = errors[errors == errors]
    return (np.mean(errors**2), np.mean(abs(errors))) if len(errors) else (nan, nan)


def curves(x, alphas, **options):
    """pandas' one-step mean squared error, as (alphas, columns)."""
    frame = pd.DataFrame(x)
    return np.array(
        [((frame - frame.ewm(alpha=a, **options).mean().shift()) ** 2).mean() for a in alphas]
    )


def summary(f):
    return [f.next, *f.params.values(), f.mse, f.mae]


def same(got, index, alone):
    """Assert that one series of many has the results that it has alone."""
    close([np.asarray(part)[index] for part in summary(got)], summary(alone), 1e-6)


@pytest.mark.parametrize(("method", "options"), GIVEN)
@pytest.mark.parametrize("n", [0, 1, 3, 4, 300])
def test_given_parameters(method, options, n):
    x = noisy(n, missing=0.1)
    f, expected = fe.forecast(x, method, **options), shifted(x, method, **options)
    close(np.r_[f.fitted, f.next], expected)
    close((f.mse, f.mae), scores(x - expected[:-1]))
    assert f.params == dict([next(iter(options.items()))])
    assert {type(f.next), type(f.mse), type(f.mae)} == {float}


@pytest.mark.parametrize(("method", "options"), GIVEN)
def test_a_row_never_reaches_its_own_forecast(method, options):
    x, keys = noisy(90), np.arange(90) % 2
    for by in None, keys:
        before = fe.forecast(x, method, by=by, **options).fitted
        for t in range(len(x)):
            for value, rounding in (1e9, 0), (nan, 1e-13), (inf, 1e-13):
                changed = np.where(np.arange(len(x)) == t, value, x)
                after = fe.forecast(changed, method, by=by, **options).fitted
                close(after[: t + 1], before[: t + 1], rounding)


@given(
    st.lists(st.sampled_from([nan, 0.0, 1.0, 2.5, -7.0, 31.0]), max_size=40),
    st.lists(st.integers(1, 9), min_size=1, max_size=4),
    st.sampled_from(
        [
            ("sma", "window", {}),
            ("sma", "window", {"min_periods": 1}),
            ("ema", "span", {"init": "sma"}),
            ("ema", "com", {"init": 2.0}),
        ]
    ),
)
def test_a_sweep_picks_the_least_error_on_common_rows(x, values, case):
    x, (method, name, options) = np.array(x), case
    f = fe.forecast(x, method, **{name: values}, **options)
    forecasts = np.array([shifted(x, method, **{name: v}, **options) for v in values])
    errors = x - forecasts[:, :-1]
    errors = errors[:, ~np.isnan(errors).any(0)]
    if errors.size:
        k = values.index(f.params[name])
        close(f.mse, (errors**2).mean(1).min())
        close((f.mse, f.mae), scores(errors[k]))
        np.testing.assert_allclose(np.r_[f.fitted, f.next], forecasts[k], atol=1e-12)
    else:
        assert np.isnan([*f.fitted[1:], f.params[name], f.mse, f.mae]).all()


def test_a_long_window_gains_nothing_by_skipping_hard_rows():
    x = np.r_[0, 100, np.arange(10.0)]
    assert fe.forecast(x, "sma", 1).mse > fe.forecast(x, "sma", 11).mse
    f = fe.forecast(x, "wma", range(1, 12, 10))
    assert (f.params, f.mse) == ({"window": 1}, 1)
    assert type(f.params["window"]) is int


def test_the_first_candidate_wins_a_tie():
    flat = np.full(50, 0.1)
    assert fe.forecast(flat, "sma", [7, 2, 30]).params == {"window": 7}
    assert fe.forecast(flat, "ema", span=[9, 3]).params == {"span": 9}
    assert summary(fe.forecast(flat, "ema")) == [0.1, 1e-4, 0, 0]


@pytest.mark.filterwarnings("ignore:::statsmodels")
def test_alpha_agrees_with_statsmodels():
    for x in nile.load().data["volume"].to_numpy(), *noisy(200, 5).T, noisy(30_000):
        for start, options in (x[0], {"adjust": False}), (x.mean(), {"init": x.mean()}):
            peer = SimpleExpSmoothing(x, initialization_method="known", initial_level=start).fit()
            f = fe.forecast(x, "ema", **options)
            assert f.params["alpha"] == pytest.approx(peer.params["smoothing_level"], abs=1e-3)
            assert f.mse * (len(x) - ("adjust" in options)) <= peer.sse * (1 + 1e-11)
            close(np.r_[f.fitted[1:], f.next], np.r_[peer.fittedvalues[1:], peer.forecast()], 1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"adjust": False}, {"ignore_na": True}, {"adjust": False, "min_periods": 9}]
)
def test_alpha_beats_a_dense_grid(options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 300)) + rng.normal(size=(40, 300)).cumsum(0) * rng.random(300) ** 2
    x[:, ::2][rng.random((40, 150)) < 0.2] = nan
    f, errors = fe.forecast(x, "ema", **options), curves(x, GRID, **options)
    assert (f.mse <= errors.min(0) * (1 + 1e-10)).all()
    assert ((f.params["alpha"] >= 1e-4) & (f.params["alpha"] <= 1)).all()
    for k in range(8):
        expected = shifted(x[:, k], "ema", alpha=f.params["alpha"][k], **options)
        close(np.r_[f.fitted[:, k], f.next[k]], expected)
        close((f.mse[k], f.mae[k]), scores(x[:, k] - expected[:-1]))


def test_the_lower_of_two_minima_wins():
    # A wave favours following it or ignoring it; the noise decides which, at times narrowly.
    wave = np.sin(np.arange(300) * 0.75)[:, None]
    x = wave + np.random.default_rng(0).normal(size=(300, 1)) * np.linspace(0.3, 0.6, 200) + 0.3
    f, errors = fe.forecast(x, "ema", adjust=False), curves(x, GRID, adjust=False)
    dips = ((errors[1:-1] < errors[:-2]) & (errors[1:-1] < errors[2:])).sum(0)
    alphas = f.params["alpha"][dips == 2]
    assert min((alphas < 0.1).sum(), (alphas > 0.5).sum()) > 10
    assert (f.mse <= errors.min(0) * (1 + 1e-10)).all()


def test_alpha_reaches_both_ends():
    assert fe.forecast(np.arange(50), "ema").params == {"alpha": 1}
    assert fe.forecast([1, -1] * 25, "ema", init=0).params == {"alpha": 1e-4}


def test_fitting_from_an_sma_scores_the_second_half():
    x = noisy(120, missing=0.1)
    half = np.isfinite(x).sum() // 2
    rows = np.flatnonzero(np.isfinite(x))[half:]

    def error(alpha):
        return scores((x - shifted(x, "ema", alpha=alpha, init="sma")[:-1])[rows])[0]

    f = fe.forecast(x, "ema", init="sma")
    assert error(f.params["alpha"]) <= min(map(error, np.linspace(1 / half, 1, 60)))
    again = fe.forecast(x, "ema", init="sma", **f.params)
    close(np.r_[f.fitted, summary(f)], np.r_[again.fitted, summary(again)])


@pytest.mark.parametrize(("method", "options"), GIVEN[:3] + CHOSEN)
def test_each_key_and_column_is_its_own_series(method, options):
    x = noisy(400, 2, missing=0.05)
    keys = np.random.default_rng(0).choice([9, 2, 5, nan], len(x))
    keys[[7, 50, 60]] = 3, 4, 4  # too short for most
    x[keys == 5, 0] = nan
    sparse = np.ma.masked_equal(np.nan_to_num(keys).astype(int), 0)
    for by in keys, sparse:
        f = fe.forecast(x, method, by=by, **options)
        assert np.isnan(f.fitted[np.isnan(keys)]).all()
        assert f.mse.shape == (5, 2)
        for k, key in enumerate([2, 3, 4, 5, 9]):
            for column in range(2):
                alone = fe.forecast(x[keys == key, column], method, **options)
                same(f, (k, column), alone)
                close(f.fitted[keys == key, column], alone.fitted, 1e-6)


@pytest.mark.parametrize("options", [{"span": [2, 3], "init": "sma"}, {}, {"init": "sma"}])
def test_a_series_too_short_to_score_gives_nan(options):
    x = noisy(30, 3)
    x[1:, 0] = x[:, 2] = nan
    results = np.array(summary(fe.forecast(x, "ema", **options)))
    assert np.isnan(results[:, [0, 2]]).all()
    assert np.isfinite(results[:, 1]).all()
    assert np.isnan(summary(fe.forecast([], "ema", **options))).all()


@pytest.mark.parametrize(("method", "options"), GIVEN[:1] + CHOSEN)
def test_no_series_at_all(method, options):
    assert fe.forecast(np.empty((5, 0)), method, **options).mse.shape == (0,)
    assert fe.forecast([], method, by=[], **options).next.shape == (0,)
    f = fe.forecast([1, 2], method, by=[None, None], **options)
    assert f.mae.shape == (0,)
    close(f.fitted, [nan, nan])


@pytest.mark.parametrize(("method", "options"), GIVEN[:1] + CHOSEN)
def test_an_infinity_is_an_infinite_error(method, options):
    x = noisy(40, 4)
    x[30, 0], x[30:32, 1], x[30:32, 2] = inf, -inf, (inf, -inf)
    f = fe.forecast(x, method, **options)
    assert [*f.mse[:3], *f.mae[:3]] == [inf] * 6
    same(f, 3, fe.forecast(x[:, 3], method, **options))


@pytest.mark.parametrize("options", [{"span": 4}, {"span": [2, 8]}, {}])
def test_any_axis_and_an_init_for_each_series(options):
    x = np.asfortranarray(noisy(60, 2, 3).transpose(1, 0, 2))
    init, keys = 99 + np.arange(6).reshape(2, 3) / 3, np.arange(60) % 4
    f = fe.forecast(x, "ema", init=init, axis=-2, **options)
    grouped = fe.forecast(x, "ema", init=init, axis=1, by=keys, **options)
    for i, j in np.ndindex(2, 3):
        alone = fe.forecast(x[i, :, j], "ema", init=init[i, j], **options)
        same(f, (i, j), alone)
        close(f.fitted[i, :, j], alone.fitted)
        same(grouped, (i, 1, j), fe.forecast(x[i, 1::4, j], "ema", init=init[i, j], **options))
    assert (grouped.fitted[:, :4] == init[:, None]).all()


@pytest.mark.parametrize(("method", "options"), CHOSEN[::2])
def test_layouts_and_dtypes(method, options):
    x = (noisy(500) * 100).round()
    expected = fe.forecast(x, method, **options)
    for held, index in [*layouts(x), (x.astype(">i4"), np.s_[:]), (x.tolist(), np.s_[:])]:
        close(fe.forecast(held, method, **options).fitted[index], expected.fitted)
    f = fe.forecast(x.astype(np.float32)[:, None], method, **options)
    assert f.fitted.dtype == f.next.dtype == np.float32
    close(f.fitted[:, 0], expected.fitted, 1e-7)
    assert f.mse == expected.mse
    masked = fe.forecast(np.ma.masked_equal(x, x[9]), method, **options).fitted
    gapped = fe.forecast(np.where(x == x[9], nan, x), method, **options).fitted
    close(masked.filled(nan), gapped)


@pytest.mark.parametrize("shape", [(300_001,), (100, 3000)])
@pytest.mark.parametrize(("method", "options"), CHOSEN[::2])
def test_threads_change_no_bit(shape, method, options):
    x, count, results = noisy(*shape, missing=0.001), fe.get_num_threads(), []
    try:
        for threads in 1, 3:
            fe.set_num_threads(threads)
            f = fe.forecast(x, method, **options)
            results.append([f.fitted, *summary(f)])
    finally:
        fe.set_num_threads(count)
    np.testing.assert_equal(*results)
    last = x.reshape(len(x), -1)[:, -1]
    params = {name: np.ravel(value)[-1] for name, value in f.params.items()}
    averages = getattr(fe, method)(last, **params)
    close(f.fitted.reshape(len(x), -1)[1:, -1], averages[:-1])
    assert params == fe.forecast(last, method, **options).params


@pytest.mark.parametrize(("method", "options"), [("sma", {"window": range(1, 41)}), ("ema", {})])
def test_memory_does_not_grow_with_the_candidates(method, options):
    x = noisy(200, 5000)
    fe.forecast(x, method, **options)
    tracemalloc.start()
    fe.forecast(x, method, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * x.nbytes


def table():
    x = noisy(90, 2, missing=0.05)
    columns = {"shop": ["b", "a", None] * 30, "tea": x[:, 0], "cake": x[:, 1]}
    return columns, x, fe.forecast(x, "ema", by=columns["shop"])


def test_pandas():
    columns, x, plain = table()
    df = pd.DataFrame(columns, index=np.arange(90)[::-1])
    f = df.fastema.forecast("ema", by="shop")
    pd.testing.assert_frame_equal(f.fitted, pd.DataFrame(plain.fitted, df.index, ["tea", "cake"]))
    for got, expected in zip(summary(f), summary(plain), strict=True):
        labels = pd.Index(["a", "b"], name="shop"), ["tea", "cake"]
        pd.testing.assert_frame_equal(got, pd.DataFrame(expected, *labels))
    assert df["tea"].fastema.forecast("ema", by=df["shop"]).next["b"] == plain.next[1, 0]

    one = df["tea"].astype("Float64").fastema.forecast("sma", 3)
    assert (one.fitted.dtype, one.fitted.name) == ("Float64", "tea")
    assert one.mse == fe.forecast(x[:, 0], "sma", 3).mse
    wide = fe.forecast(df[["tea", "cake"]], "ema", init=pd.Series({"cake": 1.0, "tea": 2.0}))
    assert wide.fitted.iloc[0].to_dict() == {"tea": 2, "cake": 1}
    assert wide.params["alpha"]["cake"] == fe.forecast(x[:, 1], "ema", init=1).params["alpha"]


def test_polars():
    columns, x, plain = table()
    df = pl.DataFrame(columns, nan_to_null=True)
    f = fe.forecast(df, "ema", by="shop")
    assert f.fitted.columns == ["tea", "cake"]
    assert f.fitted.row(0) == (None, None)
    close(f.fitted.to_numpy(), plain.fitted)
    for got, expected in zip(summary(f), summary(plain), strict=True):
        assert got.rows() == [("a", *expected[0]), ("b", *expected[1])]
    assert summary(fe.forecast(df["tea"], "ema")) == summary(fe.forecast(x[:, 0], "ema"))
    with pytest.raises(TypeError, match="in memory"):
        fe.forecast(pl.col("tea"), "ema")


def test_xarray():
    x = noisy(50, 2)
    da = xr.DataArray(x.T, {"site": ["p", "q"]}, ["site", "time"])
    expected = fe.forecast(x, "ema")
    assert fe.forecast(da, "ema", axis="time").next.sel(site="q") == expected.next[1]
    close(fe.forecast(xr.Dataset({"v": da}), "ema", axis="time").fitted["v"].T, expected.fitted)


@pytest.mark.parametrize(
    ("method", "options", "error", "message"),
    [
        ("hma", {"window": 3}, ValueError, "method must be 'sma', .* or 'croston', got 'hma'"),
        (fe.sma, {"window": 3}, TypeError, "method must be"),
        ("sma", {"window": 3, "center": True}, ValueError, "center=True looks ahead"),
        ("wma", {"window": 3, "center": True}, ValueError, "center=True looks ahead"),
        ("sma", {"window": 3, "times": [1, 2, 3]}, ValueError, "times cannot"),
        ("ema", {"times": [1, 2, 3]}, ValueError, "times cannot"),
        ("sma", {"window": "3D"}, ValueError, "window must be a number of rows"),
        ("ema", {"halflife": "3D"}, ValueError, "halflife must be a number of rows"),
        ("sma", {"window": 3, "out": np.empty(3)}, TypeError, "out cannot"),
        ("sma", {}, TypeError, "missing .* 'window'"),
        ("ema", {"window": 3}, TypeError, "takes span, alpha.* 'window'"),
        ("sma", {"window": []}, ValueError, "at least one value"),
        ("ema", {"alpha": [0.5, 2]}, ValueError, "alpha must be"),
        ("ema", {"adjust": True, "init": 0}, ValueError, "init implies"),
        ("ema", {"init": [1, 2]}, ValueError, "one for each series"),
        ("ema", {"by": [1, 2]}, ValueError, "by must have one entry"),
    ],
)
def test_bad_arguments(method, options, error, message):
    with pytest.raises(error, match=message):
        fe.forecast([1, 2, 3], method, **options)


@pytest.mark.parametrize("scale", [2.0**511, 2.0**900, 2.0**-700])
def test_the_scale_of_the_data_changes_no_choice(scale):
    x = (
        np.random.default_rng(0).normal(size=(200, 2)).cumsum(0) / 9
        + np.sin(np.arange(200) * 2)[:, None]
    )
    for method, options in ("ema", {}), ("sma", {"window": range(1, 9)}):
        plain, scaled = (fe.forecast(v, method, **options) for v in (x, x * scale))
        np.testing.assert_equal(scaled.params, plain.params)
        np.testing.assert_equal(scaled.mae, plain.mae * scale)
        with np.errstate(over="ignore"):
            np.testing.assert_equal(scaled.mse, plain.mse * scale * scale)


@pytest.mark.parametrize("scale", [2.0**511, 2.0**-452])
def test_candidates_whose_errors_differ_vastly_in_size_are_compared_rightly(scale):
    x = np.arange(40) * scale
    for windows in [1, 20], [20, 1]:
        f = fe.forecast(x, "sma", window=windows)
        assert (f.params["window"], f.mae) == (1, scale)
