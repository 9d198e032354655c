"""Seeded series, and the ways to lay them out."""

import numpy as np
from hypothesis import strategies as st

nan, inf = np.nan, np.inf


def prices(*shape, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x = 100 + rng.standard_normal(shape).cumsum(axis=0) / 10
    x[rng.random(shape) < missing] = nan
    return x


def hostile(n, seed=0, infinities=True):
    """Noise, with spikes, gaps, zeros and flat runs planted at random."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(n)
    plants = [1e34, -3e17, 1e-30, nan, nan, 0.0, 0.1] + [inf, -inf] * infinities
    for start in rng.integers(0, max(n, 1), min(n // 20 + 1, 60)):
        x[start : start + rng.choice([1, 1, 3, 40, n // 100 + 1])] = rng.choice(plants)
    return x


def layouts(x):
    """Ways to hold a series, each reaching another path, with the index that gets it back."""
    yield x, np.s_[:]
    yield np.repeat(x, 2)[::2], np.s_[:]
    yield x[::-1].copy()[::-1], np.s_[:]
    for columns, order in (3, "C"), (11, "C"), (2, "F"):
        matrix = np.asarray(prices(len(x), columns, seed=1), order=order)
        matrix[:, -2] = x
        yield matrix, np.s_[:, -2]


values = st.one_of(
    st.floats(-1e3, 1e3),
    st.floats(-1e280, 1e280),
    st.sampled_from([nan, nan, 0.0, 0.1, inf, -inf]),
)
runs = st.lists(st.tuples(values, st.sampled_from([1, 1, 1, 2, 9, 30])), max_size=20)
series = runs.map(lambda runs: np.array([v for v, count in runs for _ in range(count)], float))
