"""The operators as their formulas read, in 60-digit decimal arithmetic, with their error bounds.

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


def members(i, window, times, center, closed):
    """Whether row j is in row i's window. Rows are like times 0, 1, 2, ..., but for the centre."""
    if times is None:
        ahead = (window - 1) // 2 if center else 0
        low, high, offset = ahead - window, ahead, lambda j: j - i
    else:
        low, high = (-window / 2, window / 2) if center else (-window, 0)

        def offset(j):
            return times[j] - times[i]

    def has(j):
        after = low < offset(j) or (low == offset(j) and closed in ("left", "both"))
        before = offset(j) < high or (offset(j) == high and closed in ("right", "both"))
        return after and before and (center or j <= i)

    return has


def vwma(x, volume, window, *, times=None, min_periods=None, center=False, closed="right"):
    """`times` are ascending numbers."""
    x, volume, results = exact(x), exact(volume), []
    least = (window if times is None else 1) if min_periods is None else min_periods
    for i in range(len(x)):
        near = range(len(x)) if times else range(max(i - window, 0), min(i + window, len(x)))
        rows = filter(members(i, window, times, center, closed), near)
        pairs = [(volume[j], x[j]) for j in rows if volume[j] is not None]
        with decimal.localcontext(EXACT):
            results.append(mean(pairs, least, len(pairs)))
    return finish(results)


def sma(x, window, *, times=None, closed="right", **options):
    if times is None and closed == "right":
        return wma(x, weights=[1] * window, **options)
    return vwma(x, [1] * len(x), window, times=times, closed=closed, **options)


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


def ema(
    x, span=None, *, adjust=None, init=None, ignore_na=False, min_periods=1, times=None, **smoothing
):
    if times is not None:
        return _ema_timed(x, smoothing["halflife"], times, adjust is not False, min_periods)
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


def _ema_timed(x, halflife, times, adjust, min_periods):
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


# The chart family. A *track* is a list of (value, size) or None, where the size is the same formula
# on magnitudes, which rounding errors are in proportion to.


def _chart(formula, skips_gaps=False):
    def oracle(x, window, **options):
        with decimal.localcontext(EXACT):
            track = [None if v is None else (v, abs(v)) for v in exact(x)]
            results = formula([*filter(None, track)] if skips_gaps else track, window, **options)
        if skips_gaps:
            seen = np.cumsum([pair is not None for pair in track])
            results = [results[count - 1] if count else None for count in seen]
        factor = Decimal("1e-12") * max(window, 10)
        return finish(UNDEFINED if r is None else (r[0], r[1] * factor) for r in results)

    return oracle


def mix(*terms):
    """Σ weight × pair, or None if any is."""
    if any(pair is None for _, pair in terms):
        return None
    return sum(w * pair[0] for w, pair in terms), sum(abs(w) * pair[1] for w, pair in terms)


def _filtered(track, weights):
    n, total = len(weights), sum(weights)
    windows = (track[i + 1 - n : i + 1] if i + 1 >= n else [None] * n for i in range(len(track)))
    return [mix(*zip((Decimal(w) / total for w in weights), rows, strict=True)) for rows in windows]


def seeded(track, n, alpha=None):
    """The EMA from the mean of the first n values, of a track that lacks only its first ones."""
    alpha, results = alpha or 2 / Decimal(n + 1), []
    for pair, seed in zip(track, _filtered(track, [1] * n), strict=True):
        last = results[-1] if results else None
        results.append(seed if last is None else mix((1 - alpha, last), (alpha, pair)))
    return results


def _cascade(track, n, *gains):
    stages = [track]
    for _ in gains:
        stages.append(seeded(stages[-1], n))
    return [mix(*zip(gains, row, strict=True)) for row in zip(*stages[1:], strict=True)]


def _t3(track, n, vfactor=0.7):
    v = Decimal(vfactor)
    return _cascade(
        track, n, 0, 0, (1 + v) ** 3, -3 * v * (1 + v) ** 2, 3 * v**2 * (1 + v), -(v**3)
    )


def _zlema(track, n):
    earlier = [None] * ((n - 1) // 2) + track
    return seeded([mix((2, a), (-1, b)) for a, b in zip(track, earlier, strict=False)], n)


def _hma(track, n):
    fast, slow = _filtered(track, range(1, max(n // 2, 1) + 1)), _filtered(track, range(1, n + 1))
    ahead = [mix((2, a), (-1, b)) for a, b in zip(fast, slow, strict=True)]
    return _filtered(ahead, range(1, math.isqrt(n) + 1))


def _alma(track, n, sigma=6, offset=0.85, floor=True):
    peak = math.floor(offset * (n - 1)) if floor else Decimal(offset * (n - 1))
    distances = [(k - peak) * Decimal(sigma) / n for k in range(n)]
    return _filtered(track, [(-(d**2) / 2).exp() for d in distances])


def _kama(track, n, fast=2, slow=30):
    if n == 1:
        return track
    x, results = [value for value, _ in track], [None] * min(n, len(track))
    fast, slow = 2 / Decimal(fast + 1), 2 / Decimal(slow + 1)
    for t in range(n, len(x)):
        path = sum(abs(x[k] - x[k - 1]) for k in range(t - n + 1, t + 1))
        alpha = ((abs(x[t] - x[t - n]) / path if path else 1) * (fast - slow) + slow) ** 2
        results.append(mix((1 - alpha, results[-1] or track[t - 1]), (alpha, track[t])))
    return results


rma = _chart(lambda track, n: seeded(track, n, 1 / Decimal(n)), skips_gaps=True)
dema = _chart(lambda track, n: _cascade(track, n, 2, -1), skips_gaps=True)
tema = _chart(lambda track, n: _cascade(track, n, 3, -3, 1), skips_gaps=True)
t3 = _chart(_t3, skips_gaps=True)
zlema = _chart(_zlema, skips_gaps=True)
kama = _chart(_kama, skips_gaps=True)
trima = _chart(lambda track, n: _filtered(track, [min(k + 1, n - k) for k in range(n)]))
hma = _chart(_hma)
alma = _chart(_alma)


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
