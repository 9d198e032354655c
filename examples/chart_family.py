"""Draw each average of the chart family over a share price, beside the SMA of the same window.

Usage: python examples/chart_family.py [picture.png]. Needs matplotlib, which ships the prices.
"""

import sys

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cbook import get_sample_data

import fastema as fe

WINDOW = 20
FAMILY = fe.rma, fe.trima, fe.vwma, fe.t3, fe.alma, fe.kama, fe.hma, fe.zlema, fe.dema, fe.tema


def average(function, price, volume):
    return function(price, volume, WINDOW) if function is fe.vwma else function(price, WINDOW)


def main(path="chart_family.png"):
    table = get_sample_data("goog.npz")["price_data"]
    days, price = table["date"], table["close"]
    shown = (days >= np.datetime64("2007-09-01")) & (days < np.datetime64("2008-06-01"))
    line = np.arange(1000.0)

    figure, grid = plt.subplots(
        5, 2, figsize=(8, 9), sharex=True, sharey=True, layout="constrained"
    )
    for function, axes in zip(FAMILY, grid.flat, strict=True):
        lag = abs(line - average(function, line, np.ones_like(line)))[-1]
        axes.plot(days[shown], price[shown], color="0.65", linewidth=0.8, label="daily close")
        axes.plot(days[shown], fe.sma(price, WINDOW)[shown], "C1--", linewidth=1, label="sma")
        axes.plot(days[shown], average(function, price, table["volume"])[shown], "C0")
        axes.set_title(f"{function.__name__}: lag {lag:.1f}", loc="left", color="C0")
        axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(matplotlib.dates.MonthLocator([1, 4, 10]))
    axes.xaxis.set_major_formatter(matplotlib.dates.DateFormatter("%b %Y"))
    grid[0, 0].legend(frameon=False, loc="upper right")
    figure.suptitle(f"Google's share price in dollars, window {WINDOW}; lag in rows behind a line")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
