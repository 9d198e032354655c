"""Every operator as a method: the bases of all the `.fastema` accessors."""

import functools
import importlib
import inspect
import re
from collections.abc import Callable
from types import ModuleType

_DIM = """dim : str, optional
    The dimension along which time runs. It is needed if there are several.
"""


def require(library: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(library)
    except ModuleNotFoundError as error:
        package = '"dask[array,dataframe]"' if library == "dask" else library
        raise ModuleNotFoundError(
            f"fastema.{library} needs {error.name}: pip install {package}", name=error.name
        ) from error


def _redocumented(text: str, parameter: str, entry: str = "") -> str:
    """A docstring with another `entry`, or none, for one parameter."""
    text = re.sub(rf"(?m)^{parameter} : .*\n(?: .*\n)*", entry, text)
    shared = rf"(?m)^(?:{parameter}, (.*)|(\w+, .*), {parameter})(\n(?: .*\n)+)"  # "x, by, axis"
    return re.sub(shared, rf"\1\2\3{entry}", text)


def method(function: Callable[..., object], dim: bool = False) -> Callable[..., object]:
    """A function of `x` as a method, with its other arguments; or with `dim` in place of `axis`."""

    @functools.wraps(function)
    def call(self: Accessor, /, *args: object, **kwargs: object) -> object:
        return self._call(function, *args, **kwargs)

    signature = inspect.signature(function)
    first, *rest = signature.parameters.values()
    call.__doc__ = _redocumented(inspect.getdoc(function) or "", "x")
    if dim:
        renamed = {"name": "dim", "default": None, "annotation": "Hashable"}
        rest = [p.replace(**renamed) if p.name == "axis" else p for p in rest]  # type: ignore[arg-type]
        call.__doc__ = _redocumented(call.__doc__, "axis", _DIM)
    parameters = [first.replace(name="self", annotation=first.empty), *rest]
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


class Accessor:
    """Each method is the function of its name, with this object as `x`."""

    def __init__(self, x: object) -> None:
        self._x = x

    def _call(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        return function(self._x, *args, **kwargs)


class DimensionAccessor(Accessor):
    """The same, for objects whose axes have names."""


def add_method(function: Callable[..., object]) -> None:
    setattr(Accessor, function.__name__, method(function))
    setattr(DimensionAccessor, function.__name__, method(function, dim=True))
