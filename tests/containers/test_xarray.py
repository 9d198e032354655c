import inspect

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from samples import prices

import fastema as fe
import fastema.xarray
from fastema._containers import unwrap

RNG = np.random.default_rng(0)
TIMES = RNG.integers(1, 90, 80).cumsum().astype("M8[m]").astype("M8[ns]")
DATA = xr.Dataset(
    {
        "heat": (("site", "time", "depth"), prices(3, 80, 2, missing=0.05), {"units": "K"}),
        "rain": ("time", prices(80).astype(np.float32)),
        "owner": ("site", list("xyz")),
    },
    {"time": TIMES, "site": list("abc"), "shift": ("time", RNG.choice(["day", "night"], 80))},
    {"source": "test"},
)
HEAT = DATA.heat


def test_a_data_array_matches_xarray():
    got = HEAT.fastema.sma(4, center=True, dim="time")
    xr.testing.assert_allclose(got, HEAT.rolling(time=4, center=True).mean())
    xr.testing.assert_identical(got, HEAT.copy(data=got.values))
    xr.testing.assert_identical(got, fe.sma(HEAT, 4, center=True, axis=1))
    xr.testing.assert_identical(got, fe.sma(HEAT, 4, center=True, axis="time"))
    assert_array_equal(DATA.rain.fastema.hma(4), fe.hma(DATA.rain.values, 4), strict=True)


def test_variables_without_the_dimension_pass_through():
    expected = DATA.assign({k: DATA[k].fastema.ema(5, dim="time") for k in ("heat", "rain")})
    got = DATA.fastema.ema(5, dim="time")
    xr.testing.assert_identical(got, expected)
    assert got.rain.dtype == np.float32
    assert not np.allclose(got.rain, DATA.rain)


def test_times_and_keys_come_from_coordinates_or_variables():
    expected = fe.ema(HEAT.values, halflife="2h", times=TIMES, by=HEAT["shift"].values, axis=1)
    for by in "shift", ["shift"], HEAT["shift"], HEAT["shift"].values:
        assert_array_equal(HEAT.fastema.ema(halflife="2h", by=by, dim="time"), expected)
    data = DATA.reset_coords("shift").assign(when=("time", TIMES)).drop_vars("time")
    got = data.fastema.ema(halflife="2h", times="when", by="shift", dim="time")
    assert list(got) == ["heat", "rain", "owner"]
    assert_array_equal(got.heat, expected)


def test_a_sweep_adds_a_dimension():
    got = DATA.fastema.ema(alpha=[0.5, 0.1], dim="time")
    assert got.heat.dims == ("site", "time", "depth", "alpha")
    assert got.owner.dims == ("site",)
    xr.testing.assert_allclose(
        got.sel(alpha=0.1, drop=True), DATA.fastema.ema(alpha=0.1, dim="time")
    )
    again = got.fastema.sma(["1h", "3h"], dim="time").sel(window="3h", drop=True)
    xr.testing.assert_allclose(again, got.fastema.sma("3h", dim="time"))


def test_volume_and_init_go_by_dimension():
    volume = xr.DataArray(prices(80, 3), dims=["time", "site"])
    expected = fe.vwma(HEAT.values, np.repeat(volume.values.T[..., None], 2, 2), 3, axis=1)
    assert_allclose(HEAT.fastema.vwma(volume, 3, dim="time"), expected)
    got = DATA.fastema.vwma("rain", 3, dim="time")
    assert list(got) == ["heat", "owner"]
    assert_allclose(got.heat, fe.vwma(HEAT.values, DATA.rain.values, 3, axis=1))
    init = HEAT.mean("time")
    got = HEAT.fastema.ema(9, init=init.T, dim="time")
    assert_array_equal(got, fe.ema(HEAT.values, 9, init=init.values, axis=1))


@pytest.mark.parametrize("name", ["ema", "wma", "kama"])
def test_methods_declare_dim(name):
    method = getattr(HEAT.fastema, name)
    assert {"dim", "axis", "x"} & set(inspect.signature(method).parameters) == {"dim"}
    assert "\ndim : " in method.__doc__
    assert "axis :" not in method.__doc__
    assert ", axis" not in method.__doc__


def test_a_dataset_unwraps_to_one_matrix():
    data = unwrap(DATA, "time")
    assert data.values.shape == (80, 7)
    xr.testing.assert_identical(data.wrap(data.values), DATA)
    first = DATA[["heat", "rain"]].isel(time=0, drop=True)
    xr.testing.assert_equal(data.per_series(data.values[:1]), first)
    data = unwrap(DATA, "time", by="shift")
    last = np.zeros((2, 7))
    last[data.by.codes] = data.values
    xr.testing.assert_equal(data.per_series(last).heat, HEAT.groupby("shift").last(skipna=False))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: HEAT.fastema.sma(2), ValueError, "dim must name.*'time'"),
        (lambda: HEAT.fastema.sma(2, dim="tim"), ValueError, "got 'tim'"),
        (lambda: HEAT.fastema.sma(2, axis=1), TypeError, "give dim"),
        (lambda: fe.sma(DATA, 2), ValueError, "axis must name"),
        (lambda: DATA.fastema.sma(2, dim="site"), TypeError, "variable 'owner'"),
        (lambda: HEAT.fastema.sma("1h", dim="depth"), ValueError, "needs times="),
        (lambda: HEAT.fastema.sma(2, dim="time", by="site"), ValueError, "one dimension 'time'"),
        (lambda: DATA.rain.fastema.sma(2, by=DATA["shift"][::-1]), ValueError, "same coordinates"),
        (lambda: DATA.fastema.sma(2, dim="time", out=np.empty(3)), TypeError, "out cannot"),
        (lambda: fe.sma(fe.sma(DATA.rain, [1, 2]), [1, 2]), ValueError, "already has 'window'"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "standard"])
def test_climate_calendars(calendar):
    time = xr.date_range("2000-02-27", periods=5, calendar=calendar, use_cftime=True)
    rain = xr.DataArray([2, 4, 9, 5], {"time": time[:4]})
    assert fe.sma(rain, "2D").values.tolist() == [2, 3, 6.5, 7]
    assert fe.sma(rain.chunk(time=3), "2D").values.tolist() == [2, 3, 6.5, 7]
    assert fe.sma(rain.to_series(), "2D").tolist() == [2, 3, 6.5, 7]
    assert fe.forecast(rain[::-1], "sma", 1).next == 5

    bounds = xr.Variable(("time", "side"), np.stack([time[:-1], time[1:]], 1))
    data = xr.Dataset({"rain": rain, "time_bnds": bounds})
    numbered = data.assign(time_bnds=bounds.copy(data=np.arange(8).reshape(4, 2)))
    numbered.time.attrs["bounds"] = "time_bnds"
    for x in data, data.chunk(time=3), numbered:
        got = x.fastema.sma("2D", dim="time")
        assert got.rain.values.tolist() == [2, 3, 6.5, 7]
        xr.testing.assert_identical(got.time_bnds, x.time_bnds)


@pytest.mark.filterwarnings("error::DeprecationWarning", "error::FutureWarning")
def test_zoned_times():
    time = pd.date_range("2025-03-30", periods=4, freq="h", tz="Europe/Paris")
    rain = xr.DataArray([2, 4, 9, 5], {"time": time})
    assert fe.sma(rain, "2h").values.tolist() == [2, 3, 6.5, 7]
    assert fe.sma(rain, 1, by="time").values.tolist() == [2, 4, 9, 5]


def test_keys_and_times_that_are_no_column():
    with pytest.raises(TypeError, match="by must be a name or a DataArray, got a Dataset"):
        fe.sma(DATA.rain, 2, by=DATA)


def test_a_chunked_volume_beside_data_in_memory():
    data = xr.Dataset(
        {"price": ("t", [10, 20, 30]), "volume": xr.Variable("t", [3, 1, 0]).chunk(2)}
    )
    assert fe.vwma(data, "volume", 2).price.values.tolist()[1:] == [12.5, 20]
