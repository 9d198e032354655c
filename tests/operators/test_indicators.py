"""The indicators beside TA-Lib, and after gaps."""

import numpy as np
import pandas as pd
import pytest
import talib
from samples import layouts, nan, prices

import fastema as fe

CALLS = {
    "rsi": (lambda c, h, lo, n: fe.rsi(c, n), lambda c, h, lo, n: talib.RSI(c, n)),
    "atr": (
        lambda c, h, lo, n: fe.atr(c, n, high=h, low=lo),
        lambda c, h, lo, n: talib.ATR(h, lo, c, n),
    ),
    "macd": (
        lambda c, h, lo, n: fe.macd(c, n, 26, 9),
        lambda c, h, lo, n: talib.MACD(c, n, 26, 9),
    ),
    "bbands": (
        lambda c, h, lo, n: fe.bbands(c, n, 1.5),
        lambda c, h, lo, n: talib.BBANDS(c, n, 1.5, 1.5),
    ),
    "stoch": (
        lambda c, h, lo, n: fe.stoch(c, n, 3, 4, high=h, low=lo),
        lambda c, h, lo, n: talib.STOCH(h, lo, c, n, 3, 0, 4, 0),
    ),
}


def bars(rows):
    close, rng = prices(rows), np.random.default_rng(1)
    return close, close + rng.random(rows) / 5, close - rng.random(rows) / 5


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("window", [2, 14, 70])
@pytest.mark.parametrize("rows", [20, 300_000])
def test_values_and_warm_up_are_ta_libs(name, window, rows):
    (ours, theirs), columns = CALLS[name], bars(rows)
    expected = np.array(theirs(*columns, window), ndmin=2)
    for held in zip(*map(layouts, columns), strict=True):
        got = ours(*(data for data, _ in held), window)
        outputs = [out[held[0][1]] for out in (got if isinstance(got, tuple) else [got])]
        np.testing.assert_allclose(outputs, expected, 1e-9, 1e-4 if name == "bbands" else 1e-9)


@pytest.mark.parametrize("name", CALLS)
def test_flat_data(name):
    (ours, theirs), flat = CALLS[name], [np.full(99, 0.5)] * 3
    np.testing.assert_equal(np.array(ours(*flat, 5)), np.array(theirs(*flat, 5)))


@pytest.mark.parametrize("name", ["rsi", "atr", "macd"])
def test_recursive_ones_skip_gaps(name):
    (ours, theirs), (close, high, low) = CALLS[name], bars(200_000)
    kept = np.random.default_rng(0).random(len(close)) > 0.05
    kept[:30] = kept[-50:] = kept[90_000:95_000] = False
    expected = np.array(theirs(close[kept], high[kept], low[kept], 14), ndmin=2)
    held = np.c_[np.full(len(expected), nan), expected][:, kept.cumsum()]
    got = np.array(ours(np.where(kept, close, nan), high, low, 14), ndmin=2)
    np.testing.assert_allclose(got, held, 1e-9, 1e-9)


def test_columns_by_name_and_sweeps():
    frame = pd.DataFrame(dict(zip("chl", bars(50), strict=True)))
    k, d = fe.stoch(frame, [5, 9], high="h", low="l")
    assert k.columns.tolist() == [("c", 5), ("c", 9)]
    np.testing.assert_allclose(d["c", 9], talib.STOCH(frame.h, frame.l, frame.c, 9, 3, 0, 3, 0)[1])
    with pytest.raises(TypeError, match="fast must be a whole number"):
        fe.macd(frame.c, [3, 4])


def test_alma_need_not_round_its_peak():
    x, weights = prices(40), np.exp(-((np.arange(9) - 6.8) ** 2) / (2 * 1.5**2))
    np.testing.assert_allclose(fe.alma(x, 9, floor=False), fe.wma(x, weights=weights), 1e-14)
    np.testing.assert_equal(fe.alma(x, 9, sigma=1e5, floor=False)[8:], x[7:-1])
