"""The adapter for Dask objects that go with data in memory. `_interfaces.dask` does the rest."""

from dask.base import DaskMethodsMixin

from fastema._containers.base import Arguments, Unwrapped, read_keys, read_times
from fastema._data.arrays import Array
from fastema._data.keys import Keys
from fastema._data.times import Times

LAZY = (DaskMethodsMixin,)


def numbers(data: object, name: str) -> Array:
    raise TypeError(f"{name} must have its values in memory, got a lazy {type(data).__name__}")


def keys(by: DaskMethodsMixin) -> Keys:
    return read_keys(by.compute())


def times(data: DaskMethodsMixin) -> Times:
    return read_times(data.compute())


def unwrap(x: object, arguments: Arguments, timed: bool) -> Unwrapped:
    raise TypeError(
        f"x must be a Dask array, Series or DataFrame, got a {type(x).__name__}; group with by="
    )
