"""Forecast the last two years of three monthly series by Holt-Winters, from the years before.

Usage: python examples/forecast_panel.py [picture.png]. Needs statsmodels and matplotlib.
"""

import sys

import matplotlib.pyplot as plt
import pandas as pd
from statsmodels.datasets import co2, elec_equip, elnino

import fastema as fe

HORIZON = 24
TITLES = {
    "co2": "CO₂ at Mauna Loa, ppm",
    "equipment": "Turnover of electrical equipment in the euro area, index",
    "sea": "Surface temperature of the eastern Pacific, °C",
}


def load():
    sea = elnino.load().data.drop(columns="YEAR").to_numpy().ravel()
    series = {
        "co2": co2.load().data["co2"].resample("MS").mean(),
        "equipment": elec_equip.load().data.squeeze(),
        "sea": pd.Series(sea, pd.date_range("1950", periods=len(sea), freq="MS")),
    }
    return pd.concat(series, names=["item", "month"])


def main(path="forecast_panel.png"):
    panel = load()
    early = panel.groupby("item").head(-HORIZON)
    f = fe.forecast(early, "holt_winters", season=12, horizon=HORIZON, by="item")
    print(pd.DataFrame(f.params).round(3))

    figure, rows = plt.subplots(len(TITLES), figsize=(8, 6), layout="constrained")
    for axes, (item, title) in zip(rows, TITLES.items(), strict=True):
        shown = panel[item].tail(4 * HORIZON)
        axes.plot(shown, ".-", color="0.7", linewidth=0.7, label="measured")
        axes.plot(shown.index[-HORIZON:], f.ahead.loc[item], label="forecast, 1 to 24 months ahead")
        axes.set_title(title, loc="left", fontsize="medium")
        axes.spines[["top", "right"]].set_visible(False)
    rows[0].legend(frameon=False, loc="upper left", ncols=2)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
