"""Long series under `expanding` take two passes. A stream takes the same rows in turn."""

import dask.array as da
import numpy as np
import pytest
from samples import inf, nan, prices

import fastema as fe

METHODS = ["mean", "sum", "count", "min", "max", "std"]
ROWS = 600_011


def in_turn(x, **options):
    stream = fe.stream.expanding(**options).agg(METHODS)
    return np.concatenate([stream.update(part) for part in np.array_split(x, 100)])


def planted(*plants, shape=(ROWS,), missing=0.0):
    x = 1e6 + prices(*shape, missing=missing)
    for rows, value in plants:
        x[rows] = value
    return x


@pytest.mark.parametrize(
    "make",
    [
        planted,
        lambda: planted(missing=0.5).astype("f4"),
        lambda: planted((np.s_[:200_000], nan), (np.s_[300_000:450_000], nan)),
        lambda: planted((100_000, inf), (400_000, -inf)),
        lambda: planted((np.s_[:250_000, 1], nan), shape=(ROWS, 3), missing=0.01),
    ],
)
@pytest.mark.parametrize("options", [{}, {"min_periods": 70_000, "lag": 3}], ids=str)
def test_two_passes_agree_with_one(make, options):
    x = make()
    expected, tolerance = in_turn(x, **options), 1e-6 if x.itemsize == 4 else 1e-10
    np.testing.assert_allclose(fe.expanding(x, **options).agg(METHODS), expected, tolerance)
    for k, method in enumerate(METHODS):
        got = getattr(fe.expanding(x, **options), method)()
        np.testing.assert_allclose(got, expected[..., k], tolerance)


def test_they_go_on_from_a_carry():
    x = planted(shape=(2 * ROWS,), missing=0.1)
    got = fe.expanding(da.from_array(x, ROWS)).agg(METHODS).compute()
    np.testing.assert_allclose(got, in_turn(x), 1e-10)


def test_what_is_exact_stays_so_over_the_cuts():
    x = prices(ROWS, missing=0.9)
    x[0] = 1.0
    means, missing = fe.expanding(x).mean(), np.flatnonzero(x != x)
    assert (means[missing] == means[missing - 1]).all()
    flat = fe.expanding(0 * x + 0.1)
    assert (flat.mean() == 0.1).all()
    assert (flat.var(ddof=0) == 0).all()
