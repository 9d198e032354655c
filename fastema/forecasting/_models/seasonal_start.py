"""Start values for a level, a trend and a season, from a series' first two seasons.

A *phase* is a place in the season. The trend is the mean slope between the two values of a phase,
in which the season cancels, and each index is what that line leaves of its phase's values. So a
line with a season is found exactly. Without a season, each row is a season of its own.
"""

import math
from typing import NamedTuple

from fastema._jit.compile import inline
from fastema.forecasting._models.base import Series, count_present, value_at

# The rows of `Series.tables`: each phase's index, and if the start gave it none, the row that will.
INDICES, LEARNED_AT = range(2)
NEVER = -1

_MOST_STEPS = 50


class Settings(NamedTuple):
    season: int  # rows; 1 for none
    trend: bool
    multiplicative: bool


class Start(NamedTuple):
    """The state before `row`. The indices are in `Series.tables`, from that row's phase on."""

    row: int  # the first to forecast; `NEVER` if the series has no start
    level: float
    trend: float
    present: int  # values in the whole series


class _Phase(NamedTuple):
    """The one or two values that a phase has in the start."""

    middle: float  # their mean row, counted from the start's last
    mean: float  # NaN if it has none
    slope: float  # NaN unless it has two


@inline
def _next_present(series: Series, row: int, step: int, end: int) -> int:
    """The first of every `step`-th row that has a value, or else one from `end` on."""
    while row < end and math.isnan(series.values[row]):
        row += step
    return row


@inline
def _first_two(series: Series, row: int, season: int, end: int) -> tuple[int, int]:
    first = _next_present(series, row, season, end)
    return first, _next_present(series, first + season, season, end)


@inline
def _rows(series: Series, season: int) -> tuple[int, int]:
    """Two seasons from the first value; or more, until some phase has had two values."""
    rows = len(series.values)
    begin, repeat = _next_present(series, 0, 1, rows), rows
    for row in range(begin, begin + season):
        repeat = min(repeat, _first_two(series, row, season, repeat)[1])
    return begin, max(begin + 2 * season, repeat + 1)


@inline
def _phase(series: Series, row: int, season: int, end: int) -> _Phase:
    first, second = _first_two(series, row, season, end)
    earlier = value_at(series, first) if first < end else math.nan
    if second >= end:
        return _Phase(first - (end - 1.0), earlier, math.nan)
    rise = value_at(series, second) - earlier
    return _Phase((first + second) / 2 - (end - 1), earlier + rise / 2, rise / (second - first))


@inline
def _mean_line(p: Settings, series: Series, begin: int, end: int) -> tuple[float, float, int]:
    """The level and trend of the phases that have two values, and how many those are."""
    middles = means = slopes = 0.0
    pairs = 0
    for row in range(begin, begin + p.season):
        middle, mean, slope = _phase(series, row, p.season, end)
        if slope == slope:
            pairs += 1  # these are running means, as a sum could overflow
            middles, means = middles + (middle - middles) / pairs, means + (mean - means) / pairs
            slopes += (slope - slopes) / pairs
    trend = slopes if p.trend else 0.0
    return means - trend * middles, trend, pairs


@inline
def _level_of_ratios(
    p: Settings, series: Series, begin: int, end: int, trend: float, pairs: int
) -> float:
    """The level at which multiplicative indices average 1, as the trend has assumed.

    The reciprocal of their sum is concave in the level, so Newton's method rises to the root from
    a level at which one index alone makes up the sum.
    """
    level = -math.inf
    for row in range(begin, begin + p.season):
        middle, mean, slope = _phase(series, row, p.season, end)
        if slope == slope:
            level = max(level, mean / pairs - trend * middle)
    for _ in range(_MOST_STEPS):
        total = fall = 0.0
        for row in range(begin, begin + p.season):
            middle, mean, slope = _phase(series, row, p.season, end)
            if slope == slope:
                line = level + trend * middle
                total, fall = total + mean / line, fall + mean / line / line
        higher = level + (total / pairs - 1) * total / fall
        if not higher > level:
            break
        level = higher
    return level


@inline
def _is_usable(p: Settings, series: Series, end: int) -> bool:
    """Whether the start has no infinity, and under a multiplicative season all is positive."""
    faults = 0
    for row in range(end):
        faults += math.isinf(series.values[row])
    if p.multiplicative:
        for value in series.values:
            faults += value <= 0
    return faults == 0


@inline
def start_of(p: Settings, series: Series) -> Start:
    rows = len(series.values)
    begin, end = _rows(series, p.season) if p.season < rows else (0, rows + 1)
    if end > rows or not _is_usable(p, series, end):
        return Start(NEVER, math.nan, math.nan, 0)

    level, trend, pairs = _mean_line(p, series, begin, end)
    if p.multiplicative:
        level = _level_of_ratios(p, series, begin, end, trend, pairs)
    for row in range(begin, begin + p.season):
        middle, mean, _ = _phase(series, row, p.season, end)
        line, place, learned_at = level + trend * middle, (row - end) % p.season, NEVER
        index = mean / line if p.multiplicative else mean - line
        if not (index > 0 if p.multiplicative else index == index):  # neutral, until a value comes
            index = 1.0 if p.multiplicative else 0.0
            learned_at = _next_present(series, end + place, p.season, rows)
        series.tables[INDICES, place], series.tables[LEARNED_AT, place] = index, learned_at
    return Start(end, level, trend, count_present(series))
