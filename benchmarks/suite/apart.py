"""statsforecast, in a process of its own: it needs an older pandas than the other peers do.

`make compare` sets up its environment, whose Python runs this file. The data is sent once, so a
call costs only the way there and back through a pipe, and can take turns with fastema's.
"""

import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np

_ENVIRONMENT = Path(__file__).parents[2] / ".venv-statsforecast"
_PYTHON = _ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python"


def version() -> str:
    folders = [*map(str, _ENVIRONMENT.glob("**/site-packages"))]
    return next(iter(metadata.distributions(name="statsforecast", path=folders))).version


def forecasts(x: np.ndarray, horizon: int, model: str, *args: object) -> Callable[[], np.ndarray]:
    """A call that fits a model of `statsforecast.models` to each column, and forecasts it."""
    # -I keeps this folder's `statistics` from hiding Python's.
    peer = subprocess.Popen(
        [_PYTHON, "-I", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    pickle.dump((x, horizon, model, args), peer.stdin)

    def call() -> np.ndarray:
        peer.stdin.write(b"\n")
        peer.stdin.flush()
        return pickle.load(peer.stdout)

    weakref.finalize(call, peer.communicate)  # which closes its input, and so ends it
    return call


def _serve() -> None:
    from statsforecast import models

    x, horizon, name, args = pickle.load(sys.stdin.buffer)
    model, columns = getattr(models, name)(*args), np.ascontiguousarray(x.T)
    while sys.stdin.buffer.read(1):
        ahead = np.array([model.forecast(column, horizon)["mean"] for column in columns])
        pickle.dump(ahead, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
