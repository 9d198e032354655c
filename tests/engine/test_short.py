"""Short calls remember their arguments and layouts, and must notice each change in them."""

import sys
import weakref

import numpy as np
import pytest
from samples import prices

import fastema as fe


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype)
    copy[...] = x
    return copy


def test_one_layout_after_another():
    x = prices(48)
    small = np.arange(48, dtype=np.int8)
    inputs = [x, x[:7], x[::2], x[::-1], x.astype("f4"), x.astype(int), x.astype(">f8")]
    inputs += [
        unaligned(x),
        x.reshape(6, 8),
        x.reshape(8, 6),
        x.reshape(6, 8)[:5],
        x.reshape(8, 6).T,
    ]
    inputs += [x.reshape(2, 3, 8), small, small[:, None][::-1, ::-1], np.ma.masked_less(x, x[9])]
    expected = [fe.sma(data.tolist(), 3) for data in inputs]
    for before in inputs:
        for data, values in zip(inputs, expected, strict=True):
            fe.sma(before, 3)
            for got in fe.sma(data, 3), fe.sma(data, 3):
                assert type(got) is type(data)
                assert got.dtype == (np.float32 if data.dtype == np.float32 else np.float64)
                np.testing.assert_allclose(np.ma.filled(got, np.nan), values, 1e-6)


def test_a_further_input_of_another_length():
    x = prices(20)
    fe.vwma(x, x, 3)
    with pytest.raises(ValueError, match="volume must have the shape of x"):
        fe.vwma(x, x[:19], 3)


@pytest.mark.parametrize("kind", [list, np.array])
def test_weights_that_change_in_place(kind):
    weights = kind([1.0, 1.0])
    assert fe.wma([0, 4], weights=weights)[1] == 2
    weights[1] = 3.0
    assert fe.wma([0, 4], weights=weights)[1] == 3


def test_a_sweep_of_equal_values_of_another_type():
    fe.sma([1, 2], [1, 1])
    with pytest.raises(TypeError, match="window"):
        fe.sma([1, 2], [1, True])


def test_no_reference_is_left_over():
    x = prices(300)
    watched = x, x.dtype, np.empty
    fe.sma(x, 3), fe.sma(x, 3)
    before = [*map(sys.getrefcount, watched)]
    results = [weakref.ref(fe.sma(x, 3)) for _ in range(100)]
    assert not any(result() is not None for result in results)
    assert [*map(sys.getrefcount, watched)] == before
