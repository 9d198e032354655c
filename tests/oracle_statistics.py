"""The moving statistics and the indicators as their formulas read, with their error bounds.

`statistic(family, method, x, ...)` is to them what the functions of `oracle` are to the averages.
"""

import decimal
import math
from decimal import Decimal

import numpy as np
import oracle
from oracle import EXACT, UNDEFINED, exact, finish

ANYTHING = (0.0, math.inf)


class Sample:
    """The rows of one result: `places` of all, and `points` (weight, x, y) of those present."""

    def __init__(self, row, places, points, least, tolerance=1e-10, floor=0):
        self.row, self.places, self.points, self.least = row, places, points, least
        self.tolerance, self.floor = Decimal(tolerance), floor
        self.enough = len(points) >= max(least, 1)


def _windows(rows, window, min_periods=None, center=False, closed="right", times=None):
    least = (window if times is None else 1) if min_periods is None else min_periods
    for i in range(len(rows)):
        near = range(len(rows)) if times else range(max(i - window, 0), min(i + window, len(rows)))
        places = [*filter(oracle.members(i, window, times, center, closed), near)]
        points = [(1, *rows[j]) for j in places if rows[j]]
        yield Sample(i, places, points, least, 1e-10 * max(1, len(places) / 1000) ** 2)


def _all_so_far(rows, min_periods=1):
    return _windows(rows, len(rows) + 1, min_periods)


def _weighted(rows, adjust=True, ignore_na=False, min_periods=1, times=None, sums=False, **given):
    """With `sums`, weights only decay, and do so on missing rows too."""
    alpha, decay, _ = oracle.rates(**given) if times is None else (1, None, None)
    points, pending, last = [], Decimal(1), None
    for i, row in enumerate(rows):
        if times is not None and i:
            pending *= Decimal(2) ** (
                -Decimal(times[i] - times[i - 1]) / Decimal(given["halflife"])
            )
        elif times is None and (row or not ignore_na):
            pending *= decay
        if row or sums:
            points = [(w * pending, *values) for w, *values in points]
            if row and (adjust or sums or last is None):
                points.append((1, *row))
            elif row:
                new = alpha if times is None else 1 - pending
                total = pending + new
                points = [(w / total, *values) for w, *values in points] + [(new / total, *row)]
            pending, last = Decimal(1), i if row else last
        tolerance = max(1e-10, 1e-13 / float(alpha))
        yield Sample(i, None, points, max(min_periods or 1, 1), tolerance, floor=Decimal("1e-149"))


def _from_mean(points, k):
    """The function from a value to its deviation, which is exactly 0 on flat data."""
    pivot = points[-1][k]
    offset = sum(p[0] * (p[k] - pivot) for p in points) / sum(p[0] for p in points)
    return lambda value: (value - pivot) - offset


class Moments:
    """Of a sample's two inputs, or its one. `defined` says whether it has any."""

    def __init__(self, sample, ddof):
        points = [p for p in sample.points if p[0]]
        self.defined = sample.enough and all(v.is_finite() for p in points for v in p[1:])
        if not self.defined:
            return
        self.deviation, of_y = _from_mean(points, 1), _from_mean(points, -1)
        xs, ys = [self.deviation(p[1]) for p in points], [of_y(p[-1]) for p in points]
        total = sum(p[0] for p in points)
        self.xx, self.yy, self.xy = (
            sum(p[0] * u * v for p, u, v in zip(points, a, b, strict=True)) / total
            for a, b in ((xs, xs), (ys, ys), (xs, ys))
        )
        self.freedom = 1 - Decimal(ddof) / len(points)
        if sample.floor and ddof:
            before = np.cumsum([0, *(p[0] for p in points)])
            self.freedom = (
                2 * sum(p[0] * b for p, b in zip(points, before, strict=False)) / total**2
            )

        # The promises end at spreads of 1e±150, and at weights of 1e-150.
        spreads = [max(map(abs, deviations)) for deviations in (xs, ys)]
        self.in_range = all(spread < 1e150 for spread in spreads)
        self.x_slack, self.y_slack = (
            sample.floor * s**2 + Decimal("1e-300") * (s > 0) for s in spreads
        )


def _dispersion(sample, method, subject, ddof):
    m = Moments(sample, ddof)
    if not m.defined or m.freedom <= 0 or (method == "zscore" and subject is None):
        return UNDEFINED
    variance = m.xx / m.freedom
    error = variance * sample.tolerance + m.x_slack / max(m.freedom, sample.floor)
    if not m.in_range or (method == "zscore" and error > variance / 1000):
        return ANYTHING
    if method == "var":
        return variance, error
    if method == "std":
        return variance.sqrt(), (variance + error).sqrt() - variance.sqrt()
    score = m.deviation(subject) / variance.sqrt()
    if not variance:
        return score, 0
    return score, (abs(score) + 1) * error / variance


def _association(sample, method, ddof):
    m = Moments(sample, ddof if method == "cov" else 0)
    if not m.defined or m.freedom <= 0:
        return UNDEFINED
    if not m.in_range or m.x_slack > m.xx * sample.tolerance or m.y_slack > m.yy * sample.tolerance:
        return ANYTHING
    divisor = {"cov": m.freedom, "corr": (m.xx * m.yy).sqrt(), "beta": m.yy}[method]
    if not divisor:
        return UNDEFINED
    return m.xy / divisor, 4 * sample.tolerance * (m.xx * m.yy).sqrt() / divisor


def _sum(sample):
    if len(sample.points) < sample.least:
        return UNDEFINED
    terms = [w * v for w, v in sample.points if w]
    sizes = [abs(term) for term in terms if term.is_finite()] or [0]
    if sample.floor:
        largest = max(abs(v) for _, v in [(0, 0), *sample.points] if Decimal(v).is_finite())
        return sum(terms), sum(sizes) * sample.tolerance / 100 + largest * Decimal("1e-300")
    return sum(terms), len(terms) * max(sizes) * Decimal("1e-12")


def _quantile(values, q):
    place = q * (len(values) - 1)
    low, high = sorted(values)[math.floor(place)], sorted(values)[math.ceil(place)]
    fraction = Decimal(place % 1)
    if low == high:
        return low, 0
    return low * (1 - fraction) + high * fraction, max(abs(low), abs(high)) * Decimal("5e-16")


def _of_values(sample, method, rows, q=0.5, pct=False):
    values = [v for _, v in sample.points]
    if method == "count":
        return (len(values), 0) if len(sample.places) >= sample.least else UNDEFINED
    if not sample.enough:
        return UNDEFINED
    if method in ("median", "quantile"):
        return _quantile(values, q)
    if method == "rank":
        if not (last := rows[sample.places[-1]]):
            return UNDEFINED
        rank = sum(v < last[0] for v in values) + (values.count(last[0]) + 1) / 2
        return rank / len(values) if pct else rank, 0
    best = (min if method.endswith("min") else max)(values)
    if method in ("min", "max"):
        return best, 0
    return sample.row - max(j for j in sample.places if rows[j] == (best,)), 0


def statistic(family, method, *inputs, lag=0, ddof=1, bias=False, q=0.5, pct=False, **options):
    """`lag` says only which row a z-score judges. `times` are ascending numbers."""
    if method == "mean" and family == "expanding":
        return oracle.sma(*inputs, len(inputs[0]) + 1, min_periods=options.get("min_periods", 1))
    if method == "mean":
        return (oracle.sma if family == "rolling" else oracle.ema)(*inputs, **options)
    columns = [*map(exact, inputs)]
    rows = [None if None in row else row for row in zip(*columns, strict=True)]
    options |= {"sums": True} if (family, method) == ("ewm", "sum") else {}
    ddof = int(not bias) if family == "ewm" else ddof

    def result(sample):
        if method in ("var", "std", "zscore"):
            subject = columns[0][sample.row + lag] if 0 <= sample.row + lag < len(rows) else None
            return _dispersion(sample, method, subject, ddof)
        if method in ("cov", "corr", "beta"):
            return _association(sample, method, ddof)
        return _sum(sample) if method == "sum" else _of_values(sample, method, rows, q, pct)

    samples = {"rolling": _windows, "expanding": _all_so_far, "ewm": _weighted}[family]
    with decimal.localcontext(EXACT):
        return finish(map(result, samples(rows, **options)))


# The indicators. Each returns a list with a pair for each output.


def _held(pair, present):
    """Give missing rows the last result, of a pair that was computed without them."""
    seen = np.cumsum(present)
    return tuple(np.r_[start, part][seen] for start, part in zip(UNDEFINED, pair, strict=True))


@np.errstate(all="ignore")
def rsi(x, window):
    moves = np.diff(x[x == x], prepend=np.nan)
    (gain, _), (loss, _) = (oracle.rma(np.maximum(sign * moves, 0), window) for sign in (1, -1))
    values = np.where(gain + loss == 0, 50, 100 * (gain / (gain + loss)))
    faded = (gain + loss < 1e-290) & (np.nancumsum(abs(moves)) > 0) & (window > 1)
    return [_held((values, np.where(faded, np.inf, 1e-9 * max(window, 10))), x == x)]


def atr(x, high, low, window):
    whole = (x == x) & (high == high) & (low == low)
    before, high, low = np.r_[np.nan, x[whole]][:-1], high[whole], low[whole]
    ranges = np.maximum.reduce([high - low, abs(high - before), abs(low - before)])
    return [_held(oracle.rma(ranges, window), whole)]


def macd(x, fast=12, slow=26, signal=9):
    fast, slow = sorted([fast, slow])
    with decimal.localcontext(EXACT):
        track = [(v, abs(v)) for v in exact(x[x == x])]
        late = [None if k < slow - fast else pair for k, pair in enumerate(track)]
        pairs = zip(oracle.seeded(late, fast), oracle.seeded(track, slow), strict=True)
        line = [oracle.mix((1, a), (-1, b)) for a, b in pairs]
        smooth = oracle.seeded(line, signal)
        gains = (1, 0), (0, 1), (1, -1)
        tracks = [
            [oracle.mix((a, u), (b, v)) for u, v in zip(line, smooth, strict=True)]
            for a, b in gains
        ]
    factor = Decimal("1e-12") * max(slow, signal, 10)
    return [
        _held(finish(UNDEFINED if r is None else (r[0], r[1] * factor) for r in track), x == x)
        for track in tracks
    ]


def bbands(x, window, k=2):
    (mean, mean_error) = oracle.sma(x, window)
    std, error = statistic("rolling", "std", x, window=window, ddof=0)
    error = np.where(
        np.isinf(error),
        error,
        mean_error + k * np.where(error < np.inf, error, 0) + 1e-15 * k * std,
    )
    return [(mean + k * std, error), (mean, mean_error), (mean - k * std, error)]


@np.errstate(all="ignore")
def stoch(x, high, low, window, smooth=3, signal=3):
    highest, _ = statistic("rolling", "max", high, window=window)
    lowest, _ = statistic("rolling", "min", low, window=window)
    place = np.where(highest == lowest, 0 * x, 100 * ((x - lowest) / (highest - lowest)))
    k, k_error = oracle.sma(place, smooth)
    d, d_error = oracle.sma(k, signal)
    d_error += [max(k_error[max(i + 1 - signal, 0) : i + 1]) for i in range(len(x))]
    return [(np.where(d == d, k, np.nan), k_error), (d, d_error)]
