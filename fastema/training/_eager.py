"""Keeps `torch.compile` out of code that works on addresses, which it cannot trace."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec

P = ParamSpec("P")


def eager(function: Callable[P, None]) -> Callable[P, None]:
    """`torch.compiler.disable`, without importing torch."""

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> None:
        compiler = sys.modules.get("torch.compiler")
        run = compiler.disable(function) if compiler and compiler.is_compiling() else function
        run(*args, **options)

    return call
