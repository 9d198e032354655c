import numba
import numpy as np
import pytest
from samples import prices

import fastema as fe


def test_float32_columns_in_a_parallel_loop():
    @numba.njit(parallel=True)
    def columns(x):
        out = np.empty_like(x)
        for k in numba.prange(x.shape[1]):
            out[:, k] = fe.wma(x[:, k], weights=(1.0, 2.0))
        return out

    x = prices(500, 6).astype(np.float32)
    np.testing.assert_allclose(columns(x), fe.wma(x, 2), rtol=2e-7)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: fe.sma(x, 0), ValueError, "window must be"),
        (lambda x: fe.sma(x, 2, min_periods=3), ValueError, "at most the window"),
        (lambda x: fe.sma(x, 2, closed="up"), ValueError, "closed must be"),
        (lambda x: fe.ema(x, 0.1), ValueError, r"span must be.*alpha="),
        (lambda x: fe.ema(x, 2, axis=1), ValueError, "axis must be"),
        (lambda x: fe.vwma(x, x[1:], 2), ValueError, "length of x"),
        (lambda x: fe.ema(x, 2, alpha=0.5), numba.TypingError, "exactly one of"),
        (lambda x: fe.ema(x.reshape(2, -1), 2), numba.TypingError, "one-dimensional float array"),
        (lambda x: fe.sma(x, 2, by=x), numba.TypingError, "by cannot be used"),
    ],
)
def test_errors_name_the_argument(call, error, words):
    with pytest.raises(error, match=words):
        numba.njit(call)(prices(20))


def test_inputs_of_different_dtypes():
    x, volume = prices(50).astype(np.float32), prices(50, seed=1)
    got = numba.njit(lambda x, volume: fe.vwma(x, volume, 3))(x, volume)
    np.testing.assert_allclose(got, fe.vwma(x, volume, 3), rtol=2e-7, strict=True)
