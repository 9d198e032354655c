"""Sums over a sliding window of rows: the simple and the linearly weighted moving average.

Each lane sums its own share of the window, in blocks as long as that share: the rest of the
previous block, summed backwards, plus this block so far, summed forwards. That takes O(1) per row
and subtracts nothing, so a spike, a NaN or an infinity reaches only the windows that hold it.

Along a series, a lane's share is every eighth row. Three doublings then add up eight neighbouring
lanes, and pick up the `window % 8` oldest rows on the way.

A *moment* is a sum under the linear weights, counted in vectors. Weights are only ever split into
positive parts, as 0 * inf would be NaN.
"""

import math
from typing import Any, NamedTuple

from fastema._kernels.jit import inline, routine
from fastema._kernels.lanes import (
    LANES,
    Vector,
    before,
    before2,
    before4,
    keep_loops,
    snap,
    some,
    where,
)
from fastema._kernels.tracks import (
    Rows,
    filled,
    height,
    load,
    load_inside,
    prefetch,
    spare,
    store,
    store_inside,
)

SLOTS = 3  # rows of scratch that `_slide` uses
CHUNK = 64  # vectors that it counts at a time, unless the window is longer

# The passes of `_sums`.
_COMPLETE = 0  # means of windows that lie inside the track; a missing value makes them NaN
_COUNTS = 1  # the weight of the values present, or NaN if they are too few
_PRESENT = 2  # means of the values present, after _COUNTS


class Window(NamedTuple):
    back: int  # row i's window is rows i - back to i + ahead
    ahead: int
    least: int  # values needed for a result


@inline
def window_of(window: int, least: int, center: bool) -> Window:
    ahead = (window - 1) // 2 if center else 0
    return Window(window - 1 - ahead, ahead, max(least, 1))


@inline
def _term(x: Rows, row: int, mode: int) -> Vector:
    if mode == _COMPLETE:
        return load_inside(x, row)
    values = load(x, row)
    return where(values == values, where(mode == _COUNTS, 1.0, values), 0.0)


@inline
def _older(total: Vector, moment: Vector, weight: float, value: Vector) -> tuple[Vector, Vector]:
    """Add a row that is older than the others, which makes each of those heavier by one."""
    return total + value, moment + (total + weight * value)


@inline
def _sums(
    p: Window,
    x: Rows,
    out: Rows,
    start: int,
    stop: int,
    scratch: Any,
    linear: bool,
    mode: int,
    anew: bool,
    rest: int,
) -> None:
    """Make one pass. With `anew`, a lane's share is at most three rows, which need no blocks."""
    keep_loops()
    rows, zero = height(x), filled(x, 0.0)
    back, ahead = min(p.back, x.end), min(p.ahead, x.end)  # the rest lies outside the data
    length, full = back + ahead + 1 - rest, p.back + p.ahead + 1
    lightest = (p.back - back + 1.0) / rows  # the weight of the oldest row left
    oldest = lightest + rest / rows  # and of the oldest in a lane's share
    scale = 2.0 * rows / (full * (full + 1.0)) if linear else 1.0 / full
    slack = length // rows + 16  # more floats than rounding can move a flat window's mean
    totals, moments = spare(x, scratch, 0, 0, length), spare(x, scratch, 1, 0, length)
    weights = spare(x, scratch, 2, start, stop)

    total8 = moment8 = total4 = moment4 = total2 = moment2 = zero  # of the vector before
    i = start - (rows if rows > 1 else 0)
    while i < stop:
        total = moment = zero
        k = 0 if anew else length - rows
        while k > 0:
            store_inside(totals, k, total)
            value = _term(x, i + ahead - length + k, mode)
            if linear:
                store_inside(moments, k, moment)
            total, moment = _older(total, moment, oldest, value)
            k -= rows
        store_inside(totals, 0, total)
        if linear:
            store_inside(moments, 0, moment)

        running = weighted = zero
        rising = zero + oldest / 2
        falling = rising + (length // rows - 1)
        end = stop if anew else min(i + length, stop)
        while True:
            prefetch(x, i + ahead)
            if rows == 1:
                prefetch(out, i)
            value = _term(x, i + ahead, mode)
            if anew:
                total, moment = _older(zero, zero, oldest, value if length else zero)
                if length > rows:
                    total, moment = _older(total, moment, oldest, _term(x, i + ahead - rows, mode))
                if length > 2 * rows:
                    total, moment = _older(
                        total, moment, oldest, _term(x, i + ahead - 2 * rows, mode)
                    )
            else:
                running += value
                weighted += rising * value
                total = running + load_inside(totals, k)
                moment = weighted + (falling * running + load_inside(moments, k))
                k, rising, falling = k + rows, rising + 1.0, falling - 1.0
            if rows > 1:
                row = i + ahead - length
                moment, moment8 = moment + 4 / LANES * total + before4(moment, moment8), moment
                total, total8 = total + before4(total, total8), total
                if rest & 4:
                    old = _term(x, row, mode)
                    total, moment = total + old, moment + (lightest + (rest & 3) / LANES) * old
                moment, moment4 = moment + 2 / LANES * total + before2(moment, moment4), moment
                total, total4 = total + before2(total, total4), total
                if rest & 2:
                    old = _term(x, row - (rest & 4), mode)
                    total, moment = total + old, moment + (lightest + (rest & 1) / LANES) * old
                moment, moment2 = moment + 1 / LANES * total + before(moment, moment2), moment
                total, total2 = total + before(total, total2), total
                if rest & 1:
                    old = _term(x, row - (rest & 6), mode)
                    total, moment = total + old, moment + lightest * old

            sums = moment if linear else total
            if i < start:
                pass
            elif mode == _COMPLETE:
                store_inside(out, i, snap(sums * scale, value, slack))
            elif mode == _COUNTS:
                store_inside(weights, i, where(total >= p.least, sums, math.nan))
            else:
                store(out, i, snap(sums / load_inside(weights, i), value, slack))
            i += rows
            if i >= end:
                break


@inline
def _has_gap(x: Rows, start: int, stop: int) -> bool:
    while start < stop:
        values = load_inside(x, min(start, stop - height(x)))
        prefetch(x, start)
        if some(values != values):
            return True
        start += height(x)
    return False


@inline
def _slide(
    p: Window, x: Rows, out: Rows, start: int, stop: int, scratch: Any, linear: bool
) -> None:
    """Average complete windows without counting, and count only at edges and missing values."""
    keep_loops()
    rows, window = height(x), min(p.back, x.end) + min(p.ahead, x.end) + 1
    rest, anew = window % rows, window < 4 * rows
    chunk = max(CHUNK * rows, window - rest)
    wary = p.least <= p.back + p.ahead  # whether windows with gaps have results
    low = max(x.first + p.back + (rows if rows > 1 else 0), out.first)
    high = min(x.end - p.ahead, stop)
    while start < stop:
        end = min(start + chunk, stop, low if start < low else stop)
        complete = low <= start <= high - rows
        if complete:
            end = min(end, high) if wary else high
            end -= (end - start) % rows
        if start + rows + p.ahead < p.least:  # too few rows so far
            store(out, start, filled(x, math.nan))
            end = start + rows
        elif not complete or (wary and _has_gap(x, start - p.back, end + p.ahead)):
            _sums(p, x, out, start, end, scratch, linear, _COUNTS, anew, rest)
            _sums(p, x, out, start, end, scratch, linear, _PRESENT, anew, rest)
        elif anew:
            _sums(p, x, out, start, end, scratch, linear, _COMPLETE, True, rest)
        else:
            _sums(p, x, out, start, end, scratch, linear, _COMPLETE, False, rest)
        start = end


@routine
def sma(
    p: Window, memory: Any, x: Rows, side: Any, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    keep_loops()
    _slide(p, x, out, start, stop, scratch, False)


@routine
def wma(
    p: Window, memory: Any, x: Rows, side: Any, out: Rows, start: int, stop: int, scratch: Any
) -> None:
    keep_loops()
    _slide(p, x, out, start, stop, scratch, True)
