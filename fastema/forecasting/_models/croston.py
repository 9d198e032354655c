"""Croston's method: the smoothed size of a demand, over the smoothed interval between demands."""

from typing import NamedTuple

from fastema._jit.compile import inline
from fastema._simd.vectors import like
from fastema.forecasting._models.base import (
    Errors,
    Model,
    Parameters,
    Series,
    end_of,
    rate_at,
    record,
    value_at,
)


class Settings(NamedTuple):
    """It has none."""


class Start(NamedTuple):
    """It needs none: the first demand sets the size and the interval."""


@inline
def _start(p: Settings, series: Series) -> Start:
    return Start()


@inline
def _parameters(
    p: Settings, start: Start, given: tuple[float, ...], point: Parameters
) -> Parameters:
    alpha = rate_at(point[0], 0.0, 1.0)
    return alpha, alpha, alpha, alpha  # it has no use for the others


@inline
def _smooth(p: Settings, start: Start, series: Series, parameters: Parameters) -> Errors:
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


CROSTON = Model(Settings, _start, _parameters, _smooth)
