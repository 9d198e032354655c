"""The five ways to give an EMA's smoothing. Plain Python, and callable from kernels."""

import math

from fastema._kernels.jit import inline

SPAN, ALPHA, DECAY, COM, HALFLIFE = range(5)
NAMES = ("span", "alpha", "decay", "com", "halflife")
RANGES = (
    "a number of at least 1",
    "a number above 0 and at most 1",
    "a number of at least 0 and below 1",
    "a number of at least 0",
    "a number above 0",
)


@inline
def valid(kind: int, value: float) -> bool:
    in_range = (value >= 1, 0 < value <= 1, 0 <= value < 1, value >= 0, value > 0)
    return in_range[kind] and value < math.inf


@inline
def rates(kind: int, value: float) -> tuple[float, float]:
    """Return alpha and decay. Neither is found from the other where that would lose digits."""
    if kind == SPAN:
        return 2 / (value + 1), (value - 1) / (value + 1)
    if kind == ALPHA:
        return value, 1 - value
    if kind == DECAY:
        return 1 - value, value
    if kind == COM:
        return 1 / (1 + value), value / (1 + value)
    return -math.expm1(-math.log(2.0) / value), 0.5 ** (1 / value)


@inline
def seed_rows(kind: int, value: float) -> int:
    """How many values `init="sma"` averages: the span, else 1 / alpha, rounded half up."""
    rows = value if kind == SPAN else 1 / rates(kind, value)[0]
    return int(min(rows * (1 + 1e-13), 2.0**53) + 0.5)  # 1 / (1 - 0.6) must count as 2.5
