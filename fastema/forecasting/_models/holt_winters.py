"""Holt's linear trend and the Holt-Winters season, in error-correction form."""

from fastema._algorithms.decay import flushed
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
from fastema.forecasting._models.stability import highest_beta, highest_gamma

_LEAST_PHI, _MOST_PHI = 0.8, 0.995


@inline
def _parameters(
    p: Settings, start: Start, given: tuple[float, ...], point: Parameters
) -> Parameters:
    """Fitted parameters stay where they are safe on later rows. Given ones are left as they are."""
    given_alpha, given_beta, given_gamma, given_phi = given
    phi = given_or(given_phi, _MOST_PHI * (1.0 - point[3]) + _LEAST_PHI * point[3])

    # Alpha and gamma together correct no more than the whole error. No memory is much longer than
    # the series: at an alpha or a beta of 0, no later row could mend the start's level or trend.
    room = 1.0 - given_gamma if given_gamma == given_gamma else 1.0
    alpha = given_or(given_alpha, rate_at(point[0], min(1 / start.present, room), room))

    # A trend changes no faster than its level. For stability beta gives way, or else gamma does.
    most_beta, most_gamma = alpha, 1.0 - alpha
    if given_beta > 0 and given_gamma != given_gamma:
        most_gamma = highest_gamma(p.season, alpha, given_beta, phi)
    gamma = given_or(given_gamma, rate_at(point[2], 0.0, most_gamma))
    if given_gamma != 0:
        most_beta = highest_beta(p.season, alpha, gamma, phi)
    least_beta = most_beta / (1.0 + start.present * most_beta)

    # Beta's range already shrinks with alpha, so its curve is gentler than that of `rate_at`.
    share = point[1] * (0.1 + 0.9 * point[1])
    beta = given_or(given_beta, least_beta * (1.0 - share) + most_beta * share)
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
