"""Long convolutions by FFT and overlap-save, on the rows where that is as accurate as promised."""

import math
from collections.abc import Callable

import numpy as np

from fastema import _threads
from fastema._algorithms.convolution import Taps
from fastema._data.arrays import Array
from fastema._engine import tuning

_ROWS = 2**13  # the FFT is faster than the direct sum only if the series is this long
_PRODUCTS = 2**24  # and the direct sum takes this many
_TASK = 2**17  # the most rows in a task
_BRIDGED = 64  # rows between two that need the direct sum, which then get it too

Filter = Callable[[Array], Array]  # from a series to the result of each whole window in it


def pays(p: Taps, rows: int) -> bool:
    taps = len(p.weights)
    much_work = p.check_nan or taps * rows >= _PRODUCTS  # over gaps the direct sum is far slower
    return taps >= tuning.DIRECT_TAPS and rows >= max(taps, _ROWS) and much_work


def convolve(p: Taps, x: Array, out: Array, direct: Filter, mean: Filter) -> None:
    """Fill `out` from `x`, both (outer, rows, inner).

    `direct` is the direct convolution, and `mean` the plain mean over the same window.
    """
    taps, length = len(p.weights), x.shape[1]
    size = 1 << math.ceil(math.log2(4 * taps))
    spectrum = np.fft.rfft(p.weights[::-1], size)
    step = size - taps + 1  # the results of one FFT
    rows = step * max(min(_TASK, x.size // 2) // size, 1)
    starts = range(0, length, rows)

    def task(number: int) -> None:
        series, piece = divmod(number, len(starts))
        outer, inner = divmod(series, x.shape[2])
        start, stop = starts[piece], min(starts[piece] + rows, length)
        low, needed = start - p.window.back, -(-(stop - start) // step) * step + taps - 1
        values = x[outer, max(low, 0) : low + needed, inner].astype(np.float64, copy=False)
        if len(values) < needed or not values.flags.c_contiguous:
            part, values = values, np.full(needed, np.nan)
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
        spectra = np.fft.rfft(blocks)
        spectra *= spectrum
        return np.fft.irfft(spectra)[:, back:].ravel()

    lowest = values.min()
    missing = np.isnan(values) if lowest != lowest else None
    if missing is not None:
        values = np.where(missing, 0.0, values)
        lowest = values.min()
    results, magnitudes = by_fft(values), values if lowest >= 0 else np.abs(values)

    # An FFT spreads about 2e-15 of its largest input over every output. That is within a window's
    # bound if the window's own values are not far smaller.
    typical = mean(magnitudes)
    unsafe, all_zeros = ~((typical > 0.02 * magnitudes.max()) & np.isfinite(results)), typical == 0
    if all_zeros.any():
        results[all_zeros], unsafe[all_zeros] = 0, False
    if missing is not None:
        count = np.rint(mean(~missing * 1.0) * len(weights))
        if least < len(weights):
            divisors = by_fft(~missing * 1.0)
            results /= divisors
            unsafe |= (count < len(weights)) & (np.abs(divisors) < 0.2 * np.abs(weights).sum())
        results[count < least], unsafe[count < least] = np.nan, False

    # As in the direct sum, flat stays flat.
    near = np.abs(results - values[back:]) < 1e-13 * magnitudes[back:]
    np.copyto(results, values[back:], where=near)
    if weights.min() >= 0 and lowest >= 0:
        np.maximum(results, 0, out=results)
    return results, unsafe
