"""Average 10 GB of generated data on two workers of 1 GB each, and check the results.

    python examples/dask_10gb.py [--kill] [--gigabytes 10] [--runs 0 1 2 3]

With `--kill`, one worker is killed when half the chunks are done.
"""

import argparse
import contextlib
import os
import time

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster

import fastema as fe

CHUNK = 2_500_000  # rows: 20 MB
KEYS = 100

RUNS = [  # the average, its options, and whether rows have keys
    (fe.ema, {"span": 20}, False),
    (fe.ema, {"alpha": 1e-7, "adjust": False, "ignore_na": True}, False),
    (fe.ema, {"span": 20, "init": "sma"}, True),
    (fe.sma, {"window": 1000, "min_periods": 1, "center": True}, False),
]


def generate(block_id):
    """Prices near 100, of which 1% are missing. Each chunk has a level and a seed of its own."""
    noise = np.random.default_rng(block_id).random(CHUNK)
    return np.where(noise < 0.01, np.nan, 100 + 10 * np.sin(block_id[0]) + noise)


def fingerprint(results):
    """How many results a chunk has, their sum, those at its ends and a sample of the rest."""
    samples = results[:200], results[::10_000], results[-200:]
    return np.concatenate([[np.isfinite(results).sum(), np.nansum(results)], *samples])


def without_dask(average, options, keyed, chunks):
    """Yield each chunk's fingerprint, from one chunk after the other in this process."""
    margin, before = 100_000, np.empty(0)  # more than any of these remembers, but for alpha=1e-7
    following = generate((0,))
    for k in range(chunks):
        chunk, following = following, generate((k + 1,)) if k + 1 < chunks else np.empty(0)
        x = np.concatenate([before, chunk, following[:margin]])
        results = average(x, by=np.arange(len(x)) % KEYS if keyed else None, **options)
        results = results[len(before) :][:CHUNK]
        before = results[-1:] if "alpha" in options else chunk[-margin:]  # that one's whole state
        yield fingerprint(results)


def resident():
    """The memory of this process's largest child."""
    sizes = [0]
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            sizes.append(child.memory_info().rss)
    return max(sizes)


def spilled(dask_worker):
    return dask_worker.data.cumulative_metrics["disk-write", "bytes"]


def on_cluster(average, options, keyed, chunks, kill):
    """Return the fingerprints, and a line about time and memory."""
    x = da.map_blocks(generate, chunks=((CHUNK,) * chunks,), meta=np.empty(0))
    results = average(x, by=da.arange(len(x), chunks=CHUNK) % KEYS if keyed else None, **options)
    prints = results.map_blocks(fingerprint, meta=np.empty(0)).to_delayed().tolist()
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.run(os.getpid).values())
        start, peak, futures = time.perf_counter(), 0, client.compute(prints)
        while (done := sum(future.done() for future in futures)) < chunks:
            if kill and done >= chunks // 2:
                psutil.Process(min(workers)).kill()
                kill = False
            peak = max(peak, resident())
            time.sleep(0.1)
        found, seconds = client.gather(futures), time.perf_counter() - start
        lost = len(workers - set(client.run(os.getpid).values()))
        disk = sum(client.run(spilled).values())
    return found, (
        f"{seconds:.0f} s, peak {peak / 1e6:.0f} MB in a worker, {disk / 1e6:.0f} MB spilled, "
        f"{lost} worker(s) lost"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kill", action="store_true")
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--runs", type=int, nargs="+", default=range(len(RUNS)))
    arguments = parser.parse_args()
    chunks = round(arguments.gigabytes * 1e9 / (8 * CHUNK))
    for average, options, keyed in (RUNS[k] for k in arguments.runs):
        found, report = on_cluster(average, options, keyed, chunks, arguments.kill)
        expected = np.array([*without_dask(average, options, keyed, chunks)])
        bound = max(1e-12, 2e-13 / options.get("alpha", 1))
        np.testing.assert_allclose(found, expected, rtol=bound)
        error = np.nanmax(abs(found / expected - 1))
        name = f"{average.__name__} {options}" + f" by {KEYS} keys" * keyed
        print(f"{name}: {report}, largest relative difference {error:.1e}", flush=True)


if __name__ == "__main__":
    main()
