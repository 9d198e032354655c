import numpy as np
import oracle
import pandas as pd
import pytest
import talib
from hypothesis import assume, given
from hypothesis import strategies as st
from samples import hostile, inf, layouts, nan, prices, series

import fastema as fe

both = pytest.mark.parametrize("name", ["sma", "wma"])


@both
@given(series, st.integers(1, 70), st.none() | st.floats(0, 1), st.booleans())
def test_any_short_series(name, x, window, share, center):
    options = {"min_periods": share and int(share * window), "center": center}
    expected = getattr(oracle, name)(x, window, **options)
    for held, index in layouts(x):
        oracle.check(getattr(fe, name)(held, window, **options)[index], expected)


weights = st.lists(st.integers(-3, 3) | st.floats(1e-3, 1e3), min_size=1, max_size=40)


@given(series, weights, st.none() | st.floats(0, 1), st.booleans())
def test_any_weights(x, weights, share, center):
    assume(abs(sum(weights)) > 1e-6)
    options = {
        "weights": weights,
        "min_periods": share and int(share * len(weights)),
        "center": center,
    }
    expected = oracle.wma(x, **options)
    for held, index in layouts(x):
        oracle.check(fe.wma(held, **options)[index], expected)


def extended(x, weights, least, center):
    """Every row of a long series, by convolution in extended precision."""
    window = len(weights)
    first = (window - 1) // 2 if center else 0

    def sums(values, weights):
        return np.convolve(values.astype(np.longdouble), weights[::-1])[first:][: len(x)]

    here = ~np.isnan(x)
    with np.errstate(all="ignore"):
        values = sums(np.where(here, x, 0), weights) / sums(here, weights)
    values[sums(here, np.ones(window)) < least] = nan
    largest = pd.Series(np.abs(x)).rolling(window, 1, center).max().to_numpy()
    return values.astype(float), 1e-12 * max(1, window / 1000) * np.nan_to_num(largest)


@both
@pytest.mark.parametrize("window", [1, 2, 7, 12, 20, 97, 260])
@pytest.mark.parametrize(("partial", "center"), [(False, False), (True, True)])
def test_long_hostile_series(name, window, partial, center):
    x = hostile(270_001, seed=window)
    x[np.random.default_rng(1).random(len(x)) < 0.05 * partial] = nan
    least = 1 if partial else window
    weights = np.arange(1.0, window + 1) if name == "wma" else np.ones(window)
    expected = extended(x, weights, least, center)
    for held, index in layouts(x):
        oracle.check(
            getattr(fe, name)(held, window, min_periods=least, center=center)[index], expected
        )


@both
@pytest.mark.parametrize("window", [1000, 4099, 100_000])
@pytest.mark.parametrize("min_periods", [None, 1])
def test_long_windows(name, window, min_periods):
    x = prices(300_000)
    x[140_000], x[140_001:140_500] = 1e34, nan
    rows = [
        0,
        window - 2,
        window - 1,
        139_999,
        140_600,
        139_999 + window,
        140_500 + window,
        299_999,
    ]
    expected = getattr(oracle, name)(x, window, min_periods=min_periods, rows=rows)
    for held, index in layouts(x):
        oracle.check(
            getattr(fe, name)(held, window, min_periods=min_periods)[index][rows], expected
        )


@pytest.mark.parametrize("taps", [5, 64, 800])
@pytest.mark.parametrize(("least", "center"), [(None, False), (1, True)])
@pytest.mark.parametrize("kind", ["prices", "gaps", "hostile"])
def test_long_convolutions(taps, least, center, kind):
    x = hostile(70_000) if kind == "hostile" else prices(70_000, missing=1e-3 * (kind == "gaps"))
    weights = np.random.default_rng(taps).random(taps) + 0.01
    got = fe.wma(x, weights=weights, min_periods=least, center=center)
    oracle.check(got, extended(x, weights, least or taps, center))


def test_a_long_convolution_of_columns_keeps_zeros_and_signs():
    x = np.abs(prices(20_000, 3)).astype(np.float32)
    x[5000:9000] = 0
    weights = np.r_[np.ones(400), np.zeros(600)]
    got = fe.wma(x, weights=weights)
    assert (got[999:] >= 0).all()
    assert (got[5999:9000] == 0).all()
    expected = np.convolve(x[:, 1], weights[::-1], "valid") / 400
    np.testing.assert_allclose(got[999:, 1], expected, rtol=1e-7, atol=1e-10)


@both
@pytest.mark.parametrize("window", [3, 20])
def test_every_length_near_a_boundary(name, window):
    x = prices(2**18 + 70)
    expected = getattr(talib, name.upper())(x, window)
    folded = 32 * (window + 31)
    for n in *range(70), *range(folded - 3, folded + 70), *range(2**18 - 3, 2**18 + 70, 5):
        np.testing.assert_allclose(getattr(fe, name)(x[:n], window), expected[:n], rtol=1e-9)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("window", [4, 21])
def test_agrees_with_pandas(window, center):
    x = prices(300_000, missing=0.2)
    expected = pd.Series(x).rolling(window, 3, center).mean()
    np.testing.assert_allclose(
        fe.sma(x, window, min_periods=3, center=center), expected, rtol=1e-12
    )


HARD = [
    ("sma", [1e34, 3e17, 1, 2, 3, 4, 5, 6, 7], 3, 6),
    ("sma", [1.5e308, 1.4e308, 1, 2, 3, 4], 2, 3.5),
    ("sma", [0.7, 0.1, 0, 0, 1e-20], 2, 5e-21),
    ("sma", [0.1, 0.2, 0.3, 0, 0, 0], 3, 0),
    ("sma", np.float32([0.001, 3e6, 0.002, 0.003, 0.004, 0.005]), 3, 0.004),
    ("sma", [1, 2, nan, 4, 5, 6, 7], 3, 6),
    ("sma", [2, inf, 4, 6, 8], 2, 7),
    ("sma", [2, 4, inf], 2, inf),
    ("wma", [0.1, 0.2, 1e17, 0.3, 0.4, 0.5, 0.6, 0.7], 3, 19 / 30),
    ("wma", [None, 3, 6, 12], 3, 8.5),
]


@pytest.mark.parametrize(("name", "x", "window", "last"), HARD)
def test_hard_cases(name, x, window, last):
    alone = getattr(fe, name)(x, window)
    tolerance = {"rtol": 2e-7 if alone.dtype == np.float32 else 1e-14}
    np.testing.assert_allclose(alone[-1], last, **tolerance)
    long = prices(300_000).astype(alone.dtype)
    ends = np.arange(20, len(long), 1009)
    for end in ends:
        long[end + 1 - len(x) : end + 1] = x
    np.testing.assert_allclose(getattr(fe, name)(long, window)[ends], last, **tolerance)


@pytest.mark.parametrize("center", [False, True])
def test_a_window_longer_than_the_data(center):
    x = prices(40)
    assert fe.sma([2, 4, 9], 5, min_periods=1)[-1] == 5
    assert np.isnan(fe.wma(x, 10**15, center=center)).all()
    assert fe.sma(x, 10**30, min_periods=1, center=center)[-1] == pytest.approx(x.mean(), rel=1e-14)
    for n in 3, 40:
        expected = oracle.wma(x[:n], 5000, min_periods=2, center=center)
        for held, index in layouts(x[:n]):
            oracle.check(fe.wma(held, 5000, min_periods=2, center=center)[index], expected)


@both
@pytest.mark.parametrize("window", [1, 3, 20, 49, 1001])
@pytest.mark.parametrize("min_periods", [None, 1])
def test_flat_windows_are_exact(name, window, min_periods):
    levels = np.random.default_rng(0).standard_normal(90) * 10.0 ** np.arange(-45, 45)
    x = np.repeat(levels, 3000)
    x[::3000] = nan
    flat = np.arange(len(x)) % 3000 >= window
    for held, index in layouts(x):
        got = getattr(fe, name)(held, window, min_periods=min_periods)[index]
        assert (got[flat] == x[flat]).all()


@both
@pytest.mark.parametrize("window", [5, 64, 400_000])
def test_no_negative_result_from_data_that_is_not(name, window):
    rng = np.random.default_rng(0)
    x = np.zeros(900_000)
    x[:: max(window - window // 64, 131)] = 0.1
    x[rng.integers(0, len(x), 3)] = 1e-25
    assert np.nanmin(getattr(fe, name)(x, window)) >= 0


def test_weights_decide_what_an_infinity_does():
    x = [1, inf, 2, 3, 4]
    np.testing.assert_equal(fe.wma(x, weights=[-1, 0, 2]), [nan, nan, 3, -inf, 6])
    np.testing.assert_equal(fe.wma([1, 2, nan], weights=[1, -1, 1], min_periods=1), [1, nan, nan])


@pytest.mark.parametrize("closed", ["right", "left", "both", "neither"])
@pytest.mark.parametrize("center", [False, True])
def test_closed_rows_agree_with_pandas(closed, center):
    x = prices(3000, missing=0.01)
    for window, least in (1, 1), (2, 1), (7, None), (60, 3), (61, None):
        options = {"min_periods": least, "center": center, "closed": closed}
        expected = pd.Series(x).rolling(window, **options).mean()
        np.testing.assert_allclose(fe.sma(x, window, **options), expected, rtol=1e-12)


def test_closed_left_stays_within_each_key():
    got = fe.sma([1, 100, 3, 300, 5, 500], 2, closed="left", by=[0, 1] * 3)
    np.testing.assert_equal(got, [np.nan] * 4 + [2, 200])


@pytest.mark.parametrize("options", [{}, {"min_periods": 3, "center": True}, {"lag": 2}])
def test_many_weights_by_key(options):
    x, by = prices(30_000, 2, missing=0.0002), np.random.default_rng(0).integers(-1, 4, 30_000)
    weights = np.arange(600) % 7 + 1
    got = fe.wma(x, weights=weights, by=np.ma.masked_less(by, 0), **options)
    assert np.isnan(got[by < 0]).all()
    for key in range(4):
        np.testing.assert_allclose(
            got[by == key], fe.wma(x[by == key], weights=weights, **options), 1e-12
        )
