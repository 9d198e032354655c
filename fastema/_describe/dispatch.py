"""Functions that choose by the type of an argument, in Python and in compiled code alike."""

from collections.abc import Callable, Mapping
from typing import ParamSpec, TypeVar, cast

from numba import types

from fastema._describe.eager import as_compiled
from fastema._describe.parameters import Ticks
from fastema._describe.stages import Signal

P = ParamSpec("P")
R = TypeVar("R")


def or_over_time(over_rows: Callable[P, R], over_time: Callable[..., object]) -> Callable[P, R]:
    """A function that is `over_time` if an argument is `Ticks`, and else `over_rows`.

    Compiled code has no times, so there it is always `over_rows`.
    """

    def either(*args: P.args, **kwargs: P.kwargs) -> R:
        timed = any(isinstance(argument, Ticks) for argument in args)
        return cast(R, over_time(*args, **kwargs)) if timed else over_rows(*args, **kwargs)

    def compiled(*args: object) -> R:
        return over_rows(*args)  # type: ignore[call-arg, arg-type]

    as_compiled(either, lambda *_: compiled)
    return either


def by_type(choices: Mapping[type, Callable[..., Signal]]) -> Callable[..., Signal]:
    """A function that is the choice for the class of its first argument, a named tuple."""

    def chosen(settings: object, *inputs: Signal) -> Signal:
        return choices[type(settings)](settings, *inputs)

    def compiled(settings: types.BaseNamedTuple, *_: types.Type) -> Callable[..., Signal]:
        choice = choices[settings.instance_class]
        return lambda *arguments: choice(*arguments)

    as_compiled(chosen, compiled)
    return chosen
