"""Long convolutions by FFT and overlap-save, on the rows where that is as accurate as promised."""

import math
from collections.abc import Callable

import numpy as np

from fastema import _threads
from fastema._algorithms.convolution import Taps
from fastema._data.arrays import Array

_TAPS = 400  # from here on the FFT is faster than the direct sum
_ROWS = 2**13  # if the series is at least this long
_TASK = 2**16  # rows
_BRIDGED = 64  # rows between two that need the direct sum, which then get it too

Filter = Callable[[Array], Array]  # from a series to the result of each whole window in it


def pays(p: Taps, rows: int) -> bool:
    return len(p.weights) >= _TAPS and rows >= max(len(p.weights), _ROWS)


def convolve(p: Taps, x: Array, out: Array, direct: Filter, mean: Filter) -> None:
    """Fill `out` from `x`, both (outer, rows, inner).

    `direct` is the direct convolution, and `mean` the plain mean over the same window.
    """
    taps, length = len(p.weights), x.shape[1]
    size = 1 << math.ceil(math.log2(4 * taps))
    spectrum = np.fft.rfft(p.weights[::-1], size)
    rows = (size - taps + 1) * max(_TASK // size, 1)
    starts = range(0, length, rows)

    def task(number: int) -> None:
        series, piece = divmod(number, len(starts))
        outer, inner = divmod(series, x.shape[2])
        start, stop = starts[piece], min(starts[piece] + rows, length)
        values, low = np.full(rows + taps - 1, np.nan), start - p.window.back
        part = x[outer, max(low, 0) : stop + p.window.ahead, inner]
        values[max(-low, 0) :][: len(part)] = part
        with np.errstate(all="ignore"):
            results, unsafe = _piece(p, values, spectrum, mean)
            doubtful = np.flatnonzero(unsafe[: stop - start])
            for run in np.split(doubtful, np.flatnonzero(np.diff(doubtful) > _BRIDGED) + 1):
                if len(run):
                    results[run[0] : run[-1] + 1] = direct(values[run[0] : run[-1] + taps])
            out[outer, start:stop, inner] = results[: stop - start]

    _threads.each(task, x.shape[0] * x.shape[2] * len(starts))


def _piece(p: Taps, values: Array, spectrum: Array, mean: Filter) -> tuple[Array, Array]:
    """The result of each whole window in `values`, and whether it needs the direct sum."""
    weights, least, size = p.weights, max(p.window.least, 1), 2 * len(spectrum) - 2
    back = len(weights) - 1

    def by_fft(series: Array) -> Array:
        blocks = np.lib.stride_tricks.sliding_window_view(series, size)[:: size - back]
        return np.fft.irfft(np.fft.rfft(blocks) * spectrum)[:, back:].ravel()

    missing = np.isnan(values)
    gaps = missing.any()
    values = np.where(missing, 0.0, values) if gaps else values
    results, magnitudes = by_fft(values), np.abs(values)

    # An FFT spreads about 2e-15 of its largest input over every output. That is within a window's
    # bound if the window's own values are not far smaller.
    typical = mean(magnitudes)
    unsafe = ~(typical > 0.02 * magnitudes.max()) | ~np.isfinite(results)
    results[typical == 0], unsafe[typical == 0] = 0, False
    if gaps:
        count = np.rint(mean(~missing * 1.0) * len(weights))
        if least < len(weights):
            divisors = by_fft(~missing * 1.0)
            results /= divisors
            unsafe |= (count < len(weights)) & (np.abs(divisors) < 0.2 * np.abs(weights).sum())
        results[count < least], unsafe[count < least] = np.nan, False

    # As in the direct sum, flat stays flat.
    near = np.abs(results - values[back:]) < 1e-13 * magnitudes[back:]
    np.copyto(results, values[back:], where=near)
    if weights.min() >= 0 and values.min() >= 0:
        np.maximum(results, 0, out=results)
    return results, unsafe
