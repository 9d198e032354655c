"""Primitives: functions for kernels that are written as LLVM instructions."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature

from fastema._jit.compile import Lowering, declare

P = ParamSpec("P")
R = TypeVar("R")
E = TypeVar("E", bound="Emitter")

I32, I64 = ir.IntType(32), ir.IntType(64)


class Emitter:
    """What a primitive needs to write its instructions."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, signature: Signature) -> None:
        self.context, self.ir = context, builder
        self.types, self.result = signature.args, signature.return_type

    def arguments(self, values: list[ir.Value]) -> list[ir.Value]:
        """The arguments, as the primitive is to see them."""
        return values

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        """Call one of LLVM's intrinsics, or a function of Python's C interface."""
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, signature, name), args)

    def pointer(self, address: ir.Value, target: ir.Type) -> ir.Value:
        return self.ir.inttoptr(address, target.as_pointer())

    def pack(self, *values: ir.Value) -> ir.Value:
        """The result, if that is a tuple."""
        return self.context.make_tuple(self.ir, self.result, values)


def lowering(emit: Callable[..., object], emitter: type[Emitter]) -> Lowering:
    def lower(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        e = emitter(context, builder, signature)
        value = emit(e, *e.arguments(list(args)))
        return context.get_dummy_value() if value is None else value

    return lower


def primitive(
    result: Callable[..., types.Type] | types.Type, emitter: type[Emitter] = Emitter
) -> Callable[[Callable[Concatenate[E, P], R]], Callable[P, R]]:
    """Turn `emit(emitter, *values)` into a function of `*values` for kernels.

    `result` is the result's type, or a function from the arguments' types to it. The annotations
    of `emit` are those that kernels see; it gets and returns the LLVM values that stand for them.
    """

    def typer(*args: types.Type) -> Signature:
        return Signature(result if isinstance(result, types.Type) else result(*args), args, None)

    def register(emit: Callable[Concatenate[E, P], R]) -> Callable[P, R]:
        declare(emit, typer, lowering(emit, emitter))
        return emit  # type: ignore[return-value]

    return register


@primitive(types.none)
def out_of_line(e: Emitter) -> None:
    """Keep this function out of its callers, so that its loops have the registers to themselves."""
    e.ir.function.attributes.discard("alwaysinline")
    e.ir.function.attributes.add("noinline")


@primitive(types.none)
def keep_loops(e: Emitter) -> None:
    """The same, and keep LLVM from unrolling its loops, which are short or vectorised already."""
    out_of_line(e)  # type: ignore[call-arg]
    e.ir.function.attributes.add("optsize")


@primitive(types.boolean)
def rarely(e: Emitter, condition: bool) -> bool:
    """The condition, with code laid out for it to be false."""
    return e.call("llvm.expect.i1", ir.IntType(1), condition, cgutils.false_bit)
