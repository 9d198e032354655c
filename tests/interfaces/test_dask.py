"""Lazy averages: however the rows are cut, the results are those of the whole."""

import functools
import inspect
import itertools
import pickle
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
from processes import output, start
from samples import hostile, inf, nan, prices

import fastema as fe
import fastema.dask
import fastema.xarray
from fastema import _threads as threads
from fastema._interfaces.dask import steps, table
from fastema._interfaces.registry import OPERATORS


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def sizes_of(cuts, rows):
    return tuple(np.diff([0, *sorted(min(cut, rows) for cut in cuts), rows]).tolist())


def chunked(x, cuts):
    return da.from_array(x, (sizes_of(cuts, len(x)), *x.shape[1:]))


def partitioned(frame, cuts):
    """A Dask frame with unknown divisions."""
    ends = np.cumsum([0, *sizes_of(cuts, len(frame))])
    parts = [frame.iloc[a:b] for a, b in itertools.pairwise(ends)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(lambda part: part, parts, meta=frame.iloc[:0])


def refuse(*args, **kwargs):
    raise AssertionError("something was computed")


def lazily(function, *args, **kwargs):
    with dask.config.set(scheduler=refuse):
        return function(*args, **kwargs)


def close(got, expected):
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got, expected, rtol=2e-7 if got.dtype == "f4" else 1e-12)


STARTS = [{}, {"adjust": False}, {"init": "sma"}, {"init": 0.1}]


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("alpha", [0.4, 1e-3])
def test_a_spike_fades_exactly_over_chunks_and_gaps(start, alpha):
    x = np.zeros(6000)
    x[:1003], x[1003], x[1500:2300], x[2301:3000], x[5000] = 1, 1e280, nan, nan, -1e-200
    got = fe.ema(chunked(x, [1010, 1011, 1600, 1700, 2290, 2500, 2900, 5001]), alpha=alpha, **start)
    oracle.check(got.compute(), oracle.ema(x, alpha=alpha, **start))


@pytest.mark.parametrize("start", STARTS)
def test_long_chunks_take_the_fast_paths(start):
    x = hostile(600_000, infinities=False)
    x[-1000] = inf
    expected, scale = fe.ema(x, 30, **start), fe.ema(abs(x), 30, **start)
    got = fe.ema(chunked(x, [280_000, 280_007, 590_000]), 30, **start).compute()
    oracle.check(got, (expected, 3e-12 * scale))


@pytest.mark.parametrize("value", [0.1, -1e-7 / 3, 1e200 / 7])
def test_flat_stays_flat(value):
    x = np.full((400, 5), value)
    x[100:250, 1] = x[::3, 2] = nan
    lazy, times = da.from_array(x, (13, 5)), np.arange(400) ** 2
    for options in {}, {"adjust": False}, {"init": "sma"}, {"init": value}:
        assert (fe.ema(lazy, 9, **options).compute()[20:] == value).all()
    assert (fe.ema(lazy, halflife=777, times=times).compute()[1:] == value).all()
    for average in fe.sma, fe.wma:
        assert (average(lazy[:, 0], 30).compute()[29:] == value).all()


CALLS = [
    (fe.ema, {"span": 12}),
    (fe.ema, {"span": [3, 40], "init": "sma"}),
    (fe.sma, {"window": 9, "center": True, "min_periods": 2}),
    (fe.sma, {"window": [2, 30], "min_periods": 1}),
    (fe.wma, {"window": range(3, 6), "center": True, "min_periods": 1}),
]


@pytest.mark.parametrize(("average", "options"), CALLS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_arrays_keep_their_chunks_on_any_axis(average, options, axis):
    x = prices(50, 45, 8, missing=0.1)
    lazy = da.from_array(x, ((7, 0, 43), (40, 5), (1, 0, 7)))
    got = lazily(average, lazy, axis=axis, **options)
    assert got.chunks[:3] == lazy.chunks
    close(got.compute(), average(x, axis=axis, **options))


@pytest.mark.parametrize(("average", "options"), CALLS)
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i2", "?"])
def test_dtypes(average, options, dtype):
    x = (prices(300) * 7 % 9).round().astype(dtype)
    got, expected = average(chunked(x, [5, 200]), **options), average(x, **options)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(got.compute(), expected, rtol=2e-7, atol=1e-12)


@pytest.mark.parametrize(("average", "options"), CALLS)
def test_masked_chunks_stay_masked(average, options):
    x = np.ma.masked_invalid(prices(60, missing=0.3))
    got, expected = average(chunked(x, [4, 30]), **options).compute(), average(x, **options)
    assert (got.mask == expected.mask).all()
    close(got.filled(0), expected.filled(0))


@pytest.mark.parametrize(("average", "options"), CALLS)
def test_chunks_of_unknown_size(average, options):
    x, keys = prices(200), np.arange(200) % 3
    keep = (np.arange(200) // 25 % 3 > 0) & (np.arange(200) % 7 > 0)
    lazy, by = (da.from_array(a, 20)[da.from_array(keep, 20)] for a in (x, keys))
    close(lazily(average, lazy, **options).compute(), average(x[keep], **options))
    got = lazily(average, lazy, by=by, **options).compute()
    close(got, average(x[keep], by=keys[keep], **options))


def test_each_series_has_its_own_init():
    x, init, by = prices(6, 40, 5, missing=0.2), prices(6, 5), np.arange(40) // 15
    got = fe.ema(da.from_array(x, (4, 9, 2)), 20, init=init, by=by, axis=1)
    close(got.compute(), fe.ema(x, 20, init=init, by=by, axis=1))
    frame, init = pd.DataFrame(x[0, :, :2], columns=["a", "b"]), pd.Series({"b": 5.0, "a": -5.0})
    got = fe.ema(dd.from_pandas(frame, 4), 20, init=init)
    pd.testing.assert_frame_equal(got.compute(), fe.ema(frame, 20, init=init), rtol=1e-12)


def test_keys_in_several_parts_lazy_or_not():
    x, a, b = prices(90), np.arange(90) % 2, np.array(list("xyz") * 30)
    got = lazily(fe.ema, chunked(x, [10, 50]), 5, by=[chunked(a, [33]), b])
    close(got.compute(), fe.ema(x, 5, by=[a, b]))
    close(fe.ema(x, 5, by=chunked(a, [33])), fe.ema(x, 5, by=a))


def test_different_averages_of_one_array_do_not_collide():
    x, times = prices(40), np.arange(40)
    calls = [
        *({"window": 4, "times": times, "closed": closed} for closed in ("left", "both")),
        *({"window": 4, "by": times % keys} for keys in (2, 3)),
        {"window": 4, "times": times * 2, "closed": "left"},
        {"window": 4, "min_periods": 1},
        {"window": 4},
    ]
    lazy = da.from_array(x, 7)
    for got, options in zip(dask.compute(*(fe.sma(lazy, **o) for o in calls)), calls, strict=True):
        close(got, fe.sma(x, **options))
    assert fe.sma(lazy, 4).name == fe.sma(lazy, 4).name


def test_a_chunk_needs_only_those_in_reach():
    read = []

    def block(block_id=None):
        read.append(block_id[0])
        return np.ones(10)

    x = da.map_blocks(block, chunks=((10,) * 20,), meta=np.ones(0))
    fe.sma(x, 25, center=True).blocks[9].compute()
    assert sorted(read) == [7, 8, 9, 10, 11]
    read.clear()
    fe.ema(x, 25).blocks[2].compute()
    assert sorted(read) == [0, 1, 2]


@pytest.mark.parametrize(("average", "options"), CALLS)
def test_only_summaries_pass_between_chunks(average, options):
    x, sizes = da.from_array(prices(80_000, missing=0.1), 20_000), {}
    result = average(x, by=da.arange(80_000, chunks=20_000) % 3, **options)
    with dask.callbacks.Callback(posttask=lambda key, value, *_: sizes.update({key: value})):
        result.compute(optimize_graph=False)
    steps = [v for k, v in sizes.items() if isinstance(k, tuple) and f"-{result.name}" in k[0]]
    assert steps
    assert max(len(pickle.dumps(value)) for value in steps) < 4000


def test_tasks_start_no_threads_of_their_own(monkeypatch):
    monkeypatch.setattr(threads, "_count", 64)
    before = threading.active_count()
    for average, options in CALLS:
        average(da.from_array(prices(2_000_000), 1_000_000), **options).compute()
    assert threading.active_count() == before


def readings(rows=120):
    rng = np.random.default_rng(0)
    site = rng.choice(np.array(["a", "b", None], object), rows)
    site[-10::2] = "late"
    when = pd.to_datetime(rng.integers(0, 90, rows).cumsum(), unit="s", utc=True)
    return pd.DataFrame(
        {
            "site": site,
            "line": pd.Categorical(rng.choice(["p", "q"], rows), ["unused", "q", "p"]),
            "when": when,
            "x": prices(rows, missing=0.2),
            "y": prices(rows, seed=1).astype("f4"),
            "n": pd.array(np.where(rng.random(rows) < 0.2, None, np.arange(rows)), "Int64"),
        },
        index=pd.Index(np.arange(rows) % 17, name="slot"),
    )


CUTS = [0, 2, 2, 3, 50, 111, 120]
TIMED = [
    (fe.ema, {"halflife": "3min"}),
    (fe.ema, {"halflife": ["1min", "1h"], "adjust": False}),
    (fe.sma, {"window": "10min"}),
    (fe.sma, {"window": ["90s", "20min"], "center": True}),
]


def same(lazy, expected):
    got = lazy.compute()
    dd.utils.assert_eq(lazy._meta, expected.iloc[:0])
    check = pd.testing.assert_frame_equal if got.ndim == 2 else pd.testing.assert_series_equal
    check(got, expected, rtol=2e-7)


@pytest.mark.parametrize(("average", "options"), CALLS + TIMED)
@pytest.mark.parametrize("by", [None, "site", ["site", "line"], "slot"])
def test_frames(average, options, by):
    if (average, options) in TIMED:
        options = {**options, "times": "when"}
    named = [*np.ravel(by), options.get("times")]
    frame = readings()
    frame = frame.drop(columns=[c for c in ("site", "line", "when") if c not in named])
    same(
        lazily(average, partitioned(frame, CUTS), by=by, **options),
        average(frame, by=by, **options),
    )


@pytest.mark.parametrize(("average", "options"), TIMED)
def test_series_with_a_time_index_or_columns_of_the_same_frame(average, options):
    frame = readings().drop_duplicates("when").set_index("when", drop=False).rename_axis(None)
    ddf = dd.from_pandas(frame, 7)
    got = lazily(average, ddf.x, **options)
    assert got.divisions == ddf.divisions
    same(got, average(frame.x, **options))
    got = lazily(average, ddf.x, times=ddf.when, by=[ddf.site, ddf.line], **options)
    same(got, average(frame.x, by=[frame.site, frame.line], **options))


def test_results_go_back_into_their_frame_whatever_its_index(tmp_path):
    frame = readings()[["site", "x", "y"]]
    partitioned(frame, [30, 70]).to_parquet(tmp_path)
    ddf = dd.read_parquet(tmp_path)
    ddf["smooth"] = ddf.x.fastema.ema(9, by=ddf.site)
    expected = fe.ema(frame.x, 9, by=frame.site)
    close(ddf.compute().smooth.to_numpy(), expected.to_numpy())
    close((ddf.x + ddf.smooth).compute().to_numpy(), (frame.x + expected).to_numpy())
    close(ddf[ddf.y > 100].smooth.compute().to_numpy(), expected[frame.y > 100].to_numpy())


def test_later_selections_do_not_change_the_average():
    frame = readings()[["site", "x", "y"]].reset_index(drop=True)
    got = dd.from_pandas(frame, 4).fastema.sma(5, by="site", center=True, min_periods=1)
    expected = fe.sma(frame, 5, by="site", center=True, min_periods=1)
    same(got.x, expected.x)
    same(got[got.x > 100], expected[expected.x > 100])
    same(got.partitions[2], expected[60:90])
    same(got.loc[40:70], expected.loc[40:70])
    pd.testing.assert_frame_equal(got.head(30), expected.head(30))
    pd.testing.assert_frame_equal(got.tail(30), expected.tail(30))


def test_across_the_columns_of_a_frame():
    frame = pd.DataFrame(prices(30, 6), columns=list("abcdef"))
    same(lazily(fe.wma, dd.from_pandas(frame, 3), 3, axis=1), fe.wma(frame, 3, axis=1))


@pytest.mark.parametrize(("average", "options"), CALLS + TIMED)
@pytest.mark.parametrize("by", [None, "shift"])
def test_chunked_xarray(average, options, by):
    coords = {"time": pd.date_range("2025", periods=60, freq="47s"), "site": list("abc")}
    data = xr.Dataset(
        {"v": (("site", "time"), prices(3, 60, missing=0.1)), "height": ("site", [1, 2, 3])},
        coords | {"shift": ("time", np.arange(60) // 7 % 2)},
    )
    lazy, name = data.chunk(time=11, site=2), average.__name__
    for x, whole in (lazy, data), (lazy.v, data.v):
        got = lazily(getattr(x.fastema, name), dim="time", by=by, **options)
        assert got.chunksizes["time"] == lazy.chunksizes["time"]
        expected = getattr(whole.fastema, name)(dim="time", by=by, **options)
        xr.testing.assert_allclose(got.compute(), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("average", "options"), [(fe.ema, {"halflife": 2}), (fe.sma, {"window": 2})]
)
def test_times_must_ascend_for_each_key(average, options):
    x, by = da.ones(6, chunks=((2, 0, 2, 2),)), np.array([0, 1, 1, 1, 0, 1])
    average(x, times=[50, 1, 2, 2, 50, 3], by=by, **options).compute()
    for times, keys in [
        ([1, 0, 2, 3, 4, 5], None),
        ([0, 9, 2, 3, 4, 5], None),
        ([50, 1, 2, 3, 49, 4], by),
    ]:
        result = lazily(average, x, times=times, by=keys, **options)
        with pytest.raises(ValueError, match="times must ascend"):
            result.compute()


@pytest.mark.parametrize(("average", "options"), TIMED)
def test_times_in_different_units_are_refused(average, options):
    parts = [
        pd.Series(1.0, pd.date_range(f"202{k}", periods=3, unit=u))
        for k, u in enumerate(["s", "ms"])
    ]
    with pytest.raises(TypeError, match="same dtype in all chunks"):
        average(dd.from_map(lambda part: part, parts, enforce_metadata=False), **options).compute()


X = da.ones((8, 2), chunks=3)
FRAME = dd.from_dict({"k": list("abababab"), "v": range(8)}, npartitions=2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fe.sma(X, 2, out=np.empty((8, 2))), TypeError, "out cannot"),
        (lambda: fe.sma(X, 2, axis=2), ValueError, "axis must"),
        (lambda: fe.sma(X * 1j, 2), TypeError, "complex"),
        (lambda: fe.sma(X, "1h"), ValueError, "needs times"),
        (lambda: fe.sma(X, 2, times=da.arange(8).astype("M8[s]")), TypeError, "duration"),
        (lambda: fe.sma(X, 2, by=[1, 2]), ValueError, "each of the 8 rows"),
        (lambda: fe.sma(X, 2, by=X), ValueError, "one dimension"),
        (lambda: fe.sma(X[X[:, 0] > 0], 2, by=range(8)), ValueError, "compute_chunk_sizes"),
        (lambda: fe.vwma(X[X[:, 0] > 0], range(8), 2), ValueError, "compute_chunk_sizes"),
        (lambda: fe.ema(X, 2, init=[1, 2, 3]), ValueError, "init must"),
        (lambda: fe.ema(FRAME, 2), TypeError, "column 'k'"),
        (lambda: fe.ema(FRAME, 2, by="key"), ValueError, "by names 'key'"),
        (lambda: fe.ema(FRAME.v, 2, by=np.arange(8)), TypeError, "name or a Dask Series"),
        (
            lambda: fe.ema(FRAME.v, 2, by=FRAME.k.repartition(npartitions=1)),
            ValueError,
            "partitions",
        ),
        (lambda: fe.ema(FRAME.groupby("k"), 2), TypeError, "group with by="),
        (lambda: fe.ema(dask.delayed([1]), 2), TypeError, "Dask array, Series or DataFrame"),
        (lambda: fe.forecast(X, "sma", window=2), TypeError, "in memory"),
        (lambda: fe.forecast(xr.DataArray(X), "sma", window=2), TypeError, "in memory"),
    ],
)
def test_bad_arguments_are_refused_at_once(call, error, message):
    with pytest.raises(error, match=message):
        lazily(call)


def test_later_changes_to_arguments_do_not_reach_a_result():
    x, times, by, init = prices(20, 2), np.arange(20), np.arange(20) % 2, np.ones(2)
    calls = [
        lambda x: fe.sma(x, 4, times=times, by=by),
        lambda x: fe.ema(x, halflife=4, times=times.view("m8[s]").view("i8")),
        lambda x: fe.ema(x, 4, init=init),
    ]
    pairs = [(call(chunked(x, [7])), call(x)) for call in calls]
    times *= 5
    by[:] = init[:] = 0
    for got, expected in pairs:
        close(got.compute(), expected)


@pytest.mark.parametrize("keys", [np.arange(12) % 2, np.array(list("ab") * 6, object)])
def test_xarray_with_other_chunked_coordinates(keys):
    time = pd.date_range("2025", periods=12)
    coords = {"time": time, "key": ("time", keys), "depth": ("time", prices(12))}
    data = xr.DataArray(prices(12), coords, "time", name="v")
    lazy = data.chunk(time=5)
    for x, whole in (lazy, data), (lazy.to_dataset(), data.to_dataset()):
        for window, by in ("3D", None), (2, "key"), ("3D", "key"), (2, lazy.time.dt.day % 2):
            got = lazily(fe.sma, x, window, by=by)
            xr.testing.assert_allclose(got.compute(), fe.sma(whole, window, by=by))
    in_memory = data.assign_coords(depth=lazy.depth)
    xr.testing.assert_allclose(lazily(fe.sma, in_memory, "3D"), fe.sma(data, "3D"))


@pytest.mark.skipif(dask.__version__ < "2025.3", reason="arrays had no query planning")
def test_arrays_under_query_planning():
    code = """
    import dask.array as da
    lazy = da.arange(8.0, chunks=2).rechunk(3) + 1
    keys = da.arange(8, chunks=5) % 2
    print(*(fe.sma(lazy, 2) * 2)[5:].compute())
    print(fe.ema(lazy, [1, 3], by=keys).compute()[2, 1].round(3))
    """
    got = output(start(code, DASK_ARRAY__QUERY_PLANNING="True"))
    assert got == ["11.0", "13.0", "15.0", "2.333"]


def test_groupers_and_categorical_numbers():
    frame = pd.DataFrame({"when": pd.date_range("2025", periods=30, freq="5h"), "v": range(30)})
    lazy, daily = dd.from_pandas(frame, 4), pd.Grouper(key="when", freq="D")
    same(lazily(fe.sma, lazy, 2, by=daily), fe.sma(frame, 2, by=daily))
    same(lazily(fe.sma, lazy.v.astype("category"), 2), fe.sma(frame.v, 2))
    with pytest.raises(ValueError, match="bins of 7h that start from the data"):
        fe.sma(lazy, 2, by=pd.Grouper(key="when", freq="7h"))


def test_a_centred_duration_reads_only_the_chunks_in_reach():
    read = []

    def block(block_id=None):
        read.append(block_id[0])
        return np.ones(10)

    days = da.map_blocks(block, chunks=((10,) * 40,), meta=np.ones(0))
    rain = xr.DataArray(days, {"time": pd.date_range("2025", periods=400)})
    assert fe.sma(rain, "30D", center=True)[205].compute() == 1
    assert sorted(read) == [18, 19, 20, 21, 22]


@pytest.mark.parametrize("average", [fe.sma, fe.ema, fe.kama])
def test_keys_that_come_and_go_cost_about_as_much_in_every_chunk(average, monkeypatch):
    """The work is counted as the keys that are copied."""
    copied, concatenate = [], table.concatenate
    monkeypatch.setattr(
        table,
        "concatenate",
        lambda parts: copied.extend(p.recent.keys for p in parts) or concatenate(parts),
    )

    def work(chunks):
        rows = da.arange(chunks * 210, chunks=210)
        copied.clear()
        close(
            average(rows * 1.0, 5, by=rows // 20).compute(),
            average(np.arange(rows.size) * 1.0, 5, by=np.arange(rows.size) // 20),
        )
        return sum(copied) / chunks

    assert 0 < work(160) < 2 * work(16)


@pytest.mark.parametrize("average", [fe.sma, fe.hma, fe.ema, fe.rma])
@pytest.mark.parametrize("lag", [0, 3])
def test_windows_and_the_ema_read_their_chunks_in_parallel(average, lag):
    """No chain of tasks reads more than a few chunks in turn, however many there are."""
    x = da.ones(400, chunks=10)
    graph = dict(average(x, 5, lag=lag, by=da.arange(400, chunks=10) % 2).dask)

    @functools.cache
    def depth(key):
        needs = getattr(graph[key], "dependencies", ())
        reads = any(need[0] == x.name for need in needs)
        return reads + max(map(depth, needs), default=0)

    assert 1 < max(map(depth, graph)) <= 4
    assert not any(steps.IN_TURN in steps.scans_of(op) for op in samples(average, lag))


def samples(average, lag):
    definition = OPERATORS[average.__name__].definition
    bound = inspect.signature(average).bind(None, 5)
    bound.apply_defaults()
    return definition.request(False, lag, *map(bound.arguments.get, definition.parameters)).samples
