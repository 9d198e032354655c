"""Yardsticks: each average as a plain loop, and loops that only move memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

import fastema as fe

Call = Callable[[], Any]


def ema(x: Any, out: Any, span: int) -> None:
    decay, total, weight = 1 - 2 / (span + 1), 0.0, 0.0
    for i in range(len(x)):
        total, weight = total * decay, weight * decay
        if x[i] == x[i]:
            total, weight = total + x[i], weight + 1
        out[i] = total / weight if weight else np.nan


def sma(x: Any, out: Any, window: int) -> None:
    total, count = 0.0, 0
    for i in range(len(x)):
        if x[i] == x[i]:
            total, count = total + x[i], count + 1
        if i >= window and x[i - window] == x[i - window]:
            total, count = total - x[i - window], count - 1
        out[i] = total / count if count else np.nan


def wma(x: Any, out: Any, window: int) -> None:
    total, count, weighted, weight = 0.0, 0, 0.0, 0
    for i in range(len(x)):
        weighted, weight = weighted - total, weight - count
        if x[i] == x[i]:
            total, count = total + x[i], count + 1
            weighted, weight = weighted + window * x[i], weight + window
        if i >= window and x[i - window] == x[i - window]:
            total, count = total - x[i - window], count - 1
        out[i] = weighted / weight if weight else np.nan


def plain(average: str, x: np.ndarray, window: int, compiled: bool) -> Call:
    """An average as a loop over each column: under `@njit`, or in Python on lists."""
    loop, columns = globals()[average], x.reshape(len(x), -1).T
    if compiled:
        loop, blank = numba.njit(loop), partial(np.empty, len(x))
    else:
        columns, blank = columns.tolist(), lambda: [0.0] * len(x)

    def call() -> list[Any]:
        results = [blank() for _ in columns]
        for column, out in zip(columns, results, strict=True):
            loop(column, out, window)
        return results

    return call


def _shared(function: Callable[[slice], object], size: int) -> None:
    """Run a function on each thread's part of a range."""
    from fastema._threads import each  # private, so it may be elsewhere in other commits

    parts = fe.get_num_threads()
    each(lambda k: function(slice(size * k // parts, size * (k + 1) // parts)), parts)


def copying(x: np.ndarray, copies: int = 1) -> Call:
    """The memory floor of an average: writing `x + 1` to a new array, `copies` times over."""
    if x.size * copies < 200_000:  # too little to wake a thread for
        return partial(np.add, x, x.dtype.type(1))
    flat = x.ravel("K") if x.ndim > 1 else x

    def call() -> np.ndarray:
        out = np.empty((copies, x.size), x.dtype)
        _shared(lambda part: [np.add(flat[part], 1, out=row[part]) for row in out], x.size)
        return out

    return call


@numba.njit(nogil=True)
def _add(source: Any, first: Any, second: Any = None) -> None:
    for i in range(len(source)):
        first[i] += source[i]
        if second is not None:
            second[i] += source[i]


def updating(size: int, source_bytes: int, targets: int) -> Call:
    """The memory floor of a training step: adding one array to one or two 32-bit ones."""
    arrays = [np.ones(size, f"i{width}") for width in (source_bytes, *[4] * targets)]
    return partial(_shared, lambda part: _add(*(array[part] for array in arrays)), size)
