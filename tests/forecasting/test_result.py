"""`Forecast.ahead` in each container, and `Forecast.apply`."""

import copy
import datetime
import pickle

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from samples import hostile, nan, prices

import fastema as fe
import fastema.pandas

METHODS = [
    ("sma", {"window": 3}),
    ("sma", {"window": [1, 2, 9], "min_periods": 1}),
    ("wma", {"weights": [1, 2, 5]}),
    ("ema", {"span": [2, 9], "init": 99}),
    ("ema", {}),
    ("ema", {"init": "sma"}),
    ("holt", {"damped": True}),
    ("holt_winters", {"season": 4, "alpha": 0.2}),
    ("holt_winters", {"season": 4, "trend": False, "seasonal": "mul"}),
    ("croston", {}),
]
STEPS = pd.Index([1, 2, 3], name="horizon")


def noisy(rows, columns):
    """Columns that call for different parameters."""
    noise = np.random.default_rng(1).normal(size=(rows, columns))
    return prices(rows, columns) + noise * np.linspace(0.01, 0.5, columns)


X = noisy(60, 2)
KEYS = ["b", "a", "c"] * 20
PLAIN = fe.forecast(X, "holt", horizon=3).ahead
KEYED = fe.forecast(X, "holt", horizon=3, by=KEYS).ahead


def test_it_is_a_named_tuple_of_five():
    f = fe.forecast([2, 4, 9, 5], "sma", window=2, horizon=2)
    _, following, params, mse, mae = f
    assert (following, params, mse, mae) == (7, {"window": 2}, 19.125, 3.75)
    assert list(f._asdict()) == ["fitted", "next", "params", "mse", "mae"]
    assert fe.Forecast(*f)._replace(next=1).next == 1
    assert f.ahead.tolist() == [7, 7]


def test_replacing_an_item_keeps_the_rest():
    f = fe.forecast([2, 4, 9, 5], "sma", window=2, horizon=2)._replace(mse=0)
    assert (f.mse, f.ahead.tolist(), f.apply([1, 3]).next) == (0, [7, 7], 2)


def test_a_forecast_saved_by_the_first_release_has_its_five_items():
    f = pickle.loads(b"\x80\x02cfastema.forecasting\nForecast\n(]K\x07}K\x01K\x02t\x81.")
    assert f == fe.Forecast(*f) == ([], 7, {}, 1, 2)
    with pytest.raises(AttributeError, match=r"ahead .* call forecast again"):
        _ = f.ahead
    with pytest.raises(ValueError, match=r"apply .* call forecast again"):
        f.apply([1, 2])


@pytest.mark.parametrize(("method", "options"), METHODS)
def test_ahead_starts_with_next(method, options):
    x = noisy(40, 6).reshape(40, 2, 3).swapaxes(0, 1)
    f = fe.forecast(x, method, horizon=5, axis=1, by=np.arange(40) % 2, **options)
    assert f.ahead.shape == (2, 2, 3, 5)
    assert np.isfinite(f.ahead).all()
    assert_array_equal(f.ahead[..., 0], f.next)
    assert (f.ahead == f.next[..., None]).all() == ("holt" not in method)
    assert_allclose(f.ahead[1, 0, 2], fe.forecast(x[1, ::2, 2], method, horizon=5, **options).ahead)
    assert fe.forecast(x[0, :, 0], method, **options).ahead.shape == (1,)
    assert fe.forecast(np.empty((9, 0)), method, horizon=2, **options).ahead.shape == (0, 2)
    assert fe.forecast([], method, by=[], horizon=2, **options).ahead.shape == (0, 2)


def test_ahead_in_pandas():
    df = pd.DataFrame({"shop": KEYS, "tea": X[:, 0], "cake": X[:, 1]})
    columns, shops = ["tea", "cake"], pd.Index(["a", "b", "c"], name="shop")

    def ahead(x, **options):
        return x.fastema.forecast("holt", horizon=3, **options).ahead

    pd.testing.assert_series_equal(ahead(df["tea"]), pd.Series(PLAIN[0], STEPS, name="tea"))
    for got, expected in [
        (ahead(df[columns]), pd.DataFrame(PLAIN, columns, STEPS)),
        (ahead(df[columns].T, axis=1), pd.DataFrame(PLAIN, columns, STEPS)),
        (ahead(df["tea"], by=df["shop"]), pd.DataFrame(KEYED[:, 0], shops, STEPS)),
        (
            ahead(df, by="shop"),
            pd.DataFrame(KEYED.reshape(3, 6), shops, pd.MultiIndex.from_product([columns, STEPS])),
        ),
    ]:
        pd.testing.assert_frame_equal(got, expected)
    assert ahead(df[columns].T, axis=1, by=KEYS).loc["cake", ("b", 3)] == KEYED[1, 1, 2]


def test_ahead_in_polars():
    df = pl.DataFrame({"shop": KEYS, "tea": X[:, 0], "cake": X[:, 1]})
    names = ["tea_1", "tea_2", "tea_3", "cake_1", "cake_2", "cake_3"]
    one = fe.forecast(df["tea"], "holt", horizon=3).ahead
    assert (one.name, one.to_list()) == ("tea", PLAIN[0].tolist())
    wide = fe.forecast(df.drop("shop"), "holt", horizon=3).ahead
    assert (wide.columns, wide.rows()) == (names, [tuple(PLAIN.ravel())])
    keyed = fe.forecast(df, "holt", horizon=3, by="shop").ahead
    assert (keyed.columns, keyed.row(1)) == (["shop", *names], ("b", *KEYED[1].ravel()))
    assert fe.forecast(df["tea"], "holt", horizon=3, by=df["shop"]).ahead.equals(keyed[:, :4])
    assert fe.forecast(df["tea"][:1], "holt").ahead.to_list() == [None]


def test_ahead_in_xarray():
    da = xr.DataArray(X.T, {"site": ["p", "q"], "shop": ("time", KEYS)}, ["site", "time"], "v")
    expected = xr.DataArray(PLAIN, {"site": ["p", "q"], "horizon": STEPS}, name="v")
    xr.testing.assert_identical(fe.forecast(da, "holt", horizon=3, axis="time").ahead, expected)
    xr.testing.assert_identical(fe.forecast(da[0], "holt", horizon=3).ahead, expected[0])
    keyed = fe.forecast(da.to_dataset(), "holt", horizon=3, axis="time", by="shop").ahead["v"]
    assert keyed.dims == ("site", "shop", "horizon")
    assert keyed.sel(site="q", shop="a", horizon=2) == KEYED[0, 1, 1]

    soil = da.rename(site="horizon")
    assert fe.forecast(soil, "holt", axis="time").ahead.dims == ("horizon", "horizon_")
    both = xr.Dataset({"soil": soil, "air": da[0]})
    assert fe.forecast(both, "holt", axis="time").ahead["air"].dims == ("horizon_",)


@pytest.mark.parametrize(("method", "options"), METHODS)
def test_apply_keeps_each_series_parameters(method, options):
    x = noisy(120, 12)
    x[[20, 70, 71], ::2] = nan
    f = fe.forecast(x[:50], method, horizon=3, **options)
    g = pickle.loads(pickle.dumps(copy.deepcopy(f))).apply(x)
    assert_equal(g.params, f.params)
    assert_allclose(g.fitted[:50], f.fitted, 1e-13)
    for k in range(12):
        own = {name: v[k] for name, v in f.params.items() if name != "weights"}
        alone = fe.forecast(x[:, k], method, horizon=3, **options | own)
        got = np.r_[g.fitted[:, k], g.ahead[k], g.mse[k], g.mae[k]]
        assert_allclose(got, np.r_[alone.fitted, alone.ahead, alone.mse, alone.mae], 1e-9)
    assert_allclose(g.apply(x[:50], horizon=2).ahead, f.ahead[:, :2], 1e-13)


@given(
    st.integers(0, 10**6),
    st.sampled_from([0.0, 0.1, 1.0, 30.0]),
    st.sampled_from([{}, {"adjust": False}, {"init": 0.5}, {"init": "sma"}]),
    st.sampled_from([{}, {"ignore_na": True}, {"min_periods": 4}]),
)
def test_a_fitted_ema_keeps_the_accuracy_of_ema(seed, noise, start, gaps):
    early = np.arange(60) + noise * np.random.default_rng(seed).normal(0, 9, 60)
    f = fe.forecast(early, "ema", **start, **gaps)
    x = hostile(400, seed, infinities=seed % 2)
    g, alpha = f.apply(x), f.params["alpha"]
    got, expected = np.r_[g.fitted[1:], g.next], oracle.ema(x, alpha=alpha, **start, **gaps)[0]
    sizes = oracle.ema(abs(x), alpha=alpha, **start, **gaps)[0]
    finite = np.isfinite(expected)
    assert_array_equal(got[~finite], expected[~finite])
    bound = max(1e-12, 2e-13 / alpha) * sizes[finite] + 1e-300
    assert (abs(got[finite] - expected[finite]) <= bound).all()


@pytest.mark.parametrize(("method", "options"), [METHODS[1], METHODS[4], METHODS[6]])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_apply_matches_keys_and_columns_by_label(method, options, frame):
    x, keys = noisy(240, 3), np.array(["a", "b", "c", "d"] * 60)
    df = pd.DataFrame({"shop": keys, "tea": x[:, 0], "cake": x[:, 1], "new": x[:, 2]})
    f = fe.forecast(df[keys != "a"].iloc[:90, :3], method, by="shop", **options)
    later = df[keys != "c"].sort_values("shop", ascending=False, kind="stable").iloc[:, ::-1]
    g = f.apply(frame(later.to_dict("list")))  # with no by=, as that was a name
    assert np.isnan(np.asarray(g.next["new"])).all()
    for column in "tea", "cake":
        following = dict(zip("abd", np.asarray(g.next[column]), strict=True))
        assert np.isnan(following.pop("a"))
        for key, value in following.items():
            own = {name: values.loc[key, column] for name, values in f.params.items()}
            alone = fe.forecast(df[column][keys == key], method, **options | own)
            assert value == pytest.approx(alone.next, rel=1e-12)


def test_given_parameters_serve_new_series_too():
    f = fe.forecast([1, 2], "holt", alpha=0.5, beta=0.5, by=["a", "a"])
    assert f.apply([[1, 0], [2, 0], [3, 5], [4, 6]], by=[7, 7, 8, 8]).next.tolist() == [
        [3, 0],
        [5, 7],
    ]


def test_keys_that_are_all_new_give_nan():
    g = fe.forecast(X, "holt", by=KEYS).apply(X, by=["d", "e"] * 30)
    assert_array_equal(g.next, np.full((2, 2), nan), strict=True)


def test_the_parts_of_a_key_match_by_name():
    df = pd.DataFrame({"shop": [1, 2] * 30, "item": [2, 1] * 30, "sales": X[:, 1]})
    by = ["shop", "item"]
    f = fe.forecast(df, "ema", by=by)
    by.clear()
    assert f.params["alpha"]["sales"].is_unique
    pd.testing.assert_frame_equal(f.apply(df).next, f.next)
    swapped = f.apply(df, by=["item", "shop"]).next
    pd.testing.assert_frame_equal(swapped.swaplevel().sort_index(), f.next)


def test_a_column_labelled_nan_matches_itself():
    df = pd.DataFrame(X, columns=[nan, 1.0])
    assert_array_equal(fe.forecast(df, "holt").apply(df.iloc[:, ::-1]).next, PLAIN[::-1, 0])


def test_equal_keys_match_whatever_their_type():
    days = [datetime.date(2025, 1, 1), datetime.date(2025, 1, 2)] * 30
    f = fe.forecast(X[:, 1], "ema", by=[days, [1, 1, 2, 2] * 15])
    g = f.apply(X[:, 1], by=[np.array(days, "M8[ns]"), pl.Series([1.0, 1, 2, 2] * 15)])
    assert len(set(f.next)) == 4
    assert_array_equal(g.next, f.next)


def test_apply_keeps_the_axis_and_each_columns_init():
    da = xr.DataArray(X.T, {"site": ["p", "q"]}, ["site", "time"])
    for options in {}, {"span": 3}:
        f = fe.forecast(da, "ema", init=[1, 2], axis="time", **options)
        xr.testing.assert_allclose(f.apply(da[::-1].T).fitted, f.fitted[::-1].T)
        assert_allclose(f.apply(X, axis=0).fitted, f.fitted.T)
        with pytest.raises(ValueError, match="init has a value for each"):
            f.apply(da.assign_coords(site=["p", "r"]))


@pytest.mark.parametrize(
    ("fit", "x", "options", "error", "message"),
    [
        ((X, None), X[:, 0], {}, ValueError, r"rows of shape \(2,\), got rows of shape \(\)"),
        ((X, None), X, {"by": KEYS}, TypeError, "by cannot be used"),
        ((X, None), X, {"horizon": 0}, ValueError, "horizon must be"),
        ((X, KEYS), X, {}, TypeError, "by must give each row's key"),
        ((pd.DataFrame(X), KEYS), pd.DataFrame(X), {}, TypeError, "by must give each row's key"),
        ((X, KEYS), X, {"by": [1, 2] * 30}, ValueError, "by must give keys of the forecast's type"),
        ((pd.DataFrame(X), None), pl.DataFrame(X), {}, ValueError, "the forecast's columns"),
        ((pd.DataFrame(X, columns=[0, 0]), None), pd.DataFrame(X), {}, ValueError, "some repeat"),
    ],
)
def test_apply_refuses_other_series(fit, x, options, error, message):
    f = fe.forecast(fit[0], "ema", by=fit[1])
    with pytest.raises(error, match=message):
        f.apply(x, **options)
