"""Operators on Dask objects. What can be checked is checked at once, and the rest is a graph."""

import importlib
from dataclasses import replace

import dask.array as da

from fastema._containers import Arguments
from fastema._containers.dask import unwrap
from fastema._describe.definitions import Request
from fastema._interfaces.dask import arrays


def defer(request: Request, x: object, arguments: Arguments) -> object:
    """A lazy object of the same kind, with the same chunks; or a named tuple of them."""
    if request.output_names:
        each = (replace(request, output=k) for k in range(len(request.output_names)))
        return request.named([defer(one, x, arguments) for one in each])
    if isinstance(x, da.Array):
        return arrays.defer(request, x, arguments)
    if not hasattr(type(x), "to_dask_array"):
        return unwrap(x, arguments, request.timed)
    frames = importlib.import_module(f"{__package__}.frames")  # it needs pandas
    return frames.defer(request, x, arguments)
