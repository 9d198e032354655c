"""The registry of public operators, from which every interface takes them."""

import inspect
from collections.abc import Callable, Iterator
from typing import Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from fastema._describe.definitions import Definition
from fastema._describe.families import Family
from fastema._interfaces import accessor, njit, njit_families

P = ParamSpec("P")
Container = TypeVar("Container")
Frame = TypeVar("Frame", covariant=True)

Plain = np.ndarray | list | tuple | range
Floats = NDArray[np.floating]
_Sweep = list | tuple | range


class _Series(Protocol[Frame]):
    def to_frame(self) -> Frame: ...


class Function(Protocol[P]):
    """An operator's function, as type checkers see it: it returns the kind of thing that it got."""

    __name__: str

    @overload
    def __call__(self, x: Plain, *args: P.args, **kwargs: P.kwargs) -> Floats: ...
    @overload
    def __call__(self, x: _Series[Frame], sweep: _Sweep, /, **kwargs: object) -> Frame: ...
    @overload
    def __call__(self, x: Container, *args: P.args, **kwargs: P.kwargs) -> Container: ...


class Outputs(Protocol[Frame]):
    """A named tuple of containers."""

    def __getattr__(self, name: str) -> Frame: ...
    def __getitem__(self, index: int) -> Frame: ...
    def __iter__(self) -> Iterator[Frame]: ...


class TupleFunction(Protocol[P]):
    """The same, for an operator with several outputs."""

    __name__: str

    @overload
    def __call__(self, x: Plain, *args: P.args, **kwargs: P.kwargs) -> Outputs[Floats]: ...
    @overload
    def __call__(self, x: Container, *args: P.args, **kwargs: P.kwargs) -> Outputs[Container]: ...


class Entry(NamedTuple):
    function: Callable[..., object]
    definition: Definition


OPERATORS: dict[str, Entry] = {}  # a family's are named as in "rolling_std"
FAMILIES: dict[str, tuple[Callable[..., object], type]] = {}  # the function and its result's class


def _register(definition: Definition, function: Callable[..., object]) -> object:
    OPERATORS[function.__name__] = Entry(function, definition)
    accessor.add_method(function)
    njit.add_overload(function, definition)
    return function


def public(
    definition: Definition,
) -> Callable[[Callable[Concatenate[object, P], object]], Function[P]]:
    """Register an operator's function. That gives it accessors, a stream and a place in `njit`."""
    return lambda function: cast(Function, _register(definition, function))


def public_tuple(
    definition: Definition,
) -> Callable[[Callable[Concatenate[object, P], object]], TupleFunction[P]]:
    """`public`, for an operator with several outputs."""
    return lambda function: cast(TupleFunction, _register(definition, function))


def _in_one_call(
    function: Callable[..., object], method: Callable[..., object]
) -> Callable[..., object]:
    """`function(...).method(...)` as one function. The method's arguments go by name."""
    _, *own = inspect.signature(method).parameters.values()

    def call(*args: object, **kwargs: object) -> object:
        given = {p.name: kwargs.pop(p.name) for p in own if p.name in kwargs}
        return method(function(*args, **kwargs), **given)

    shared = inspect.signature(function).parameters.values()
    by_name = (parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own)
    call.__signature__ = inspect.Signature([*shared, *by_name])  # type: ignore[attr-defined]
    call.__name__ = f"{function.__name__}_{method.__name__}"
    return call


def public_family(family: Family, methods: type, function: Callable[..., object]) -> None:
    """Register a function that returns an object of the class `methods`, and each of those."""
    FAMILIES[family.name] = function, methods
    accessor.add_method(function)
    for name, definition in family.methods.items():
        joined = _in_one_call(function, getattr(methods, name))
        OPERATORS[joined.__name__] = Entry(joined, definition)
    njit_families.add_overloads(family, methods, function)
