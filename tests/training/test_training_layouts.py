"""Both updates, on every dtype and layout, against float64 NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_allclose, assert_array_equal

import fastema as fe
from fastema.training import ExponentialMovingAverage, momentum_step


def scrambled(rng, shape, dtype):
    """Return random values with the axes in any order and direction, with gaps, and unaligned."""
    steps, order = rng.choice([1, 1, -1, 2], len(shape)), rng.permutation(len(shape))
    room = [shape[axis] * abs(steps[axis]) for axis in order]
    memory = np.zeros(np.prod(room, dtype=int) * np.dtype(dtype).itemsize + 1, np.uint8)
    whole = np.ndarray(room, dtype, memory, 1).transpose(np.argsort(order))
    array = whole[(*(slice(None, None, step) for step in steps), ...)]
    array[...] = rng.normal(size=shape)
    return array


def check_both_updates(x, velocity, gradient):
    wide = [[a.astype(float) for a in column] for column in (x, velocity, gradient)]
    ema = ExponentialMovingAverage(0.75)
    ema.apply(velocity)
    ema.apply(gradient)
    momentum_step(x, velocity, gradient, lr=0.25, momentum=0.75)
    for i, (x0, v0, g0) in enumerate(zip(*wide, strict=True)):
        expected, error = 0.75 * v0 + 0.25 * g0, 8 * max(np.finfo(x[i].dtype).eps, 2e-16)
        assert_allclose(ema.average(i), expected, rtol=0, atol=error)
        assert_allclose(velocity[i], expected, rtol=0, atol=error)
        assert_allclose(x[i], x0 - expected, rtol=0, atol=error)
        assert_array_equal(gradient[i], g0)
    return [*x, *velocity, *map(ema.average, range(len(x)))]


@given(
    st.lists(
        st.tuples(
            array_shapes(min_dims=0, max_dims=6, min_side=0, max_side=4),
            st.sampled_from(["f2", "f4", "f8", ">f8", np.longdouble]),
        ),
        min_size=1,
        max_size=4,
    ),
    st.integers(0, 1000),
)
def test_any_layout(items, seed):
    rng = np.random.default_rng(seed)
    check_both_updates(*([scrambled(rng, *item) for item in items] for _ in range(3)))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_large_and_small_arrays_give_the_same_bits_on_any_threads(dtype):
    before, results = fe.get_num_threads(), []
    try:
        for threads in 1, 3:
            fe.set_num_threads(threads)
            rng = np.random.default_rng(0)
            sizes = [300_001, 0, *range(1, 3000, 37), 1 << 16]
            columns = [[rng.normal(size=n).astype(dtype) for n in sizes] for _ in range(3)]
            for column in columns:
                column.append(scrambled(rng, (61, 53, 47), dtype))
            results.append(check_both_updates(*columns))
    finally:
        fe.set_num_threads(before)
    np.testing.assert_equal(*results)


def test_every_float16_is_read_and_rounded_as_numpy_does():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        for other in np.roll(every, 1), np.random.default_rng(0).permutation(every):
            velocity = every.copy()
            momentum_step(np.zeros_like(every), velocity, other, lr=1, momentum=0.5)
            expected = (0.5 * every.astype(np.float32) + other).astype(np.float16)
            assert_array_equal(velocity, expected)
