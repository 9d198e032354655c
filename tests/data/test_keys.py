"""`by=` and sweeps, on plain arrays."""

import datetime
import subprocess
import sys

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import hostile, nan, prices, series

import fastema as fe
from fastema._containers.base import read_keys
from fastema._data.keys import keys_of

CALLS = [
    ("ema", {"span": 7}),
    ("ema", {"alpha": 0.2, "init": 3.0}),
    ("ema", {"span": 4, "init": "sma"}),
    ("sma", {"window": 4}),
    ("sma", {"window": 30, "min_periods": 2, "center": True}),
    ("wma", {"window": 15, "min_periods": 1}),
    ("wma", {"weights": [1, -2, 4], "center": True}),
]


def check_groups(name, options, x, keys, got):
    """Negative keys stand for missing ones."""
    assert np.isnan(got[keys < 0]).all()
    for key in np.unique(keys[keys >= 0]):
        oracle.check(got[keys == key], getattr(oracle, name)(x[keys == key], **options))


def test_results_come_back_in_row_order():
    assert_array_equal(fe.ema([8, 1, 2, 4], alpha=0.5, by=[1, 0, 1, 0]), [8, 1, 4, 3])


@given(series, st.sampled_from(CALLS), st.integers(1, 6), st.integers(-1, 0), st.booleans())
def test_each_key_is_a_series(x, call, count, lowest, ordered):
    keys = np.random.default_rng(len(x)).integers(lowest, count, len(x))
    keys = np.sort(keys) if ordered else keys
    name, options = call
    got = getattr(fe, name)(x, **options, by=np.ma.masked_less(keys, 0))
    check_groups(name, options, x, keys, got)


@pytest.mark.parametrize(("name", "options"), CALLS)
@pytest.mark.parametrize("layout", ["C3", "C11", "F", "axis"])
def test_groups_in_matrices(name, options, layout):
    x = np.stack([hostile(400, seed) for seed in range(11 if layout == "C11" else 3)], axis=1)
    keys = np.random.default_rng(0).integers(-1, 4, 400)
    function, by = getattr(fe, name), np.ma.masked_less(keys, 0)
    if layout == "axis":
        got = function(x.T[None].copy(), **options, by=by, axis=-1)[0].T
    else:
        got = function(np.asarray(x, order=layout[0]), **options, by=by)
    for column in 0, -1:
        check_groups(name, options, x[:, column], keys, got[:, column])


@pytest.mark.parametrize("count", [1, 3, 300])
@pytest.mark.parametrize("columns", [1, 5])
def test_long_tables_match_pandas_on_any_number_of_threads(count, columns):
    x = prices(400_000 // columns, columns, missing=0.02)
    keys = np.random.default_rng(1).integers(0, count, len(x)).astype(float)
    keys[::97] = nan
    grouped = pd.DataFrame(x).groupby(keys)
    for ours, theirs in (
        (lambda: fe.ema(x, 9, by=keys), grouped.ewm(span=9)),
        (lambda: fe.sma(x, 6, min_periods=2, by=keys), grouped.rolling(6, min_periods=2)),
    ):
        got, before = ours(), fe.get_num_threads()
        assert_allclose(got, theirs.mean().droplevel(0).reindex(range(len(x))), rtol=1e-11)
        try:
            for threads in 1, 3:
                fe.set_num_threads(threads)
                assert_array_equal(ours(), got)
        finally:
            fe.set_num_threads(before)


@pytest.mark.parametrize("columns", [1, 5])
def test_many_short_groups(columns):
    x = prices(6, 50_000, columns, missing=0.1)
    by = np.tile(np.random.default_rng(0).permutation(50_000), 6)
    for function in fe.ema, fe.sma, fe.wma:
        got = function(x.reshape(-1, columns), 3, by=by)
        assert_allclose(got.reshape(x.shape), function(x, 3), rtol=1e-12)


@pytest.mark.parametrize("cut", [2**16 - 1, 2**16, 2**16 + 1, 2**17])
def test_keys_that_are_in_order_but_for_one_step(cut):
    """The sort looks at its rows in pieces, and the step may lie between two."""
    by = np.r_[np.arange(cut) * 9 // cut, np.arange(70_000) // 10_000]
    expected = pd.Series(by).groupby(by).cumcount() + 1
    np.testing.assert_array_equal(fe.expanding(np.ones(len(by)), by=by).sum(), expected)


def test_a_million_groups_of_one_row_and_one_group_of_a_million():
    x = prices(10**6)
    assert_array_equal(fe.ema(x, 20, by=np.arange(10**6)[::-1] * 1001), x)
    assert_allclose(fe.ema(x, 20, by=np.zeros(10**6, int)), fe.ema(x, 20), rtol=1e-12)


@pytest.mark.parametrize("name", ["rma", "tema", "t3", "hma", "zlema", "kama", "alma", "vwma"])
def test_the_chart_family_takes_groups(name):
    x, keys = prices(900, missing=0.01), np.random.default_rng(0).integers(-1, 3, 900)
    inputs = [x, prices(900, seed=1)][: 1 + (name == "vwma")]
    got = getattr(fe, name)(*inputs, 5, by=np.ma.masked_less(keys, 0))
    assert np.isnan(got[keys < 0]).all()
    for key in range(3):
        alone = getattr(fe, name)(*(a[keys == key] for a in inputs), 5)
        assert_allclose(got[keys == key], alone, rtol=1e-11)


def objects(*items):
    return np.fromiter(items, object)


@pytest.mark.parametrize(
    "pair",
    [
        np.array([-128, 127], np.int8),
        np.array([-(2**63), 2**63 - 1]),
        np.array([2**63 - 2, 2**63 - 1]),
        np.array([2**64 - 2, 2**64 - 1], np.uint64),
        np.array([5, 6], ">i4"),
        np.array([True, False]),
        np.array([0.5, np.inf], np.float16),
        np.array([1, 2], np.longdouble),
        np.array(["", "añb"]),
        np.array([b"abc", b"abd"]),
        np.array(["a", "b"], "T"),
        np.array(["2025-01-01", "2025-01-02"], "M8[D]"),
        np.array([(1, 2.0), (1, 3.0)], "i4,f8"),
        objects(1, "1"),
        objects(("a", 1), ("a", 2)),
        objects(datetime.date(2025, 1, 1), frozenset()),
    ],
    ids=lambda pair: str(pair.dtype),
)
def test_keys_of_any_kind(pair):
    keys = pair[[1, 0, 1, 0]]
    for by in keys, np.repeat(keys, 2)[::2], keys.tolist():
        assert_array_equal(fe.ema([8, 1, 2, 4], alpha=0.5, by=by), [8, 1, 4, 3])


@pytest.mark.parametrize(
    "by",
    [
        ["a", None, "a", nan],
        ["a", pd.NA, "a", pd.NaT],
        np.array([0.0, nan, -0.0, -nan]),
        np.array(["2025", "NaT", "2025", "NaT"], "M8[s]"),
        np.ma.array([1, 1, 1, 2], mask=[0, 1, 0, 1]),
        np.array(["a", None, "a", None], np.dtypes.StringDType(na_object=None)),
        [np.array([1, nan, 1, 1]), objects("a", "a", "a", None)],
    ],
)
def test_a_missing_key_gives_nan(by):
    assert_array_equal(fe.ema([8, 1, 2, 4], alpha=0.5, by=by), [8, nan, 4, nan])


def test_no_keys_at_all():
    assert np.isnan(fe.sma([1, 2], 1, by=[None, None])).all()
    assert np.isnan(fe.sma([1, 2], 1, by=[objects(None, None), np.arange(2)])).all()
    assert fe.sma([], 3, by=[]).shape == (0,)


@pytest.mark.parametrize("count", [3, 700, 50_000])
@pytest.mark.parametrize("kind", ["i8", "f8", "U13", "S13", "O"])
def test_labels_name_the_keys(count, kind):
    rng = np.random.default_rng(0)
    pool = rng.integers(0, 10**12, count)
    pool = np.tile(pool, 2).astype(kind)  # equal objects that are not the same one
    by = pool[rng.integers(0, len(pool), 100_000)]
    keys = keys_of(by)
    assert_array_equal(keys.labels[keys.codes], by)
    assert len(keys.listed()) == len(set(by.tolist()))


@pytest.mark.parametrize(
    "hold",
    [
        lambda a: a.astype("U9"),
        lambda a: pd.Series(a, dtype="str"),
        lambda a: pl.Series([*a]),
        np.array,
    ],
    ids=["NumPy", "pandas", "polars", "objects"],
)
def test_long_text_gets_the_same_codes_on_any_number_of_threads(hold):
    rng, before = np.random.default_rng(0), fe.get_num_threads()
    drifting = rng.integers(0, 300, 400_000) + np.arange(400_000) // 1000  # later keys are new
    text = np.array([f"key {k}" if k % 50 else None for k in range(700)], object)[drifting]
    by = hold(text)
    codes, labels = pd.factorize(np.asarray(by))
    try:
        for threads in 1, 3:
            fe.set_num_threads(threads)
            keys = read_keys(by)
            assert_array_equal(keys.codes, codes)
            assert keys.listed() == labels.tolist()
    finally:
        fe.set_num_threads(before)


def test_several_arrays_make_one_key():
    x, parts = prices(3000), np.random.default_rng(0).integers(0, 5, (3, 3000))
    by = [parts[0] * 10**15, parts[1].astype("U1"), parts[2]]
    assert_array_equal(fe.ema(x, 5, by=by), fe.ema(x, 5, by=np.array([25, 5, 1]) @ parts))


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint8, np.float64])
def test_dtypes_and_out(dtype):
    x, keys = prices(300, 2).astype(dtype), np.arange(300) % 7
    expected = fe.sma(x.astype(float), 3, by=keys)
    got = fe.sma(x, 3, by=keys)
    assert_allclose(got, expected, rtol=1e-7)
    for by in keys, np.sort(keys):
        own, strided = x.astype(got.dtype), np.empty((300, 4), got.dtype)[:, ::2]
        for out in strided, own:
            assert fe.sma(own, 3, by=by, out=out) is out
            assert_allclose(out, fe.sma(x, 3, by=by), rtol=1e-7)


def test_each_column_has_its_init_in_every_group():
    x, keys = prices(60, 5), np.arange(60) % 3
    got = fe.ema(x, alpha=0.1, init=np.arange(5), by=keys)
    for column in range(5):
        check_groups("ema", {"alpha": 0.1, "init": column}, x[:, column], keys, got[:, column])


@pytest.mark.parametrize(
    ("by", "error", "words"),
    [
        ([1, 2], ValueError, "by must have one entry for each of the 3 rows, got 2"),
        ("ticker", TypeError, "names need a frame"),
        (np.zeros((3, 2)), ValueError, "one dimension"),
        ([{1}, {2}, {3}], TypeError, "hashable"),
        ([[1], [2], [3]], ValueError, "each of the 3 rows, got 1"),
        ([np.arange(3), np.arange(2)], ValueError, "equal length"),
    ],
)
def test_bad_keys(by, error, words):
    with pytest.raises(error, match=words):
        fe.sma([1, 2, 3], 2, by=by)


@pytest.mark.parametrize(
    ("name", "argument", "values"),
    [
        ("sma", "window", [1, 5, 200, 5]),
        ("wma", "window", range(2, 40, 9)),
        ("ema", "alpha", (0.01, 0.5, 1)),
        ("ema", "span", [9]),
    ],
)
@pytest.mark.parametrize("shape", [(0,), (150,), (90, 6), (100_000,), (300_000,)])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_sweep_is_each_value_along_a_last_axis(name, argument, values, shape, grouped):
    x, function = prices(*shape, missing=0.001), getattr(fe, name)
    by = np.arange(len(x)) % 3 if grouped else None
    expected = np.stack([function(x, **{argument: v}, by=by) for v in values], axis=-1)
    assert_allclose(function(x, **{argument: values}, by=by), expected, rtol=1e-12, strict=True)
    out = np.empty_like(expected)
    assert function(x, **{argument: values}, by=by, out=out) is out
    assert_allclose(out, expected, rtol=1e-12)


def test_sweeps_that_could_mean_something_else():
    with pytest.raises(TypeError, match=r"window=list\("):
        fe.sma([1, 2], np.array([1, 2]))
    with pytest.raises(TypeError, match="weights="):
        fe.wma([1, 2], [1, 2])
    with pytest.raises(ValueError, match="at least one value"):
        fe.ema([1, 2], [])


def test_without_any_frame_library():
    code = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "xarray", "pyarrow"]))
import fastema as fe, numpy as np
print(fe.sma([1, 5, 3], "1h", times=np.arange(3).astype("M8[m]"), by=["a", "b", "a"]))
for name in "pandas", "polars", "xarray":
    try:
        __import__("fastema." + name)
    except ImportError as error:
        print(error)
"""
    text = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert text.startswith("[1. 5. 2.]")
    for name in "pandas", "polars", "xarray":
        assert f"pip install {name}" in text.replace('"', "")


@pytest.mark.parametrize("name", ["sma", "ema"])
@pytest.mark.parametrize(("shape", "keyed"), [((200, 20), 19), ((200, 20), 2), ((2**19,), 486_728)])
def test_one_key_beside_missing_ones(name, shape, keyed):
    x, by = prices(*shape), np.where(np.arange(shape[-1]) < keyed, 0, np.nan)
    got = getattr(fe, name)(x, 20 if len(shape) == 1 else 2, by=by, axis=-1)
    expected = getattr(fe, name)(x[..., :keyed], 20 if len(shape) == 1 else 2, axis=-1)
    np.testing.assert_allclose(got[..., :keyed], expected, rtol=1e-12)
    assert np.isnan(got[..., keyed:]).all()
