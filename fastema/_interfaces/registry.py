"""The registry of public operators, from which every interface takes them."""

from collections.abc import Callable
from typing import Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from fastema._describe.definitions import Definition
from fastema._interfaces import accessor, njit

P = ParamSpec("P")
Container = TypeVar("Container")
Frame = TypeVar("Frame", covariant=True)

_Plain = np.ndarray | list | tuple | range
_Sweep = list | tuple | range


class _Series(Protocol[Frame]):
    def to_frame(self) -> Frame: ...


class Function(Protocol[P]):
    """An operator's function, as type checkers see it: it returns the kind of thing that it got."""

    __name__: str

    @overload
    def __call__(self, x: _Plain, *args: P.args, **kwargs: P.kwargs) -> NDArray[np.floating]: ...
    @overload
    def __call__(self, x: _Series[Frame], sweep: _Sweep, /, **kwargs: object) -> Frame: ...
    @overload
    def __call__(self, x: Container, *args: P.args, **kwargs: P.kwargs) -> Container: ...


class Entry(NamedTuple):
    function: Callable[..., object]
    definition: Definition


OPERATORS: dict[str, Entry] = {}


def public(
    definition: Definition,
) -> Callable[[Callable[Concatenate[object, P], object]], Function[P]]:
    """Register an operator's function. That gives it accessors, a stream and a place in `njit`."""

    def register(function: Callable[Concatenate[object, P], object]) -> Function[P]:
        OPERATORS[function.__name__] = Entry(function, definition)
        accessor.add_method(function)
        njit.add_overload(function, definition)
        return cast(Function[P], function)

    return register
