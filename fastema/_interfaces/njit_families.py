"""Lets calls such as `rolling(x, 20).std()` be made inside a user's own `numba.njit` function.

There the first call only keeps its arguments, in a tuple whose type has the family's methods.
"""

import functools
import inspect
from collections.abc import Callable

from numba import types
from numba.extending import overload_method, register_model

from fastema._describe.eager import as_compiled
from fastema._describe.families import Family
from fastema._interfaces.njit import compiled, source_of, types_given
from fastema._jit.compile import OPTIONS
from fastema._jit.primitives import Emitter, primitive


class _Kept(types.Type):
    """The arguments of a call of a family's function. Each family has a subclass."""

    def __init__(self, names: tuple[str, ...], values: types.BaseTuple) -> None:
        self.names, self.values = names, values
        super().__init__(f"{type(self).__name__}({names}, {values})")


def _cast(result: Callable[[types.Type], types.Type]) -> Callable[..., object]:
    """A primitive that gives a value another type, which has the same layout."""

    def as_it_is(e: Emitter, value: object) -> object:
        e.context.nrt.incref(e.ir, e.result, value)
        return value

    return primitive(result)(as_it_is)


_values = _cast(lambda kept: kept.values)


def add_overloads(family: Family, methods: type, function: Callable[..., object]) -> None:
    kept_type, shared = type(family.name, (_Kept,), {}), inspect.signature(function).parameters
    register_model(kept_type)(lambda manager, kept: manager.lookup(kept.values))

    @functools.cache
    def keeper(names: tuple[str, ...]) -> Callable[..., object]:
        return _cast(lambda values: kept_type(names, values))

    def keep(*args: types.Type, **kwargs: types.Type) -> Callable[..., object]:
        given = types_given(shared, args, kwargs)
        body, label = f"return keep(({', '.join(given)},))", f"{family.name}{given}"
        return compiled(shared, body, {"keep": keeper(tuple(given))}, label)

    def add_method(name: str) -> None:
        signature = inspect.signature(getattr(methods, name))
        own = signature.parameters

        def choose(kept: _Kept, *args: types.Type, **kwargs: types.Type) -> Callable[..., object]:
            given = types_given(own, (None, *args), kwargs)
            given.update(zip(kept.names, kept.values, strict=True))
            body, names = source_of({**shared, **own}, family.methods[name], given)
            lines = [f"{k} = {p.default!r}" for k, p in shared.items() if k not in given]
            lines += [f"{', '.join(kept.names)}, = values(self)", body]
            label = f"{family.name}.{name}{given}"
            return compiled(own, "\n".join(lines), names | {"values": _values}, label)

        choose.__signature__ = signature  # type: ignore[attr-defined]
        overload_method(kept_type, name, strict=False, jit_options=OPTIONS)(choose)

    as_compiled(function, keep)
    for name in family.methods:
        add_method(name)
