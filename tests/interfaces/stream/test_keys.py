"""Keys, labels and times in a stream, whatever holds them."""

import datetime as dt
import tracemalloc
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from samples import nan, prices

import fastema as fe

DAY, NOON = dt.date(2025, 3, 1), dt.datetime(2025, 3, 1, 12)
ZONED = NOON.replace(tzinfo=dt.UTC)


@pytest.mark.parametrize(
    "ways",
    [
        [[1], np.uint8([1]), pl.Series([1.0]), pd.Series([1], dtype="Int32"), np.float32(1), True],
        [[2**63], np.uint64([2**63]), pl.Series([2**63], dtype=pl.UInt64), 2**63],
        [["a"], np.array(["a"]), pl.Series(["a"]), pd.Categorical(["a"]), np.str_("a"), "a"],
        [pl.Series([DAY]), DAY, np.array([DAY], "M8[ns]"), pd.Timestamp(DAY), pd.Series([DAY])],
        [pl.Series([ZONED]), pd.Series([ZONED]).dt.tz_convert("Asia/Tokyo"), ZONED],
        [pl.Series([NOON.time()]), NOON.time()],
        [
            pl.Series([dt.timedelta(1)]),
            np.timedelta64(24, "h"),
            pd.Timedelta("1D"),
            dt.timedelta(1),
        ],
        [[["a"], [DAY]], pl.DataFrame({"k": ["a"], "d": [DAY]}), [("a", np.datetime64(DAY))]],
    ],
)
def test_equal_keys_are_one_key(ways):
    for order in ways, ways[::-1]:
        stream = fe.stream.expanding().count()
        for count, by in enumerate(order, 1):
            assert stream.update([1.0], by=by)[0] == count
            stream = fe.stream.load(stream.save())
        assert len(stream.keys()) == 1


def test_one_key_may_stand_for_all_rows():
    stream, frame = fe.stream.expanding().sum(), pd.DataFrame({"x": [1, 2], "k": ["a", "b"]})
    assert stream.update(frame[["x"]], by="a").x.tolist() == [1, 3]
    assert stream.update(frame, by="k").x.tolist() == [4, 2]
    assert stream.update([[1], [1], [1]], by=("a", 1))[-1] == 3
    assert stream.keys() == ["a", "b", ("a", 1)]
    assert stream.update(frame[["x"]][:1], by=["b"]).x.item() == 3


def test_a_key_of_a_one_row_frame_is_no_column_name():
    stream = fe.stream.expanding().sum()
    for total in 1, 2:
        assert stream.update(pd.DataFrame([[1, 10]]), by=[1]).values.tolist() == [
            [total, 10 * total]
        ]
    assert stream.keys() == [1]


def test_rows_with_no_key():
    stream = fe.stream.expanding().sum()
    np.testing.assert_equal(stream.update([1, 2, 4], by=["a", None, nan]), [1, nan, nan])
    assert np.isnan(stream.update(1.0, by=nan))
    assert stream.keys() == ["a"]
    with pytest.raises(KeyError, match="b"):
        stream.last("b")


def test_rows_are_matched_by_their_labels():
    stream = fe.stream.SMA(2)
    stream.update(pd.DataFrame({"A": [10.0], "B": [1000.0]}))
    assert stream.update([pd.Series({"B": 1000.0, "A": 10.0})]).tolist() == [[1000, 10]]
    row = xr.DataArray([2000.0, 20.0], {"site": ["B", "A"]})
    assert stream.update([row]).tolist() == [[1500, 15]]
    assert stream.update(row.expand_dims("t")).values.tolist() == [[2000, 20]]
    with pytest.raises(ValueError, match="lacks 'B' and has 'C'"):
        stream.update([pd.Series({"A": 1.0, "C": 1.0})])


def test_labels_of_further_inputs_are_never_ignored():
    stream, frame = fe.stream.VWMA(1), pd.DataFrame({"A": [1.0], "B": [0.0]})
    np.testing.assert_equal(stream.update(frame, volume=frame[["B", "A"]]).values, [[1, nan]])
    for volume in frame[["B", "A"]], [frame.iloc[0][::-1]]:
        with pytest.raises(ValueError, match="volume must have its columns"):
            stream.update([[1.0, 1.0]], volume=volume)
    with pytest.raises(TypeError, match="all be of one kind"):
        stream.update([[1.0, 1.0], frame.iloc[0][::-1]], volume=np.ones((2, 2)))


def test_names_stay_names():
    frame = pd.DataFrame([[7, 8, 1.0], [7, 8, 3.0]])
    assert fe.stream.SMA(2).update(frame, by=[0, 1]).iloc[-1].tolist() == [2]
    with pytest.raises(ValueError, match="by names 'Id'"):
        fe.stream.SMA(2).update(pd.DataFrame({"id": [1], "v": [1.0]}), by="Id")


def test_a_missing_part_of_a_key_makes_no_new_keys():
    stream = fe.stream.expanding().sum()
    assert [stream.update(1.0, by=("x", float("nan"))) for _ in range(3)] == [1, 2, 3]


def test_coordinates_are_matched_and_saved():
    grid = xr.DataArray(prices(4, 2, 2), {"a": [5, 6], "b": ["u", "v"]}, ["t", "a", "b"])
    for data in grid, xr.Dataset({"grid": grid, "line": grid[:, 0, 0].reset_coords(drop=True)}):
        stream = fe.stream.SMA(3, axis="t")
        stream.update(data.isel(t=slice(2)))
        twin = fe.stream.SMA(3, axis="t")
        twin.load_state_dict(stream.state_dict())
        turned = data.isel(t=slice(2, 4), a=[1, 0]).transpose("b", "t", "a")
        expected = fe.sma(data, 3, axis="t").isel(t=slice(2, 4), a=[1, 0]).transpose("b", "t", "a")
        for one in twin, fe.stream.load(stream.save()):
            xr.testing.assert_allclose(one.update(turned), expected)


def test_a_new_column_among_many_gives_a_short_message():
    stream, frame = fe.stream.EMA(3), pd.DataFrame(np.ones((1, 3000))).add_prefix("ticker ")
    stream.update(frame)
    for changed, cause in (frame.assign(new=1), "has 'new'"), (frame.add_prefix("x"), "2995 more"):
        with pytest.raises(ValueError, match=cause) as caught:
            stream.update(changed)
        assert len(str(caught.value)) < 300


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (ZONED, NOON),
        (NOON, ZONED),
        (NOON, dt.timedelta(10**5)),
        (pl.Series([ZONED]), np.datetime64(NOON)),
    ],
)
def test_times_may_not_change_their_kind(first, then):
    stream = fe.stream.SMA("1h")
    stream.update([1.0], times=first if hasattr(first, "shape") else [first])
    for one in stream, fe.stream.load(stream.save()):
        with pytest.raises(TypeError, match="as they were before"):
            one.update(1.0, times=then)


@pytest.mark.parametrize("spell", [lambda t: t, pd.Timestamp, np.datetime64])
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_single_times_of_any_type(spell, unit):
    times, x = [NOON + dt.timedelta(seconds=s) for s in (0, 1, 2, 2.5, 7)], prices(5)
    stream = fe.stream.EMA(halflife="2s")
    got = [*stream.update(x[:1], times=np.array(times[:1], f"M8[{unit}]"), by="a")]
    got += [stream.update(v, times=spell(t), by="a") for v, t in zip(x[1:], times[1:], strict=True)]
    np.testing.assert_allclose(got, fe.ema(x, halflife="2s", times=times), 1e-14)
    with pytest.raises(ValueError, match=r"key 'a' is late.*T12:00:01, .*T12:00:07"):
        stream.update(1.0, times=spell(times[1]), by="a")
    stream.drop(before=times[-1])
    assert stream.keys() == ["a"]
    stream.drop(before=np.datetime64(times[-1], "ns") + 1)
    assert stream.keys() == []


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda s: s.drop(), "exactly one"),
        (lambda s: s.drop("a"), r"pass \[key\]"),
        (lambda s: s.drop(before=3), "needs a stream with times"),
        (lambda s: fe.stream.EMA(3, late="drop"), "'raise' or 'skip'"),
        (lambda s: fe.stream.rolling(0), "window"),
    ],
)
def test_bad_arguments(call, complaint):
    stream = fe.stream.EMA(3)
    stream.update(1.0, by="a")
    with pytest.raises((TypeError, ValueError), match=complaint):
        call(stream)
    assert stream.keys() == ["a"]


@pytest.mark.parametrize("spell", [int, str, lambda k: uuid.UUID(int=k)])
def test_many_keys_come_and_go(spell):
    stream = fe.stream.rolling(10**9, min_periods=1).sum()
    totals = {}
    rng = np.random.default_rng(0)
    for _ in range(12):
        by = [*map(spell, rng.integers(5000, size=3000).tolist())]
        expected = []
        for key in by:
            totals[key] = totals.get(key, 0) + 1
            expected.append(totals[key])
        assert stream.update(np.ones(len(by)), by=by).tolist() == expected
        gone = [key for key in totals if rng.random() < rng.choice([0.2, 0.99])]
        stream.drop(gone)
        totals = {key: totals[key] for key in totals.keys() - gone}
        assert set(stream.keys()) == set(totals)


def held_bytes(action):
    tracemalloc.start()
    try:
        _kept = action()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("parts", [1, 37])
def test_an_ema_holds_at_most_128_bytes_for_each_key(parts):
    keys = np.array([f"device {k}" for k in range(100_000)], object)
    fe.stream.EMA(halflife=5).update(1.0, times=0, by="compiled")

    def fill():
        stream = fe.stream.EMA(halflife=5)
        for by in np.array_split(keys, parts):
            stream.update(np.ones(len(by)), times=np.zeros(len(by), int), by=by)
        return stream

    assert held_bytes(fill) <= 128 * len(keys)


def test_memory_is_given_back():
    def churn(drop):
        stream = fe.stream.rolling(50).std()
        for step in range(20):
            by = np.arange(1000).repeat(70) + 1000 * step
            stream.peek(np.ones(len(by)), by=by)
            stream.update(np.ones(len(by)), by=by)
            stream.drop(by if drop else [])
        return stream if drop else None

    churn(True)
    assert held_bytes(lambda: churn(True)) < 20_000
    assert held_bytes(lambda: churn(False)) < 20_000


@pytest.mark.parametrize("label", ["dims", "sizes", "variables", "columns"])
def test_a_column_may_have_the_name_of_an_attribute(label):
    frame = pd.DataFrame({label: [2.0, 10.0, 4.0], "k": [0, 1, 0]})
    assert fe.stream.EMA(alpha=0.5, adjust=False).update(frame, by="k")[label].tolist() == [
        2,
        10,
        3,
    ]
    stream = fe.stream.SMA(1)
    stream.update(frame[[label]], by="one key")
    assert stream.keys() == ["one key"]
    assert fe.stream.SMA(1).update([pd.Series({label: 3.0})]).tolist() == [[3]]


def test_one_key_for_all_rows_of_unnamed_axes():
    stream = fe.stream.SMA(2)
    stream.update(pd.Series([1.0, 3.0]), by="none")
    assert stream.last("none") == 2
    stream = fe.stream.SMA(2, axis=-1)
    stream.update(xr.DataArray([[1.0, 3.0, 7.0]]), by="a")
    assert stream.last("a").tolist() == [5]
