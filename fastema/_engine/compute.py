"""Runs one average over arranged rows, by whichever method suits it."""

import functools
from dataclasses import replace

import numpy as np

from fastema._engine import fourier, schedule
from fastema._engine.average import Array, Average
from fastema._engine.order import Order
from fastema._engine.times import Times
from fastema._kernels import convolution, exponential
from fastema._kernels.period import differencer


def gaps_in(times: Times, bounds: Array | None) -> Array:
    """The ticks from each row's predecessor in its group to it; zero for a group's first."""
    ticks, gaps = times.unsigned, np.empty(len(times.ticks) + 1)
    differencer(ticks.dtype)(ticks, gaps)
    gaps[0 if bounds is None else bounds] = 0
    return gaps[:-1]


def _rows_within(ticks: float, times: Times) -> int:
    """About the most rows in a duration, as a power of two so that plans can be used again."""
    step = len(times.ticks) // 1024 + 1
    sample = times.ticks[::step].astype(np.float64)
    with np.errstate(over="ignore"):
        behind = np.arange(len(sample)) - np.searchsorted(sample, sample - ticks)
    return 1 << (step * (max(int(behind.max()), 0) + 1)).bit_length()


@functools.lru_cache(256)
def _sized(average: Average, back: int, forgets: float) -> Average:
    """An average over times, with its reach in rows. That guides the cuts, but no result."""
    return replace(average, back=back, forgets=forgets)


def compute(
    average: Average,
    x: Array,
    out: Array,
    order: Order,
    side: Array | None = None,
    state: Array | None = None,
) -> Array | None:
    """Like `schedule.run`, on rows arranged by `order`.

    An EMA over times takes `gaps_in` as its `side`, unless it is given one.
    """
    if order.bounds is not None and order.bounds[0] == order.bounds[-1]:
        return state  # no row has a key
    if average.once_filled and x.shape[1] > average.back:
        average = average.once_filled()
    if order.times is not None:
        ticks = order.times.unsigned
        if average.kernel is exponential.ema_timed:
            ticks = gaps_in(order.times, order.bounds) if side is None else side
            rows = _rows_within(64 / average.settings.alpha, order.times)
            average = _sized(average, 0, rows + average.forgets)
        else:
            average = _sized(average, _rows_within(float(average.settings.back), order.times), 0)
        side = np.broadcast_to(ticks[None, :, None], x.shape)
    elif average.skips and _has_gap(x):
        _skipping(average, x, out, order)
        return None
    elif average.kernel is convolution.convolve and order.bounds is None:
        taps = len(average.settings.weights)
        if taps >= fourier.TAPS and x.shape[1] >= max(taps, 2**13):
            fourier.run(average, x, out)
            return None
    return schedule.run(average, x, out, side, order.bounds, state)


def _has_gap(x: Array) -> bool:
    """Whether a value is missing after one that is present."""
    if not np.isnan(x.min()):
        return False
    missing = np.isnan(x)
    return bool((missing[:, 1:] > missing[:, :-1]).any())


def _skipping(average: Average, x: Array, out: Array, order: Order) -> None:
    """Average the values present as if they were all, and repeat results over the gaps."""
    bounds = order.edges(x.shape[1])
    x, out = x[:, bounds[0] :].swapaxes(1, 2), out[:, bounds[0] :].swapaxes(1, 2)
    present = x == x
    seen = np.zeros(x.size + 1, np.int64)  # the values present before each position
    np.cumsum(present, out=seen[1:])
    starts = (np.arange(0, x.size, x.shape[2])[:, None] + bounds[:-1] - bounds[0]).ravel()
    starts = np.append(starts, x.size)
    results = np.full(seen[-1] + 1, np.nan, out.dtype)
    if seen[-1]:
        packed = seen[starts] if len(starts) > 2 else None
        schedule.run(average, x[present][None, :, None], results[None, 1:, None], None, packed)
    latest = seen[1:] * (seen[1:] > np.repeat(seen[starts[:-1]], np.diff(starts)))
    out[...] = results[latest].reshape(out.shape)
