"""Sums over a sliding window of rows: the simple and the linearly weighted moving average.

Rows are cut into blocks no longer than the window. Each window is then some rows before its block,
summed backwards from there, plus the block so far, summed forwards. That takes O(1) per row and
subtracts nothing, so a spike, a NaN or an infinity reaches only the windows that hold it.

Values are summed relative to a *pivot* that lies in every window of the block, which makes flat
windows exact.
"""

import math
from typing import Any, NamedTuple

from fastema._kernels.jit import inline, routine
from fastema._kernels.lanes import Vector, accumulate, accumulate_back, finite, first, some, where
from fastema._kernels.tracks import (
    Rows,
    filled,
    height,
    load,
    load_inside,
    offsets,
    peek,
    poke,
    prefetch,
    spare,
    store,
    store_inside,
)

SLOTS = 3  # rows of scratch that `slide` uses, each as long as the window
_SHORT = 12  # below this, adding up each window anew is faster than scanning along a series


class Window(NamedTuple):
    back: int  # row i's window is rows i - back to i + ahead
    ahead: int
    least: int  # values needed for a result


@inline
def window_of(window: int, least: int, center: bool) -> Window:
    ahead = (window - 1) // 2 if center else 0
    return Window(window - 1 - ahead, ahead, max(least, 1))


@inline
def block_rows(window: int, rows: int) -> int:
    """The length of a block, in whole vectors of `rows`.

    It stops short of the window so that the pivot's weight never sinks to the size of rounding
    errors, which could otherwise turn the mean of data that is never negative below zero.
    """
    return max((window - window // 64) // rows, 1) * rows


@inline
def _terms(values: Vector, pivot: Vector, counted: bool) -> tuple[Vector, Vector]:
    """What each row adds to the sum and to the count. Uncounted, a NaN spoils the sum."""
    here = values == values
    return where(here | (not counted), values - pivot, 0.0), where(here, 1.0, 0.0)


@inline
def _blocks(
    p: Window, x: Rows, out: Rows, start: int, stop: int, scratch: Any, linear: bool, counted: bool
) -> int:
    """Write results from `start`, and return where that stopped.

    Uncounted, that is at the first missing value if windows with gaps have results.
    """
    rows, zero = height(x), filled(x, 0.0)
    back, ahead = min(p.back, x.end), min(p.ahead, x.end)  # the rest lies outside the data
    window, full = back + ahead + 1, p.back + p.ahead + 1
    base = float(p.back - back)  # the linear weights of the rows cut off
    scale = 2.0 / (full * (full + 1.0)) if linear else 1.0 / full
    wary = not counted and p.least < full

    if window < _SHORT and rows > 1:
        for i in range(start, stop, rows):
            prefetch(x, i + ahead)
            prefetch(out, i)
            pivot = load(x, i + ahead)
            pivot = where(finite(pivot), pivot, 0.0)
            total = weight = count = zero
            for k in range(window):
                term, one = _terms(load(x, i - back + k), pivot, counted)
                factor = base + k + 1.0 if linear else 1.0
                total, weight, count = total + factor * term, weight + factor * one, count + one
            if wary and some(total != total):
                return i
            store(out, i, _mean(p, pivot, total, weight, count, scale, counted))
        return stop

    length = block_rows(window, rows)
    top = max((window - 2) // rows * rows, length - rows)
    totals = spare(x, scratch, 0, 0, top + rows)
    weights = spare(x, scratch, 1, 0, top + rows)
    counts = spare(x, scratch, 2, 0, top + rows)
    for block in range(start, stop, length):
        pivot = first(load(x, block + ahead))
        pivot = where(finite(pivot), pivot, 0.0)

        # Linear weights 1, 2, 3, ... from a row on are the sum of the sums from each row on.
        total = moment = count = weight = zero
        earlier = offsets(x) < window - 1 - top
        for k in range(top, -1, -rows):
            term, one = _terms(load(x, block - back + k), pivot, counted)
            sums, total = accumulate_back(where(earlier, term, 0.0), total)
            ones, count = accumulate_back(where(earlier, one, 0.0), count)
            earlier = zero == zero
            if counted:
                store_inside(counts, k, ones)
            if linear:
                moments, moment = accumulate_back(sums, moment)
                sums = moments + base * sums if counted and base > 0 else moments
                if counted:
                    moments, weight = accumulate_back(ones, weight)
                    store_inside(weights, k, moments + base * ones)
            store_inside(totals, k, sums)
        if wary and some(total != total):
            return block

        # A row's weight is split into two positive parts, as 0 * inf would be NaN.
        total = moment = count = weight = zero
        rising = offsets(x) + 0.5
        for k in range(0, min(length, stop - block), rows):
            prefetch(x, block + ahead + k)
            prefetch(out, block + k)
            term, one = _terms(load(x, block + ahead + k), pivot, counted)
            sums, total = accumulate(term, total)
            ones, count = accumulate(one, count)
            number = shares = ones + load_inside(counts, k)
            if linear:
                falling = (base + window) - rising
                moments, moment = accumulate(rising * term, moment)
                sums = moments + falling * sums
                moments, weight = accumulate(rising * one, weight)
                shares = moments + falling * ones + load_inside(weights, k)
                rising += rows
            sums += load_inside(totals, k)
            store(out, block + k, _mean(p, pivot, sums, shares, number, scale, counted))
        if wary and some(total != total):
            return block
    return stop


@inline
def _mean(
    p: Window,
    pivot: Vector,
    total: Vector,
    weight: Vector,
    count: Vector,
    scale: float,
    counted: bool,
) -> Vector:
    if counted:
        return where(count >= p.least, pivot + total / weight, math.nan)
    return pivot + total * scale


@inline
def slide(p: Window, x: Rows, out: Rows, start: int, stop: int, scratch: Any, linear: bool) -> None:
    """Average complete windows without counting, and count only around missing values."""
    length = block_rows(min(p.back, x.end) + min(p.ahead, x.end) + 1, height(x))
    counted = length
    while start < stop:
        reached = _blocks(p, x, out, start, stop, scratch, linear, False)
        counted = 2 * counted if reached - start < counted else length  # try less while gaps last
        start = min(reached + counted, stop)
        if reached < stop:
            _blocks(p, x, out, reached, start, scratch, linear, True)


@routine
def sma(
    p: Window, memory: Any, x: Rows, side: Any, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    slide(p, x, out, start, stop, scratch, False)


@routine
def wma(
    p: Window, memory: Any, x: Rows, side: Any, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    slide(p, x, out, start, stop, scratch, True)


# Where a window over times ends.
AT_ROW, BEFORE_TIME, AHEAD = range(3)


class Period(NamedTuple):
    back: Any  # the most ticks that a row in the window may lie behind, in the times' dtype
    ahead: Any
    end: int
    least: int


@routine
def sma_timed(
    p: Period, memory: Any, x: Rows, times: Rows, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    """The SMA over a duration. A block ends when the window's oldest row has entered it."""
    low = start
    while low > 0 and peek(times, start) - peek(times, low - 1) <= p.back:
        low -= 1
    high = block = low  # the window is rows low to high; those before `block` are summed backwards
    pivot = total = count = 0.0
    for i in range(start, stop):
        now = peek(times, i)
        while now - peek(times, low) > p.back:
            low += 1
        while high < x.end and (
            (high <= i and (p.end != BEFORE_TIME or peek(times, high) != now))
            or (p.end == AHEAD and peek(times, high) - now <= p.ahead)
        ):
            value = peek(x, high) - pivot
            total += value if value == value else 0.0
            count += value == value
            high += 1
        if low >= block:
            block, total, count = high, 0.0, 0.0
            pivot = peek(x, high - 1) + 0.0 if high > low else 0.0
            pivot = pivot if math.isfinite(pivot) else 0.0
            scratch[0, 0] = scratch[1, 0] = 0.0
            for k in range(1, high - low + 1):
                value = peek(x, high - k) - pivot
                total += value if value == value else 0.0
                count += value == value
                scratch[0, k], scratch[1, k] = total, count
            total = count = 0.0
        number = count + scratch[1, block - low]
        mean = pivot + (total + scratch[0, block - low]) / number
        poke(out, i, mean if number >= p.least else math.nan)
