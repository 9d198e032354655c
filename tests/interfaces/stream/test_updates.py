import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import hostile, nan, prices

import fastema as fe

KINDS = [
    ("ema", {"span": 5}),
    ("ema", {"alpha": 0.3, "adjust": False, "min_periods": 3}),
    ("ema", {"span": 12, "init": "sma", "ignore_na": True}),
    ("ema", {"decay": 0.5, "init": 4}),
    ("sma", {"window": 1}),
    ("sma", {"window": 35, "min_periods": 2}),
    ("wma", {"window": 6}),
    ("wma", {"weights": [1, 0, -3, 5], "min_periods": 1}),
]
TIMED = [
    ("ema", {"halflife": 3}),
    ("ema", {"halflife": 0.7, "adjust": False}),
    ("sma", {"window": 6}),
    ("sma", {"window": 2.5, "closed": "left"}),
]


def make(name, options):
    return getattr(fe.stream, name.upper())(**options)


@pytest.mark.parametrize(("name", "options"), KINDS)
def test_long_chunks_and_many_values(name, options):
    x, stream = prices(700_000, missing=0.01), make(name, options)
    parts = [stream.update(x[:300_000]), [stream.update(v) for v in x[300_000:300_500]]]
    parts += [stream.update(part) for part in np.split(x[300_500:], [3, 10_000, 10_020, 30_000])]
    np.testing.assert_allclose(np.concatenate(parts), getattr(fe, name)(x, **options), rtol=1e-11)
    assert len(pickle.dumps(stream)) < 2000


@pytest.mark.parametrize("series", [(), (3,), (8,), (11,)])
@pytest.mark.parametrize("first", [1, 29, 200])
def test_a_long_update_goes_on_from_the_rows_that_are_held(first, series):
    """There may be fewer of those than a window has, and they may wrap around their ring."""
    x, volume = prices(1500, *series, missing=0.02), prices(1500, *series, seed=1)
    stream, got = fe.stream.VWMA(50, min_periods=1), []
    for rows in np.split(np.arange(1500), first + np.array([0, 300, 317, 700, 701, 900])):
        stream.peek(x[rows] + 1, volume=volume[rows])
        got.append(stream.update(x[rows], volume=volume[rows]))
    expected = fe.vwma(x, volume, 50, min_periods=1)
    np.testing.assert_allclose(np.concatenate(got), expected, rtol=1e-13)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(90, 300), (90, 4, 3)])
def test_many_series_each_with_its_start(shape, order):
    x, init = np.asarray(prices(*shape), order=order), prices(*shape[1:], seed=3)
    stream = fe.stream.EMA(7, init=init)
    got = np.concatenate([stream.update(part.copy(order)) for part in np.split(x, [1, 40])])
    np.testing.assert_allclose(got, fe.ema(x, 7, init=init), rtol=1e-12)


def test_frames_keep_their_columns_whatever_the_order():
    frame = pd.DataFrame(prices(9, 2), columns=["a", "b"]).assign(k=list("xyxxyzzxy"))
    stream = fe.stream.SMA(2, by="k")
    head, tail = stream.update(frame[:4]), stream.update(frame[4:7][["b", "k", "a"]])
    last = stream.update(pl.from_pandas(frame[7:]))
    expected = fe.sma(frame, 2, by="k")
    assert list(tail) == ["b", "a"]
    pd.testing.assert_frame_equal(pd.concat([head, tail]), expected[:7])
    np.testing.assert_allclose(last.to_numpy(), expected[7:])
    with pytest.raises(ValueError, match="columns of earlier updates"):
        stream.update(frame.rename(columns={"a": "c"}))


@pytest.mark.parametrize(
    ("name", "options"), [("ema", {"halflife": "1.5s"}), ("sma", {"window": "2500ms"})]
)
def test_times_may_change_their_unit(name, options):
    index = pd.Timestamp("2025-03-01") + pd.to_timedelta([0, 1000, 2000, 2250, 3100, 5000], "ms")
    x, stream = pd.Series(prices(6), index), make(name, options)
    parts = [(x[:3], "s"), (x[3:5], "ns"), (x[5:], "s")]
    got = pd.concat(stream.update(part.set_axis(part.index.as_unit(unit))) for part, unit in parts)
    np.testing.assert_allclose(got, getattr(fe, name)(x, **options), rtol=1e-13)


def test_single_values_of_any_kind():
    stream = fe.stream.SMA(2, min_periods=1)
    got = [
        stream.update(v) for v in (2, None, np.float32(4), pd.NA, np.array(6), np.ma.masked, 1.0)
    ]
    assert got == [2, 2, 4, 4, 6, 6, 1]
    assert {type(v) for v in got} == {float}
    assert stream.update(np.float32([3])).dtype == np.float32


@pytest.mark.parametrize(("name", "options"), TIMED)
@pytest.mark.parametrize(
    ("x", "columns", "complaint"),
    [
        ([1, 2], {"times": [9, 4], "by": ["new", "a"]}, "row 1 of key 'a' is late.* 4.* 5"),
        (1.0, {"times": 4, "by": "a"}, "row 0 of key 'a' is late"),
        ([1, 2], {"times": [9, 9], "by": ["new"]}, "by must have one entry"),
        ([1, 2], {"times": [9, 9], "by": ["new", {}]}, "hashable"),
        ([1, 2], {"times": [9, nan], "by": ["a", "a"]}, "row 1"),
        ([1, 2], {"times": [9.5], "by": ["a", "a"]}, "times must have one entry"),
        ([1], {"times": [9]}, "by must be in all updates"),
        ([1], {"times": np.array([9], "M8[s]"), "by": ["a"]}, "must be a duration"),
        ([[1, 2]], {"times": [9], "by": ["a"]}, "rows of shape"),
        ("1", {"times": 9, "by": "a"}, "real numbers"),
    ],
)
def test_an_update_that_raises_changes_nothing(name, options, x, columns, complaint):
    stream = make(name, options)
    stream.update([1, 2], times=[5, 1], by=["a", "b"])
    before = stream.state_dict()
    with pytest.raises((TypeError, ValueError), match=complaint):
        stream.update(x, **columns)
    np.testing.assert_equal(stream.state_dict(), before)


def test_bad_settings():
    with pytest.raises(ValueError, match="cannot look ahead"):
        fe.stream.KAMA(2, lag=-1)
    with pytest.raises(TypeError, match="needs volume="):
        fe.stream.VWMA(2).update(1)
    with pytest.raises(TypeError, match="volume"):
        fe.stream.SMA(2).update(1, volume=1)
    with pytest.raises(TypeError, match="one value in a stream"):
        fe.stream.SMA([2, 3])
    with pytest.raises(ValueError, match=r"alpha=0\.1"):
        fe.stream.EMA(0.1)
    with pytest.raises(ValueError, match="whole number"):
        fe.stream.SMA(2.5).update(1)
    with pytest.raises(ValueError, match="needs times"):
        fe.stream.SMA("1h").update(1)


def test_copies_are_independent():
    stream = fe.stream.WMA(3)
    stream.update([3, 6])
    twin, state = copy.deepcopy(stream), stream.state_dict()
    stream.update(100)
    state["past"]["rows"]["x"][:] = 0
    assert twin.update(12) == 8.5


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda s: s.update(format=3), "format 3.*upgrade"),
        (lambda s: s.pop("format"), "damaged"),
        (lambda s: s["settings"].update(span=9), "span=9 there and 5 here"),
        (lambda s: s["settings"].update(average="sma"), "average='sma'"),
        (lambda s: s.pop("value"), "damaged: it lacks 'value'"),
        (lambda s: s["past"]["state"]["mean"].fill(1), "checksum"),
        (lambda s: s["past"].update(keys=["b", "a"]), "checksum"),
        (lambda s: s["past"]["state"].pop("weight"), "it lacks 'weight'"),
        (lambda s: s["past"].update(lengths=[1, 0]), "damaged"),
        (lambda s: s["past"]["last"].fill(1), "checksum"),
        (lambda s: s["past"].update(keys=["a"]), "keys"),
        (lambda s: s["past"].update(shape=[3]), "damaged"),
        (lambda s: s["past"].update(keyed=False), "damaged"),
        (lambda s: s.update(past=7), "damaged"),
    ],
)
def test_a_bad_state_changes_nothing(damage, complaint):
    source, stream = fe.stream.EMA(5), fe.stream.EMA(5)
    source.update(hostile(4), by=list("abab"))
    stream.update(3.0)
    state, before = source.state_dict(), stream.state_dict()
    damage(state)
    with pytest.raises(ValueError, match=complaint):
        stream.load_state_dict(state)
    np.testing.assert_equal(stream.state_dict(), before)
