"""Takes data out of its container for the engine, and puts results back in the same kind.

Each library has an adapter, a module of this package that is imported when the first of its
objects arrives. Adapters hold no arithmetic. One has:

- `unwrap(x, axis, by, times, volume, timed)`, which returns an `Unwrapped`;
- `numbers(data, name)`, `keys(by)` and `times(times)`, which read its objects as arguments;
- `LAZY`, the types whose values are not at hand, and `defer(request, x, axis, by, times, volume)`,
  which returns such an object for the result.
"""

from typing import Any

import numpy as np

from fastema._containers.base import Unwrapped, adapter_of
from fastema._engine.average import Request
from fastema._engine.evaluate import evaluate
from fastema._engine.line import shortcut

__all__ = ["Unwrapped", "apply", "unwrap"]


def unwrap(
    x: Any,
    axis: Any = 0,
    by: Any = None,
    times: Any = None,
    volume: Any = None,
    timed: bool = False,
) -> Unwrapped:
    """Take apart any container in memory. If `timed`, `times` defaults to its time index."""
    adapter = adapter_of(x)
    if adapter is None:
        return Unwrapped(x, axis, by, times, volume)
    if isinstance(x, adapter.LAZY):
        raise TypeError(f"x must have its values in memory, got a lazy {type(x).__name__}")
    return adapter.unwrap(x, axis, by, times, volume, timed)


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
    if type(x) is np.ndarray and by is times is out is volume is None and type(axis) is int:
        short = shortcut(request, x, axis)
        if short is not None:
            return short
    adapter = adapter_of(x)
    if adapter is not None and isinstance(x, adapter.LAZY):
        if out is not None:
            raise TypeError(f"out cannot be used with a lazy {type(x).__name__}; leave it out")
        return adapter.defer(request, x, axis, by, times, volume)

    def compute(part: Unwrapped) -> Any:
        arguments = part.aligned(request), part.data, part.axis, part.by, part.times
        if adapter_of(part.data):  # one container inside another, such as Dask in xarray
            return apply(*arguments, out, part.volume)
        result = evaluate(*arguments, out, part.volume)
        if isinstance(result, np.ma.MaskedArray):
            result.mask = np.isnan(result.data)
        return result

    return unwrap(x, axis, by, times, volume, request.timed).map(compute, request, out)
