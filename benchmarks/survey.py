"""Ordinary calls drawn at random, each against the fastest peer that gives the same values.

    python -m benchmarks.survey [GROUP ...] [--seed SEED] [--calls CALLS]

It prints the worst calls, then the geometric mean of the peer's time ÷ fastema's by kind and size.
With no GROUP it surveys them all, and rewrites that part of docs/performance.md.
"""

import argparse
import itertools
import math
import secrets
import time
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import report
from .draws import GROUPS, SIZES, draw
from .hard import Table
from .suite import measure, peers
from .suite.peers import Call

_SAMPLE = 0.002  # seconds
_PATIENCE = 0.12  # seconds, after which three rounds will do
_FAR_BEHIND = 2.5  # a peer that takes this many times the fastest's time takes no turns
_WORST = 20


class Result(NamedTuple):
    ratio: float
    kind: str
    size: int
    label: str


def _agreeing(ours: np.ndarray, table: peers.Peers) -> Iterator[tuple[str, Call]]:
    """Loosely, on the last quarter: peers start differently, and some are less exact."""
    late = ours[len(ours) * 3 // 4 :]
    for name in table:
        try:
            call = peers.prepare(table, name)
            theirs = measure.values(call)[-len(late) :]
            same = np.isclose(theirs, late, 0.01, 1e-3, equal_nan=True).mean() > 0.98
        except Exception:  # the peer lacks this operator, or refuses this input
            continue
        if same:
            yield name, call


def _seconds(call: Call, count: int) -> float:
    if count > 1:
        call()
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def race(ours: Call, rivals: dict[str, Call]) -> tuple[float, str, float]:
    """The median paired ratio against the fastest rival, its name, and fastema's seconds."""
    first = {name: min(_seconds(call, 1), _seconds(call, 1)) for name, call in rivals.items()}
    close = [name for name in first if first[name] <= _FAR_BEHIND * min(first.values())]
    calls = [ours, *map(rivals.get, close)]
    counts = [max(1, int(_SAMPLE / _seconds(call, 1))) for call in calls]
    rounds, deadline = [], time.perf_counter() + _PATIENCE
    while len(rounds) < 3 or (len(rounds) < 15 and time.perf_counter() < deadline):
        rounds.append([*map(_seconds, calls, counts)])
    seconds = np.array(rounds)
    ratios = np.median(seconds[:, 1:] / seconds[:, :1], axis=0)
    return ratios.min(), close[ratios.argmin()], np.median(seconds[:, 0])


def survey(group: str, seed: int, calls: int) -> Iterator[Result]:
    rng = np.random.default_rng(seed)
    for _ in range(calls):
        data, kind = draw(rng), str(rng.choice([*GROUPS[group]]))
        ours, table = GROUPS[group][kind](data)
        if rivals := dict(_agreeing(measure.values(ours), table)):
            ratio, rival, seconds = race(ours, rivals)
            label = f"{kind}: {data}: {seconds * 1e6:,.1f} µs, against {rival}"
            yield Result(ratio, kind, data.x.size, label)


def _mean(results: list[Result]) -> str:
    return f"{math.exp(np.mean([math.log(r.ratio) for r in results])):.2f}×" if results else ""


def summary(name: str, results: list[Result]) -> list[str]:
    """A row of a table."""
    large = [r for r in results if r.size >= SIZES[1]]
    behind = f"{sum(r.ratio < 1 for r in large)} of {len(large)}"
    bands = ([r for r in results if a <= r.size < b] for a, b in itertools.pairwise(SIZES))
    return [name, _mean(large), behind, *map(_mean, bands)]


HEADING = ["Calls", f"From {SIZES[1]:,} values", "Behind on"]
HEADING += [f"{a:,} to {b:,}" for a, b in itertools.pairwise(SIZES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="by default new")
    parser.add_argument("--calls", type=int, default=450, help="for each group")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}")

    warnings.simplefilter("ignore")
    overall = Table([HEADING])
    for group in arguments.groups or GROUPS:
        print(f"{group}, seed {arguments.seed}", flush=True)
        results = [*survey(group, arguments.seed, arguments.calls)]
        for result in sorted(r for r in results if r.size >= SIZES[1])[:_WORST]:
            print(f"{result.ratio:5.2f}  {result.label}")
        kinds = [summary(kind, [r for r in results if r.kind == kind]) for kind in GROUPS[group]]
        overall.append(summary(group, results))
        print(Table([HEADING, *kinds, overall[-1]]), flush=True)
    if not arguments.groups:
        drawn = f"\nSeed {arguments.seed}, with {arguments.calls} calls of each group.\n"
        print("Wrote", report.fill_in({"survey": f"{drawn}{overall}"}))


if __name__ == "__main__":
    main()
