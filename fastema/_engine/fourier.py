"""Long convolutions by FFT, on the rows where that is as accurate as promised."""

import math

import numpy as np

from fastema._engine import schedule, threads
from fastema._engine.average import Array, Average
from fastema._kernels import window

TAPS = 400  # from here on the FFT is faster than the direct sum


def run(direct: Average, x: Array, out: Array) -> None:
    """Like `schedule.run`, for an average whose kernel is the direct convolution."""
    weights, length = direct.settings.weights, x.shape[1]
    size = 1 << math.ceil(math.log2(4 * len(weights)))
    spectrum = np.fft.rfft(weights[::-1], size)
    rows = (size - len(weights) + 1) * max(2**16 // size, 1)
    starts = range(0, length, rows)
    settings = window.Window(len(weights) - 1, 0, len(weights))
    mean = Average(window.sma, settings, settings.back, slots=window.SLOTS)

    def task(number: int) -> None:
        series, piece = divmod(number, len(starts))
        outer, inner = divmod(series, x.shape[2])
        where = np.s_[outer : outer + 1, :, inner : inner + 1]
        start, stop = starts[piece], min(starts[piece] + rows, length)
        values = np.full(rows + len(weights) - 1, np.nan)
        low = start - direct.back
        part = x[outer, max(low, 0) : stop + direct.ahead, inner]
        values[max(-low, 0) :][: len(part)] = part
        with np.errstate(all="ignore"):
            results, unsafe = _piece(direct, mean, values, spectrum)
            out[outer, start:stop, inner] = results[: stop - start]
        doubtful = np.flatnonzero(unsafe[: stop - start]) + start
        for rows_ in np.split(doubtful, np.flatnonzero(np.diff(doubtful) > 64) + 1):
            if len(rows_):
                schedule.run(direct, x[where], out[where], span=(int(rows_[0]), int(rows_[-1]) + 1))

    threads.each(task, x.shape[0] * x.shape[2] * len(starts))


def _piece(direct: Average, mean: Average, values: Array, spectrum: Array) -> tuple[Array, Array]:
    """The result of each whole window in `values`, and whether it needs the direct sum."""
    weights, size = direct.settings.weights, 2 * len(spectrum) - 2
    back = len(weights) - 1

    def convolve(series: Array) -> Array:
        blocks = np.lib.stride_tricks.sliding_window_view(series, size)[:: size - back]
        return np.fft.irfft(np.fft.rfft(blocks) * spectrum)[:, back:].ravel()

    def slide(series: Array) -> Array:
        means = np.empty(len(series))
        schedule.run(mean, series[None, :, None], means[None, :, None])
        return means[back:]

    missing = np.isnan(values)
    values[missing] = 0
    results, magnitudes = convolve(values), np.abs(values)

    # An FFT spreads about 2e-15 of its largest input over every output. That is within a window's
    # bound if the window's own values are not far smaller.
    typical = slide(magnitudes)
    unsafe = ~(typical > 0.02 * magnitudes.max()) | ~np.isfinite(results)
    results[typical == 0], unsafe[typical == 0] = 0, False
    if missing.any():
        count = np.rint(slide(~missing * 1.0) * len(weights))
        if direct.settings.least < len(weights):
            divisors = convolve(~missing * 1.0)
            results /= divisors
            unsafe |= (count < len(weights)) & (np.abs(divisors) < 0.2 * np.abs(weights).sum())
        undefined = count < direct.settings.least
        results[undefined], unsafe[undefined] = np.nan, False
    newest = values[back:]  # as in the direct sum, flat stays flat
    np.copyto(results, newest, where=np.abs(results - newest) < 1e-13 * np.abs(newest))
    if weights.min() >= 0 and values.min() >= 0:
        np.maximum(results, 0, out=results)
    return results, unsafe
