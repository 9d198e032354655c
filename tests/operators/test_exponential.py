import numpy as np
import oracle
import pandas as pd
import pytest
import talib
from hypothesis import example, given
from hypothesis import strategies as st
from samples import hostile, inf, layouts, nan, prices, series

import fastema as fe

STARTS = [{}, {"adjust": False}, {"init": "sma"}, {"init": -2.5}]
smoothings = st.one_of(
    st.builds(dict, span=st.integers(1, 40) | st.floats(1, 1e6)),
    st.builds(dict, alpha=st.floats(1e-9, 1)),
    st.builds(dict, decay=st.floats(0, 0.99) | st.sampled_from([1e-20, 1e-40, 1e-200])),
    st.builds(dict, com=st.integers(0, 50)),
    st.builds(dict, halflife=st.floats(0.01, 100)),
)


@given(series, smoothings, st.sampled_from(STARTS), st.booleans(), st.integers(0, 12))
def test_any_short_series(x, smoothing, start, ignore_na, min_periods):
    options = dict(**smoothing, **start, ignore_na=ignore_na, min_periods=min_periods)
    expected = oracle.ema(x, **options)
    for held, index in layouts(x):
        oracle.check(fe.ema(held, **options)[index], expected)


@pytest.mark.parametrize("ignore_na", [False, True])
@pytest.mark.parametrize("start", STARTS, ids=str)
def test_long_hostile_series(start, ignore_na):
    x = hostile(280_001, infinities=False)
    x[np.random.default_rng(1).random(len(x)) < 0.05 * ignore_na] = nan
    x[65_000:71_000] = x[:3] = nan
    expected = oracle.ema(x, 20, **start, ignore_na=ignore_na)
    for held, index in layouts(x):
        oracle.check(fe.ema(held, 20, **start, ignore_na=ignore_na)[index], expected)


@pytest.mark.parametrize("missing", [0, 0.05, 0.99])
@pytest.mark.parametrize("alpha", [0.9, 0.1, 3e-3, 1e-5])
@pytest.mark.parametrize("adjust", [True, False])
def test_agrees_with_pandas(alpha, adjust, missing):
    x = prices(600_011, missing=missing)
    expected = pd.Series(x).ewm(alpha=alpha, adjust=adjust).mean()
    got = fe.ema(x, alpha=alpha, adjust=adjust)
    np.testing.assert_allclose(got, expected, rtol=max(1e-12, 2e-13 / alpha))


@pytest.mark.parametrize("span", [2, 20, 999])
def test_sma_start_agrees_with_talib(span):
    x = np.r_[nan, nan, prices(300_000)]
    np.testing.assert_allclose(fe.ema(x, span, init="sma"), talib.EMA(x, span), rtol=1e-12)


def test_known_results():
    assert fe.ema([3, 12, 6, 13], span=3, init="sma")[-1] == 10
    assert fe.ema([1e34, *[nan] * 2000, 1], span=20)[-1] == 1
    np.testing.assert_equal(fe.ema([nan, nan, 4, nan], alpha=0.5, init=8), [nan, nan, 6, 6])
    assert np.isnan(fe.ema([1, 2, 3], decay=0.6, init="sma")).sum() == 2  # 2.5 rounds up


@pytest.mark.parametrize("at", [0, 7, 74_000, 149_990, 290_000])
def test_first_value_after_a_long_gap(at):
    x = prices(300_000)
    x[at : at + 2002] = [1e34, *[nan] * 2000, 1]
    got = fe.ema(x, 20)
    assert got[at + 2001] == pytest.approx(1, rel=1e-12)
    assert (got[at + 1 : at + 2001] == got[at]).all()


@pytest.mark.parametrize("start", STARTS[:2], ids=str)
def test_a_huge_value_outlives_a_weight_that_underflows(start):
    x = np.array([1e280, *[nan] * 1200, 1e-250, 1e-250])
    for held, index in layouts(x):
        oracle.check(fe.ema(held, 3, **start)[index], oracle.ema(x, 3, **start))


@pytest.mark.parametrize("missing", [0, 0.05])
def test_an_infinity_stays(missing):
    x = prices(400_000, missing=missing)
    x[1000], x[300_001] = inf, -inf
    got = fe.ema(x, 5, adjust=False)
    assert np.isfinite(got[10:1000]).all()
    assert (got[1000:300_001] == inf).all()
    assert np.isnan(got[300_001:]).all()


@given(series, st.sampled_from(STARTS))
@example(np.array([inf, -inf, 1, 2, 3, 4]), {})
def test_columns_do_not_disturb_each_other(x, start):
    columns = [x, x * nan, x[::-1], np.zeros(len(x)), np.roll(x, 3)]
    for got, column in zip(fe.ema(np.stack(columns, 1), 3, **start).T, columns, strict=True):
        oracle.check(got, oracle.ema(column, 3, **start))


@pytest.mark.parametrize("value", [0.1, -7e200, 1 / 3, 5e-320, 0.0])
@pytest.mark.parametrize("start", STARTS[:3], ids=str)
@pytest.mark.parametrize("missing", [0, 0.3])
def test_flat_stays_flat(value, start, missing):
    x = prices(270_000, missing=missing) * 0 + value
    for held, index in layouts(x):
        for span in 1.5, 20, 3001:
            got = fe.ema(held, span, **start)[index]
            assert (got[~np.isnan(got)] == value).all()
            assert not np.isnan(got[6000:]).any()


def test_alpha_one_returns_each_value():
    x = hostile(300_000)
    for held, index in layouts(x):
        np.testing.assert_equal(fe.ema(held, alpha=1)[index], pd.Series(x).ffill().to_numpy())


@pytest.mark.parametrize("order", "CF")
def test_a_start_for_each_series(order):
    x, starts = np.asarray(prices(4, 30, 9), order=order), prices(4, 9, seed=2)
    got = fe.ema(x, 5, init=starts, axis=1)
    for i, j in np.ndindex(4, 9):
        oracle.check(got[i, :, j], oracle.ema(x[i, :, j], 5, init=starts[i, j]))


@pytest.mark.parametrize("alpha", [1e-12, 0.1, 0.75])
def test_smoothing_converts_both_ways(alpha):
    forms = fe.smoothing(alpha=alpha)
    assert forms.window == pytest.approx(1 / alpha)
    assert 0.5 ** (1 / forms.halflife) == pytest.approx(1 - alpha, rel=1e-14)
    for name in "span", "com", "halflife":
        assert fe.smoothing(**{name: getattr(forms, name)}) == pytest.approx(
            forms, rel=1e-14, abs=0
        )
    assert fe.smoothing(decay=0) == (1, 0, 1, 0, 0, 1)


@pytest.mark.parametrize("rows", [40_000, 300_000])
def test_a_tiny_halflife_after_a_long_gap(rows):
    x = np.arange(1.0, rows + 1)
    x[rows // 4 : rows // 4 + 5000] = np.nan
    present = x == x
    np.testing.assert_allclose(fe.ema(x, halflife=0.01)[present], x[present], rtol=1e-15)
