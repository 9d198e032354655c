import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastema.training import ExponentialMovingAverage, momentum_step


def test_textbook_figures():
    x, velocity = np.array(1.0), np.array(0.0)
    for expected in 0.8, 0.42:
        momentum_step(x, velocity, np.float64(0.1), lr=2, momentum=0.9)
        assert x == pytest.approx(expected, rel=1e-15)


def test_nesterov_looks_ahead():
    x, velocity = np.array([1.0]), np.array([2.0])
    momentum_step(x, velocity, np.array([4]), lr=0.25, momentum=0.5, nesterov=True)
    assert (velocity, x) == (2, -1)


def test_velocity_is_a_scaled_average_of_the_gradients():
    x, velocity, ema = np.zeros(3), np.zeros(3), ExponentialMovingAverage(0.9)
    ema.apply(np.zeros(3))
    for gradient in np.random.default_rng(0).normal(size=(20, 3)):
        momentum_step(x, velocity, gradient, lr=0.3)
        ema.apply(gradient)
    assert_allclose(velocity, 0.3 / (1 - 0.9) * ema.average(0))


def test_dicts_are_matched_by_name():
    x, velocity = {"a": np.zeros(1), "b": np.zeros(1)}, {"b": np.ones(1), "a": np.zeros(1)}
    momentum_step(x, velocity, {"b": np.array([8.0]), "a": np.array([2.0])}, lr=1, momentum=0.5)
    assert (x["a"], x["b"]) == (-2, -8.5)


@pytest.mark.parametrize("view", [np.s_[:-1], np.s_[1:], np.s_[-2::-1]])
def test_the_gradient_may_overlap_x(view):
    memory = np.arange(200_001.0)
    x, gradient = memory[1:], memory[view]
    expected = x - 0.5 * gradient
    momentum_step(x, np.zeros_like(x), gradient, lr=0.5)
    assert_array_equal(x, expected)


def test_gradients_may_be_the_other_variables():
    a, b = np.array([1.0]), np.array([10.0])
    momentum_step([a, b], [np.zeros(1), np.zeros(1)], [b, a], lr=1)
    assert (a, b) == (-9, 9)


def test_x_and_velocity_may_interleave():
    state = np.ones((5, 2))
    momentum_step(state[:, 0], state[:, 1], np.ones(5), lr=1, momentum=0.5)
    assert_array_equal(state, [[-0.5, 1.5]] * 5)


def test_a_tied_array_takes_one_step():
    x, velocity, gradient = np.zeros(2), np.zeros(2), np.ones(2)
    momentum_step([x, x], [velocity, velocity], [gradient, gradient], lr=1)
    assert_array_equal(x, -1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x, v, g: {"lr": -1}, ValueError, "lr"),
        (lambda x, v, g: {"momentum": 1}, ValueError, "momentum"),
        (lambda x, v, g: {"nesterov": "yes"}, TypeError, "nesterov"),
        (lambda x, v, g: {"gradient": g[:1]}, ValueError, "gradient .* 1 is missing"),
        (lambda x, v, g: {"gradient": [g[0], None]}, TypeError, r"gradient\[1\].*NoneType"),
        (lambda x, v, g: {"gradient": [g[0], g[1][:1]]}, ValueError, r"gradient\[1\] has shape"),
        (lambda x, v, g: {"x": [x[0], np.ones(2, int)]}, TypeError, r"x\[1\] must hold floats"),
        (lambda x, v, g: {"x": [x[0], np.frombuffer(bytes(16))]}, ValueError, "writable"),
        (lambda x, v, g: {"velocity": x}, ValueError, r"velocity\[.\] and x\[.\] share"),
        (lambda x, v, g: {"velocity": [v[0], v[0][::-1]]}, ValueError, "share memory"),
        (lambda x, v, g: {"x": [x[0], x[0]]}, ValueError, r"x\[0\] and x\[1\] share"),
        (lambda x, v, g: {"x": x[:1] * 2, "velocity": v[:1] * 2}, ValueError, "share memory"),
    ],
)
def test_bad_arguments_change_nothing(change, error, message):
    x, v, g = ([np.ones(2), np.ones(2)] for _ in range(3))
    with pytest.raises(error, match=message):
        momentum_step(**{"x": x, "velocity": v, "gradient": g, "lr": 0.1} | change(x, v, g))
    assert_array_equal([x, v, g], 1)
