"""An update is all or nothing, threads corrupt nothing, and saved bytes are checked."""

import copy
import datetime as dt
import decimal
import io
import json
import signal
import sys
import threading
import tracemalloc
import uuid
import zipfile
import zlib
import zoneinfo

import numpy as np
import pandas as pd
import pytest
from samples import prices

import fastema as fe

UPDATES = {
    "a float": ({}, lambda s, n: s.update(float(n))),
    "an array": ({}, lambda s, n: s.update(np.arange(90.0) + n)),
    "a Series": ({}, lambda s, n: s.update(pd.Series([1.0, n]))),
    "an event": ({"times": 0, "by": "a"}, lambda s, n: s.update(2.0 * n, times=n, by="a")),
    "new keys": (
        {"times": 0, "by": 0},
        lambda s, n: s.update([1, 2, n], times=[n] * 3, by=[0, n, "b"]),
    ),
    "a finer clock": ({"times": 0}, lambda s, n: s.update(3.0, times=n + 0.5)),
}


def started(columns):
    stream = fe.stream.rolling(5, min_periods=1).median() if "by" in columns else fe.stream.SMA(5)
    stream.update(1.0, **columns)
    return stream


def interrupted(action, strike):
    """Act, with a KeyboardInterrupt at one of the places where Python can raise it, if there are
    that many: as a function starts, and after a call of C returns."""
    events = iter(range(10**6))

    def profiler(frame, event, _):
        outside = frame.f_code.co_filename == __file__
        if event in ("call", "c_return") and not outside and next(events) == strike:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profiler)
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(events) > strike


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", UPDATES)
def test_an_interrupt_after_any_call_changes_nothing(name):
    columns, update = UPDATES[name]
    for strike in range(10**4):
        stream, twin, results = started(columns), started(columns), []
        before = stream.save()
        if not interrupted(lambda s=stream, r=results: r.append(update(s, 7)), strike):
            break
        if not results:  # Python drops an interrupt in a finaliser
            assert stream.save() == before
            results.append(update(stream, 7))
        np.testing.assert_equal(np.asarray(results[0]), np.asarray(update(twin, 7)))
        assert stream.save() == twin.save()
    assert strike > 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("rows", [1.0, np.ones(50_000), [1.0] * 9])
def test_real_signals(rows):
    stream, taken, interrupts = fe.stream.expanding().sum(), 0, 0
    stream.update(0.0)

    def interrupt(_, frame):
        nonlocal interrupts
        while frame and frame.f_code.co_name != "update":
            frame = frame.f_back
        if frame:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            interrupts += 1
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        while interrupts < 30:
            signal.setitimer(signal.ITIMER_VIRTUAL, 1e-4, 1e-4)
            try:
                while True:
                    stream.update(rows)
                    taken += np.size(rows)
            except KeyboardInterrupt:
                assert stream.value == stream.peek(0.0) == taken
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupted_peek_changes_nothing():
    stream, strikes = fe.stream.expanding().sum(), 0
    stream.update(0.0)
    for strike in range(10**4):
        if not interrupted(lambda: stream.peek([1.0]), strike):
            break
        strikes += 1
        assert stream.value == stream.update(0.0) == 0
    assert strikes > 50


def test_threads_lose_no_row():
    stream, interval = fe.stream.rolling(10**9, min_periods=1).sum(), sys.getswitchinterval()

    def singly():
        for _ in range(20_000):
            stream.update(1.0, by="hot")

    def in_batches():
        for step in range(100):
            by = [uuid.UUID(int=k + 200 * step) for k in range(200)]
            stream.update(np.ones(201), by=[*by, "hot"])
            stream.peek(np.ones(300), by="hot")
            for _ in range(20):
                stream.peek([1.0], by="hot")
            stream.drop(by)

    threads = [threading.Thread(target=work) for work in (singly, singly, in_batches, in_batches)]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert (stream.keys(), stream.last("hot")) == (["hot"], 40_200)


KEYS = [
    *(3, -(2**70), 2.5, 4.0, False, decimal.Decimal("0.1"), "text\0\ud800", "", b"\xff"),
    *(dt.date(2025, 3, 1), dt.time(9, 30), dt.timedelta(-1, 5), np.datetime64(1, "ns")),
    dt.datetime(2025, 10, 26, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"), fold=1),
    *(dt.datetime(2025, 3, 1, 8), uuid.UUID(int=5), ("a", (1, b"b"), None)),
]


@pytest.mark.parametrize("keys", [KEYS, [5, -9], ["a", ""], ["a\0b", "c"], [""]])
def test_saving_keeps_each_key_and_its_type(keys):
    stream = fe.stream.expanding().sum()
    stream.update(np.arange(len(keys)), by=keys)
    loaded = fe.stream.load(stream.save())
    assert [(type(key), repr(key)) for key in loaded.keys()] == [(type(k), repr(k)) for k in keys]  # noqa: SIM118
    assert loaded.update(np.ones(len(keys)), by=keys).tolist() == [*range(1, len(keys) + 1)]


def test_other_keys_are_refused_when_saving():
    stream = fe.stream.EMA(3)
    stream.update(1.0, by=frozenset("a"))
    with pytest.raises(TypeError, match=r"frozenset.*cannot be saved"):
        stream.save()


@pytest.mark.parametrize(
    "make",
    [
        lambda: fe.stream.SMA(pd.Timedelta("1500ms"), times="t", by=["k"], late="skip"),
        lambda: fe.stream.ewm(halflife=np.timedelta64(3, "s"), times="t", by="k").agg(
            ["sum", "std"]
        ),
        lambda: fe.stream.WMA(weights=np.float32([1, 2]), by=["k", "t"], min_periods=1),
        lambda: fe.stream.EMA(np.int8(3), init=pd.Series({"y": 5.0, "x": 1.0}), by=["k", "t"]),
        lambda: fe.stream.rolling("2s", times="t", by="k").corr("y"),
        lambda: fe.stream.MACD(1, 2, 1, by=["k", "t"]),
    ],
)
def test_saving_keeps_the_settings(make):
    frame = pd.DataFrame(prices(40, 2), columns=["x", "y"])
    frame = frame.assign(k=np.arange(40) % 2, t=pd.to_datetime(np.arange(40) // 8, unit="s"))
    stream = make()
    stream.update(frame[:20])
    loaded = fe.stream.load(bytearray(stream.save()))
    np.testing.assert_equal(loaded.value, stream.value)
    later = frame[20:][["y", "k", "t", "x"]]
    np.testing.assert_allclose(loaded.update(later), stream.update(later), 1e-12)


def test_starts_with_labels_are_kept():
    stream = fe.stream.EMA(3, init=pd.Series({"w": 100.0, "v": 0.0}))
    stream.update(pd.DataFrame({"v": [0.0], "w": [100.0]}), by="a")
    for one in stream, fe.stream.load(copy.deepcopy(stream).save()):
        assert one.update([[0.0, 100.0]], by="b").tolist() == [[0, 100]]


def saved():
    stream = fe.stream.SMA(3)
    stream.update([1, 2, 3], by=["a", "b", "a"])
    return stream.save()


def test_any_damage_is_a_value_error():
    data = saved()
    for place in range(len(data)):
        for damaged in data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]:
            with pytest.raises(ValueError, match="damaged"):
                fe.stream.load(damaged)


def rewritten(change):
    """Saved bytes with another header, and checksums that fit it."""
    source, buffer = zipfile.ZipFile(io.BytesIO(saved())), io.BytesIO()
    header = json.loads(source.read("stream.json"))
    change(header)
    with zipfile.ZipFile(buffer, "w") as target:
        target.comment = bytes(8)
        for name in source.namelist():
            target.writestr(
                name, json.dumps(header) if name == "stream.json" else source.read(name)
            )
    body = buffer.getvalue()[:-8]
    return body + b"%08x" % zlib.crc32(body)


@pytest.mark.parametrize(
    "change",
    [
        lambda h: h["past"]["last"].__setitem__(2, [1, 10**9, 1]),
        lambda h: h["past"]["last"].__setitem__(1, "|O"),
        lambda h: h["past"].update(shape=["list", 10**9]),
        lambda h: h["past"].update(lengths=["list", 10**9, 1]),
        lambda h: h["past"].update(keys={"any": ["list", 1, 1.0]}),
        lambda h: h["settings"].update(average="eval"),
        lambda h: h["settings"].update(window=["open", "file"]),
        lambda h: h.update(format=3),
    ],
)
def test_what_the_bytes_do_not_back_is_refused(change):
    assert fe.stream.load(rewritten(lambda header: None)).update(4, by="a") == 8 / 3
    data = rewritten(change)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"damaged|upgrade"):
            fe.stream.load(data)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_a_state_through_json():
    def through_json(by):
        stream, twin = fe.stream.SMA(2), fe.stream.SMA(2)
        stream.update([1.0], by=by)
        text = json.dumps(
            stream.state_dict(), default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)
        )
        twin.load_state_dict(json.loads(text))
        return twin.update([3.0], by=by)

    assert through_json([["a"], [1]]) == 2
    with pytest.raises(ValueError, match="a key has changed"):
        through_json([uuid.UUID(int=1)])
