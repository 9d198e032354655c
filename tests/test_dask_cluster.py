"""Lazy averages on two worker processes, between which everything must be pickled."""

import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from samples import prices

import fastema as fe

ROWS = 40_000


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",  # the scheduler always serves HTTP somewhere
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("average", "options"),
    [
        (fe.ema, {"span": [20, 9000], "init": "sma"}),
        (fe.ema, {"alpha": 1e-4, "init": [0, 200]}),
        (fe.sma, {"window": 7000, "center": True, "min_periods": 1}),
        (fe.wma, {"weights": [1, 2, 1], "by": np.arange(ROWS) % 5}),
        (fe.sma, {"window": 50, "times": np.arange(ROWS) * 3}),
    ],
)
def test_arrays(client, average, options):
    x = prices(ROWS, 2, missing=0.05)
    got = client.compute(average(da.from_array(x, (3000, 2)), **options)).result()
    np.testing.assert_allclose(got, average(x, **options), rtol=1e-10)


@pytest.mark.parametrize(
    ("average", "options"),
    [(fe.ema, {"halflife": "30min"}), (fe.sma, {"window": "2h", "center": True})],
)
def test_frames_and_xarray(client, average, options):
    frame = pd.DataFrame(
        {"site": [f"s{k % (2 + k // 9000)}" for k in range(ROWS)], "v": prices(ROWS, missing=0.05)},
        pd.date_range("2025", periods=ROWS, freq="s", name="time"),
    )
    expected = average(frame, by="site", **options)
    got = client.compute(average(dd.from_pandas(frame, 9), by="site", **options)).result()
    pd.testing.assert_frame_equal(got, expected, rtol=1e-11)
    data = xr.Dataset(frame.astype({"site": object})).chunk(time=7000)
    got = client.compute(average(data, by="site", **options)).result()
    np.testing.assert_allclose(got.v, expected.v, rtol=1e-11)


def test_chunks_that_alternate_between_workers(client):
    x, workers = prices(ROWS), list(client.nthreads())
    assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
    futures = [
        client.scatter(part, workers=workers[k % 2]) for k, part in enumerate(np.split(x, 4))
    ]
    lazy = da.concatenate([da.from_delayed(future, (ROWS // 4,), float) for future in futures])
    with client.as_current():
        got = client.compute(fe.ema(lazy, 5000)).result()
    np.testing.assert_allclose(got, fe.ema(x, 5000), rtol=1e-11)


def test_an_error_on_a_worker_reaches_the_caller(client):
    result = fe.ema(da.ones(4, chunks=2), halflife=1, times=[0, 5, 4, 6])
    with pytest.raises(ValueError, match="times must ascend"):
        client.compute(result).result()
