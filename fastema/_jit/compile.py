"""How kernels are compiled: the helpers that they call, and the entry points that Python calls."""

import contextlib
import functools
import gc
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import NamedTuple, ParamSpec, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import compiler
from numba.core.base import BaseContext
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global
from numba.extending import lower_builtin

from fastema._jit import cache
from fastema._jit.helpers import (
    OPTIONS,
    Arguments,
    Helper,
    Typing,
    with_all_passes,
    with_few_passes,
)

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., object])

Lowering = Callable[[BaseContext, ir.IRBuilder, Signature, list[ir.Value]], ir.Value]


def declare(
    key: object,
    typer: Callable[..., Signature | None],
    lower: Lowering,
    patterns: Iterable[tuple[object, ...]] = ((types.VarArg(types.Any),),),
) -> None:
    """Teach Numba calls of `key`. `typer` gets the arguments' types, and `lower` emits the call."""

    class Template(AbstractTemplate):
        def generic(self, args: tuple[types.Type, ...], keywords: object) -> Signature | None:
            return None if keywords else typer(*map(types.unliteral, args))

    Template.key = key
    infer_global(key, types.Function(Template))
    for pattern in patterns:
        lower_builtin(key, *pattern)(lower)


def _helper(function: F, compile_for: Callable[[F, Arguments], Helper]) -> F:
    compiled = functools.cache(functools.partial(compile_for, function))

    def lower(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        return compiled(signature.args).call(context, builder, args)

    declare(function, lambda *arguments: compiled(arguments).signature, lower)
    return function


def inline(function: F) -> F:
    """Make `function` callable from kernels, by position and at no cost. It may not allocate."""
    return _helper(function, with_few_passes)


def jitable(function: F) -> F:
    """`inline`, for a function that may make new arrays."""
    return _helper(function, with_all_passes)


def renamed(function: F, name: str) -> F:
    """A copy of a closure under a name of its own.

    Machine code is linked by name, and the numbers with which Numba tells closures apart are unique
    only within a process, so not in the cache.
    """
    assert isinstance(function, FunctionType)
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__qualname__ = f"{function.__name__}_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return copy  # type: ignore[return-value]


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Kernels are made of LLVM instructions, so they must compile under NUMBA_DISABLE_JIT too.

    The compiler makes millions of objects, and searching them for garbage would take a tenth of
    its time.
    """
    disabled, collecting = numba.config.DISABLE_JIT, gc.isenabled()
    try:
        numba.config.DISABLE_JIT = False
        gc.disable()
        yield
    finally:
        numba.config.DISABLE_JIT = disabled
        if collecting:
            gc.enable()


class _Library(JITCodeLibrary):
    """A kernel's code, which is optimised when it is whole, and not also function by function."""

    def _optimize_functions(self, module: object) -> None:
        pass


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.library = _Library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = Typing()
        return super().define_pipelines()


class Compiled(NamedTuple):
    call: Callable[..., int]  # from Python. It does not check the arguments' types
    address: int  # for `invoke`; or of a C function, if the option `no_cfunc_wrapper` was False


def build(
    function: Callable[..., object],
    *arguments: types.Type,
    variant: object = "",
    cached: bool = True,
    **options: bool,
) -> Compiled:
    """Compile `function` for these argument types, or load it from the disk cache.

    A closure must name all that it closes over in `variant`.
    """
    label = f"{function.__module__} {function.__qualname__} {variant} {arguments} {options}"
    options = {"nogil": True, "no_cfunc_wrapper": True, **options}
    with global_compiler_lock, _compiling():
        dispatcher = numba.njit(**OPTIONS, **options, pipeline_class=_Compiler)(
            renamed(function, label)
        )
        if cached:
            dispatcher._cache = cache.Entry(label, dispatcher.targetctx)
        _built.append(dispatcher)
        call, result = dispatcher.compile(arguments), dispatcher.overloads[arguments]
        names = result.fndesc
        name = (
            names.llvm_func_name if options["no_cfunc_wrapper"] else names.llvm_cfunc_wrapper_name
        )
        return Compiled(call, result.library.get_pointer_to_function(name))


_BARE = {"no_cpython_wrapper": True, "nogil": False, "_nrt": False}


def routine(
    function: Callable[..., object], words: int, variant: object = "", cached: bool = True
) -> int:
    """`build` a function of that many integers for kernels to `invoke`. Return its address."""
    return build(function, *[types.int64] * words, variant=variant, cached=cached, **_BARE).address


def c_function(function: Callable[..., object], words: int) -> int:
    """The same as a C function, which leaves the GIL alone."""
    return build(function, *[types.int64] * words, no_cfunc_wrapper=False, **_BARE).address


_built: list[object] = []  # compiled code lives only as long as its dispatcher

BUILDERS: list[Callable[[], object]] = []  # between them, these compile every kernel


def builder(*variants: tuple[object, ...]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Cache a function that calls `build`, and list each set of its arguments for `precompile`."""

    def register(function: Callable[P, R]) -> Callable[P, R]:
        cached = functools.cache(function)
        BUILDERS.extend(functools.partial(cached, *variant) for variant in variants or [()])
        return cached  # type: ignore[return-value]

    return register


if hasattr(os, "register_at_fork"):  # a child would wait for ever on another thread's compilation
    lock = global_compiler_lock
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
