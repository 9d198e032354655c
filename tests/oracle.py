"""The averages as their formulas read, in 60-digit decimal arithmetic, with their error bounds.

Each function takes one series and returns the results and the most that each may be off by.
Nothing here is shared with the package.
"""

import decimal
import math
from decimal import Decimal

import numpy as np

EXACT = decimal.Context(prec=60, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
UNDEFINED = (math.nan, 0.0)


def exact(series):
    return [None if v is None or v != v else Decimal(float(v)) for v in series]


def finish(pairs):
    pairs = np.array([(float(a), float(b)) for a, b in pairs]).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


def mean(pairs, least, window):
    """The weighted mean of (weight, value) pairs, over the values present."""
    pairs = [(w, v) for w, v in pairs if v is not None]
    divisor, size = sum(w for w, _ in pairs), sum(abs(w) for w, _ in pairs)
    if len(pairs) < max(least, 1) or abs(divisor) <= size * Decimal("1e-12"):
        return UNDEFINED
    largest = max((abs(v) for _, v in pairs if v.is_finite()), default=0)
    bound = 1e-12 * max(1, window / 1000) * float(largest) * float(size / abs(divisor))
    return sum(w * v for w, v in pairs if w) / divisor, math.inf if largest > 1e290 else bound


def wma(x, window=None, *, weights=None, min_periods=None, center=False, rows=None):
    weights = exact(range(1, window + 1) if weights is None else weights)
    window, x = len(weights), exact(x)
    least = window if min_periods is None else min_periods
    back = window // 2 if center else window - 1

    def at(i):
        inside = range(max(back - i, 0), min(window, len(x) + back - i))
        return mean([(weights[k], x[i - back + k]) for k in inside], least, window)

    with decimal.localcontext(EXACT):
        return finish(map(at, range(len(x)) if rows is None else rows))


def sma(x, window, **options):
    return wma(x, weights=[1] * window, **options)


def sma_timed(x, window, times, *, min_periods=1, center=False, closed="right"):
    """`times` are ascending numbers."""
    x, results = exact(x), []
    low, high = (-window / 2, window / 2) if center else (-window, 0)
    for i, now in enumerate(times):
        pairs = [
            (Decimal(1), x[j])
            for j, t in enumerate(times)
            if (low < t - now or (low == t - now and closed in ("left", "both")))
            and (t - now < high or (t - now == high and closed in ("right", "both")))
            and (center or j <= i)
        ]
        with decimal.localcontext(EXACT):
            results.append(mean(pairs, min_periods, len(pairs)))
    return finish(results)


def rates(span=None, alpha=None, decay=None, com=None, halflife=None):
    """Alpha, decay, and the number of values in an SMA start."""
    if span is not None:
        return 2 / (Decimal(span) + 1), (Decimal(span) - 1) / (Decimal(span) + 1), span
    if halflife is not None:
        decay = Decimal(2) ** (-1 / Decimal(halflife))
    elif com is not None:
        decay = Decimal(com) / (1 + Decimal(com))
    elif alpha is not None:
        return Decimal(alpha), 1 - Decimal(alpha), 1 / alpha
    return 1 - Decimal(decay), Decimal(decay), float(1 / (1 - Decimal(decay)))


def _ema(x, alpha, decay, adjust, init, seed, ignore_na, least):
    value, weight = (None, 0) if init is None else (Decimal(float(init)), 1)
    seen = []
    for v in x:
        if v is None:
            weight *= decay if len(seen) >= max(seed, 1) and not ignore_na else 1
        else:
            seen.append(v)
            if len(seen) <= seed:
                value, weight = sum(seen) / len(seen) if len(seen) == seed else None, 1
            else:
                old, new = weight * decay, 1 if adjust else alpha
                value = (old * value + new * v) / (old + new) if old else v
                weight = old + new if adjust else 1
        yield value if len(seen) >= max(least, seed, 1) else Decimal("nan")


def ema(x, span=None, *, adjust=None, init=None, ignore_na=False, min_periods=1, **smoothing):
    with decimal.localcontext(EXACT):
        alpha, decay, n = rates(span, **smoothing)
        adjust = init is None if adjust is None else adjust
        seed = int(init is None)
        if isinstance(init, str):
            seed, init = math.floor(n + 0.5), None
        x = exact(x)
        sizes = [None if v is None else abs(v) for v in x]
        values = _ema(x, alpha, decay, adjust, init, seed, ignore_na, min_periods)
        scales = _ema(sizes, alpha, decay, adjust, init and abs(init), seed, ignore_na, min_periods)
        factor = max(Decimal("1e-12"), Decimal("2e-13") / alpha)
        return finish((v, s * factor) for v, s in zip(values, scales, strict=True))


def ema_timed(x, halflife, times, *, adjust=True, min_periods=1):
    """`times` are ascending numbers."""
    results, value, scale, weight, last, count = [], 0, 0, 0, None, 0
    with decimal.localcontext(EXACT):
        for v, now in zip(exact(x), times, strict=True):
            if v is not None:
                passed = None if last is None else Decimal(now) - Decimal(last)
                q = 0 if last is None else Decimal(2) ** (-passed / Decimal(halflife))
                old, new = (q * weight, 1) if adjust else (q, 1 - q)
                value = (old * value + (new and new * v)) / (old + new)
                scale = (old * scale + (new and new * abs(v))) / (old + new)
                weight, last, count = old + new, now, count + 1
            results.append((value, float(scale) * 1e-12) if count >= min_periods else UNDEFINED)
    return finish(results)


def check(got, expected):
    """Assert that one series of results is within its bounds."""
    values, bounds = expected
    got = np.asarray(got)
    assert got.shape == values.shape
    with np.errstate(all="ignore"):
        if got.dtype == np.float32:
            bounds = bounds + np.abs(values) * 2.0**-24 + 1e-45
        close = np.isfinite(values) & (np.abs(got - values) <= bounds + 1e-300)
    exempt = np.isfinite(values) & np.isinf(bounds)
    good = close | exempt | (got == values) | (np.isnan(got) & np.isnan(values))
    row = good.argmin() if len(good) else 0
    assert good.all(), f"{(~good).sum()} rows, first {row}: {got[row]!r}, not {values[row]!r}"
