"""Time the three averages beside plain loops, and draw them over a real series.

Usage: python examples/demo.py [picture.png]
"""

import math
import sys
import timeit
from functools import partial

import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure

import fastema as fe

WINDOW = 20


def loop(name: str, values: list[float]) -> list[float]:
    """The textbook's running sums, in plain Python."""
    results, total, moment = [], 0.0, 0.0
    if name == "ema":
        decay, weight = 1 - 2 / (WINDOW + 1), 0.0
        for value in values:
            total, weight = decay * total + value, decay * weight + 1
            results.append(total / weight)
        return results
    for i, value in enumerate(values):
        moment += WINDOW * value - total
        total += value - (values[i - WINDOW] if i >= WINDOW else 0)
        mean = total / WINDOW if name == "sma" else 2 * moment / (WINDOW * (WINDOW + 1))
        results.append(mean if i >= WINDOW - 1 else math.nan)
    return results


def race(title: str, x: np.ndarray) -> None:
    print(f"\n{title:<24}{'fastema':>12}{'Python loop':>15}")
    columns = x.reshape(len(x), -1).T.tolist()
    for name in "ema", "sma", "wma":
        average = partial(getattr(fe, name), x, WINDOW)
        started = timeit.default_timer()
        expected = [loop(name, column) for column in columns]
        slow = timeit.default_timer() - started
        np.testing.assert_allclose(average().T.ravel(), np.ravel(expected), rtol=1e-6)
        fast = min(timeit.repeat(average, number=1, repeat=30))
        print(f"  {name:<22}{fast * 1e3:9.2f} ms{slow * 1e3:12.0f} ms{slow / fast:8.0f} times")


def draw(path: str) -> None:
    shares = cbook.get_sample_data("goog.npz")["price_data"][-260:]
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(shares["date"], shares["close"], color="0.65", linewidth=1, label="daily close")
    for average in fe.sma, fe.wma, fe.ema:
        label = f"{average.__name__}(close, {WINDOW})"
        axes.plot(shares["date"], average(shares["close"], WINDOW), label=label)
    axes.set(title="Google's share price (matplotlib's sample data)", ylabel="US dollars")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
    print(f"\nSaved {path}")


if __name__ == "__main__":
    print(
        f"Window {WINDOW}, {fe.get_num_threads()} threads. A first run also compiles the kernels."
    )
    rng = np.random.default_rng(0)
    race("1,000,000 points", 1000 + rng.standard_normal(10**6).cumsum() / 10)
    race("2,000 x 1,000 matrix", 1000 + rng.standard_normal((2000, 1000)).cumsum(axis=0))
    draw(sys.argv[1] if len(sys.argv) > 1 else "demo.png")
