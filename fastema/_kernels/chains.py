"""Averages made of other averages. Steps pass one block at a time through scratch space.

That space has room to spare, so loads from it need no checks.
"""

import math
from typing import Any, NamedTuple

from fastema._kernels.exponential import FIELDS, Decay, ema
from fastema._kernels.jit import inline, routine
from fastema._kernels.lanes import at_most, finite, recur, snap, where
from fastema._kernels.tracks import Rows, height, later, load, load_inside, prefetch, spare, store
from fastema._kernels.window import SLOTS, Window, sma, wma

ALL_SLOTS = SLOTS + 3  # the steps' own, then the chain's


@inline
def _between(x: Rows, scratch: Any, k: int, start: int, stop: int, back: int) -> Rows:
    """The chain's k-th track, with the `back` earlier rows that a later step reads."""
    return spare(x, scratch, SLOTS + k, start - min(back, stop) - (height(x) if back else 0), stop)


class Cascade(NamedTuple):
    decay: Decay
    gains: Any  # the result is the first EMA plus gains[k] times the change that EMA k + 2 makes


@routine
def cascade(
    p: Cascade, memory: Rows, x: Rows, side: Any, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    """EMAs of EMAs. Takes a slot of scratch space for each."""
    ema(p.decay, memory, x, x, spare(x, scratch, 0, start, stop), start, stop, scratch)
    for k in range(len(p.gains)):
        source, target = spare(x, scratch, k, start, stop), spare(x, scratch, k + 1, start, stop)
        ema(p.decay, later(memory, (k + 1) * FIELDS), source, source, target, start, stop, scratch)
    for i in range(start, stop, height(x)):
        total = previous = load_inside(spare(x, scratch, 0, start, stop), i)
        for k, gain in enumerate(p.gains):
            smoother = load_inside(spare(x, scratch, k + 1, start, stop), i)
            total, previous = total + gain * (smoother - previous), smoother
        prefetch(out, i)
        store(out, i, total)


class Lagless(NamedTuple):
    decay: Decay
    lag: int


@routine
def zlema(
    p: Lagless, memory: Rows, x: Rows, side: Any, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    ahead = _between(x, scratch, 0, start, stop, 0)
    for i in range(start, stop, height(x)):
        prefetch(x, i)
        store(ahead, i, 2.0 * load(x, i) - load(x, i - p.lag))
    ema(p.decay, memory, ahead, ahead, out, start, stop, scratch)


@routine
def trima(
    p: tuple[Window, Window],
    memory: Rows,
    x: Rows,
    side: Any,
    out: Rows,
    start: int,
    stop: int,
    scratch: Any,
) -> None:
    means = _between(x, scratch, 0, start, stop, p[1].back)
    sma(p[0], memory, x, x, means, means.first, stop, scratch)
    sma(p[1], memory, means, means, out, start, stop, scratch)


@routine
def hma(
    p: tuple[Window, Window, Window],
    memory: Rows,
    x: Rows,
    side: Any,
    out: Rows,
    start: int,
    stop: int,
    scratch: Any,
) -> None:
    half, full, root = p
    fast = _between(x, scratch, 0, start, stop, root.back)
    slow = _between(x, scratch, 1, start, stop, root.back)
    wma(half, memory, x, x, fast, fast.first, stop, scratch)
    wma(full, memory, x, x, slow, fast.first, stop, scratch)
    for i in range(fast.first, stop, height(x)):
        store(fast, i, 2.0 * load_inside(fast, i) - load_inside(slow, i))
    wma(root, memory, fast, fast, out, start, stop, scratch)


@routine
def vwma(
    p: Window, memory: Rows, x: Rows, volume: Rows, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    traded = _between(x, scratch, 0, start, stop, p.back)
    values, volumes = (
        _between(x, scratch, 1, start, stop, 0),
        _between(x, scratch, 2, start, stop, 0),
    )
    for i in range(traded.first, stop, height(x)):
        prefetch(x, i)
        store(traded, i, load(x, i) * load(volume, i))
    sma(p, memory, traded, traded, values, start, stop, scratch)
    sma(p, memory, volume, volume, volumes, start, stop, scratch)
    for i in range(start, stop, height(x)):
        prefetch(out, i)
        total = load_inside(volumes, i)
        mean = snap(load_inside(values, i) / total, load(x, i), p.back // 4 + 64)
        store(out, i, where(total == 0, math.nan, mean))


class Adaptive(NamedTuple):
    window: Window
    fast: float  # alpha's square root on a straight path
    slow: float  # and on one that leads nowhere


@routine
def kama(
    p: Adaptive, memory: Rows, x: Rows, side: Any, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    moves = _between(x, scratch, 0, start, stop, p.window.back)
    means, rows = _between(x, scratch, 1, start, stop, 0), p.window.back + 1
    for i in range(moves.first, stop, height(x)):
        prefetch(x, i)
        store(moves, i, abs(load(x, i) - load(x, i - 1)))
    sma(p.window, memory, moves, moves, means, start, stop, scratch)
    mean, slack = load(memory, 0), int(min(16 + 4 / p.fast**2, 4000))  # ulps, on flat data
    for i in range(start, stop, height(x)):
        values, path = load(x, i), load_inside(means, i) * rows
        efficiency = at_most(abs(values - load(x, i - rows)) / path, 1.0)  # 1 where flat: 0 / 0
        root = p.slow + efficiency * (p.fast - p.slow)
        alpha = where(finite(path), root * root, 1.0)  # until there is a path, follow the values
        results, mean = recur(1.0 - alpha, where(finite(values), alpha * values, 0.0), mean)
        prefetch(out, i)
        store(out, i, where(finite(path), snap(results, values, slack), math.nan))
    store(memory, 0, mean)
