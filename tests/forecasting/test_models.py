"""Holt, Holt-Winters and Croston, against their textbook formulas and statsmodels."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import inf, nan
from scipy import optimize
from statsmodels.datasets import co2, elec_equip, elnino, interest_inflation, macrodata, nile
from statsmodels.tsa.holtwinters import ExponentialSmoothing

import fastema as fe

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")

RATES = {"alpha": 0.3, "beta": 0.2, "gamma": 0.25, "phi": 0.9}
KINDS = [
    {},
    {"damped": True},
    {"season": 7},
    {"season": 2, "trend": False},
    {"season": 12, "damped": True},
    {"season": 7, "seasonal": "mul"},
    {"season": 4, "seasonal": "mul", "damped": True},
    {"season": 5, "seasonal": "mul", "trend": False},
]
FITTED = [
    ("holt", {}),
    ("holt_winters", {"season": 7, "damped": True}),
    ("holt_winters", {"season": 7, "seasonal": "mul"}),
    ("croston", {"alpha": None}),
]


def close(got, expected, rtol=1e-10):
    np.testing.assert_allclose(got, expected, rtol=rtol, atol=rtol)


def sales(rows, *columns, season=7, missing=0.0, seed=0):
    rng, shape = np.random.default_rng(seed), (rows, *columns)
    pattern = rng.uniform(-15, 15, (season, *columns))[np.arange(rows) % season]
    x = 200 + pattern + rng.normal(0.05, 0.5, shape).cumsum(0) + rng.normal(0, 2, shape)
    x[rng.random(shape) < missing] = nan
    return x


def holt(x, **options):
    return fe.forecast(x, "holt_winters" if "season" in options else "holt", **options)


def rates_of(kind, rates=RATES):
    unused = {"beta": "trend" in kind, "gamma": "season" not in kind, "phi": "damped" not in kind}
    return {name: value for name, value in rates.items() if not unused.get(name)}


def everything(f):
    return np.r_[f.fitted, f.ahead, f.next, f.mse, f.mae, list(f.params.values())]


def start_values(x, season=1, trend=True, seasonal="add", **_):
    """The line and the indices that go through the mean of each phase's first two values."""
    first, second = x[:season], x[season : 2 * season]
    slope = (second - first).mean() / season * trend
    means, rise = (first + second) / 2, slope * (np.arange(season) - 1.5 * season + 1)
    if seasonal == "add":
        level = (means - rise).mean()
        return level, slope, means - rise - level
    level = optimize.brentq(lambda v: (means / (v + rise)).mean() - 1, 1e-9 - rise.min(), 1e9)
    return level, slope, means / (level + rise)


def textbook(x, horizon, alpha, beta=0, gamma=0, phi=1, **kind):
    """The forecasts for all rows and those ahead, in component form."""
    level, slope, indices = start_values(x, **kind)
    indices, forecasts = list(indices), [nan] * 2 * len(indices)
    multiplies = kind.get("seasonal") == "mul"
    join, split = (np.multiply, np.divide) if multiplies else (np.add, np.subtract)
    for value in x[len(forecasts) :]:
        index, line, before = indices.pop(0), level + phi * slope, level
        forecasts.append(join(line, index))
        value = forecasts[-1] if np.isnan(value) else value
        level = alpha * split(value, index) + (1 - alpha) * line
        slope = beta * (level - before) + (1 - beta) * phi * slope
        indices.append(gamma * split(value, line) + (1 - gamma) * index)
    steps = np.cumsum(float(phi) ** np.arange(1, horizon + 1))
    return np.r_[forecasts, join(level + steps * slope, np.resize(indices, horizon))]


def peer_of(x, kind, **options):
    return ExponentialSmoothing(
        x,
        trend="add" if kind.get("trend", True) else None,
        damped_trend="damped" in kind,
        seasonal=kind.get("seasonal", "add") if "season" in kind else None,
        seasonal_periods=kind.get("season"),
        **options,
    )


@given(
    st.sampled_from(KINDS),
    st.fixed_dictionaries({name: st.sampled_from([0, 0.01, 0.3, 0.5, 1]) for name in RATES}),
    st.integers(0, 40),
    st.sampled_from([0, 0.2, 0.9]),
    st.integers(0, 3),
)
def test_the_textbook_recurrence(kind, rates, later, missing, leading):
    start, rates = 2 * kind.get("season", 1), rates_of(kind, rates)
    x = np.r_[sales(start), sales(start + later, missing=missing)[start:]]
    f = holt(np.r_[[nan] * leading, x], horizon=15, **kind, **rates)
    expected = textbook(x, 15, **kind, **rates)
    close(np.r_[f.fitted, f.ahead], np.r_[[nan] * leading, expected], 1e-8)
    errors = (x - expected[: len(x)])[start:][~np.isnan(x[start:])]
    close((f.mse, f.mae), (np.mean(errors**2), np.mean(abs(errors))) if len(errors) else nan, 1e-7)
    assert f.params == rates
    assert f.next == f.ahead[0]


@pytest.mark.parametrize("kind", KINDS)
def test_the_recurrence_agrees_with_statsmodels(kind):
    season, rates = kind.get("season", 1), rates_of(kind)
    x = sales(600, season=season)
    level, slope, indices = start_values(x, **kind)
    start = {"initial_level": level}
    start |= {"initial_trend": slope} if "beta" in rates else {}
    start |= {"initial_seasonal": indices} if "gamma" in rates else {}
    names = "smoothing_level", "smoothing_trend", "smoothing_seasonal", "damping_trend"
    peer = peer_of(x[2 * season :], kind, initialization_method="known", **start).fit(
        **{theirs: rates.get(ours) for ours, theirs in zip(RATES, names, strict=True)},
        optimized=False,
    )
    f = holt(x, horizon=30, **kind, **rates)
    close(f.fitted[2 * season :], peer.fittedvalues)
    # A whole number of seasons ahead, statsmodels takes the index from before the last row.
    steps = (np.arange(1, 31) % season > 0) | (season == 1)
    close(f.ahead[steps], peer.forecast(30)[steps])


def test_held_out_errors_are_level_with_statsmodels():
    macro = macrodata.load().data
    real = [
        (co2.load().data["co2"].resample("QS").mean(), {"season": 4}),
        (elec_equip.load().data.iloc[:, 0], {"season": 12, "seasonal": "mul"}),
        (elnino.load().data.iloc[-25:, 1:].to_numpy().ravel(), {"season": 12, "trend": False}),
        (interest_inflation.load().data["Dp"], {"season": 4}),
        (nile.load().data["volume"], {"damped": True}),
        *((macro[name], {}) for name in ("realgdp", "realcons", "realinv", "cpi", "unemp")),
    ]
    ratios = []
    for x, kind in real:
        x, ours, theirs = np.asarray(x), 0, 0
        for cut in len(x) - np.array([8, 20, 32]):
            later = x[cut : cut + 8]
            ours += abs(holt(x[:cut], horizon=8, **kind).ahead - later).sum()
            theirs += abs(peer_of(x[:cut], kind).fit().forecast(8) - later).sum()
        ratios.append(ours / theirs)
    assert np.mean(ratios) < 1.05


@pytest.mark.parametrize("gaps", [[], [0, 1, 2], [1], [3, 9, 40], np.r_[1:30], np.r_[2:6, 8:11]])
@pytest.mark.parametrize("slope", [0, 2.5, -0.7])
@pytest.mark.parametrize("seasonal", [None, "add", "mul"])
def test_a_noiseless_trend_with_a_season_is_continued_exactly(seasonal, slope, gaps):
    rows = np.arange(90)
    line, pattern = 100 + slope * rows, np.array([0.5, 1.5, 0.8, 2, 1.1, 0.3])[rows % 6]
    truth = {None: line, "add": line + 20 * pattern, "mul": line * pattern}[seasonal]
    x = truth[:70].astype(float)
    x[gaps] = nan
    kind = {"season": 6, "seasonal": seasonal} if seasonal else {}
    for rates in {}, rates_of(kind):
        close(holt(x, horizon=20, **kind, **rates).ahead, truth[70:], 1e-11)


def test_a_phase_with_no_value_is_neutral_until_its_first():
    x = [1, 3, nan] * 3 + [1, 3, 8] * 2
    f = holt(x, season=3, alpha=0.5, beta=0.5, gamma=0)
    close(f.fitted, [nan] * 6 + [1, 3, 2, 1, 3, 2, 1, 3, 8])


def test_holt_starts_from_the_first_two_values():
    f = holt([nan, 1, nan, nan, 7, nan, 0], alpha=0.5, beta=0.5, horizon=2)
    close(np.r_[f.fitted, f.ahead], [nan] * 5 + [9, 11, 4.75, 4])


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_never_reaches_its_own_forecast(kind):
    x = sales(50, missing=0.2)
    before = holt(x, **kind, **rates_of(kind)).fitted
    assert np.isfinite(before[30:]).all()
    for row, value in itertools.product(range(len(x)), (1e9, nan)):
        after = holt(np.r_[x[:row], [value] * (len(x) - row)], **kind, **rates_of(kind)).fitted
        np.testing.assert_array_equal(after[: row + 1], before[: row + 1])


def slack(present, season, alpha, beta=None, gamma=None, phi=1):
    """How far parameters are inside each bound of a fit."""
    room, most = 1 - alpha - (gamma or 0), alpha
    if beta is None:
        return np.array([alpha - 1 / present, room])
    if gamma is not None and alpha > 0 and room > -1:
        least = np.pi / season
        angle = least * (1 + alpha / (alpha + gamma * np.pi / 2 * np.tan(least)))
        damped = ((1 - phi) ** 2 + phi * (angle**2 - angle**4 / 12)) / (phi + phi**2)
        most = alpha / np.hypot(1, 2 * alpha**2 / (1 + room) / damped)
    return np.array([alpha - 1 / present, room, most - beta, beta - most / (1 + present * most)])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("held", [None, "alpha", "gamma"])
def test_no_other_parameters_have_less_error(kind, held):
    x = sales(60, 40, season=kind.get("season", 1), seed=1)
    x[30:, ::2] += np.linspace(0, 6, 20) * np.sin(np.arange(30) / 2)[:, None] * 3
    x[40:43, ::3] = nan
    fixed = {name: value for name, value in rates_of(kind).items() if name == held}
    f, rng = holt(x, **kind, **fixed), np.random.default_rng(0)
    season = kind.get("season", 1)
    assert list(f.params) == list(rates_of(kind))
    assert (f.params["alpha"] + f.params.get("gamma", 0) <= 1).all()
    for name, values in f.params.items():
        low, high = (0.8, 0.995) if name == "phi" else (0, 1)
        assert ((low <= values) & (values <= high)).all()
        assert name != held or (values == fixed[name]).all()

    for alpha, beta, gamma, phi in rng.uniform(-0.1, 1.1, (300, 4)).clip(0, 1) ** 2:
        trial = {"alpha": alpha, "beta": alpha * beta, "gamma": gamma, "phi": 0.8 + 0.195 * phi}
        trial = rates_of(kind, trial) | fixed
        if all(min(slack(present, season, **trial)) >= 0 for present in (57, 60)):
            assert (f.mse <= holt(x, **kind, **trial).mse * (1 + 1e-10)).all()

    # It is the bottom of its dip, too, by an independent search on the formulas.
    found = {name: values[1] for name, values in f.params.items() if name != held}

    def error(values):
        rates = dict(zip(found, values, strict=True)) | fixed
        return np.nanmean((x[:, 1] - textbook(x[:, 1], 0, **kind, **rates)) ** 2)

    def room(values):
        return slack(60, season, **dict(zip(found, values, strict=True)) | fixed)

    bounds = [(0.8, 0.995) if name == "phi" else (0, 1) for name in found]
    usual = {"type": "ineq", "fun": room}
    polished = optimize.minimize(error, [*found.values()], bounds=bounds, constraints=usual)
    close(f.mse[1], polished.fun, 1e-8)


def growth(season, alpha, beta, gamma, phi=1):
    """What a row multiplies an old error by, in the long run: the recurrence's largest root."""
    step = np.zeros((season + 2, season + 2))
    step[:2, :2], step[2:, 2:] = [[1, phi], [0, phi]], np.roll(np.eye(season), 1, 1)
    gains, reads = np.zeros((2, season + 2))
    gains[[0, 1, -1]], reads[:3] = (alpha, alpha * beta, gamma), (1, phi, 1)
    return abs(np.linalg.eigvals(step - np.outer(gains, reads))).max()


@pytest.mark.parametrize("season", [2, 3, 4, 7, 12, 24])
@pytest.mark.parametrize(
    "options",
    [{}, {"damped": True}, {"beta": 0.6}, {"gamma": 0.3}, {"alpha": 0.9, "gamma": 0.9}],
    ids=str,
)
def test_fitted_parameters_are_stable(season, options):
    steps = np.random.default_rng(0).normal(size=(4 * season, 60))
    bends = steps.cumsum(0).cumsum(0) * np.geomspace(0.01, 10, 60)  # these call for a large beta
    f = holt(sales(4 * season, 60, season=season) + bends, season=season, **options)
    for rates in zip(*f.params.values(), strict=True):
        assert growth(season, **dict(zip(f.params, rates, strict=True))) < 1 + 1e-7


@pytest.mark.parametrize(
    "kind",
    [
        {"season": 7},
        {"season": 12},
        {"season": 12, "damped": True},
        {"season": 12, "beta": 0.5},
        {"season": 12, "seasonal": "mul"},
        {"season": 7, "trend": False},
    ],
    ids=str,
)
def test_a_fit_to_a_few_seasons_follows_a_far_longer_series(kind):
    x = sales(3000, 200, season=kind["season"])
    for seasons in 3, 4, 5:
        assert holt(x[: seasons * kind["season"]], **kind).apply(x).mae.max() < 10  # noise is 2


def test_a_sweep_picks_among_all_combinations_and_fits_the_rest():
    x, alphas, betas = sales(80, 30), [0.05, 0.2, 0.6], (0.0, 0.3)
    f = holt(x, season=7, alpha=alphas, beta=betas, horizon=3)
    each = [holt(x, season=7, alpha=a, beta=b, horizon=3) for a in alphas for b in betas]
    winners = np.argmin([g.mse for g in each], axis=0)
    assert len(set(winners)) > 1
    for column, winner in enumerate(winners):
        assert (f.ahead[column] == each[winner].ahead[column]).all()
        assert all(f.params[k][column] == v[column] for k, v in each[winner].params.items())


def croston(x, alpha):
    """The forecast after these rows."""
    x = x[x == x]
    rows = np.flatnonzero(x)
    if not len(rows):
        return 0 if len(x) else nan
    weights = alpha * (1.0 - alpha) ** np.arange(len(rows))[::-1]
    weights[0] = 1 - weights[1:].sum()
    return weights @ x[rows] / (weights @ np.diff(rows, prepend=-1))


@given(
    st.lists(st.sampled_from([0, 0, 0, nan, 1, 2.5, 40, -1]), max_size=40),
    st.sampled_from([0, 0.1, 0.7, 1]),
)
def test_croston(x, alpha):
    x = np.array(x, float)
    f = fe.forecast(x, "croston", alpha=alpha, horizon=3)
    expected = [croston(x[:row], alpha) for row in range(len(x) + 3)]
    close(np.r_[f.fitted, f.ahead], expected)


def test_crostons_alpha_is_a_tenth_unless_it_is_fitted():
    f = fe.forecast([0, 0, 6, 0, 0, 0, 0, 1], "croston")
    assert f.params == {"alpha": 0.1}
    close(np.r_[f.fitted, f.next], [nan, 0, 0, 2, 2, 2, 2, 2, 5.5 / 3.2])

    x = np.random.default_rng(0).poisson(np.linspace(0.1, 1, 200)[:, None], (200, 50))
    errors = [fe.forecast(x, "croston", alpha).mse for alpha in np.linspace(0, 1, 201)]
    assert (fe.forecast(x, "croston", None).mse <= np.min(errors, axis=0) * (1 + 1e-10)).all()


@pytest.mark.parametrize(("method", "options"), FITTED)
def test_series_of_any_lengths_have_the_results_that_they_have_alone(method, options):
    lengths = [1, 2, 3, 13, 14, 15, 40, 300, 41]
    keys = np.random.default_rng(0).permutation(np.repeat([*range(9), nan], [*lengths, 5]))
    x = sales(len(keys), 2, missing=0.1)
    f = fe.forecast(x, method, by=keys, horizon=4, **options)
    assert np.isnan(f.fitted[np.isnan(keys)]).all()
    assert np.isfinite(f.ahead[-3:]).all()
    for key, column in np.ndindex(9, 2):
        alone = fe.forecast(x[keys == key, column], method, horizon=4, **options)
        parts = f.ahead, f.next, f.mse, f.mae, *f.params.values()
        got = np.r_[f.fitted[keys == key, column], *(part[key, column] for part in parts)]
        np.testing.assert_array_equal(got, everything(alone))


def test_one_bad_series_stops_no_other():
    x = sales(40, 7)
    x[:, 0] = x[:27, 1] = nan
    x[39, 2], x[20, 3], x[30, 4], x[3, 5] = 0, -1, inf, inf
    f = holt(x, season=7, seasonal="mul", horizon=2)
    for results in f.fitted.T, f.ahead, f.mse, f.params["alpha"]:
        assert np.isnan(results[[0, 1, 2, 3, 5]]).all()
    assert f.mse[4] == f.mae[4] == inf
    assert not np.isfinite(f.ahead[4]).any()
    assert (f.ahead[6] == holt(x[:, 6], season=7, seasonal="mul", horizon=2).ahead).all()
    assert np.isfinite(holt(x[:, 2:4], season=7).next).all()


@pytest.mark.parametrize(("rows", "season"), [(0, 2), (5, 3), (3, 3), (5, 10**12), (5, 10**30)])
def test_under_two_seasons_there_is_no_forecast(rows, season):
    assert np.isnan(everything(holt(sales(rows), season=season, horizon=2))).all()
    assert np.isnan(holt(sales(rows), season=season, alpha=0.5, beta=0, gamma=0).next)


def test_two_seasons_are_enough_to_forecast_but_not_to_fit():
    assert holt([1, 5, 3, 7], season=2, alpha=0.5, beta=0, gamma=0).next == 5
    assert np.isnan(everything(holt([1, 5, 3, 7], season=2))).all()


@pytest.mark.parametrize(("method", "options"), FITTED)
@pytest.mark.parametrize("scale", [2.0**1015, 2.0**900, 2.0**-700])
def test_the_scale_of_the_data_changes_no_fit(method, options, scale):
    x = sales(60, 3, missing=0.1)
    plain, scaled = (fe.forecast(v, method, horizon=9, **options) for v in (x, x * scale))
    np.testing.assert_equal(scaled.params, plain.params)
    np.testing.assert_equal(scaled.ahead, plain.ahead * scale)


@pytest.mark.parametrize("kind", [{}, {"season": 7}, {"season": 7, "damped": True}])
def test_the_level_of_the_data_changes_no_fit(kind):
    x = sales(150, 50)
    close(holt(x + 1e9, **kind).mse, holt(x, **kind).mse, 1e-5)


@pytest.mark.parametrize(("method", "options"), FITTED)
def test_dtypes_and_missing_markers(method, options):
    x = sales(50).round()
    expected = fe.forecast(np.where(x == x[20], nan, x), method, horizon=3, **options)
    for held in np.ma.masked_equal(x.astype(">i2"), x[20]), [None if v == x[20] else v for v in x]:
        assert (fe.forecast(held, method, horizon=3, **options).ahead == expected.ahead).all()
    single = np.where(x == x[20], nan, x).astype(np.float32)[::-1].copy()[::-1]
    ahead = fe.forecast(single, method, horizon=3, **options).ahead
    np.testing.assert_array_equal(ahead, expected.ahead.astype(np.float32), strict=True)


@pytest.mark.parametrize(("method", "options"), FITTED)
def test_threads_change_no_bit(method, options):
    x, count, results = sales(60, 1501, missing=0.02), fe.get_num_threads(), []
    try:
        for threads in 1, 3:
            fe.set_num_threads(threads)
            f = fe.forecast(x, method, horizon=2, **options)
            results.append([*f, f.ahead])
    finally:
        fe.set_num_threads(count)
    np.testing.assert_equal(*results)
    assert (f.ahead[-1] == fe.forecast(x[:, -1], method, horizon=2, **options).ahead).all()


def test_memory_is_a_few_copies_of_the_data():
    x = sales(100, 3000)
    holt(x[:, 0], season=7)
    tracemalloc.start()
    holt(x, season=7, horizon=14)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


@pytest.mark.parametrize(
    ("method", "options", "error", "message"),
    [
        ("holt_winters", {}, TypeError, "missing .* 'season'"),
        ("holt_winters", {"season": 1}, ValueError, "season must be a whole number of at least 2"),
        ("holt_winters", {"season": 7.5}, ValueError, "season must be a whole number"),
        ("holt_winters", {"season": "7D"}, TypeError, "season must be a whole number"),
        ("holt_winters", {"season": 7, "seasonal": "both"}, ValueError, "seasonal must be 'add'"),
        ("holt_winters", {"season": 7, "seasonal": None}, TypeError, "seasonal must be 'add'"),
        ("holt_winters", {"season": 7, "trend": "mul"}, TypeError, "trend must be True or False"),
        ("holt_winters", {"season": 7, "trend": False, "beta": 0}, ValueError, "beta needs a"),
        ("holt_winters", {"season": 7, "trend": False, "damped": True}, ValueError, "damped needs"),
        ("holt_winters", {"season": 7, "gamma": -0.1}, ValueError, "gamma must be a number from 0"),
        ("holt", {"season": 7}, TypeError, "takes damped, alpha, beta, phi: .* 'season'"),
        ("holt", {"alpha": 1.5}, ValueError, "alpha must be a number from 0 to 1"),
        ("holt", {"beta": nan}, ValueError, "beta must be"),
        ("holt", {"beta": []}, ValueError, "beta must have at least one value"),
        ("holt", {"beta": np.array([0.1, 0.2])}, TypeError, "beta must be a number"),
        ("holt", {"phi": 0.9}, ValueError, "phi needs damped=True"),
        ("holt", {"damped": True, "phi": [0.9, 2]}, ValueError, "phi must be"),
        ("holt", {"damped": 0.9}, TypeError, "damped must be True or False"),
        ("holt", {"times": [1, 2, 3]}, ValueError, "times cannot"),
        ("croston", {"alpha": "0.1"}, TypeError, "alpha must be"),
        ("croston", {"lag": 2}, ValueError, "lag cannot .* horizon="),
        ("croston", {"horizon": 0}, ValueError, "horizon must be a whole number of at least 1"),
        ("croston", {"lag": np.ones(2)}, TypeError, "lag must be"),
        ("holt", {"horizon": 10**12}, ValueError, "horizon must be at most 10,000,000"),
        ("ema", {"horizon": 2.5}, ValueError, "horizon must be"),
        ("holt", {"horizon": "14D"}, TypeError, "horizon must be"),
    ],
)
def test_bad_arguments(method, options, error, message):
    with pytest.raises(error, match=message):
        fe.forecast([1, 2, 3], method, **options)
