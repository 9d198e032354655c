"""Every average as a method: the base of all the `.fastema` accessors."""

import functools
import importlib
import inspect
import re
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from fastema import averages, indicators

P = ParamSpec("P")


def require(library: str) -> Any:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(library)
    except ModuleNotFoundError as error:
        package = '"dask[array,dataframe]"' if library == "dask" else library
        raise ModuleNotFoundError(
            f"fastema.{library} needs {error.name}: pip install {package}", name=error.name
        ) from error


def method(function: Callable[Concatenate[Any, P], Any]) -> Callable[Concatenate[Any, P], Any]:
    """Turn a function of `x` into a method with the same arguments and docstring, less `x`."""

    @functools.wraps(function)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._call(function, *args, **kwargs)

    signature = inspect.signature(function)
    first, *rest = signature.parameters.values()
    parameters = [first.replace(name="self", annotation=first.empty), *rest]
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    call.__doc__ = redocument(function, "x")
    return call


def redocument(function: Callable[..., Any], parameter: str, entry: str = "") -> str:
    """A function's docstring with another `entry`, or none, for one parameter."""
    text = re.sub(rf"(?m)^{parameter} : .*\n(?: .*\n)*", entry, inspect.getdoc(function) or "")
    shared = rf"(?m)^(?:{parameter}, (.*)|(\w+, .*), {parameter})(\n(?: .*\n)+)"  # "x, by, axis"
    return re.sub(shared, rf"\1\2\3{entry}", text)


class Accessor:
    """Moving averages. Each method is the function of its name, with this object as `x`."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(self._x, *args, **kwargs)

    sma = method(averages.sma)
    wma = method(averages.wma)
    ema = method(averages.ema)
    rma = method(indicators.rma)
    dema = method(indicators.dema)
    tema = method(indicators.tema)
    t3 = method(indicators.t3)
    trima = method(indicators.trima)
    hma = method(indicators.hma)
    zlema = method(indicators.zlema)
    alma = method(indicators.alma)
    kama = method(indicators.kama)
    vwma = method(indicators.vwma)
