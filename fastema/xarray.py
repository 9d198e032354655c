"""Importing this module adds the `.fastema` accessor to xarray's DataArray and Dataset.

Examples
--------
>>> import xarray as xr
>>> import fastema.xarray
>>> da = xr.DataArray([[2, 4, 9], [1, 1, 3]], dims=["site", "time"])
>>> da.fastema.sma(2, dim="time").values
array([[nan, 3. , 6.5],
       [nan, 1. , 2. ]])
"""

import inspect
from collections.abc import Callable, Hashable
from typing import Any

from fastema._accessor import Accessor, method, redocument, require

_xarray = require("xarray")

from fastema._containers.xarray import dimension  # noqa: E402

_DIM = """dim : str, optional
    The dimension along which time runs. It is needed if there are several.
"""


def _with_dim(function: Callable[..., Any]) -> Callable[..., Any]:
    """The method for a function, declared with `dim` in place of `axis`."""
    call: Any = method(function)
    signature = inspect.signature(call)
    parameters = [
        p.replace(name="dim", default=None, annotation=Hashable) if p.name == "axis" else p
        for p in signature.parameters.values()
    ]
    call.__signature__ = signature.replace(parameters=parameters)
    call.__doc__ = redocument(call, "axis", _DIM)
    return call


@_xarray.register_dataarray_accessor("fastema")
@_xarray.register_dataset_accessor("fastema")
class XarrayAccessor(Accessor):
    """Moving averages along the dimension `dim`. Variables without it pass through."""

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if "axis" in kwargs:
            raise TypeError(f"give dim, one of {tuple(self._x.dims)}, in place of axis")
        dim = dimension(self._x, kwargs.pop("dim", None), "dim")
        return function(self._x, *args, axis=dim, **kwargs)


for _name, _method in vars(Accessor).items():
    if hasattr(_method, "__wrapped__"):
        setattr(XarrayAccessor, _name, _with_dim(_method.__wrapped__))
