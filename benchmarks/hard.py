"""Which libraries get the hard cases of the core tests right."""

import importlib
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastema as fe

from .suite import measure, peers


class Table(list[list[str]]):
    """Rows of cells, of which the first is the heading. It prints as Markdown."""

    def __str__(self) -> str:
        rows = [self[0], ["---"] * len(self[0]), *self[1:]]
        return "".join(f"\n| {' | '.join(row)} |" for row in rows) + "\n"


def _cases() -> list[tuple[str, Any, int, float, dict[str, Any]]]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    return [
        *((*case, {}) for case in importlib.import_module("test_windows").HARD),
        ("sma", [2, 4, 9], 5, 5, {"min_periods": 1}),
        ("ema", [1e34, *[np.nan] * 2000, 1], 20, 1, {}),
    ]


def _verdict(table: peers.Peers, name: str, right: float, tolerance: float) -> str:
    try:
        got = measure.values(peers.prepare(table, name))[-1, 0]
    except ImportError:
        raise
    except Exception:
        return "error"
    return "✓" if np.isclose(got, right, tolerance, 0) else f"{got:.6g}"


def _spelled(average: str, x: np.ndarray, window: int, options: dict[str, Any]) -> str:
    numbers = [f"{value:g}".replace("e+0", "e").replace("e+", "e") for value in x]
    if len(x) > 20:
        numbers[1:-1] = [f"*[{numbers[1]}] * {len(x) - 2}"]
    data = f"[{', '.join(numbers)}]"
    data = f"float32({data})" if x.dtype == np.float32 else data
    return f"`{average}({data}, {window}{''.join(f', {k}={v}' for k, v in options.items())})`"


def table() -> Table:
    rows = []
    for average, data, window, right, options in _cases():
        x = np.asarray(data, getattr(data, "dtype", float))
        ours = partial(getattr(fe, average), x, window, **options)
        calls = {
            "fastema": lambda _, ours=ours: ours,
            **getattr(peers, average)(x, window, **options),
        }
        row = {"Call": _spelled(average, x, window, options), "Last result": f"{right:.6g}"}
        for name in calls:
            verdict = _verdict(calls, name, right, 1e-6 if x.dtype == np.float32 else 1e-9)
            if row.get(library := name.split()[0]) != "✓":  # any of a library's ways will do
                row[library] = verdict
        rows.append(row)
    heading = list({column: None for row in rows for column in row})
    return Table([heading, *([row.get(column, "") for column in heading] for row in rows)])
