"""The weighted moving average: under linear weights, or under any."""

from collections.abc import Callable
from typing import Annotated

from fastema._algorithms import convolution, fourier
from fastema._algorithms.convolution import Taps, taps_of
from fastema._algorithms.spans import reach
from fastema._data.arrays import Array
from fastema._describe.definitions import operator
from fastema._describe.parameters import MinPeriods, Numbers, Switch, Whole
from fastema._describe.stages import Signal, stage
from fastema._engine.line import alone
from fastema._jit.compile import inline
from fastema._operators.sliding import RIGHT, complete, window_of
from fastema._operators.windows import linear_mean, mean_over_rows


def _by_fft(p: Taps, rows: int) -> Callable[[Array, Array], None] | None:
    if not fourier.pays(p, rows):
        return None
    back = len(p.weights) - 1
    trailing = p._replace(window=p.window._replace(back=back, ahead=0))
    direct, mean = alone(convolve, trailing, back), alone(mean_over_rows, complete(back + 1), back)
    return lambda x, out: fourier.convolve(p, x, out, direct, mean)


convolve = stage(
    "convolution",
    reach=inline(lambda p: reach(p.window)),
    cost=lambda p: len(p.weights) // 8 + 1,
    instead=_by_fft,
)(convolution.convolve)

_LINEAR = Whole(
    sweeps=(range,),
    ambiguous="a list or an array, which could mean weights: write weights=[...] for those, or "
    "{name}=range(...) to sweep over windows",
    optional=True,
)


@operator(one_of=("window", "weights"))
def wma(
    x: Signal,
    window: Annotated[int | None, _LINEAR],
    weights: Annotated[Array | None, Numbers(optional=True)],
    min_periods: MinPeriods,
    center: Switch,
) -> Signal:
    if weights is not None:
        return convolve(taps_of(weights, window_of(len(weights), min_periods, center, RIGHT)), x)
    if window is not None:
        return linear_mean(window_of(window, min_periods, center, RIGHT), x)
    raise TypeError("give one of window and weights")
