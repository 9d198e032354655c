import numba
import numpy as np
import oracle
import pytest
from samples import hostile, prices

import fastema as fe


@numba.njit
def emas(x):
    return (
        fe.ema(x, 20, axis=0),
        fe.ema(x, alpha=0.3, adjust=False, ignore_na=True, min_periods=3),
        fe.ema(x, halflife=4, init="sma"),
        fe.ema(x, decay=0.9, init=2),
    )


@numba.njit
def windows(x, window):
    return (
        fe.sma(x, window, closed="right", axis=-1),
        fe.sma(x, window, min_periods=1, center=True),
        fe.wma(x, window, min_periods=2),
        fe.wma(x, weights=np.array([1, 0, 3])),
    )


@pytest.mark.parametrize("n", [0, 5, 700])
def test_results(n):
    x = hostile(2 * n, infinities=False)[::2]
    expected = [
        oracle.ema(x, 20),
        oracle.ema(x, alpha=0.3, adjust=False, ignore_na=True, min_periods=3),
        oracle.ema(x, halflife=4, init="sma"),
        oracle.ema(x, decay=0.9, init=2),
        oracle.sma(x, 30),
        oracle.sma(x, 30, min_periods=1, center=True),
        oracle.wma(x, 30, min_periods=2),
        oracle.wma(x, weights=[1, 0, 3]),
    ]
    for got, bounded in zip(emas(x) + windows(x, 30), expected, strict=True):
        oracle.check(got, bounded)


def test_float32_columns_in_a_parallel_loop():
    @numba.njit(parallel=True)
    def columns(x):
        out = np.empty_like(x)
        for k in numba.prange(x.shape[1]):
            out[:, k] = fe.wma(x[:, k], weights=(1.0, 2.0))
        return out

    x = prices(500, 6).astype(np.float32)
    np.testing.assert_allclose(columns(x), fe.wma(x, 2), rtol=2e-7)


def test_errors_name_the_argument():
    x = prices(20)[::2]
    with pytest.raises(ValueError, match="window must be"):
        windows(x, 0)
    with pytest.raises(ValueError, match=r"span must be.*alpha="):
        numba.njit(lambda x: fe.ema(x, 0.1))(x)
    with pytest.raises(numba.TypingError, match="one-dimensional float array"):
        emas(prices(3, 3))
