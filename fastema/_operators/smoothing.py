"""The five ways to give an EMA's smoothing. Plain Python, and callable from kernels."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

from fastema._describe.parameters import ANY_SWEEP, OrDuration, Real
from fastema._jit.compile import inline

NAMES = ("span", "alpha", "decay", "com", "halflife")


def _smoothing(valid: Callable[[float], bool], expected: str, fraction: str = "") -> Real:
    return Real(valid, f"a number {expected}", fraction, sweeps=ANY_SWEEP, optional=True)


Span = Annotated[float | None, _smoothing(lambda v: v >= 1, "of at least 1", fraction="alpha")]
Alpha = Annotated[float | None, _smoothing(lambda v: 0 < v <= 1, "above 0 and at most 1")]
DecayRate = Annotated[float | None, _smoothing(lambda v: 0 <= v < 1, "of at least 0 and below 1")]
Com = Annotated[float | None, _smoothing(lambda v: v >= 0, "of at least 0")]
Halflife = Annotated[float | None, _smoothing(lambda v: v > 0, "above 0"), OrDuration]


class Rates(NamedTuple):
    alpha: float
    decay: float
    window: float  # the values that `init="sma"` averages: the span, else 1 / alpha


@inline
def rates(
    span: float | None,
    alpha: float | None,
    decay: float | None,
    com: float | None,
    halflife: float | None,
) -> Rates:
    """From the one that is given. Neither rate comes from the other if that loses digits."""
    if span is not None:
        return Rates(2 / (span + 1), (span - 1) / (span + 1), float(span))
    share = rest = math.nan
    if alpha is not None:
        share, rest = alpha, 1 - alpha
    if decay is not None:
        share, rest = 1 - decay, decay
    if com is not None:
        share, rest = 1 / (1 + com), com / (1 + com)
    if halflife is not None:
        share, rest = -math.expm1(-math.log(2.0) / halflife), 0.5 ** (1 / halflife)
    return Rates(share, rest, 1 / share)
