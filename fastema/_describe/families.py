"""Families of operators, whose first parameters are shared, as those of `rolling` are."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, cast, get_args

from fastema._describe.definitions import LAG, Definition, Stack
from fastema._describe.eager import as_compiled
from fastema._describe.parameters import Parameter
from fastema._describe.stages import Signal
from fastema._jit.compile import jitable, renamed

Lag = Annotated[int, LAG]  # for a method that must know the call's lag


@dataclass(frozen=True)
class _Methods(Parameter):
    """Some of these names."""

    names: tuple[str, ...]

    def check(self, name: str, value: object) -> object:
        if not isinstance(value, list | tuple) or not value:
            raise TypeError(
                f"{name} must be a list of names such as ['mean', 'std'], got {value!r}"
            )
        for method in value:
            if not (isinstance(method, str) and method in self.names):
                raise ValueError(f"{name} must be among {', '.join(self.names)}, got {method!r}")
        if len(set(value)) < len(value):
            raise ValueError(f"{name} must not repeat a name, as each labels a result, got {value}")
        return tuple(value)


class Family:
    """Definitions, each made of the family's function and a method's.

    `span(*shared parameters)` returns settings, and `method(*inputs, settings, *its own)` a signal.
    Both are annotated as for `operator`. The family also gets "agg", which stacks any methods whose
    parameters all have defaults. `options` are those of `operator`.
    """

    def __init__(
        self,
        span: Callable[..., object],
        methods: Mapping[str, Callable[..., Signal]],
        one_of: tuple[str, ...] = (),
        usual: Callable[..., dict[str, object]] = lambda **_: {},
    ) -> None:
        self.name, self._span = span.__name__, jitable(span)
        self._shared = {k: v for k, v in inspect.get_annotations(span).items() if k != "return"}
        self.methods = {
            name: Definition(self._joined(name, method), one_of, False, usual)
            for name, method in {**methods, "agg": _stacker(methods)}.items()
        }

    def _joined(self, name: str, method: Callable[..., object]) -> Callable[..., object]:
        hints = [*inspect.get_annotations(method).items()]
        inputs = sum(hint is Signal for _, hint in hints[:-1])
        own, span = inputs + len(self._shared), self._span

        def compute(*arguments: object) -> object:
            settings = span(*arguments[inputs:own])
            return method(*(arguments[:inputs] + (settings,) + arguments[own:]))  # noqa: RUF005

        joined = renamed(compute, f"{self.name} {name}")
        joined.__name__, joined.__module__ = f"{self.name}_{name}", span.__module__
        joined.__annotations__ = dict(
            [*hints[:inputs], *self._shared.items(), *hints[inputs + 1 :]]
        )
        as_compiled(joined, lambda *_: joined)
        return joined


def _stacker(methods: Mapping[str, Callable[..., Signal]]) -> Callable[..., Stack]:
    def further(method: Callable[..., Signal]) -> list[inspect.Parameter]:
        return [*inspect.signature(method).parameters.values()][2:]

    def value(parameter: inspect.Parameter, lag: int) -> object:
        kind = cast(Parameter, get_args(parameter.annotation)[1])
        return lag if kind is LAG else kind.check(parameter.name, parameter.default)

    plain = tuple(
        n for n, f in methods.items() if all(p.default is not p.empty for p in further(f))
    )

    def agg(x: Signal, span: object, func: Annotated[tuple, _Methods(plain)], lag: Lag) -> Stack:
        own = {
            name: [value(parameter, lag) for parameter in further(methods[name])] for name in func
        }
        return Stack({name: methods[name](x, span, *own[name]) for name in func})

    return agg
