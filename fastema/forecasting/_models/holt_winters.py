"""Holt's linear trend and the Holt-Winters season, in error-correction form."""

from fastema._jit.compile import inline
from fastema._jit.primitives import rarely
from fastema._simd.vectors import like
from fastema._simd.views import pull, push
from fastema.forecasting._models.base import (
    FLUSH_EVERY,
    Errors,
    Model,
    Parameters,
    Series,
    end_of,
    flushed,
    given_or,
    rate_at,
    record,
    value_at,
)
from fastema.forecasting._models.seasonal_start import (
    INDICES,
    LEARNED_AT,
    NEVER,
    Settings,
    Start,
    start_of,
)

_LEAST_PHI, _MOST_PHI = 0.8, 0.995


@inline
def _parameters(start: Start, given: tuple[float, ...], point: Parameters) -> Parameters:
    """The usual region, alpha + gamma <= 1: together they correct no more than the whole error."""
    room = 1.0 - given[2] if given[2] == given[2] else 1.0
    alpha = given_or(given[0], rate_at(point[0], 0.0, room))
    beta = given_or(given[1], rate_at(point[1], 0.0, 1.0))
    gamma = given_or(given[2], rate_at(point[2], 0.0, 1.0 - alpha))
    phi = given_or(given[3], _MOST_PHI * (1.0 - point[3]) + _LEAST_PHI * point[3])
    return alpha, beta, gamma, phi


@inline
def _smooth(p: Settings, start: Start, series: Series, parameters: Parameters) -> Errors:
    alpha, beta, gamma, phi = parameters
    level, trend, squares = like(alpha, start.level), like(alpha, start.trend), like(alpha, 0.0)
    if start.row == NEVER:
        return squares, 0
    for phase in range(p.season):
        push(series.ring, phase, (like(alpha, series.tables[INDICES, phase]),))
    phase = scored = 0
    for row in range(start.row, end_of(series)):
        if rarely(row % FLUSH_EVERY == 0):
            level, trend = flushed(level), flushed(trend)
        (index,), value = pull(series.ring, phase, (alpha,)), value_at(series, row)
        level, trend = level + phi * trend, phi * trend
        record(series, row, level * index if p.multiplicative else level + index)
        if value == value:
            error = value - level * index if p.multiplicative else (value - index) - level
            squares, scored = squares + error * error, scored + 1
            of_level, of_index = error, error
            if p.multiplicative:
                of_level, of_index = error * (1.0 / index), error / level
            if rarely(row == series.tables[LEARNED_AT, phase]):
                push(series.ring, phase, (index + of_index,))
            else:
                level, trend = level + alpha * of_level, trend + alpha * beta * of_level
                if p.season > 1:
                    push(series.ring, phase, (index + gamma * of_index,))
        phase = phase + 1 if phase + 1 < p.season else 0
    return squares, scored


HOLT_WINTERS = Model(Settings, start_of, _parameters, _smooth)
