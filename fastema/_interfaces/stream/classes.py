"""The streams for what is in the registry."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

from fastema._interfaces.registry import FAMILIES, OPERATORS
from fastema._interfaces.stream import archive, saved
from fastema._interfaces.stream.base import Stream

_LATE = inspect.Parameter("late", inspect.Parameter.KEYWORD_ONLY, default="raise")


def _split(
    function: Callable[..., object],
) -> tuple[dict[str, inspect.Parameter], dict[str, object]]:
    """The parameters that a stream shares with a function, and the defaults of those it lacks."""
    parameters = dict(inspect.signature(function).parameters)
    del parameters["x"]
    lacking: dict[str, object] = {
        n: parameters.pop(n).default for n in ("center", "out") if n in parameters
    }
    return parameters, lacking


@functools.cache
def stream_class(name: str) -> type[Stream]:
    """The stream for an operator. It is named in capitals."""
    function, definition = OPERATORS[name]
    parameters, lacking = _split(function)
    further = [
        parameters.pop(name).replace(kind=inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in definition.inputs[1:]
    ]
    attributes = {
        "__doc__": f"`fastema.{name}` as a stream.\n\n{inspect.getdoc(Stream)}",
        "__module__": "fastema.stream",
        "__signature__": inspect.Signature([*parameters.values(), *further, _LATE]),
        "_definition": definition,
        "_defaults": lacking,
    }
    if further:
        attributes["update"] = Stream._update_with
    return type(name.upper(), (Stream,), attributes)


class Streams:
    """The shared arguments of a family of streams. Each method returns a new stream."""

    __signature__: inspect.Signature

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._arguments = self.__signature__.bind(*args, **kwargs).arguments
        stream_class(f"{type(self).__name__}_mean")(**self._arguments)  # to fail early

    if TYPE_CHECKING:  # the methods come from the registry

        def __getattr__(self, name: str) -> Callable[..., Stream]: ...


def _maker(name: str, method: Callable[..., object]) -> Callable[..., Stream]:
    """A further input, which the method needs, is optional here: the name of a column."""
    signature, further = inspect.signature(method), OPERATORS[name].definition.inputs
    own = [
        p.replace(default=None) if p.name in further else p for p in signature.parameters.values()
    ]
    signature = inspect.Signature(own)

    @functools.wraps(method)
    def make(self: Streams, /, *args: object, **kwargs: object) -> Stream:
        _, *given = signature.bind(self, *args, **kwargs).arguments.items()
        return stream_class(name)(**self._arguments, **dict(given))

    make.__signature__ = signature  # type: ignore[attr-defined]
    return make


@functools.cache
def family_class(family: str) -> type[Streams]:
    function, methods = FAMILIES[family]
    names = [name for name in dir(methods) if f"{family}_{name}" in OPERATORS]
    attributes = {name: _maker(f"{family}_{name}", getattr(methods, name)) for name in names}
    described = {
        "__doc__": f"`fastema.{family}` for streams. Each method returns a new `Stream`.",
        "__module__": "fastema.stream",
        "__signature__": inspect.Signature([*_split(function)[0].values(), _LATE]),
    }
    return type(family, (Streams,), described | attributes)


def load(data: bytes) -> Stream:
    """Return the stream that `Stream.save` turned into these bytes. No code is run from them.

    Raises
    ------
    ValueError
        If they are damaged, or have a newer format.
    """
    state = archive.loads(data)
    with saved.damage_reported():
        arguments = dict(state["settings"])
        stream = stream_class(arguments.pop("average"))(**arguments)
    stream._load(state, is_sealed=False)
    return stream
