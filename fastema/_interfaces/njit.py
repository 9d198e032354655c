"""Lets an operator be called inside a user's own `numba.njit` function.

Types are checked when that function compiles, and values when it runs. The kernels are the usual
ones, on the calling thread.
"""

import inspect
import math
import textwrap
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
from numba import types
from numba.core.errors import TypingError

from fastema._data.arrays import Array
from fastema._describe.definitions import LAG, Definition
from fastema._describe.eager import as_compiled, shift
from fastema._describe.parameters import Parameter
from fastema._engine.skipping import pack, unpack
from fastema._jit.compile import jitable, renamed

_NEEDS_PYTHON = ("by", "times", "out")


@jitable
def _series(array: Array, x: Array, axis: int) -> Array:
    if axis != 0 and axis != -1:
        raise ValueError("axis must be 0 or -1 for x of one dimension")
    if len(array) != len(x):
        raise ValueError("all inputs must have the length of x")
    return np.ascontiguousarray(array)


@jitable
def _present(x: Array) -> Array:
    packed = np.empty(len(x) + 1)
    return packed[: pack(x, packed, 0)]


@jitable
def _spread(results: Array, x: Array) -> Array:
    out = np.empty(len(x))
    unpack(x, results, 0, math.nan, out)
    return out


@jitable
def _finished(results: Array, x: Array, lag: int) -> Array:
    return np.asarray(shift(results, lag), x.dtype)


def _is_none(kind: types.Type) -> bool:
    return isinstance(kind, types.NoneType)


Parameters = Mapping[str, inspect.Parameter]


def compiled(
    parameters: Parameters, body: str, names: Mapping[str, object], label: str
) -> Callable[..., object]:
    """A function made from source, as dataclasses do, since Numba needs a real signature."""
    heading, default = [], ""
    for name, parameter in parameters.items():
        if parameter.default is not parameter.empty:
            default = f"={parameter.default!r}"
        elif default:  # it must go by name, which Numba does not know of
            default = "=None"
        heading.append(name + default)
    scope: dict[str, object] = {"__name__": __name__, **names}
    exec(f"def implementation({', '.join(heading)}):\n{textwrap.indent(body, '    ')}", scope)
    return renamed(cast(Callable[..., object], scope["implementation"]), label)


def types_given(
    parameters: Parameters, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> dict[str, types.Type]:
    """The types of a call's arguments by name, less those that were left out."""
    given = dict(zip(parameters, args, strict=False)) | dict(kwargs)
    kinds = {name: kind for name, kind in given.items() if isinstance(kind, types.Type)}
    return {name: kind for name, kind in kinds.items() if not isinstance(kind, types.Omitted)}


def source_of(
    parameters: Parameters, definition: Definition, given: dict[str, types.Type]
) -> tuple[str, dict[str, object]]:
    """The code that checks these arguments, computes, and lags each output; and its globals."""
    if definition.stacks:
        raise TypingError("inside njit, each statistic needs a call of its own")
    for name in _NEEDS_PYTHON:
        if not _is_none(given.get(name, types.none)):
            raise TypingError(f"inside njit, {name} cannot be used")
    for name in definition.inputs:
        kind = given.get(name)
        if not (
            isinstance(kind, types.Array) and kind.ndim == 1 and kind.dtype in types.real_domain
        ):
            raise TypingError(
                f"inside njit, {name} must be a one-dimensional float array, got {kind}"
            )
    try:
        definition.leading([name for name, kind in given.items() if not _is_none(kind)])
    except TypeError as error:
        raise TypingError(str(error)) from None

    names: dict[str, object] = {
        "compute": definition.compute,
        "Outputs": definition.outputs,
        "float64": np.float64,
    }
    names |= {f.__name__: f for f in (_series, _present, _spread, _finished)}

    def checked(name: str, parameter: Parameter) -> str:
        """An argument that is left out is checked now, and becomes a constant."""
        kind, default = given.get(name), parameters[name].default
        if parameter.optional and (default is None if kind is None else _is_none(kind)):
            return "None"
        if kind is None:
            return repr(parameter.check(name, default))
        names[f"check_{name}"] = parameter.compiled(name, kind)
        return f"check_{name}({name})"

    inputs = [f"_series({name}, x, axis)" for name in definition.inputs]
    if len({given[name].dtype for name in definition.inputs}) > 1:
        inputs = [f"{series}.astype(float64)" for series in inputs]
    settings = [checked(name, parameter) for name, parameter in definition.parameters.items()]
    outputs = [f"results.{field}" for field in getattr(definition.outputs, "_fields", ())]
    outputs = outputs or ["results"]
    if definition.skips_gaps:
        inputs, outputs = [f"_present({inputs[0]})"], [f"_spread({out}, x)" for out in outputs]
    finished = ", ".join(f"_finished({out}, x, {checked('lag', LAG)})" for out in outputs)
    results = f"{'Outputs' if definition.outputs else ''}({finished})"
    return f"results = compute({', '.join(inputs + settings)})\nreturn {results}", names


def add_overload(function: Callable[..., object], definition: Definition) -> None:
    def choose(*args: types.Type, **kwargs: types.Type) -> Callable[..., object]:
        parameters = inspect.signature(function).parameters
        given = types_given(parameters, args, kwargs)
        label = f"{function.__module__}.{function.__name__}{given}"
        return compiled(parameters, *source_of(parameters, definition, given), label)

    as_compiled(function, choose)
