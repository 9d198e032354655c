"""Croston's method: the smoothed size of a demand, over the smoothed interval between demands."""

from typing import NamedTuple

from fastema._jit.compile import inline
from fastema._simd.vectors import like
from fastema.forecasting._models.base import (
    Errors,
    Model,
    Parameters,
    Series,
    alpha_alone,
    end_of,
    record,
    value_at,
)


class Settings(NamedTuple):
    """It has none."""


@inline
def _start(p: Settings, series: Series) -> tuple[float]:
    """Only the least alpha to fit, as the first demand sets the size and the interval."""
    return (0.0,)


@inline
def _smooth(p: Settings, start: tuple[float], series: Series, parameters: Parameters) -> Errors:
    alpha = parameters[0]
    size = interval = forecast = squares = like(alpha, 0.0)
    share = like(alpha, 1.0)
    count = waited = 0
    for row in range(end_of(series)):
        value = value_at(series, row)
        if count:
            record(series, row, forecast)
        if value != value:  # its forecast, a fraction of a demand, would pass for a whole one
            continue
        if count:
            squares += (value - forecast) * (value - forecast)
        count, waited = count + 1, waited + 1
        if value != 0:
            size += share * (value - size)
            interval += share * (waited - interval)
            forecast, share, waited = size / interval, alpha, 0
    return squares, max(count - 1, 0)


_parameters = alpha_alone  # pickled forecasts have this name for it

CROSTON = Model(Settings, _start, _parameters, _smooth)
