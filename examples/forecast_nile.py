"""Forecast the Nile's yearly flow one year ahead, by a fitted EMA and by the best SMA.

Usage: python examples/forecast_nile.py [picture.png]. Needs statsmodels and matplotlib.
"""

import sys

import matplotlib.pyplot as plt
from statsmodels.datasets import nile

import fastema as fe


def main(path="forecast_nile.png"):
    flow = nile.load().data.set_index("year")["volume"]
    years = [*flow.index, flow.index[-1] + 1]
    ema = fe.forecast(flow, "ema", adjust=False)
    sma = fe.forecast(flow, "sma", window=range(1, 21))

    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    axes.plot(flow, ".-", color="0.7", linewidth=0.7, label="measured")
    for f, label in (
        (ema, f"EMA, fitted alpha {ema.params['alpha']:.3f}"),
        (sma, f"SMA, window {sma.params['window']} picked from 1 to 20"),
    ):
        print(f"{label}: {f.next:.0f} for {years[-1]:.0f}")
        axes.plot(years, [*f.fitted, f.next], marker="o", markevery=[-1], label=label)
    axes.set(xlabel="year", ylabel="flow at Aswan, 10⁸ m³")
    axes.set_title("The Nile, each year forecast from the years before")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
