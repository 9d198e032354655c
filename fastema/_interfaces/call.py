"""A call of an operator on any container."""

import importlib
from collections.abc import Mapping
from typing import cast

import numpy as np

from fastema._containers import Arguments, Unwrapped, unwrap
from fastema._containers.base import adapter_of, is_lazy
from fastema._data.arrays import Array
from fastema._data.order import Order
from fastema._describe.definitions import Request
from fastema._engine.evaluate import arrange, evaluate
from fastema._engine.short import shortcut

Orders = dict[int, Order]  # of a container's rows, by their number, as it may have grown since


_DOWN = 0  # the usual axis. Testing for this very object is quick, and lets no False or 0.0 pass


def apply(
    request: Request,
    x: object,
    axis: object,
    by: object,
    times: object = None,
    out: Array | None = None,
    further: Mapping[str, object] | None = None,
    orders: Orders | None = None,
) -> object:
    """The result in the kind of container that `x` is, or a named tuple of them.

    Calls on the same `x`, keys and times may share `orders`, and then only the first reads those.
    """
    if type(x) is Array and by is times is out is None and axis is _DOWN:
        inputs = (x,) if further is None else (x, *further.values())
        if (result := request.routes.latest(inputs)) is not None:  # type: ignore[arg-type]
            return result
        if (result := shortcut(request, inputs)) is not None:  # type: ignore[arg-type]
            return result
    if is_lazy(x):
        return _deferred(request, x, Arguments(axis, by, times, further or {}), out)
    data, orders = (
        unwrap(x, axis, by, times, further, request.timed),
        {} if orders is None else orders,
    )
    is_whole = data.parts == [data]
    if out is not None and not is_whole:
        raise TypeError("out cannot be used with a Dataset; leave it out, or pass a variable")
    if is_whole and not request.output_names:
        return data.wrap(computed(data.aligned(request), data, orders, out)[0], request)
    results = [(part, computed(part.aligned(request), part, orders, out)) for part in data.parts]
    outputs = [
        data.assemble([part.wrap(result[k], request) for part, result in results])
        for k in range(len(request.output_names) or 1)
    ]
    return request.named(outputs)


def computed(
    request: Request, part: Unwrapped, orders: Orders, out: Array | None = None
) -> tuple[Array, ...]:
    """Each output, for data that is one array."""
    if part.is_lazy:  # one container inside another, such as Dask in xarray
        result = _deferred(request, part.data, part.arguments, out)
        return cast(tuple[Array, ...], result if request.output_names else (result,))
    inputs, rows = part.inputs, part.data.shape[part.axis]
    if part.arguments.by is part.arguments.times is out is None and not part.axis:
        result = request.routes.latest(inputs)
        result = shortcut(request, inputs) if result is None else result
        if result is not None:
            return cast(tuple[Array, ...], result if request.output_names else (result,))
    if rows not in orders:
        orders[rows] = arrange(request, rows, part.by, part.times)
    results = evaluate(request, inputs, part.axis, orders[rows], out)
    if isinstance(out, np.ma.MaskedArray):
        out.mask = np.isnan(out.data)
    return results


def _deferred(request: Request, x: object, arguments: Arguments, out: Array | None) -> object:
    """Each library with lazy objects has a module of its name here, with a function `defer`."""
    if out is not None:
        raise TypeError(f"out cannot be used with a lazy {type(x).__name__}; leave it out")
    adapter = adapter_of(x)
    assert adapter is not None
    library = adapter.__name__.rpartition(".")[2]
    return importlib.import_module(f"{__package__}.{library}").defer(request, x, arguments)
