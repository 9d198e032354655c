"""Compiles the small functions that kernels are made of.

Numba would take each through all of its passes, optimise it and turn it into machine code, and do
the last two again for each caller. Here a helper's code is left as it is until it is part of a
kernel, and one that owns no memory takes only the passes that it needs.
"""

import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import analysis, callconv, cgutils, compiler, ir_utils, lowering, ssa
from numba.core import typed_passes as typed
from numba.core import untyped_passes as untyped
from numba.core.base import BaseContext
from numba.core.bytecode import FunctionIdentity
from numba.core.codegen import CodeLibrary, JITCodeLibrary
from numba.core.datamodel import DataModelManager
from numba.core.funcdesc import PythonFunctionDescriptor
from numba.core.ir import Expr
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typing.templates import Signature
from numba.extending import models, register_model

# Full fastmath would make NaN tests false; "contract" only fuses a multiply with an add.
OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy"}

Arguments = tuple[types.Type, ...]


class Helper(NamedTuple):
    """A function, compiled for some types of arguments."""

    signature: Signature
    descriptor: PythonFunctionDescriptor
    libraries: list[CodeLibrary]
    raises: bool

    def call(self, context: BaseContext, builder: ir.IRBuilder, args: list[ir.Value]) -> ir.Value:
        context.add_linking_libs(self.libraries)
        passed = Signature(self.signature.return_type, self.descriptor.argtypes, None)
        if self.raises:
            return context.call_internal(builder, self.descriptor, passed, args)
        return context.call_internal_no_propagate(builder, self.descriptor, passed, args)[1]


class _Library(JITCodeLibrary):
    """Code that is neither optimised nor linked. Its caller links all that it needs."""

    def _optimize_functions(self, module: object) -> None:
        pass

    def finalize(self) -> None:
        self._finalized = True

    def with_needs(self) -> list[CodeLibrary]:
        return [self, *dict.fromkeys(self._linking_libraries)]


class _Flags(compiler.Flags):
    """Numba hashes its flags for each overload that it tries, which is slow by their values."""

    __hash__ = object.__hash__


@functools.cache
def _flags(allocates: bool) -> _Flags:
    flags, options = _Flags(), {"nopython": True, "forceinline": True, "_nrt": allocates}
    cpu_target.options.parse_as_flags(flags, options | OPTIONS)
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    return flags


def _compiler(name: str, arguments: Arguments, allocates: bool) -> compiler.Compiler:
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Library(target.codegen(), name)
    return compiler.Compiler(typing, target, library, arguments, None, _flags(allocates), {})


def with_all_passes(function: Callable[..., object], arguments: Arguments) -> Helper:
    result = _compiler(function.__name__, arguments, True).compile_extra(function)
    return Helper(result.signature, result.fndesc, result.library.with_needs(), True)


class _Whole(types.Type):
    """An argument as one value. Numba would take a tuple apart for each call, member by member."""

    def __init__(self, kind: types.Type) -> None:
        self.kind = kind
        super().__init__(f"Whole({kind})")

    @property
    def key(self) -> types.Type:
        return self.kind


@register_model(_Whole)
class _WholeModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, whole: _Whole) -> None:
        super().__init__(manager, whole, manager.lookup(whole.kind).get_value_type())


class Typing:
    """Numba's typing context, with a memory: it has dozens of rules to try for each operator."""

    _known: ClassVar[dict[tuple[object, Arguments], Signature]] = {}

    def __getattr__(self, name: str) -> object:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(
        self, function: object, args: Arguments, keywords: dict[str, types.Type]
    ) -> Signature | None:
        context = cpu_target.typing_context
        if not isinstance(function, types.Type | str):  # an operator, with no use for literals
            function, args = context.resolve_value_type(function), tuple(map(types.unliteral, args))
        if keywords or not isinstance(function, types.Function):
            return context.resolve_function_type(function, args, keywords)
        if (function, args) in self._known:
            return self._known[function, args]
        signature = context.resolve_function_type(function, args, keywords)
        # An overload is compiled for its caller's flags, so it has to be asked for each time.
        if signature and function.get_impl_key(signature) is function.typing_key:
            self._known[function, args] = signature
        return signature


class _Lower(lowering.Lower):
    def lower_binop(self, result: types.Type, expr: Expr, op: Callable[..., object]) -> ir.Value:
        """Numba would try the operator's rules again, up to four times."""
        signature, cast = self.fndesc.calltypes[expr], self.context.cast
        operands = [
            cast(self.builder, self.loadvar(operand.name), self.typeof(operand.name), kind)
            for operand, kind in zip((expr.lhs, expr.rhs), signature.args, strict=True)
        ]
        function = self.context.typing_context.resolve_value_type(op)
        chosen = Typing().resolve_function_type(function, signature.args, {})
        value = self.context.get_function(function, chosen)(self.builder, operands)
        return cast(self.builder, value, signature.return_type, result)

    def alloca_lltype(self, name: str, kind: ir.Type, datamodel: object = None) -> ir.Value:
        """With no size measured for a debugger."""
        return cgutils.alloca_once(self.builder, kind, name=name)

    def raises(self) -> bool:
        returns = (block.terminator for block in self.function.blocks)
        codes = (last.return_value for last in returns if isinstance(last, ir.Ret))
        return any(code != callconv.RETCODE_OK for code in codes)


def _infer_types(state: compiler.StateDict) -> None:
    untyped.ExtractByteCode().run_pass(state)
    untyped.TranslateByteCode().run_pass(state)
    untyped.FixupArgs().run_pass(state)
    analysis.rewrite_semantic_constants(state.func_ir, state.args)
    analysis.dead_branch_prune(state.func_ir, state.args)
    untyped.GenericRewrites().run_pass(state)
    untyped.RewriteDynamicRaises().run_pass(state)
    state.func_ir = ssa.reconstruct_ssa(state.func_ir)
    state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
    typed.NopythonTypeInference().run_pass(state)
    typed.PreLowerStripPhis()._strip_phi_nodes(state.func_ir)


def with_few_passes(function: Callable[..., object], arguments: Arguments) -> Helper:
    """For a function that owns no memory, and so has no variables to delete."""
    state = _compiler(function.__name__, arguments, False).state
    state.func_id, state.typingctx = FunctionIdentity.from_function(function), Typing()
    context, library = state.targetctx, state.library
    with ConfigStack().enter(state.flags), context.push_code_library(library):
        _infer_types(state)
        inferred = state.func_ir, state.typemap, state.return_type, state.calltypes
        descriptor = PythonFunctionDescriptor.from_specialized_function(
            *inferred, mangler=context.mangler, inline=True, noalias=False, abi_tags=()
        )
        descriptor.argtypes = tuple(map(_Whole, arguments))
        lower = _Lower(context, library, descriptor, state.func_ir, state.metadata)
        lower.lower()
    signature = Signature(state.return_type, arguments, None)
    return Helper(signature, descriptor, library.with_needs(), lower.raises())
