"""How every kernel is compiled and cached."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeVar

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, register_jitable

from fastema import _cache

F = TypeVar("F", bound=Callable[..., Any])

# Full fastmath would make NaN tests false; "contract" only fuses a multiply with an add.
OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def inline(function: F) -> F:
    """Make `function` callable from kernels, at no cost per call. It may not allocate."""
    return register_jitable(forceinline=True, _nrt=False, **OPTIONS)(function)


def routine(function: F) -> F:
    """Make `function` callable from kernels, as code that its callers share."""
    return register_jitable(_nrt=False, **OPTIONS)(function)


def allocating(function: F) -> F:
    """Make `function`, which may make new arrays, callable from kernels."""
    return register_jitable(**OPTIONS)(function)


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """Kernels are made of LLVM instructions, so they must compile under NUMBA_DISABLE_JIT too."""
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled


def build(
    function: Callable[..., Any], *arguments: Any, variant: object = "", **options: bool
) -> Callable[..., Any]:
    """Compile `function` for these Numba argument types, or load it from the disk cache.

    The result does not check types when called. A closure must name all that it closes over in
    `variant`.
    """
    label = f"{function.__module__} {function.__qualname__} {variant} {arguments} {options}"
    # Code is linked by name, and Numba's own suffixes are unique only within one process.
    named = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{hashlib.sha256(label.encode()).hexdigest()[:16]}"
    with global_compiler_lock, _jit_enabled():
        dispatcher = numba.njit(**{"nogil": True, **OPTIONS, **options})(named)
        dispatcher._cache = _cache.Entry(label, dispatcher.targetctx)
        _built.append(dispatcher)
        return dispatcher.compile(arguments)


if hasattr(os, "register_at_fork"):  # a child would wait for ever on another thread's compilation
    lock = global_compiler_lock
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )

_built: list[Any] = []  # compiled code lives only as long as its dispatcher

TICKET = types.int64[::1]


@intrinsic
def _take(_: Any, ticket: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = context.make_array(ticket)(context, builder, args[0]).data
        return builder.atomic_rmw("add", counter, counter.type.pointee(1), "monotonic")

    return types.int64(ticket), emit


@inline
def claim(ticket: Any) -> int:
    """Return a task that no other thread has, or -1. `ticket` holds the next task and the end."""
    task = _take(ticket)
    return task if task < ticket[1] else -1
