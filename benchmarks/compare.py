"""Time fastema beside its peers: `python -m benchmarks.compare [PATTERN]`.

With no pattern, it runs every row and rewrites the generated parts of docs/performance.md.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from . import hard, report
from .report import Row, Start
from .suite import measure, startup
from .suite.cases import AVERAGES, AVX2_TARGET, CASES, FOR_AVX2, Case, running

_FAR_BEHIND = 2.5  # a peer that takes this many times the fastest's time takes no turns
_AVX2 = {
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+sse4.2,+f16c,+popcnt,+lzcnt",
}


def compare(case: Case) -> Row:
    with running(case) as work, np.errstate(all="ignore"):
        calls = dict(measure.agreeing(work))
        if not calls:
            raise ValueError("no peer gives fastema's values")
        times = {name: measure.seconds(call) for name, call in calls.items()}
        for name in (name for name in calls if times[name] < 0.05):  # one hiccup must not drop it
            times[name] = min(times[name], measure.seconds(calls[name]))
        limit = _FAR_BEHIND * times[case.rival or min(times, key=times.get)]
        close = {name: call for name, call in calls.items() if times[name] <= limit}
        floor = {"floor": work.floor()} if work.floor else {}
        for call in floor.values():
            call()
        seconds = measure.in_turn({"fastema": work.call, **floor, **close})
        memory = measure.extra_memory(work.call)
    times |= {name: float(np.median(each)) for name, each in seconds.items()}
    rival = case.rival or min(close, key=lambda name: measure.ratio(seconds, name, "fastema"))
    return Row(
        case,
        seconds=times["fastema"],
        peers={name: times[name] for name in sorted(calls, key=times.get)},
        left_out=[name for name in work.peers if name not in calls],
        rival=rival,
        ratio=measure.ratio(seconds, rival, "fastema"),
        floor_seconds=times.get("floor"),
        floor=measure.ratio(seconds, rival, "floor") if floor else None,
        memory=memory,
    )


def for_avx2(name: str) -> Row:
    """Numba reads its settings when it starts, so this takes a new process."""
    with mock.patch.dict(os.environ, _AVX2), multiprocessing.get_context("spawn").Pool(1) as pool:
        case = CASES[name]._replace(group="AVX2", name=f"{name}, AVX2", target=AVX2_TARGET)
        return pool.apply(compare, [case])


def start(average: str) -> Start:
    with tempfile.TemporaryDirectory() as folder:
        calls = {}
        for name, code in {"ours": startup.warm(average), "bare": startup.ONE_LINE_KERNEL}.items():
            path = Path(folder, f"{name}.py")
            path.write_text(code)
            calls[name] = partial(startup.run, path)
            calls[name]()
        seconds = measure.in_turn(calls)
    warm, bare = map(statistics.median, seconds.values())
    cold = statistics.median(startup.cold_seconds(average) for _ in range(3))
    return Start(average, warm, bare, measure.ratio(seconds, "ours", "bare"), cold)


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for 'Group: case'")
    parser.add_argument("--list", action="store_true", help="only print the rows' names")
    arguments = parser.parse_args()

    jobs: dict[str, Callable[[], Row | Start | hard.Table]] = {
        **{f"{case.group}: {case.name}": partial(compare, case) for case in CASES.values()},
        **{f"AVX2: {name}": partial(for_avx2, name) for name in FOR_AVX2 if report.has("avx2")},
        **{f"Start-up: {average}": partial(start, average) for average in AVERAGES},
        "Hard cases": hard.table,
    }
    chosen = [name for name in jobs if re.search(arguments.pattern, name, re.IGNORECASE)]
    if not chosen:
        parser.error(f"no row matches {arguments.pattern!r}; --list prints their names")
    if arguments.list:
        return print(*chosen, sep="\n")

    results, failed = [], []
    for number, name in enumerate(chosen, 1):
        print(f"{number:3}/{len(chosen)} {name:48}", end=" ", flush=True)
        try:
            results.append(jobs[name]())
            print(results[-1])
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == "torch":
                print("left out: torch is not installed")
                continue
            print("FAILED", traceback.format_exc(limit=-2), sep="\n")
            failed.append(name)
    if failed:
        return "These rows failed, so nothing was written:\n" + "\n".join(failed)
    if not arguments.pattern:
        print("Wrote", *report.write(results))
    return None


if __name__ == "__main__":
    sys.exit(main())
