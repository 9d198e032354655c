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

from collections.abc import Callable

from fastema._interfaces.accessor import DimensionAccessor, require

_xarray = require("xarray")

from fastema._containers.xarray import Labelled, dimension  # noqa: E402


@_xarray.register_dataarray_accessor("fastema")
@_xarray.register_dataset_accessor("fastema")
class XarrayAccessor(DimensionAccessor):
    """Moving averages along the dimension `dim`. Variables without it pass through."""

    _x: Labelled

    def _call(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        if "axis" in kwargs:
            raise TypeError(f"give dim, one of {tuple(self._x.dims)}, in place of axis")
        dim = dimension(self._x, kwargs.pop("dim", None), "dim")
        return function(self._x, *args, axis=dim, **kwargs)
