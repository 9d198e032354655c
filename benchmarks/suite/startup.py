"""Programs that show what a new process pays, as source to run in one."""

import subprocess
import sys
from pathlib import Path

WARM_TARGET = 1.3  # the most that a process may take, over one that calls a cached Numba kernel
COLD_TARGET = 3.0  # seconds

_DATA = "import numpy as np; x = np.arange(1e6)"
IMPORT = "import fastema as fe"
# A kernel can be cached only from a file.
ONE_LINE_KERNEL = f"import numba; {_DATA}\n@numba.njit(cache=True)\ndef f(x): return x + 1\nf(x)"


def warm(average: str) -> str:
    """A whole program that makes one call."""
    return f"{IMPORT}; {_DATA}; fe.{average}(x, 20)"


_EMPTY_CACHE = "d = tempfile.TemporaryDirectory(); os.environ['NUMBA_CACHE_DIR'] = d.name"
_COLD = f"import os, tempfile; {_EMPTY_CACHE}; {IMPORT}; {_DATA}"

DOZEN = """
matrix, rows, stream = x.reshape(-1, 100), np.arange(len(x)), fe.stream.EMA(20)
fe.ema(x, 20), fe.sma(x, 20), fe.wma(x, 20), fe.hma(x, 20)
fe.sma(x[:500], 20), fe.ema(x.astype("f4"), 20), fe.sma(rows, 20)
fe.sma(matrix, 20), fe.ema(matrix[:, 3], 20)
fe.ema(x, 20, by=rows % 100), fe.sma(x, 20, times=rows)
[stream.update(1.0) for _ in range(3)]
"""


def cold(average: str) -> tuple[str, str]:
    """A first call, and the set-up that gives it an empty compile cache."""
    return f"fe.{average}(x, 20)", _COLD


def cold_dozen() -> tuple[str, str]:
    """The same, for a dozen different calls."""
    return DOZEN, _COLD


def run(*arguments: str | Path) -> str:
    """Run a new Python, and return what it prints."""
    return subprocess.check_output([sys.executable, *arguments], text=True)


def cold_seconds(average: str) -> float:
    return float(run("-c", f"import timeit; print(timeit.timeit(*{cold(average)}, number=1))"))
