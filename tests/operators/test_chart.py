import numpy as np
import pytest
import talib
from samples import layouts, nan, prices

import fastema as fe

RECURSIVE = ["rma", "dema", "tema", "t3", "zlema", "kama"]
WINDOWED = ["trima", "hma", "alma"]


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-9)


@pytest.mark.parametrize("name", RECURSIVE + WINDOWED)
@pytest.mark.parametrize("n", [1, 30, 300_001])
def test_agrees_with_talib(name, n):
    x = np.r_[nan, nan, prices(n)]
    for window in 1, 2, 3, 8, 21, 300:
        expected = getattr(talib, name.upper())(x, window)
        if name == "trima" and n > 1000:  # TA-Lib's running sums drift by over 1e-9 this far on
            weights = np.minimum(np.arange(1, window + 1), np.arange(window, 0, -1))
            expected[window - 1 :] = np.convolve(x, weights / weights.sum(), "valid")
        close(getattr(fe, name)(x, window), expected)


@pytest.mark.parametrize("name", ["dema", "zlema", "kama", "trima", "hma"])
def test_layouts(name):
    x = prices(40_000)
    for held, index in layouts(x):
        for window in 5, 50, 90_000:
            close(getattr(fe, name)(held, window)[index], getattr(talib, name.upper())(x, window))


def test_options():
    x = prices(500)
    close(fe.t3(x, 7, vfactor=0.2), talib.T3(x, 7, 0.2))
    close(fe.alma(x, 12, sigma=2.5, offset=0.3), talib.ALMA(x, 12, 2.5, 0.3))
    expected, level = [nan] * 4, x[3]
    for t in range(4, len(x)):
        efficiency = abs(x[t] - x[t - 4]) / np.abs(np.diff(x[t - 4 : t + 1])).sum()
        level += (efficiency * (2 / 4 - 2 / 11) + 2 / 11) ** 2 * (x[t] - level)
        expected.append(level)
    close(fe.kama(x, 4, fast=3, slow=10), expected)


def test_kama_on_flat_stretches():
    x = np.repeat(prices(300).round(1), 7)
    close(fe.kama(x, 4), talib.KAMA(x, 4))


def test_vwma():
    x, volume = prices(300_000, 2), np.random.default_rng(0).integers(1, 1000, (300_000, 2))
    for window in 1, 5, 200:
        expected = talib.VWMA(x[:, 1].copy(), volume[:, 1] * 1.0, window)
        close(fe.vwma(x, volume, window)[:, 1], expected)
        close(fe.vwma(x.T, volume[:, 1], window, axis=1)[1], expected)
    close(fe.vwma([1, 2, 3, nan, 5, 6], [1, 0, 0, 1, 1, 3], 2), [nan, 1, nan, nan, nan, 5.75])
    with pytest.raises(ValueError, match="volume must have"):
        fe.vwma(x, [1, 2], 2)


@pytest.mark.parametrize(("name", "reach"), [("trima", 9), ("alma", 9), ("hma", 11)])
def test_windowed_ones_recover(name, reach):
    x = prices(100_000)
    expected = getattr(talib, name.upper())(x, 9)
    x[50_000] = expected[50_000 : 50_000 + reach] = nan
    close(getattr(fe, name)(x, 9), expected)


def test_a_sweep_keeps_float32():
    x = prices(200).astype(np.float32)
    got = fe.tema(x, [3, 9])
    assert got.dtype == np.float32
    np.testing.assert_allclose(got[:, 1], talib.TEMA(x.astype(float), 9), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t3", {"vfactor": 2}),
        ("alma", {"sigma": 0}),
        ("alma", {"offset": -1}),
        ("kama", {"slow": 0}),
    ],
)
def test_bad_options(name, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        getattr(fe, name)([1, 2], 2, **options)


@pytest.mark.parametrize("name", [*RECURSIVE, *WINDOWED, "vwma"])
@pytest.mark.parametrize("level", [1e9 + 0.1, 0.1, -1e-7 / 3])
def test_flat_stays_flat(name, level):
    for shape in (20_000,), (3000, 5):
        x = np.full(shape, level)
        x[2900] = nan
        volume = [prices(*shape)] * (name == "vwma")
        for window in 2, 10, 43, 450:
            got = getattr(fe, name)(x, *volume, window)
            assert set(got[got == got]) == {level}


def test_a_window_far_longer_than_the_data():
    for name in RECURSIVE + WINDOWED:
        assert np.isnan(getattr(fe, name)(np.ones(100), 10**13)).all()
    assert fe.alma(np.ones(70_001), 70_000)[-3:].tolist()[1:] == [1, 1]


@pytest.mark.parametrize("name", [*RECURSIVE, *WINDOWED, "vwma"])
def test_after_an_infinity(name):
    x = prices(3000)
    volume = [np.ones(len(x))] * (name == "vwma")
    usual = getattr(fe, name)(x, *volume, 5)[-1]
    x[100] = np.inf
    expected = {"rma": np.inf} | dict.fromkeys(["dema", "tema", "t3", "zlema"], nan)
    close(getattr(fe, name)(x, *volume, 5)[-1], expected.get(name, usual))


@pytest.mark.parametrize("name", ["rma", "dema", "tema", "t3", "zlema", "kama"])
@pytest.mark.parametrize("order", "CF")
def test_series_that_start_late_and_end_early(name, order):
    x = np.asarray(prices(900, 30), order=order)
    ends = np.random.default_rng(0).integers(0, 450, (30, 2))
    expected = np.full(x.shape, np.nan)
    for column, (start, short) in enumerate(ends):
        stop = len(x) - short
        expected[start:stop, column] = getattr(fe, name)(x[start:stop, column], 9)
        expected[stop:, column] = expected[stop - 1, column]
        x[:start, column] = x[stop:, column] = np.nan
    np.testing.assert_allclose(getattr(fe, name)(x, 9), expected, 1e-12)
