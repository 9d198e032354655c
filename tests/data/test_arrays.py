"""Data as users hold it, `out=`, and bad arguments."""

import itertools
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import oracle
import pandas as pd
import pytest
from samples import hostile, inf, nan, prices

import fastema as fe
from fastema._data.arrays import allocate

CALLS = [
    ("ema", {"span": 3}),
    ("sma", {"window": 3, "min_periods": 1}),
    ("wma", {"window": 2, "center": True}),
    ("wma", {"weights": [1, 3]}),
]
each_call = pytest.mark.parametrize(("name", "options"), CALLS)


def check_all(name, options, x, axis=0):
    before = np.array(x)
    got = getattr(fe, name)(x, **options, axis=axis)
    np.testing.assert_array_equal(x, before)
    assert got.shape == before.shape
    narrow = before.dtype.kind == "f" and before.itemsize <= 4
    assert got.dtype == (np.float32 if narrow else np.float64)
    before, got = np.moveaxis(before, axis, -1), np.moveaxis(got, axis, -1)
    for index in np.ndindex(before.shape[:-1]):
        oracle.check(got[index], getattr(oracle, name)(before[index], **options))


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefg", ">f8", ">f4", ">i2"])
def test_every_dtype(dtype):
    x = np.random.default_rng(0).integers(-120, 120, (21, 9)).astype(dtype)
    check_all(*CALLS[3], x)
    check_all(*CALLS[3], x[:, 0].copy())


@each_call
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_every_average_in_other_dtypes(name, options, dtype):
    x = prices(40, 9).astype(dtype)
    for view in x, x[:, 0], x[:, 0].copy():
        check_all(name, options, view)


@each_call
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_every_layout(name, options, axis):
    x = prices(3, 9, 10, missing=0.1)
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(float).reshape(x.shape)
    unaligned[:] = x
    views = [x.transpose(order) for order in itertools.permutations(range(3))]
    views += [x[::-1, ::2, ::-3], x[:, :5, :6], x[:1, :, :1], x[:, :0], x[:0], unaligned]
    for view in *views, np.broadcast_to(x[0, 0], x.shape):
        check_all(name, options, view, axis)


@each_call
@pytest.mark.parametrize("shape", [(8, 195), (13, 300), (192, 193)])
@pytest.mark.parametrize("order", "CF")
def test_many_short_series(name, options, shape, order):
    check_all(name, options, hostile(shape[0] * shape[1]).reshape(shape, order=order))


@pytest.mark.parametrize("name", ["sma", "ema", "hma", "kama"])
@pytest.mark.parametrize("shape", [(50, 9001), (3001, 600), (100_003, 3), (40_001, 13)])
@pytest.mark.parametrize("order", "CF")
def test_large_matrices_agree_with_their_columns(name, shape, order):
    x, average = np.asarray(prices(*shape), order=order), getattr(fe, name)
    got = average(x, 9)
    for k in {*range(0, shape[1], 1 + shape[1] // 40), shape[1] - 1}:
        np.testing.assert_allclose(got[:, k], average(x[:, k].copy(), 9), rtol=1e-12)


def test_a_read_only_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", prices(30))
    check_all(*CALLS[0], np.load(tmp_path / "x.npy", mmap_mode="r"))


@pytest.mark.parametrize(
    "x",
    [
        [1, None, 4],
        (1.0, nan, 4),
        [Decimal(1), pd.NA, Fraction(4)],
        [True, np.ma.masked, 4],
        np.ma.array([1, 7, 4], mask=[0, 1, 0]),
        np.ma.array([1, "seven", 4], object, mask=[0, 1, 0]),
        [np.ma.array([1]), np.ma.array([7], mask=True), np.ma.array([4])],
    ],
    ids=repr,
)
def test_every_missing_marker(x):
    assert fe.sma(x, 3, min_periods=1).ravel().tolist() == [1, 1, 2.5]


def test_a_masked_array_comes_back_masked():
    x = np.ma.array(np.float32([1, 2, 9, 4, 6]), mask=[0, 0, 1, 0, 0])
    for got in fe.sma(x, 2), fe.sma(x, 2, out=x):
        assert got.tolist() == [None, 1.5, None, None, 5]
        assert got.dtype == np.float32


@each_call
@pytest.mark.parametrize("rows", [20, 100_000])
def test_out(name, options, rows):
    x, average = prices(rows, 4, missing=0.01), getattr(fe, name)
    expected = average(x, **options)
    space, same = np.concatenate([x, x[:5]]), x.copy()
    others = np.empty_like(x), np.empty_like(x, order="F"), np.empty((rows, 8))[::-1, ::2]
    for source, out in *((x, out) for out in others), (same, same), (space[:-5], space[5:]):
        assert average(source, **options, out=out) is out
        np.testing.assert_allclose(out, expected, rtol=1e-12)


@pytest.mark.parametrize(("name", "options"), [*CALLS[:3], ("hma", {"window": 50})])
@pytest.mark.parametrize("dtype", ["f8", "i8"])
def test_no_temporary_of_the_data_s_size(name, options, dtype):
    for x in prices(10**6), prices(10**4, 100), prices(10**5, 10).T:
        x = x.astype(dtype)
        getattr(fe, name)(x, **options)
        tracemalloc.start()
        size = getattr(fe, name)(x, **options).nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak - size < size / 20


@pytest.mark.parametrize("window", [3.0, np.int64(3), np.float32(3), np.array(3)])
def test_whole_numbers_of_any_type(window):
    assert fe.sma([1, 2, 6], window)[-1] == 3


def test_an_argument_that_changes_is_read_again():
    class Weights:  # hashable and mutable, as a tensor is
        values = (1, 1)

        def __array__(self, dtype=None, copy=None):
            return np.array(self.values)

    weights = Weights()
    assert fe.wma([3, 6], weights=weights)[1] == 4.5
    weights.values = 1, 2
    assert fe.wma([3, 6], weights=weights)[1] == 5


X = np.arange(4.0)


@pytest.mark.parametrize(
    ("error", "complaint", "name", "x", "options"),
    [
        (TypeError, "complex", "sma", [1j], {"window": 1}),
        (TypeError, "text", "sma", ["1"], {"window": 1}),
        (TypeError, "'1'", "sma", [None, "1"], {"window": 1}),
        (TypeError, "dates", "sma", X.astype("M8[s]"), {"window": 1}),
        (ValueError, "x must.*fit a float", "sma", [10**400], {"window": 1}),
        (ValueError, "init.*equal length", "ema", X, {"span": 2, "init": [[1], [1, 2]]}),
        (TypeError, "dict", "sma", {"a": 1}, {"window": 1}),
        (ValueError, "equal length", "sma", [[1], [1, 2]], {"window": 1}),
        (ValueError, "at least one dimension", "sma", 3.0, {"window": 1}),
        (ValueError, "window.*0", "sma", X, {"window": 0}),
        (ValueError, "window.*20.5", "sma", X, {"window": 20.5}),
        (ValueError, "window.*inf", "sma", X, {"window": inf}),
        (TypeError, "window.*True", "sma", X, {"window": True}),
        (TypeError, "window.*True", "sma", X, {"window": (1, True)}),
        (TypeError, "window.*None", "sma", X, {"window": None}),
        (ValueError, "min_periods.*at most", "sma", X, {"window": 2, "min_periods": 3}),
        (ValueError, "min_periods.*-1", "ema", X, {"span": 2, "min_periods": -1}),
        (TypeError, "center.*'yes'", "sma", X, {"window": 2, "center": "yes"}),
        (ValueError, "axis.*got 1", "sma", X, {"window": 2, "axis": 1}),
        (TypeError, "axis", "sma", X, {"window": 2, "axis": 0.0}),
        (TypeError, "exactly one", "wma", X, {}),
        (TypeError, "exactly one", "wma", X, {"window": 2, "weights": [1]}),
        (TypeError, "weights=", "wma", X, {"window": [1, 2]}),
        (ValueError, "weights.*sum", "wma", X, {"weights": [1, -1]}),
        (ValueError, "weights.*finite", "wma", X, {"weights": [1, nan]}),
        (ValueError, "weights.*non-empty", "wma", X, {"weights": []}),
        (TypeError, "exactly one.*span and com", "ema", X, {"span": 2, "com": 1}),
        (ValueError, "alpha=0.1", "ema", X, {"span": 0.1}),
        (ValueError, "alpha.*got 0", "ema", X, {"alpha": 0}),
        (ValueError, "decay.*got 1", "ema", X, {"decay": 1}),
        (ValueError, "com.*nan", "ema", X, {"com": nan}),
        (ValueError, "com must be", "ema", X, {"com": 10**400}),
        (ValueError, "adjust", "ema", X, {"span": 2, "init": 0, "adjust": True}),
        (ValueError, "init.*'mean'", "ema", X, {"span": 2, "init": "mean"}),
        (ValueError, "init.*nan", "ema", X, {"span": 2, "init": nan}),
        (ValueError, "init.*shape", "ema", X, {"span": 2, "init": [1, 2]}),
        (TypeError, "out.*list", "sma", X, {"window": 2, "out": [0] * 4}),
        (TypeError, "out.*float32", "sma", X, {"window": 2, "out": np.empty(4, "f4")}),
        (ValueError, "out.*shape", "sma", X, {"window": 2, "out": np.empty(5)}),
        (ValueError, "out.*read-only", "sma", X, {"window": 2, "out": np.broadcast_to(0.0, 4)}),
    ],
)
def test_bad_arguments(error, complaint, name, x, options):
    out = np.zeros(4)
    fe.sma(X, 1), fe.sma(X, (1, 1))  # equal arguments that are valid must not be mistaken for these
    with pytest.raises(error, match=complaint):
        getattr(fe, name)(x, **{"out": out, **options})
    assert not out.any()


@pytest.mark.parametrize("size", [2**15, 2**22 - 1, 2**22, 5_000_001])
def test_a_large_result_starts_clear_of_its_source(size):
    source = np.empty(9)[1:]
    result = allocate(size, source.dtype, source)
    assert len(result) == size
    assert 1024 <= (source.ctypes.data - result.ctypes.data) % 4096 < 1024 + 64
    if size >= 2**22:  # and in the first small page of a huge one
        assert result.ctypes.data % 2**21 < 4096
