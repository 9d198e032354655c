"""Takes data out of its container for the engine, and puts results back in the same kind."""

from typing import Any

import numpy as np

from fastema._engine.average import Request
from fastema._engine.evaluate import evaluate


def apply(
    request: Request,
    x: Any,
    axis: Any = 0,
    by: Any = None,
    times: Any = None,
    out: Any = None,
    volume: Any = None,
) -> Any:
    """Compute a request on any supported container."""
    result = evaluate(request, x, axis, by, times, out, volume)
    if isinstance(result, np.ma.MaskedArray):
        result.mask = np.isnan(result.data)
    elif isinstance(x, np.ma.MaskedArray):
        return np.ma.MaskedArray(result, np.isnan(result))
    return result
