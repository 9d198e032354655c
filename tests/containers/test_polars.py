import datetime
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal, assert_series_equal
from samples import nan, prices

import fastema as fe
import fastema.polars
from fastema._containers import unwrap

p = pl.col("p")


def make(n):
    rng = np.random.default_rng(0)
    when = np.datetime64("2025-10-25T20:00", "ms") + rng.integers(1, 200_000, n).cumsum()
    columns = {
        "key": rng.choice(["a", "b", "c"], n),
        "p": prices(n),
        "when": pl.Series(when).dt.convert_time_zone("Europe/Paris"),
        "q": rng.integers(1, 99, n),
    }
    frame = pl.DataFrame(columns)
    return pl.concat([frame[: n // 3], frame[n // 3 :]], rechunk=False)


TABLE, LONG = make(600), make(250_000)  # the streaming engine cuts the second into several batches

PAIRS = {
    "ema": (p.fastema.ema(9), p.ewm_mean(span=9)),
    "sma": (p.fastema.sma(5, center=True), p.rolling_mean(5, center=True)),
    "over": (p.fastema.ema(9).over("key"), p.ewm_mean(span=9).over("key")),
    "by": (p.fastema.sma(5, by="key"), p.rolling_mean(5).over("key")),
    "times": (
        p.fastema.ema(halflife="1h", times="when", adjust=False, by=["key", pl.col("q") % 2]),
        p.ewm_mean_by("when", half_life="1h").over("key", pl.col("q") % 2),
    ),
    "times over": (
        p.fastema.sma("1h", times=pl.col("when")).over("key"),
        p.rolling_mean_by("when", "1h").over("key"),
    ),
}
QUERIES = {
    "filter after": lambda f, e: f.with_columns(r=e).filter(pl.col("q") > 50),
    "filter before": lambda f, e: f.filter(pl.col("q") > 50).with_columns(r=e),
    "slices": lambda f, e: f.slice(7).with_columns(r=e).slice(100, 50),
    "tail": lambda f, e: f.select(e).tail(5),
    "in a filter": lambda f, e: f.filter(e > p + 1e-6),
    "no rows": lambda f, e: f.filter(p < -1e9).select(e),
}


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("pair", PAIRS)
def test_lazy_queries_match_polars(pair, query, engine):
    ours, theirs = (QUERIES[query](LONG.lazy(), e) for e in PAIRS[pair])
    assert ours.collect_schema() == theirs.collect_schema()
    assert_frame_equal(ours.collect(engine=engine), theirs.collect(), rel_tol=1e-10, abs_tol=0)


def test_expressions_in_aggregations_and_on_several_columns():
    both, groups = pl.col("p", "q"), TABLE.group_by("key", maintain_order=True)
    assert_frame_equal(groups.agg(both.fastema.ema(9)), groups.agg(both.ewm_mean(span=9)))
    expected = TABLE.select(both.rolling_mean(3).over("key"))
    assert_frame_equal(TABLE.select(fe.sma(both, 3, by="key")), expected)
    assert_frame_equal(fe.sma(TABLE.drop("when"), 3, by="key"), expected)


def test_frames_and_series_match_polars_when_shuffled():
    both = pl.col("p", "q").cast(float)
    expected = TABLE.select(both.rolling_mean_by("when", "1h").over("key"))
    rows = np.random.default_rng(0).permutation(len(TABLE))
    table, expected = TABLE[rows], expected[rows]
    assert_frame_equal(fe.sma(table, "1h", times="when", by=["key"]), expected)
    options = {"times": table["when"], "by": table["key"]}
    assert_series_equal(table["p"].fastema.sma("1h", **options), expected["p"])
    assert_allclose(fe.sma(table["p"].to_numpy(), "1h", **options), expected["p"])


@pytest.mark.parametrize(
    "dtype", [pl.Float64, pl.Float32, pl.Float16, pl.Int8, pl.UInt64, pl.Int128, pl.Decimal(9, 2)]
)
def test_dtypes_and_nulls(dtype):
    x = pl.Series("x", [2, 4, None, 8, 6]).cast(dtype)
    result = pl.Float32 if dtype in (pl.Float32, pl.Float16) else pl.Float64
    expected = pl.Series("x", [None, 3, None, None, 7], result)
    frame = pl.DataFrame([x, pl.Series("flag", [True, None, False, True, True])])
    assert_series_equal(x.fastema.sma(2), expected)
    assert_series_equal(fe.sma(frame, 2)["x"], expected)
    assert fe.sma(frame, 2)["flag"].to_list() == [None, None, None, 0.5, 1]
    assert_frame_equal(frame.lazy().select(pl.all().fastema.sma(2)).collect(), fe.sma(frame, 2))


TEXT = ["b", "a", "b", None]


@pytest.mark.parametrize(
    "by",
    [
        pl.Series(TEXT),
        pl.Series(TEXT, dtype=pl.Categorical),
        pl.Series(TEXT, dtype=pl.Enum(["z", "b", "y", "a"])),
        pl.Series(TEXT).cast(pl.Binary),
        pl.Series([2**62 + 1, 2**62, 2**62 + 1, None]),
        pl.Series([2**90 + 1, 2**90, 2**90 + 1, None], dtype=pl.Int128),
        pl.Series([True, False, True, None]),
        pl.Series([0.5, 1.5, 0.5, nan]),
        pl.Series([1, 2, 1, None]).cast(pl.Date),
        pl.Series([1, 2, 1, None]).cast(pl.Time),
        pl.DataFrame({"a": TEXT, "b": [1, 1, 1, 1]}).to_struct(),
    ],
    ids=lambda by: str(by.dtype),
)
def test_keys_of_any_dtype(by):
    assert_array_equal(fe.ema([8, 1, 2, 4], alpha=0.5, by=by), [8, 1, 4, nan])
    frame = pl.DataFrame({"p": [8, 1, 2, 4], "key": by})
    assert frame.select(p.fastema.ema(3, by="key"))["p"].to_list() == [8, 1, 4, None]
    assert frame[3:].select(p.fastema.ema(3, by="key"))["p"].to_list() == [None]


def test_times_of_any_dtype():
    for times, window in (
        (pl.Series([0, 1, 3]).cast(pl.Date), "2D"),
        (pl.Series([0, 1, 3]).cast(pl.Duration("ms")), "2ms"),
        (pl.Series([0, 1, 3]).cast(pl.Time), "2ns"),
        (pl.Series([0, 1, 3]) + 2**62, 2),
    ):
        assert_array_equal(fe.sma([8, 2, 4], window, times=times), [8, 5, 4])


def test_sweeps():
    expected = TABLE.select(
        pl.col(name).rolling_mean(w).alias(f"{name}_{w}") for name in "pq" for w in (2, 5)
    )
    assert_frame_equal(fe.sma(TABLE["p", "q"], [2, 5]), expected)
    assert_frame_equal(TABLE["p"].fastema.sma([2, 5]), expected["p_2", "p_5"])
    for engine in "in-memory", "streaming":
        lazy = TABLE.lazy().select(pl.col("p", "q").fastema.sma([2, 5]))
        assert_frame_equal(lazy.unnest("p", "q", separator="_").collect(engine=engine), expected)


def test_volume_and_init_go_by_name():
    expected = pl.Series("p", fe.vwma(TABLE["p"].to_numpy(), TABLE["q"], 3), nan_to_null=True)
    both = TABLE["p", "q"]
    assert_frame_equal(fe.vwma(both, "q", 3), expected.to_frame())
    assert_frame_equal(TABLE.select(p.fastema.vwma("q", 3)), expected.to_frame())
    assert_series_equal(fe.vwma(both, both.select(q="p", p="q"), 3)["p"], expected)
    got = fe.ema(both, 9, init=pl.DataFrame({"q": 1, "p": 2}))
    assert_frame_equal(got, fe.ema(both, 9, init=pl.Series([2, 1])))


def test_empty_frames():
    got = fe.ema(TABLE.clear(), halflife=datetime.timedelta(hours=1), times="when", by="key")
    assert_frame_equal(got, pl.DataFrame(schema={"p": float, "q": float}))
    assert fe.sma(pl.DataFrame(), 2).shape == (0, 0)
    assert pl.Series([None, None]).fastema.sma(1).to_list() == [None, None]


def test_results_for_each_series_are_labelled():
    data = unwrap(TABLE.drop("when"), by="key")
    last = np.zeros((len(data.by.labels), 2))
    last[data.by.codes] = data.values
    expected = TABLE.group_by("key").agg(pl.col("p", "q").last().cast(float)).sort("key")
    assert_frame_equal(data.per_series(last), expected)
    assert sorted(data.by.listed()) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: fe.sma(TABLE, 2, by="key"), TypeError, "column 'when'.*select the"),
        (lambda: fe.sma(TABLE, 2, by="kee"), ValueError, "by names 'kee'.*'key'"),
        (lambda: fe.sma(TABLE.lazy(), 2), TypeError, "LazyFrame.*pl.col"),
        (lambda: fe.sma([1, 2], 2, times=pl.Series([1, None])), ValueError, "row 1"),
        (lambda: fe.sma([1, 2], 2, by=pl.col("key")), TypeError, "by must be a Series"),
        (lambda: fe.sma(TABLE["p", "q"], 2, by=pl.col("q")), TypeError, "by must be a Series"),
        (lambda: p.fastema.sma(0), ValueError, "window"),
        (lambda: p.fastema.sma("1h"), ValueError, "needs times="),
        (lambda: p.fastema.sma([2, 2]), ValueError, "must not repeat"),
        (lambda: p.fastema.sma(2, by=np.arange(3)), TypeError, "column name or an expression"),
        (lambda: p.fastema.sma(2, out=np.empty(3)), TypeError, "out cannot"),
        (lambda: unwrap(p), TypeError, "in memory"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_expressions_can_be_serialised():
    frame, column = pl.DataFrame({"x": [8, 2, 4], "t": [0, 1, 5], "k": 1}), pl.col("x").fastema
    for expression in column.sma(2, times="t"), column.ema(halflife=[1, 2], times="t", by="k"):
        expected = frame.select(expression)
        assert_frame_equal(frame.select(pickle.loads(pickle.dumps(expression))), expected)


@pytest.mark.parametrize("dtype", [pl.String, pl.Date, pl.Binary, pl.Duration])
def test_an_expression_on_a_column_of_another_kind(dtype):
    frame = pl.DataFrame({"name": [1, 2]}).cast(dtype)
    with pytest.raises(TypeError, match="column 'name' must hold real numbers"):
        frame.select(pl.col("name").fastema.sma(2))
