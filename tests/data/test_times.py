"""`times=` and durations, on plain arrays."""

import datetime
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import hostile, inf, layouts, nan, prices, series

import fastema as fe
from fastema._data.durations import seconds_in
from fastema._data.times import times_of
from fastema._engine.run import rows_within

CLOSED = ["right", "left", "both", "neither"]
STEPS = st.sampled_from([[1], [0, 1], [0, 1, 2, 7], [1, 3, 400], [0, 1, 1, 1, 5000, 10**15]])


def ticks(n, steps, seed=0):
    return np.random.default_rng(seed).choice(steps, n).cumsum()


def seconds(*values):
    return np.array(values, "M8[s]")


def test_what_peers_get_wrong():
    q = 2 ** (-1 / 1.5)
    got = fe.ema([8, 2], halflife="1.5s", times=seconds(0, 1))
    assert got[-1] == pytest.approx((8 * q + 2) / (q + 1), rel=1e-14)
    now = np.datetime64("2025-06-01", "ns") + np.array([0, 100])
    assert fe.ema([8, 2], halflife="100ns", times=now)[-1] == pytest.approx(4, rel=1e-14)
    got = fe.ema([8, nan, 2], halflife="1s", times=seconds(0, 2, 3))
    assert_allclose(got, [8, 8, 8 / 3], rtol=1e-14)
    got = fe.ema([8, 2, 4], halflife="1s", times=seconds(0, 3, 1), adjust=False)
    assert_allclose(got, [8, 3, 6], rtol=1e-14)


@given(series, STEPS, st.sampled_from([0.01, 1, 3.5, 1e3, 1e18]), st.booleans(), st.integers(1, 3))
def test_ema_is_within_its_bound(x, steps, halflife, adjust, least):
    times, options = ticks(len(x), steps), {"adjust": adjust, "min_periods": least}
    got = fe.ema(x, halflife=halflife, times=times, **options)
    oracle.check(got, oracle.ema(x, halflife=halflife, times=times.tolist(), **options))


@given(series, STEPS, st.sampled_from([0.5, 1, 4, 25, 1e30]), st.booleans(), st.integers(0, 3))
@pytest.mark.parametrize("closed", CLOSED)
def test_sma_is_within_its_bound(closed, x, steps, window, center, least):
    x, options = x[:80], {"center": center, "closed": closed, "min_periods": least}
    times = ticks(len(x), steps)
    expected = oracle.sma(x, window, times=times.tolist(), **options)
    oracle.check(fe.sma(x, window, times=times, **options), expected)
    if times.max(initial=0) < 2**53:
        oracle.check(fe.sma(x, window / 4, times=times / 4, **options), expected)


@pytest.mark.parametrize("seed", range(3))
def test_hostile_data_in_every_layout(seed):
    x, times = hostile(500, seed, infinities=seed > 1), ticks(500, [0, 1, 1, 2, 5, 900], seed)
    sma = oracle.sma(x, 12, times=times.tolist())
    emas = {a: oracle.ema(x, halflife=4, times=times.tolist(), adjust=a) for a in (True, False)}
    for data, index in layouts(x):
        oracle.check(fe.sma(data, 12, times=times)[index], sma)
        for adjust, ema in emas.items():
            oracle.check(fe.ema(data, halflife=4, times=times, adjust=adjust)[index], ema)


@pytest.mark.parametrize(
    ("halflife", "adjust"), [(3, True), (3, False), (5000, True), (1e9, False)]
)
def test_a_long_ema_on_any_number_of_threads(halflife, adjust):
    x = hostile(40_000, infinities=False)
    x[-300] = inf
    times = ticks(len(x), [0, 1, 1, 2, 5]) + 10**7 * (np.arange(len(x)) // 15_000)
    results, before = [], fe.get_num_threads()
    try:
        for threads in 1, 3:
            fe.set_num_threads(threads)
            results.append(fe.ema(x, halflife=halflife, times=times, adjust=adjust))
    finally:
        fe.set_num_threads(before)
    assert_array_equal(*results)
    oracle.check(results[0], oracle.ema(x, halflife=halflife, times=times.tolist(), adjust=adjust))


@pytest.mark.parametrize("closed", CLOSED)
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("window", ["1s", "40s", "2D"])
def test_a_long_sma_matches_pandas(closed, center, window):
    x = prices(150_000, missing=0.05)
    times = ticks(len(x), [0, 1, 1, 2, 5, 60]).astype("M8[s]")
    rolling = pd.Series(x, times.astype("M8[ns]")).rolling(window, center=center, closed=closed)
    got = fe.sma(x, window, times=times, center=center, closed=closed)
    assert_allclose(got, rolling.mean(), rtol=1e-11)


def test_a_long_ema_matches_pandas():
    x, times = prices(300_000, missing=0.05), ticks(300_000, [0, 1, 2, 64]).astype("M8[s]")
    expected = pd.Series(x).ewm(halflife="32s", times=times).mean()
    assert_allclose(fe.ema(x, halflife="32s", times=times), expected, rtol=1e-11)


def test_spikes_leave_a_long_sma_untouched():
    x, times = prices(200_000), ticks(200_000, [1, 2, 3])
    spiked = x.copy()
    spiked[::1000] = np.resize([1e34, inf, -inf, nan, 1e308], 200)
    clear = np.arange(len(x)) % 1000 > 50
    got, expected = fe.sma(spiked, 50, times=times), fe.sma(x, 50, times=times)
    assert_allclose(got[clear], expected[clear], rtol=1e-12)


@pytest.mark.parametrize("n", [200, 100_000])
def test_flat_stays_flat(n):
    x, times = np.full(n, 0.1), ticks(n, [0, 1, 3, 1000])
    for center in False, True:
        assert_array_equal(fe.sma(x, 2500, times=times, center=center), x)
    x[5::7] = nan
    for adjust in False, True:
        assert (fe.ema(x, halflife=7, times=times, adjust=adjust) == 0.1).all()


@pytest.mark.parametrize("n", [300, 150_000])
@pytest.mark.parametrize("count", [None, 1, 40])
@pytest.mark.parametrize("arrival", ["in order", "newest first", "shuffled", "by key"])
def test_rows_are_averaged_in_time_order_with_ties_in_row_order(n, count, arrival):
    rng = np.random.default_rng(0)
    x, times = prices(n, 2, missing=0.05), ticks(n, [0, 1, 3])
    keys = np.zeros(n, int) if count is None else rng.integers(-1, count, n)
    if arrival == "by key":
        keys = np.sort(np.abs(keys))[::-1]
    elif arrival != "in order":
        times = rng.permutation(times) if arrival == "shuffled" else times[::-1]
    by = None if count is None else np.ma.masked_less(keys, 0)
    for function, options in (fe.ema, {"halflife": 90}), (fe.sma, {"window": 300}):
        expected = np.full(x.shape, nan)
        for key in np.unique(keys[keys >= 0]):
            rows = np.flatnonzero(keys == key)
            rows = rows[np.argsort(times[rows], kind="stable")]
            expected[rows] = function(x[rows], times=times[rows], **options)
        assert_allclose(function(x, times=times, by=by, **options), expected, rtol=1e-11)


HOURS = np.array([0, 1, 3, 4])
UTC = [datetime.datetime(2025, 10, 26, int(h), tzinfo=datetime.UTC) for h in HOURS]


@pytest.mark.parametrize(
    "times",
    [
        UTC,
        [time.astimezone(ZoneInfo("Europe/Paris")) for time in UTC],  # the clocks go back
        [time.replace(tzinfo=None) for time in UTC],
        [pd.Timestamp(time).tz_convert("Europe/Paris") for time in UTC],
        [datetime.timedelta(hours=int(h)) for h in HOURS],
        HOURS.astype("m8[h]"),
        HOURS.astype("M8[h]").astype(">M8[ms]"),
        HOURS.astype("M8[h]").astype("M8[15m]"),
        list((HOURS - 2).astype("M8[h]")),
    ],
)
@pytest.mark.parametrize(
    "duration",
    ["2h", datetime.timedelta(hours=2), np.timedelta64(120, "m"), pd.Timedelta("2h")],
)
def test_times_and_durations_of_any_kind(times, duration):
    x = [8, 2, 4, 6]
    assert_array_equal(fe.sma(x, duration, times=times), [8, 5, 4, 5])
    oracle.check(
        fe.ema(x, halflife=duration, times=times), oracle.ema(x, halflife=2, times=HOURS.tolist())
    )


def test_dates_and_months():
    dates = [datetime.date(2025, month, 1) for month in (1, 2, 3)]
    for times in dates, np.array(dates, "M8[M]"):
        assert_array_equal(fe.sma([8, 2, 4], "30D", times=times), [8, 2, 3])


def test_times_at_the_ends_of_their_range():
    for times in [-(2**63), 0, 2**63 - 1], np.array([0, 2**63, 2**64 - 1], np.uint64):
        assert_array_equal(fe.sma([8, 2, 4], 2**63, times=times), [8, 2, 3])
        assert_allclose(fe.ema([8, 2, 4], halflife=2**63, times=times, adjust=False), [8, 5, 4.5])
    assert_array_equal(fe.sma([8, 2], 1, times=[2**62, 2**62 + 1]), [8, 2])
    assert_array_equal(fe.sma([8, 2], 1e308, times=[-1e308, 1e308]), [8, 2])
    assert_array_equal(fe.ema([8, 2], halflife=1, times=[-1e308, 1e308]), [8, 2])
    assert_array_equal(fe.sma([8, 2], datetime.timedelta.max, times=seconds(0, 10**13)), [8, 5])


@pytest.mark.parametrize(
    "text",
    [
        *("1ns", "5us", "5µs", "1.5s", "30min", "30m", "2h", "1D", "2W", "1h30m", "1h30min15s"),
        *("PT1H30M", "P1DT2S", "P2W"),
        *("1 day", "3 days 04:05:06.5", "00:00:01", " 2 hours ", "1 days, 2 hours", "+5 sec"),
        *("1,000 ms", "1 days +02:00:00", "250 millis", "P0DT0H0M0.25S"),
    ],
)
def test_strings_mean_what_they_do_to_pandas(text):
    assert seconds_in("window", text) == Fraction(pd.Timedelta(text).as_unit("ns").value, 10**9)


def test_a_sweep_of_durations():
    x, times = prices(99, 2), ticks(99, [1, 50]).astype("M8[s]")
    values = ["1min", np.timedelta64(5, "s")]
    for function, name in (fe.sma, "window"), (fe.ema, "halflife"):
        each = [function(x, **{name: value}, times=times) for value in values]
        assert_array_equal(function(x, **{name: values}, times=times), np.stack(each, -1))


def test_empty_and_in_place():
    assert fe.sma([], "1s", times=[]).shape == fe.ema([], halflife=1, times=[]).shape == (0,)
    times = ticks(500, [1.0, 2.0])
    expected = fe.sma(times, 9, times=times)
    assert_array_equal(fe.sma(times, 9, times=times, out=times), expected)


@pytest.mark.parametrize(
    ("window", "times", "error", "words"),
    [
        ("1s", None, ValueError, "window='1s' is a duration, so it needs times="),
        ("1s", seconds(0, "NaT"), ValueError, "row 1"),
        ("1s", [UTC[0], None], ValueError, "row 1"),
        ("1s", [UTC[0], pd.NaT], ValueError, "row 1"),
        (1, [0, nan], ValueError, "row 1"),
        (1, [0, inf], ValueError, "row 1"),
        (1, np.ma.array([0, 1], mask=[0, 1]), ValueError, "row 1"),
        (1, [0, 1, 2], ValueError, "each of the 2 rows, got 3"),
        (1, [[0], [1]], ValueError, "one dimension"),
        (1, "when", TypeError, "names need a frame"),
        (1, [True, False], TypeError, "times must be datetimes"),
        ("1s", ["2025-01-01", "2025-01-02"], TypeError, "got text.*parse"),
        ("1s", [UTC[0], UTC[1].replace(tzinfo=None)], TypeError, "zone"),
        ("1s", [datetime.timedelta(1), 5], TypeError, "one kind"),
        ("1s", [0, 1], TypeError, "must be a number too"),
        (5, seconds(0, 1), TypeError, "must be a duration"),
        *(
            (window, seconds(0, 1), ValueError, "positive duration of fixed length")
            for window in ("1M", "1 year", "5", "", "0s", "-1s", np.timedelta64(1, "M"))
        ),
        (np.timedelta64("NaT", "s"), seconds(0, 1), ValueError, "positive duration"),
        (np.timedelta64(5), seconds(0, 1), ValueError, "positive duration"),
    ],
)
def test_bad_times(window, times, error, words):
    with pytest.raises(error, match=words):
        fe.sma([1, 2], window, times=times)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"halflife": 1, "init": 0}, "init"),
        ({"halflife": 1, "ignore_na": True}, "ignore_na"),
        ({"span": 5}, "needs a halflife"),
    ],
)
def test_options_that_times_rule_out(options, words):
    with pytest.raises(ValueError, match=words):
        fe.ema([1, 2], times=[0, 1], **options)


def test_an_infinity_with_no_weight_is_hidden():
    assert fe.ema([1, np.inf, 2], halflife=1, times=[0, 0, 1], adjust=False).tolist() == [1, 1, 1.5]


@pytest.mark.parametrize(
    "grid",
    [
        lambda k: k / 10,
        lambda k: k * 0.1 + 7.3,
        lambda k: 1.7e9 + k / 10,
        lambda k: np.arange(-100, 200, 0.1)[k],
        lambda k: (k / 10).astype(np.float32),
    ],
)
@pytest.mark.parametrize("closed", ["right", "left", "both", "neither"])
def test_float_times_on_the_edge_of_a_window(grid, closed):
    x, steps = prices(3000), np.arange(3000)
    for center in False, True:
        expected = fe.sma(x, 6, times=steps, closed=closed, center=center)
        got = fe.sma(x, 0.6, times=grid(steps), closed=closed, center=center)
        assert_allclose(got, expected, rtol=1e-12)
    stream = fe.stream.SMA(0.6, closed=closed)
    got = [stream.update(x[rows], times=grid(rows)) for rows in np.split(steps, 300)]
    assert_allclose(np.concatenate(got), fe.sma(x, 6, times=steps, closed=closed), rtol=1e-12)


def test_a_burst_that_only_rounding_puts_in_a_window():
    """Its rows need scratch space like any others."""
    times = np.r_[np.zeros(4000), np.full(4000, 1 + 2.0**-43), np.full(16, 1.5)]
    assert rows_within(1.0, times_of(times)) >= 8000
    sums = fe.rolling(np.ones(len(times)), 1.0, times=times, closed="both").sum()
    np.testing.assert_array_equal(sums, np.r_[1:8001, 4001:4017])


def test_an_edge_does_not_move_back_where_floats_get_coarser():
    times = [1023.7499999999995, 1023.9999999999999, 1024.0]
    assert fe.sma([0.0, 1, 2], 0.25, times=times, closed="left")[-1] == 1


def test_a_float32_window_on_finer_times():
    assert fe.sma(np.arange(8), np.float32(0.3), times=np.arange(8) / 10)[-1] == 6


def test_whole_numbers_held_as_floats_stay_exact():
    for times in np.arange(8.0) + 2**52, np.arange(8, dtype=np.float32) + 2**23:
        assert fe.sma(np.arange(8), 3, times=times)[-1] == 6
        assert fe.sma(np.arange(8), 3, times=times, closed="both")[-1] == 5.5
