import decimal
import inspect

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from samples import nan, prices

import fastema as fe
import fastema.pandas
from fastema._containers import unwrap

NAMES = [name for name in fe.__all__ if name.endswith("ma") or name == "t3"]


@pytest.fixture
def table():
    """Interleaved keys, repeated index labels, and times across a change of the clocks."""
    rng, n = np.random.default_rng(0), 600
    minutes = pd.to_timedelta(rng.integers(1, 4, n).cumsum(), "min")
    columns = {
        "key": rng.choice(np.array(["a", "b", "c", None]), n),
        "p": prices(n, missing=0.05),
        "when": pd.Timestamp("2025-10-25 20:00", tz="Europe/Paris") + minutes,
        "q": rng.integers(0, 99, n),
    }
    return pd.DataFrame(columns).set_axis(pd.Index(rng.integers(0, 50, n), name="id"))


def per_key(table, by, function):
    """What pandas gives, in the table's row order."""
    plain = table.reset_index(drop=True)
    parts = [function(part)[["p", "q"]] for _, part in plain.groupby(by)]
    return pd.concat(parts).reindex(plain.index).set_axis(table.index)


@pytest.mark.parametrize("name", NAMES)
def test_each_average_is_a_method(name, table):
    function, method = getattr(fe, name), getattr(table.p.fastema, name)
    arguments = (table.q, 5) if name == "vwma" else (5,)
    expected = pd.Series(function(table.p.to_numpy(), *arguments), table.index, name="p")
    assert_series_equal(method(*arguments), expected)
    assert (
        list(inspect.signature(method).parameters) == [*inspect.signature(function).parameters][1:]
    )
    assert method.__doc__.splitlines()[0] == function.__doc__.splitlines()[0]
    assert "\nwindow" in method.__doc__ or "\nspan" in method.__doc__
    assert "\nx" not in method.__doc__


def test_plain_averages_match_pandas(table):
    for x in table.p, table[["p", "q"]]:
        same = assert_frame_equal if x.ndim == 2 else assert_series_equal
        same(x.fastema.ema(9), x.ewm(span=9).mean(), rtol=1e-12)
        same(x.fastema.sma(4, center=True), x.rolling(4, center=True).mean(), rtol=1e-12)
    wide = table[["p", "q"]].T
    assert_frame_equal(wide.fastema.sma(3, axis="columns"), wide.T.rolling(3).mean().T)


@pytest.mark.parametrize(
    "dtype",
    [object, pd.Series(["text"]).dtype, "string[python]", "category", pd.ArrowDtype(pa.string())],
)
def test_groups_match_pandas(table, dtype):
    expected = per_key(table, "key", lambda part: part[["p", "q"]].ewm(span=5).mean())
    table = table.drop(columns="when").astype({"key": dtype})
    assert_frame_equal(table.fastema.ema(5, by="key"), expected, rtol=1e-12)
    assert_series_equal(table.p.fastema.ema(5, by=table.key), expected.p, rtol=1e-12)
    for by in table.key, table.key.array, pd.Index(table.key):
        assert_allclose(fe.ema(table.p.to_numpy(), 5, by=by), expected.p, rtol=1e-12)


@pytest.mark.parametrize(
    "by",
    [
        pd.array([2**62 + 1, 2**62, 2**62 + 1, None], "Int64"),
        pd.array([2**62 + 1, 2**62, 2**62 + 1, None], "int64[pyarrow]"),
        pd.array([True, False, True, None], "boolean"),
        pd.array([0.5, 1.5, 0.5, None], "Float64"),
        pd.arrays.ArrowExtensionArray(pa.array([0.5, 1.5, 0.5, nan])),
        pd.array(
            pa.array(["b", "a", "b", None])
            .dictionary_encode()
            .to_pandas(types_mapper=pd.ArrowDtype)
        ),
        pd.Categorical([7, 3, 7, None], categories=[9, 7, 5, 3]),
        pd.to_datetime(["2025", "2024", "2025", None], utc=True),
        pd.PeriodIndex(["2025", "2024", "2025", None], freq="Y"),
        pd.cut([1, 5, 2, 99], [0, 3, 6]),
        pd.MultiIndex.from_arrays([["a", "a", "a", "a"], [1, 2, 1, None]]),
        pd.DataFrame({"a": [1, 1, 1, None], "b": list("xyxx")}),
    ],
)
def test_keys_of_any_dtype(by):
    assert_array_equal(fe.ema([8, 1, 2, 4], alpha=0.5, by=by), [8, 1, 4, nan])


def test_keys_from_columns_levels_and_arrays(table):
    table = table.drop(columns="when").assign(odd=table.q % 2)
    expected = per_key(table, ["key", "odd"], lambda part: part[["p", "q"]].rolling(3).mean())
    assert_frame_equal(table.fastema.sma(3, by=["key", "odd"]), expected)
    assert_frame_equal(table.drop(columns="odd").fastema.sma(3, by=["key", table.odd]), expected)
    levels = table.set_index(["key", "odd"])
    assert_frame_equal(levels.fastema.sma(3, by=["key", "odd"]), expected.set_axis(levels.index))
    assert_allclose(levels.p.fastema.sma(3, by=("odd", "key")), expected.p)
    assert_allclose(table.set_index("key").fastema.sma(3, by=["key", "odd"]), expected)


def test_a_list_is_names_if_it_can_be():
    frame = pd.DataFrame([[8, 0], [1, 1], [2, 0], [4, 1]])
    assert frame.fastema.ema(3, by=[1]).to_numpy().tolist() == [[8], [1], [4], [3]]
    assert frame.fastema.ema(3, by=[1, 0, 1, 0])[0].tolist() == [8, 1, 4, 3]
    frame.columns = pd.MultiIndex.from_tuples([("a", "x"), ("a", "key")])
    assert frame.fastema.ema(3, by=("a", "key"))["a", "x"].tolist() == [8, 1, 4, 3]


@pytest.mark.parametrize(
    "convert",
    [
        lambda when: when,
        lambda when: when.dt.as_unit("s"),
        lambda when: when.astype(object),
        lambda when: when.astype("category"),
        lambda when: when.astype(pd.ArrowDtype(pa.timestamp("ms", "Europe/Paris"))),
        lambda when: when - when.iloc[0],
        lambda when: (when - when.iloc[0]).astype("duration[us][pyarrow]"),
        lambda when: when.dt.tz_convert(None).dt.to_period("min"),
    ],
)
def test_times_match_pandas_across_a_clock_change(table, convert):
    sma = per_key(table, "key", lambda g: g.drop(columns="key").rolling("1h", on="when").mean())
    ema = per_key(table, "key", lambda g: g[["p", "q"]].ewm(halflife="1h", times=g.when).mean())
    rows = np.random.default_rng(0).permutation(len(table))
    table = table.assign(when=convert(table.when)).iloc[rows]
    options = {"times": "when", "by": "key"}
    assert_frame_equal(table.fastema.sma("1h", **options), sma.iloc[rows], rtol=1e-11)
    assert_frame_equal(table.fastema.ema(halflife="1h", **options), ema.iloc[rows], rtol=1e-11)
    for index in "when", ["key", "when"]:
        assert_allclose(table.set_index(index).fastema.sma("1h", by="key"), sma.iloc[rows])
    assert_allclose(fe.sma(list(table.p), "1h", times=table.when, by=table.key), sma.p.iloc[rows])


def test_nullable_times_stay_exact_and_dates_are_times():
    for dtype in "Int64", "int64[pyarrow]":
        assert_array_equal(fe.sma([8, 2], 1, times=pd.array([2**62, 2**62 + 1], dtype)), [8, 2])
    days = pd.Series([8, 2, 4], pd.to_datetime(["2025-01-01", "2025-01-02", "2025-01-04"]))
    for index in days.index.date, days.index.astype("date32[pyarrow]"):
        assert days.set_axis(index).fastema.sma("2D").tolist() == [8, 5, 4]
    assert days.fastema.sma(2).tolist()[1:] == [5, 3]  # a number still counts rows


DTYPES = {
    "float32": "float32",
    "float16": "float32",
    "object": "float64",
    "Sparse[float64]": "float64",
    "Int8": "Float64",
    "Float32": "Float32",
    "Float64": "Float64",
    "int64[pyarrow]": "double[pyarrow]",
    "float[pyarrow]": "float[pyarrow]",
}


def test_each_column_keeps_its_kind_of_dtype():
    given, results = pd.Series([2, 4, None, 8, 6]), pd.Series([None, 3, None, None, 7])
    frame = pd.DataFrame({dtype: given.astype(dtype) for dtype in DTYPES})
    expected = pd.DataFrame({dtype: results.astype(to) for dtype, to in DTYPES.items()})
    assert_frame_equal(frame.fastema.sma(2), expected)
    assert_frame_equal(frame.fastema.sma([2, 3]).xs(2, axis=1, level="window"), expected)
    for name, column in frame.items():
        assert_series_equal(column.fastema.sma(2), expected[name])
        assert_frame_equal(frame[[name]].fastema.sma(2), expected[[name]])
    flags = pd.DataFrame({"a": [True, False], "b": pd.array([True, None]), "c": [pd.NA, 3]})
    assert flags.fastema.sma(2, min_periods=1).iloc[1].tolist() == [0.5, 1, 3]
    money = pd.Series([decimal.Decimal("1.5"), None], dtype=pd.ArrowDtype(pa.decimal128(5, 2)))
    assert_series_equal(money.fastema.sma(1), pd.Series([1.5, None], dtype="double[pyarrow]"))


def test_sweeps(table):
    expected = pd.concat({w: table.p.rolling(w).mean() for w in (2, 5)}, axis=1, names=["window"])
    assert_frame_equal(table.p.fastema.sma([2, 5]), expected)
    got = table.drop(columns="when").fastema.ema(alpha=(0.5, 0.1), by="key")
    assert got.columns.tolist() == [("p", 0.5), ("p", 0.1), ("q", 0.5), ("q", 0.1)]
    assert got.columns.names == [None, "alpha"]
    for name, alpha in got.columns:
        assert_allclose(got[name, alpha], table[name].fastema.ema(alpha=alpha, by=table.key))
    assert got.fastema.sma(range(1, 4)).columns.names == [None, "alpha", "window"]


def test_volume_and_init_go_by_label(table):
    expected = fe.vwma(table.p.to_numpy(), table.q.to_numpy(), 3)
    got = table[["q", "p"]].fastema.vwma("q", 3)
    assert_frame_equal(got, pd.DataFrame({"p": expected}, table.index))
    both = table[["p", "q"]]
    assert_allclose(both.fastema.vwma(pd.DataFrame({"q": table.p, "p": table.q}), 3).p, expected)
    assert_allclose(fe.vwma(table.p.to_numpy(), table.q.astype("Int64"), 3), expected)
    got = both.fastema.ema(9, init=pd.Series({"q": 1, "other": 5, "p": 2}))
    assert_frame_equal(got, both.fastema.ema(9, init=[2, 1]))


def test_empty_frames(table):
    got = table.iloc[:0].fastema.ema(halflife="1h", times="when", by="key")
    assert_frame_equal(got, table[["p", "q"]].iloc[:0].astype(float))
    assert pd.DataFrame(columns=["t", "x"]).fastema.sma(["1s", "2s"], times="t").shape == (0, 2)
    assert table[["key"]].fastema.sma([2, 3], by="key").shape == (600, 0)
    assert pd.DataFrame().fastema.ema(3).shape == (0, 0)


def test_nothing_is_copied_or_shared():
    for x in pd.Series(prices(50)), pd.DataFrame(prices(50, 3)):
        assert np.shares_memory(unwrap(x).values, x.to_numpy())
        before, result = x.copy(), x.fastema.sma(1)
        result.iloc[0] = 0
        result.index.name = "renamed"
        assert x.equals(before)
        assert x.index.name is None
        out = np.empty(x.shape)
        assert fe.sma(x, 1, out=out).equals(x)
        assert_array_equal(out, x)


def test_results_for_each_series_are_labelled():
    frame = pd.DataFrame({"k": [7, 2, 7], "j": list("aba"), "p": [1.0, 2, 3], "q": [4.0, 5, 6]})
    for x, by in (frame, ["k", "j"]), (frame[["k", "p", "q"]], "k"):
        data = unwrap(x, by=by)
        last = np.zeros((len(data.by.labels), 2))
        last[data.by.codes] = data.values
        assert_frame_equal(data.per_series(last), x.groupby(by).last())
    assert unwrap(frame, by=["k", "j"]).by.listed().count((7, "a")) == 1
    data = unwrap(frame[["p", "q"]])
    assert_series_equal(data.per_series(data.values[:1]), pd.Series({"p": 1.0, "q": 4.0}))
    assert unwrap(frame.p).per_series(np.array([2.5])) == 2.5


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda t: t.fastema.sma(2, by="key"), TypeError, "column 'when'.*select the"),
        (lambda t: t.fastema.sma("1h", times="when"), TypeError, "column 'key'"),
        (lambda t: t.key.astype("category").fastema.sma(2), TypeError, "real numbers"),
        (lambda t: t.fastema.sma(2, by="kee"), ValueError, "by names 'kee'.*'key'"),
        (lambda t: t.fastema.sma(2, by=["key", "kee"]), ValueError, "by names 'kee'"),
        (lambda t: t.fastema.sma(2, by=["kee"]), ValueError, "by names 'kee'"),
        (lambda t: t.p.fastema.sma("1h", times="when"), ValueError, "times names 'when'"),
        (lambda t: t.p.fastema.sma(2, by=[1, 2, 3]), ValueError, "600 rows, got 3"),
        (lambda t: t.p.fastema.sma(2, by=t.key[::-1]), ValueError, "by must have the same index"),
        (lambda t: t.p.fastema.sma("1h", times=t.when[::-1]), ValueError, "same index"),
        (lambda t: t.p.fastema.vwma(t.q[::-1], 2), ValueError, "volume must have the same"),
        (lambda t: t.p.fastema.sma("1h"), ValueError, "needs times="),
        (lambda t: t.p.fastema.sma("1h", times=t.when.shift(-1)), ValueError, "row 599"),
        (lambda t: t.p.fastema.sma("1h", times=t.when.astype(str)), TypeError, "text.*parse"),
        (lambda t: t[["p", "q", "q"]].fastema.sma(2, by="q"), ValueError, "several columns"),
        (lambda t: t[["p"]].fastema.ema(2, init=pd.Series([1])), ValueError, "init must have"),
        (lambda t: fe.sma(t.groupby("key"), 2), TypeError, "by="),
    ],
)
def test_bad_input(table, call, error, words):
    with pytest.raises(error, match=words):
        call(table)


def test_renaming_a_result_leaves_the_input():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": pd.array([1, 2, 3], "Int64"), "k": 0})
    for x in frame, frame[["a", "k"]], frame.a:
        results = [fe.sma(x, 2), fe.sma(x, [2, 3]), *fe.forecast(x, "sma", 2)[:2]]
        results += [fe.forecast(x, "sma", 2, by=frame.k).next, fe.stream.SMA(2).update(x)]
        for labels in (labels for result in results for labels in getattr(result, "axes", ())):
            labels.names = ["changed"] * labels.nlevels
        assert [labels.name for labels in x.axes] == [None] * x.ndim


def test_offsets_as_durations():
    hourly = pd.Series([2, 4, 9], pd.date_range("2025", periods=3, freq="h"))
    for window in pd.offsets.Hour(2), 2 * hourly.index.freq, pd.DateOffset(hours=1, minutes=60):
        assert fe.sma(hourly, window).tolist() == [2, 3, 6.5]
        assert fe.stream.SMA(window).update(hourly).tolist() == [2, 3, 6.5]
    for window in "D", pd.offsets.Day(), pd.offsets.Week(weekday=6):
        assert fe.sma(hourly, window).tolist() == [2, 3, 5]
    assert_series_equal(
        fe.ema(hourly, halflife=pd.offsets.Minute(90)), fe.ema(hourly, halflife="1.5h")
    )


@pytest.mark.parametrize(
    "window",
    [
        *("3MS", "MS", "3M", "3ME", "1QS", "2B", "1Y", "1,5h"),
        *(pd.offsets.MonthBegin(3), pd.offsets.BDay(), pd.offsets.Hour(-1)),
        *(pd.DateOffset(months=1), pd.DateOffset(hour=2), pd.DateOffset(hours=-2)),
    ],
)
def test_durations_of_no_fixed_length(window):
    monthly = pd.Series([2, 4, 9], pd.date_range("2025", periods=3, freq="MS"))
    with pytest.raises(ValueError, match="fixed length"):
        fe.sma(monthly, window)


def test_categorical_numbers():
    ratings = pd.Series([2, 4, None, 9, 5], name="r")
    for dtype in "float64", "float32", "Int64":
        x = ratings.astype(dtype).astype("category")
        got = fe.sma(x, 2, min_periods=1)
        assert got.tolist() == [2, 3, 4, 9, 7]
        assert got.dtype == ("float32" if dtype == "float32" else "float64")
        assert_series_equal(fe.sma(x.to_frame(), 2, min_periods=1).r, got)


@pytest.mark.parametrize("options", [{"freq": "D"}, {"freq": "7h"}, {"freq": "ME"}, {"freq": "W"}])
def test_a_grouper(options):
    when = pd.date_range("2025-01-25", periods=90, freq="5h", tz="Europe/Paris", name="when")
    frame = pd.DataFrame({"site": np.arange(90) % 2, "v": prices(90)}, when)
    grouper = pd.Grouper(**options)

    def expected(by):
        return frame.groupby(by).v.transform(lambda part: part.ewm(span=3).mean())

    assert_series_equal(fe.ema(frame.v, 3, by=grouper), expected(grouper))
    assert_series_equal(fe.ema(frame, 3, by=["site", grouper]).v, expected(["site", grouper]))
    named = fe.ema(frame.reset_index(), 3, by=pd.Grouper(key="when", **options))
    assert_allclose(named.v, expected(grouper))
    assert list(named) == ["site", "v"]
    backwards = frame.v[::-1]
    totals = fe.sma(backwards, 200, min_periods=1, center=True, by=grouper)
    assert_allclose(totals[::-1], frame.v.groupby(grouper).transform("mean"))


def test_keys_as_plain_lists():
    years, months, x = [1, 1, 1, 2], [1, 2, 1, 1], [8, 0, 2, 5]
    assert fe.ema(x, 3, by=[years, months]).tolist() == [8, 0, 4, 5]
    frame = pd.DataFrame({"year": years, "x": x})
    assert fe.ema(frame, 3, by=["year", months]).x.tolist() == [8, 0, 4, 5]
    assert fe.ema(frame.x, 3, by=[years, months]).tolist() == [8, 0, 4, 5]


def test_forecasts_follow_a_time_index():
    sales = pd.Series([1.0, 2, 3, 4], pd.date_range("2025", periods=4))
    for rows in [3, 2, 1, 0], [2, 0, 3, 1]:
        got = fe.forecast(sales.iloc[rows], "sma", window=1)
        assert got.next == 4
        assert_series_equal(got.fitted, sales.shift().iloc[rows])
    got = fe.forecast(sales.to_period()[::-1], "sma", window=1, by=[0, 1, 0, 1])
    assert got.next.tolist() == [4, 3]
