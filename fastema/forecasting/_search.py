"""Finds the lowest point of many error curves at once, each of which may have several dips."""

from collections.abc import Callable

import numpy as np

from fastema._data.arrays import Array

_STEPS = 40  # of the first grid
_HALVINGS = 8  # of a step; a parabola then squares the precision
_CURVES = 2048  # searched together, which bounds the memory


def best_alphas(error: Callable[[Array, Array], Array], lowest: Array) -> Array:
    """For each curve, the alpha from `lowest` to 1 with the least `error(curves, alphas)`.

    The smallest alpha wins a tie. A curve that is NaN throughout gives NaN.
    """

    def alpha(curves: Array, at: Array) -> Array:
        # Even in log(alpha) in the middle and finer near 1. The curve is mirrored at both ends, so
        # that a minimum there is a dip like any other.
        return lowest[curves] ** ((1 + np.cos(at * (np.pi / _STEPS))) / 2)

    best = np.empty(len(lowest))
    for first in range(0, len(lowest), _CURVES):
        curves = np.arange(first, min(first + _CURVES, len(lowest)))
        places = _minima(lambda curves, at: error(curves, alpha(curves, at)), curves)
        best[curves] = np.where(np.isnan(places), np.nan, alpha(curves, places))  # 1 ** NaN is 1
    return best


def _minima(error: Callable[[Array, Array], Array], curves: Array) -> Array:
    """Where each curve is least, in steps. Every dip of the grid is followed to its bottom."""

    def sample(curves: Array, at: Array) -> Array:
        return error(curves.repeat(at.shape[1]), at.ravel()).reshape(at.shape)

    places = np.tile(np.arange(_STEPS + 1.0), (len(curves), 1))
    errors = sample(curves, places)
    unscored = np.isnan(errors).all(1)
    errors = np.fmin(errors, np.inf)
    dips = np.ones(errors.shape, bool)
    dips[:, 1:] = errors[:, 1:] < errors[:, :-1]
    dips[:, :-1] &= errors[:, :-1] <= errors[:, 1:]
    which, step = dips.nonzero()

    at, each = places[dips], np.arange(len(which))[:, None]
    around = errors[which[:, None], np.r_[1, : _STEPS + 1, _STEPS - 1][step[:, None] + range(3)]]
    for width in 0.5 ** np.arange(1, _HALVINGS + 1):
        five = np.empty((len(at), 5))
        five[:, ::2] = around
        five[:, 1::2] = sample(curves[which], at[:, None] + (-width, width))
        move = np.array([0, -1, 1])[np.fmin(five[:, [2, 1, 3]], np.inf).argmin(1)]
        at, around = at + move * width, five[each, move[:, None] + (1, 2, 3)]

    left, middle, right = around.T
    with np.errstate(all="ignore"):
        shift = np.nan_to_num((left - right) / (left - 2 * middle + right), posinf=0, neginf=0)
    vertex = at + shift * width / 2
    bottom = error(curves[which], vertex)
    places[dips], errors[dips] = np.where(bottom < middle, vertex, at), np.fmin(bottom, middle)
    return np.where(unscored, np.nan, places[np.arange(len(curves)), errors.argmin(1)])
