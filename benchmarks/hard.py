"""Which libraries get the hard cases of the core tests right."""

import importlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastema as fe

from .suite import measure, peers, statistics


class Table(list[list[str]]):
    """Rows of cells, of which the first is the heading. It prints as Markdown."""

    def __str__(self) -> str:
        rows = [self[0], ["---"] * len(self[0]), *self[1:]]
        return "".join(f"\n| {' | '.join(row)} |" for row in rows) + "\n"


_TESTS = Path(__file__).parents[1] / "tests"


def _numbers(x: np.ndarray) -> str:
    numbers = [
        f"{value:.{7 if x.dtype == np.float32 else 10}g}".replace("e+0", "e").replace("e+", "e")
        for value in x
    ]
    if len(x) > 20:
        numbers[1:-1] = [f"*[{numbers[1]}] * {len(x) - 2}"]
    elif len(x) > 9 or len("".join(numbers)) > 50:
        numbers[2:-4] = ["..."]
    data = f"[{', '.join(numbers)}]"
    return f"float32({data})" if x.dtype == np.float32 else data


def _options(options: dict[str, Any]) -> str:
    return "".join(f", {name}={value}" for name, value in options.items())


def _cases() -> Iterator[tuple[str, float, bool, peers.Peers]]:
    """Each one's call as text, its last result, whether that is float32, and the calls to make."""
    sys.path += [str(_TESTS), str(_TESTS / "operators")]
    averages = [
        *((*case, {}) for case in importlib.import_module("test_windows").HARD),
        ("sma", [2, 4, 9], 5, 5, {"min_periods": 1}),
        ("ema", [1e34, *[np.nan] * 2000, 1], 20, 1, {}),
    ]
    for name, data, window, right, options in averages:
        x = np.asarray(data, getattr(data, "dtype", float))
        ours = partial(getattr(fe, name), x, window, **options)
        calls = {"fastema": lambda _, ours=ours: ours, **getattr(peers, name)(x, window, **options)}
        yield f"{name}({_numbers(x)}, {window}{_options(options)})", right, x.dtype == "f4", calls

    for method, data, options, right in importlib.import_module("test_statistics").HARD:
        x, options = np.asarray(data, float), dict(options)
        window, own = options.pop("window"), statistics.ARGUMENTS.get(method, {})
        ours = partial(getattr(fe.rolling(x, window, **options), method), **own)
        right *= {"var": (window - 1) / window, "std": ((window - 1) / window) ** 0.5}.get(
            method, 1
        )
        if "lag" not in options:  # which no peer has
            table = statistics.rolling_peers(
                method, x, x, window, options.get("min_periods", window)
            )
            text = (
                f"rolling({_numbers(x)}, {window}{_options(options)}).{method}({_options(own)[2:]})"
            )
            yield text, right, False, {"fastema": lambda _, ours=ours: ours, **table}


def _verdict(table: peers.Peers, name: str, right: float, tolerance: float) -> str:
    try:
        got = measure.values(peers.prepare(table, name))[-1, 0]
    except ImportError:
        raise
    except AttributeError:  # it has no such function
        return ""
    except Exception:
        return "error"
    return "✓" if np.isclose(got, right, tolerance, 0) else f"{got:.6g}"


def table() -> Table:
    rows = []
    for text, right, is_single, calls in _cases():
        row = {"Call": f"`{text}`", "Last result": f"{right:.6g}"}
        for name in calls:
            verdict = _verdict(calls, name, right, 1e-6 if is_single else 1e-9)
            if row.get(library := name.split()[0]) != "✓":  # any of a library's ways will do
                row[library] = verdict
        rows.append(row)
    heading = list({column: None for row in rows for column in row})
    return Table([heading, *([row.get(column, "") for column in heading] for row in rows)])
