"""The parameters under which Holt-Winters forgets its errors. Under others they swell for ever.

A trend that learns fast takes the season's slowest wave for a turn, and the indices then feed that
wave. The additive recurrence without damping is on the edge of stability where, for some angle t,

    alpha * cot(t / 2) + gamma * cot(season * t / 2) = 0
    alpha * beta = (2 - alpha - gamma) * (1 - cos t)

The first such t lies from pi / season to twice that. Damping only raises it, so a lower bound on it
gives a beta that is safe. For small errors, a multiplicative season behaves as an additive one.
"""

import math

from fastema._jit.compile import inline
from fastema._simd.vectors import Vector, at_least, like, sqrt, where

_MARGIN = 0.5  # of the beta at the edge, near which an error rings on for many seasons
_HALVINGS = 50


@inline
def _safe_beta(season: int, alpha: Vector, gamma: Vector, phi: Vector) -> Vector:
    """A beta up to which the recurrence is stable. It may be over 1, or NaN if any will do."""
    least_angle = math.pi / season
    # Both bounds err on the safe side: atan(r) >= r / (1 + 2 * r / pi), and the cosine's series.
    share = alpha / (alpha + gamma * (math.pi / 2 * math.tan(least_angle)))
    angle = least_angle * (1.0 + share)
    one_less_cosine = angle * angle * (0.5 - angle * angle / 24)
    damped = ((1.0 - phi) * (1.0 - phi) + 2.0 * phi * one_less_cosine) / (phi * (1.0 + phi))
    return _MARGIN * (2.0 - alpha - gamma) * damped / alpha


@inline
def highest_beta(season: int, alpha: Vector, gamma: Vector, phi: Vector) -> Vector:
    """The lesser of alpha and a safe beta, less the corner, at which a search would stick."""
    excess = at_least(alpha / _safe_beta(season, alpha, gamma, phi), 0.0)
    return alpha / sqrt(1.0 + excess * excess)


@inline
def highest_gamma(season: int, alpha: Vector, beta: float, phi: Vector) -> Vector:
    """A gamma of at most 1 - alpha, up to which the recurrence is stable. It always is at 0."""
    low, high = like(alpha, 0.0), 1.0 - alpha
    for halving in range(_HALVINGS):
        gamma = (low + high) / 2 if halving else high
        unsafe = _safe_beta(season, alpha, gamma, phi) < beta
        low, high = where(unsafe, low, gamma), where(unsafe, gamma, high)
    return low
