"""A vector of eight float64 *lanes* for kernels, in LLVM IR that suits any CPU.

Lanes run either *along* a series (eight consecutive rows) or *across* a matrix (one row of eight
series). Arithmetic is the same for both. The scans at the end of this file are what differs, so a
recurrence written with them serves both. A scan takes a *carry*, its value on the row before the
vector, and returns its values with the next carry.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

LANES = 8
I32, I64 = ir.IntType(32), ir.IntType(64)
FLOATS = ir.VectorType(ir.DoubleType(), LANES)
FLAGS = ir.VectorType(ir.IntType(1), LANES)
INTEGERS = ir.VectorType(I64, LANES)
_ZERO = FLOATS(-0.0)  # with +0.0, LLVM turns shifts into slower masked moves

Vector = Any  # in annotations: a value of the Numba type `Lanes`


class Lanes(types.Type):
    """The Numba type of a vector of floats, or of flags."""

    def __init__(self, along: bool, flags: bool = False) -> None:
        self.along, self.flags = along, flags
        super().__init__(f"{'Flags' if flags else 'Floats'}{'Along' if along else 'Across'}")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, FLAGS if lanes.flags else FLOATS)


class Emitter:
    """What a primitive needs to write its instructions."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.ir = context, builder
        self.types, self.result = signature.args, signature.return_type
        self.along = _along(*self.types)

    def spread(self, value: Any) -> Any:
        """Copy a scalar to every lane."""
        empty = ir.VectorType(value.type, LANES)(ir.Undefined)
        return self.pick(self.ir.insert_element(empty, value, I32(0)), [0] * LANES)

    def widen(self, value: Any, kind: Any) -> Any:
        """Return an argument as a vector."""
        if isinstance(kind, Lanes):
            return value
        if not isinstance(kind, types.Boolean):
            value = self.context.cast(self.ir, value, kind, types.float64)
        return self.spread(value)

    def pick(self, value: Any, lanes: Iterable[int], other: Any = None) -> Any:
        """Choose lanes by number; those of `other` follow those of `value`."""
        numbers = ir.VectorType(I32, LANES)(list(lanes))
        return self.ir.shuffle_vector(value, value if other is None else other, numbers)

    def shift(self, value: Any, rows: int, fill: Any) -> Any:
        """Move lanes `rows` later (or earlier, if negative), bringing in lanes of `fill`."""
        if rows > 0:
            return self.pick(fill, range(LANES - rows, 2 * LANES - rows), value)
        return self.pick(value, range(-rows, LANES - rows), fill)

    def lane(self, value: Any, number: int) -> Any:
        """Copy one row's value to every row."""
        return self.pick(value, [number] * LANES) if self.along else value

    def call(self, name: str, result: Any, *args: Any) -> Any:
        """Call one of LLVM's intrinsics."""
        signature = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.ir.module, signature, f"llvm.{name}")
        return self.ir.call(function, args)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.call("fmuladd.v8f64", FLOATS, a, b, c)

    def pair(self, *values: Any) -> Any:
        return self.context.make_tuple(self.ir, self.result, values)

    @property
    def strides(self) -> tuple[int, ...]:
        """The distances over which a scan combines lanes."""
        return (1, 2, 4) if self.along else ()


def _along(*kinds: Any) -> bool:
    return any(getattr(kind, "along", False) for kind in kinds)


def floats(*kinds: Any) -> Lanes:
    return Lanes(_along(*kinds))


def flags(*kinds: Any) -> Lanes:
    return Lanes(_along(*kinds), flags=True)


def _scanned(*kinds: Any) -> Any:
    return types.UniTuple(floats(*kinds), 2)


def _define(
    key: Any,
    emit: Callable[..., Any],
    result: Callable[..., Any],
    shapes: Iterable[tuple[Any, ...]],
    widen: bool = True,
) -> None:
    # Typing and lowering directly costs no compile time; an @overload compiles a function per use.
    class Template(AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            if key is emit or any(isinstance(arg, Lanes) for arg in args):
                return result(*args)(*args)
            return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        e = Emitter(context, builder, signature)
        value = emit(e, *(map(e.widen, args, e.types) if widen else args))
        return context.get_dummy_value() if value is None else value

    Template.key = key
    infer_global(key, types.Function(Template))
    for shape in shapes:
        lower_builtin(key, *shape)(lower)


def primitive(result: Callable[..., Any], widen: bool = True) -> Callable[[Any], Any]:
    """Turn `emit(emitter, *values)` into a function of `*values` for kernels.

    `result` maps the arguments' types to the result's. With `widen`, scalars arrive as vectors.
    """

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        _define(emit, emit, result, [(types.VarArg(types.Any),)], widen)
        return emit

    return register


def _binary(names: str, result: Callable[..., Any], emit: Callable[..., Any]) -> None:
    scalars = (types.Number, types.Boolean)
    shapes = [(Lanes, Lanes), *((Lanes, s) for s in scalars), *((s, Lanes) for s in scalars)]
    for name in names.split():
        _define(getattr(operator, name), emit, result, shapes)


_binary("add iadd", floats, lambda e, a, b: e.ir.fadd(a, b, flags=["contract"]))
_binary("sub isub", floats, lambda e, a, b: e.ir.fsub(a, b, flags=["contract"]))
_binary("mul imul", floats, lambda e, a, b: e.ir.fmul(a, b, flags=["contract"]))
_binary("truediv", floats, lambda e, a, b: e.ir.fdiv(a, b))
_binary("and_", flags, lambda e, a, b: e.ir.and_(a, b))
_binary("or_", flags, lambda e, a, b: e.ir.or_(a, b))
_binary("eq", flags, lambda e, a, b: e.ir.fcmp_ordered("==", a, b))
_binary("ne", flags, lambda e, a, b: e.ir.fcmp_unordered("!=", a, b))
_binary("lt", flags, lambda e, a, b: e.ir.fcmp_ordered("<", a, b))
_binary("le", flags, lambda e, a, b: e.ir.fcmp_ordered("<=", a, b))
_binary("gt", flags, lambda e, a, b: e.ir.fcmp_ordered(">", a, b))
_binary("ge", flags, lambda e, a, b: e.ir.fcmp_ordered(">=", a, b))
_define(operator.invert, lambda e, a: e.ir.not_(a), flags, [(Lanes,)])
_define(abs, lambda e, a: e.call("fabs.v8f64", FLOATS, a), floats, [(Lanes,)])


@primitive(floats)
def where(e: Emitter, condition: Any, then: Any, otherwise: Any) -> Any:
    return e.ir.select(condition, then, otherwise)


@primitive(floats)
def at_least(e: Emitter, value: Any, bound: Any) -> Any:
    return e.ir.select(e.ir.fcmp_ordered(">", value, bound), value, bound)


@primitive(floats)
def at_most(e: Emitter, value: Any, bound: Any) -> Any:
    return e.ir.select(e.ir.fcmp_ordered("<", value, bound), value, bound)


@primitive(flags)
def finite(e: Emitter, value: Any) -> Any:
    return e.ir.fcmp_ordered("<", e.call("fabs.v8f64", FLOATS, value), FLOATS(float("inf")))


@primitive(lambda _: types.boolean)
def some(e: Emitter, condition: Any) -> Any:
    """Whether any lane is true."""
    byte = ir.IntType(LANES)
    return e.ir.icmp_unsigned("!=", e.ir.bitcast(condition, byte), byte(0))


@primitive(floats, widen=False)
def snap(e: Emitter, value: Any, target: Any, steps: Any) -> Any:
    """`target` where at most `steps` floats lie between it and `value`, else `value`."""
    b = e.ir
    distance = b.sub(b.bitcast(value, INTEGERS), b.bitcast(target, INTEGERS))
    near = b.icmp_unsigned("<=", b.add(distance, e.spread(steps)), e.spread(b.add(steps, steps)))
    return b.select(near, target, value)


@primitive(_scanned)
def split_power(e: Emitter, value: Any) -> Any:
    """For 0 <= value <= 1022 and the whole number n nearest to it: (2^-n, n - value)."""
    magic = FLOATS(2.0**52)  # adding it leaves n in the low bits
    shifted = e.ir.fadd(value, magic)
    exponent = e.ir.sub(INTEGERS(1023), e.ir.bitcast(shifted, INTEGERS))
    power = e.ir.bitcast(e.ir.shl(exponent, INTEGERS(52)), FLOATS)
    return e.pair(power, e.ir.fsub(e.ir.fsub(shifted, magic), value))


@primitive(floats)
def first(e: Emitter, value: Any) -> Any:
    """The value on the vector's first row."""
    return e.lane(value, 0)


@primitive(floats)
def last(e: Emitter, value: Any) -> Any:
    """The value on the vector's last row."""
    return e.lane(value, LANES - 1)


@primitive(floats)
def before(e: Emitter, value: Any, previous: Any) -> Any:
    """y[t] = value[t - 1], given the previous vector."""
    return e.shift(value, 1, previous) if e.along else previous


@primitive(floats)
def before2(e: Emitter, value: Any, previous: Any) -> Any:
    """y[t] = value[t - 2], for lanes along a series."""
    return e.shift(value, 2, previous)


@primitive(floats)
def before4(e: Emitter, value: Any, previous: Any) -> Any:
    """y[t] = value[t - 4], for lanes along a series."""
    return e.shift(value, 4, previous)


@primitive(flags)
def onward(e: Emitter, condition: Any) -> Any:
    """True from the vector's first true row on."""
    if not e.along:
        return condition
    bits = e.ir.bitcast(condition, ir.IntType(LANES))
    return e.ir.bitcast(e.ir.or_(bits, e.ir.neg(bits)), FLAGS)


@primitive(_scanned)
def accumulate(e: Emitter, value: Any, carry: Any) -> Any:
    """y[t] = y[t - 1] + value[t]."""
    for rows in e.strides:
        value = e.ir.fadd(value, e.shift(value, rows, _ZERO))
    return e.pair(e.ir.fadd(carry, value), e.ir.fadd(carry, e.lane(value, LANES - 1)))


@primitive(_scanned)
def recur(e: Emitter, keep: Any, value: Any, carry: Any) -> Any:
    """y[t] = keep[t] * y[t - 1] + value[t], for finite values."""
    for rows in e.strides:
        value = e.fma(keep, e.shift(value, rows, _ZERO), value)
        keep = e.ir.fmul(keep, e.shift(keep, rows, FLOATS(1.0)))
    end = LANES - 1
    return e.pair(e.fma(keep, carry, value), e.fma(e.lane(keep, end), carry, e.lane(value, end)))


def _hold(e: Emitter, condition: Any, value: Any, carry: Any, direction: int) -> Any:
    value = e.ir.select(condition, value, carry)
    for rows in e.strides:
        value = e.ir.select(condition, value, e.shift(value, direction * rows, carry))
        condition = e.ir.or_(condition, e.shift(condition, direction * rows, FLAGS(0)))
    return e.pair(value, e.lane(value, LANES - 1 if direction > 0 else 0))


@primitive(_scanned)
def hold(e: Emitter, condition: Any, value: Any, carry: Any) -> Any:
    """y[t] = value[t] if condition[t] else y[t - 1]."""
    return _hold(e, condition, value, carry, 1)


@primitive(_scanned)
def hold_back(e: Emitter, condition: Any, value: Any, carry: Any) -> Any:
    """y[t] = value[t] if condition[t] else y[t + 1]."""
    return _hold(e, condition, value, carry, -1)


@primitive(lambda: types.none)
def keep_loops(e: Emitter) -> None:
    """Keep LLVM from unrolling this function's loops, which are short or vectorised already."""
    e.ir.function.attributes.add("optsize")
    if "alwaysinline" not in e.ir.function.attributes:  # else its caller's setting would rule
        e.ir.function.attributes.add("noinline")
