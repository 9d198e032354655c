"""An average between other operations on a Dask frame sees the rows that it would in pandas."""

import itertools

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fastema as fe

ROWS = 48


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def table(seed):
    """`id` and `rank` are unique, so sorting by them leaves no tie."""
    rng = np.random.default_rng(seed)
    columns = {
        "id": np.arange(ROWS),
        "rank": rng.permutation(ROWS),
        "key": rng.integers(3, size=ROWS),
    }
    return pd.DataFrame(columns | {name: rng.uniform(0, 100, ROWS) for name in "xyz"})


def lazy(frame):
    return isinstance(frame, dd.DataFrame)


def concat(frame, _):
    parts = [frame[frame.key != 1], frame[frame.key == 1]]
    return dd.concat(parts) if lazy(frame) else pd.concat(parts)


def merge(frame, _):
    return frame.merge(pd.DataFrame({"key": [0, 1, 2], "w": [5.0, 6, 7]}), on="key", how="left")


def set_index(frame, _):
    name = f"{frame.index.name}+"  # Dask would keep a column that is named as the old index is
    frame = frame.assign(**{name: frame["rank"]}).set_index(name)
    return frame if lazy(frame) else frame.sort_index()


def parquet(frame, folder, **options):
    if not lazy(frame):
        return frame[options.get("columns", frame.columns)]
    folder = folder / str(len(list(folder.iterdir())))
    frame.to_parquet(folder)
    return dd.read_parquet(folder, **options)


# Each does the same to a Dask frame and to a pandas one.
STEPS = {
    "nothing": lambda d, _: d,
    "filter": lambda d, _: d[d.y < 70],
    "two filters": lambda d, _: d[d.y < 90].pipe(lambda d: d[d.y > 10]),
    "sort": lambda d, _: d.sort_values("rank"),
    "set_index": set_index,
    "reset_index": lambda d, _: d.reset_index(drop=True),
    "concat": concat,
    "merge": merge,
    "assign": lambda d, _: d.assign(x=d.x + d.y),
    "astype": lambda d, _: d.astype({"x": "int64"}),
    "projection": lambda d, _: d[[name for name in d.columns if name != "z"]],
    "repartition": lambda d, _: d.repartition(npartitions=3) if lazy(d) else d,
    "persist": lambda d, _: d.persist() if lazy(d) else d,
    "parquet": parquet,
    "parquet columns": lambda d, folder: parquet(
        d, folder, columns=[name for name in d.columns if name != "z"]
    ),
}

AVERAGES = [
    lambda d: fe.sma(d.x, 2),
    lambda d: fe.ema(d.x, 3, by=d.key),
    lambda d: fe.wma(d[["key", "x"]], 3, center=True, min_periods=1, by="key").x,
]
USES = [
    lambda d, mean: d.assign(mean=mean),
    lambda d, mean: d[d.x > mean],
    lambda d, mean: d[(d.y > 20) & (d.x > mean)],
    lambda d, mean: d.assign(mean=mean).pipe(lambda d: d[d.x > d["mean"]]),
]


def same(got, expected):
    """The index is left out, as Dask numbers each partition's rows anew after some steps."""
    pd.testing.assert_frame_equal(
        got.reset_index(drop=True), expected.reset_index(drop=True), rtol=1e-12
    )


def by_id(frame):
    return frame.sort_values("id", kind="stable")


PAIRS = list(itertools.product(STEPS, STEPS))
DRAWN = np.random.default_rng(0).permutation(len(PAIRS))[:120]


@pytest.mark.parametrize(("seed", "before", "after"), [(k, *PAIRS[k]) for k in DRAWN])
def test_between_any_two_steps(seed, before, after, tmp_path):
    rng = np.random.default_rng(seed)
    first = rng.choice(["nothing", "filter", "parquet"])
    average, use = rng.choice(AVERAGES), rng.choice(USES)

    def query(frame):
        frame = STEPS[before](STEPS[first](frame, tmp_path), tmp_path)
        return STEPS[after](use(frame, average(frame)), tmp_path)

    expected = query(table(seed))
    got = query(dd.from_pandas(table(seed), npartitions=4))
    same(by_id(got.compute()), by_id(expected))
    columns = ["id", expected.columns[-1]]
    same(by_id(got[columns].compute()), by_id(expected[columns]))
    assert len(got) == len(expected)


@pytest.mark.parametrize("before", STEPS)
@pytest.mark.parametrize("use", USES[:2])
def test_a_choice_of_rows(before, use, tmp_path):
    def query(frame):
        frame = STEPS[before](frame, tmp_path)
        return use(frame, fe.sma(frame.x, 2))

    expected, got = query(table(0)), query(dd.from_pandas(table(0), npartitions=4))
    parts = [got.partitions[k].compute() for k in range(got.npartitions)]
    same(pd.concat(parts), expected)
    same(got.partitions[1:3].compute(), pd.concat(parts[1:3]))
    same(got.head(15, npartitions=-1), expected.head(15))
    same(got.head(2), parts[0].head(2))
    same(got.tail(2), parts[-1].tail(2))


def test_a_mask_after_a_filter():
    frame = dd.from_dict({"x": [1, 99, 2, 99, 3, 4]}, npartitions=2)
    frame = frame[frame.x < 50]
    assert frame[frame.x > fe.sma(frame.x, 2)].x.compute().tolist() == [2, 3, 4]


def test_one_partition_of_many_files(tmp_path):
    frame = parquet(dd.from_dict(dict.fromkeys("uvw", range(8)), npartitions=4), tmp_path)
    frame["m"] = fe.sma(frame.v, 2)
    assert frame.partitions[1].m.compute().tolist() == [1.5, 2.5]
    assert frame.partitions[1].compute().m.tolist() == [1.5, 2.5]


def test_unused_columns_are_not_read(tmp_path):
    frame = parquet(dd.from_pandas(table(0), npartitions=4), tmp_path)
    frame = frame[frame.key > 0]
    query = frame.assign(mean=fe.sma(frame.x, 2))[["y", "mean"]].optimize(fuse=False)
    sources = [node for node in query.expr.walk() if not node.dependencies()]
    assert {name for source in sources for name in source.columns} == {"key", "x", "y"}


def test_other_queries_are_optimised_as_ever(tmp_path):
    frame = parquet(dd.from_pandas(table(0), npartitions=4), tmp_path)
    fe.sma(frame.x, 2).compute()
    assert frame.x.optimize().npartitions < frame.npartitions
