"""Takes data out of its container for the engine, and puts results back in the same kind.

Each library has an `Adapter`, a module of this package that is imported when the first of its
objects arrives. Adapters hold no arithmetic.
"""

from collections.abc import Mapping

from fastema._containers.base import Arguments, Unwrapped, adapter_of, is_lazy

__all__ = ["Arguments", "Unwrapped", "unwrap"]


def unwrap(
    x: object,
    axis: object = 0,
    by: object = None,
    times: object = None,
    further: Mapping[str, object] | None = None,
    timed: bool = False,
) -> Unwrapped:
    """Take apart any container in memory. If `timed`, `times` defaults to its time index."""
    if is_lazy(x):
        raise TypeError(f"x must have its values in memory, got a lazy {type(x).__name__}")
    adapter, arguments = adapter_of(x), Arguments(axis, by, times, further or {})
    return adapter.unwrap(x, arguments, timed) if adapter else Unwrapped(x, arguments)
