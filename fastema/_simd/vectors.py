"""Vectors of float64 *lanes* for kernels, in LLVM IR that suits any CPU.

Lanes run `ALONG` a series (eight consecutive rows) or `ACROSS` a matrix (one row of eight series),
or there is a `SINGLE` one. Arithmetic is the same for all, so a kernel is written once. Only what
passes values from row to row differs, and that is in `scans`.
"""

import enum
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import ClassVar, TypeAlias, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing.templates import Signature
from numba.extending import models, register_model

from fastema._jit.compile import declare, inline
from fastema._jit.cpu import HAS_WIDE_REGISTERS
from fastema._jit.primitives import I32, I64, Emitter, lowering, primitive

LANES = 8


class Direction(enum.Enum):
    ALONG = enum.auto()
    ACROSS = enum.auto()
    SINGLE = enum.auto()
    TRIALS = enum.auto()  # one series under several parameters, as forecasts fit them

    @property
    def lanes(self) -> int:
        # Two vectors of trials fill the pipelines of AVX-512, and still fit the registers of AVX2.
        return {Direction.SINGLE: 1, Direction.TRIALS: 2 * LANES}.get(self, LANES)


ALONG, ACROSS, SINGLE = Direction.ALONG, Direction.ACROSS, Direction.SINGLE

Operand: TypeAlias = "Vector | float"


class Mask:
    """A flag for each lane. Like `Vector`, it exists only in compiled code."""

    __and__: ClassVar[Callable[["Mask", "Mask | bool"], "Mask"]]
    __or__: ClassVar[Callable[["Mask", "Mask | bool"], "Mask"]]
    __invert__: ClassVar[Callable[["Mask"], "Mask"]]


_Arithmetic: TypeAlias = Callable[["Vector", Operand], "Vector"]
_Comparison: TypeAlias = Callable[["Vector", Operand], Mask]


class Vector:
    """A float for each lane. This class is for annotations; Numba's type is `VectorType`."""

    __add__: ClassVar[_Arithmetic]
    __radd__: ClassVar[_Arithmetic]
    __sub__: ClassVar[_Arithmetic]
    __rsub__: ClassVar[_Arithmetic]
    __mul__: ClassVar[_Arithmetic]
    __rmul__: ClassVar[_Arithmetic]
    __truediv__: ClassVar[_Arithmetic]
    __rtruediv__: ClassVar[_Arithmetic]
    __eq__: ClassVar[_Comparison]  # type: ignore[assignment]
    __ne__: ClassVar[_Comparison]  # type: ignore[assignment]
    __lt__: ClassVar[_Comparison]
    __le__: ClassVar[_Comparison]
    __gt__: ClassVar[_Comparison]
    __ge__: ClassVar[_Comparison]
    __abs__: ClassVar[Callable[["Vector"], "Vector"]]


class VectorType(types.Type):
    def __init__(self, direction: Direction, mask: bool = False) -> None:
        self.direction, self.mask = direction, mask
        super().__init__(f"{'Mask' if mask else 'Vector'}({direction.name})")


ALONG_VECTOR, SINGLE_VECTOR = VectorType(ALONG), VectorType(SINGLE)  # for `broadcast`


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: VectorType) -> None:
        element = ir.IntType(1) if kind.mask else ir.DoubleType()
        super().__init__(manager, kind, ir.VectorType(element, kind.direction.lanes))


def direction_of(*kinds: types.Type) -> Direction | None:
    """The direction of the first vector or view among some types, or in tuples among them."""
    for kind in kinds:
        nested = direction_of(*kind) if isinstance(kind, types.BaseTuple) else None
        if found := getattr(kind, "direction", nested):
            return found
    return None


def vector(*kinds: types.Type) -> VectorType:
    return VectorType(direction_of(*kinds) or SINGLE)


def mask(*kinds: types.Type) -> VectorType:
    return VectorType(direction_of(*kinds) or SINGLE, mask=True)


def two_vectors(*kinds: types.Type) -> types.Type:
    return types.UniTuple(vector(*kinds), 2)


class Lanes(Emitter):
    """The emitter for a primitive on vectors."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, signature: Signature) -> None:
        super().__init__(context, builder, signature)
        direction = direction_of(*self.types) or SINGLE
        self.along, self.lanes = direction is ALONG, direction.lanes
        self.floats = ir.VectorType(ir.DoubleType(), self.lanes)
        self.integers = ir.VectorType(I64, self.lanes)
        self.flags = ir.VectorType(ir.IntType(1), self.lanes)

    def spread(self, value: ir.Value) -> ir.Value:
        """Copy a scalar to every lane."""
        empty = ir.VectorType(value.type, self.lanes)(ir.Undefined)
        return self.pick(self.ir.insert_element(empty, value, I32(0)), [0] * self.lanes)

    def widen(self, value: ir.Value, kind: types.Type) -> ir.Value:
        """An argument as a vector."""
        if isinstance(kind, VectorType):
            return value
        if not isinstance(kind, types.Boolean):
            value = self.context.cast(self.ir, value, kind, types.float64)
        return self.spread(value)

    def pick(self, value: ir.Value, lanes: Iterable[int], other: ir.Value = None) -> ir.Value:
        """Choose lanes by number; those of `other` follow those of `value`."""
        numbers = ir.VectorType(I32, self.lanes)(list(lanes))
        return self.ir.shuffle_vector(value, value if other is None else other, numbers)

    def registers(self, value: ir.Value) -> list[ir.Value]:
        """A vector's halves, unless it fits one register. LLVM is slow to join their masks."""
        if self.lanes == 1 or HAS_WIDE_REGISTERS:
            return [value]
        half = ir.VectorType(I32, LANES // 2)
        halves = half([0, 1, 2, 3]), half([4, 5, 6, 7])
        return [self.ir.shuffle_vector(value, value, lanes) for lanes in halves]

    def any(self, masks: Iterable[ir.Value]) -> ir.Value:
        flags = functools.reduce(self.ir.or_, masks)
        bits = ir.IntType(flags.type.count)
        return self.ir.icmp_unsigned("!=", self.ir.bitcast(flags, bits), bits(0))

    def whole(self, value: ir.Value) -> ir.Value:
        """Whole numbers from 0 to 2^52 as integers. Adding that leaves them in the low bits."""
        bits = self.ir.bitcast(self.ir.fadd(value, self.floats(2.0**52)), self.integers)
        return self.ir.and_(bits, self.integers(2**52 - 1))

    def math(self, name: str, *args: ir.Value) -> ir.Value:
        return self.call(f"llvm.{name}.v{self.lanes}f64", self.floats, *args)


class Widened(Lanes):
    """The emitter for a primitive that gets its scalar arguments as vectors."""

    def arguments(self, values: list[ir.Value]) -> list[ir.Value]:
        return [*map(self.widen, values, self.types)]


def _operators(names: str, result: Callable[..., VectorType], emit: Callable[..., object]) -> None:
    def typer(*args: types.Type) -> Signature | None:
        ours = any(isinstance(arg, VectorType) for arg in args)
        return Signature(result(*args), args, None) if ours else None

    patterns: list[tuple[type, ...]] = [(VectorType,), (VectorType, VectorType)]
    for scalar in types.Number, types.Boolean:
        patterns += [(VectorType, scalar), (scalar, VectorType)]
    for name in names.split():
        key = abs if name == "abs" else getattr(operator, name)
        declare(key, typer, lowering(emit, Widened), patterns)


_operators("add iadd", vector, lambda e, a, b: e.ir.fadd(a, b, flags=["contract"]))
_operators("sub isub", vector, lambda e, a, b: e.ir.fsub(a, b, flags=["contract"]))
_operators("mul imul", vector, lambda e, a, b: e.ir.fmul(a, b, flags=["contract"]))
_operators("truediv", vector, lambda e, a, b: e.ir.fdiv(a, b))
_operators("abs", vector, lambda e, a: e.math("fabs", a))
_operators("and_", mask, lambda e, a, b: e.ir.and_(a, b))
_operators("or_", mask, lambda e, a, b: e.ir.or_(a, b))
_operators("invert", mask, lambda e, a: e.ir.not_(a))
_operators("eq", mask, lambda e, a, b: e.ir.fcmp_ordered("==", a, b))
_operators("ne", mask, lambda e, a, b: e.ir.fcmp_unordered("!=", a, b))
_operators("lt", mask, lambda e, a, b: e.ir.fcmp_ordered("<", a, b))
_operators("le", mask, lambda e, a, b: e.ir.fcmp_ordered("<=", a, b))
_operators("gt", mask, lambda e, a, b: e.ir.fcmp_ordered(">", a, b))
_operators("ge", mask, lambda e, a, b: e.ir.fcmp_ordered(">=", a, b))


@primitive(vector, Widened)
def where(e: Lanes, condition: Mask | bool, then: Operand, otherwise: Operand) -> Vector:
    return e.ir.select(condition, then, otherwise)


@primitive(lambda _, then, __: then, Lanes)
def where_each(
    e: Lanes, condition: Mask, then: tuple[Vector, ...], otherwise: tuple[Vector, ...]
) -> tuple[Vector, ...]:
    pairs = zip(
        *(cgutils.unpack_tuple(e.ir, members) for members in (then, otherwise)), strict=True
    )
    return e.pack(*(e.ir.select(condition, *pair) for pair in pairs))


@primitive(vector, Widened)
def like(e: Lanes, other: Vector, value: Operand) -> Vector:
    """A vector of one value."""
    return cast(Vector, value)


@primitive(vector, Widened)
def at_least(e: Lanes, value: Operand, bound: Operand) -> Vector:
    """The larger of the two; `bound` if either is NaN."""
    return e.ir.select(e.ir.fcmp_ordered(">", value, bound), value, bound)


@primitive(vector, Widened)
def at_most(e: Lanes, value: Operand, bound: Operand) -> Vector:
    """The smaller of the two; `bound` if either is NaN."""
    return e.ir.select(e.ir.fcmp_ordered("<", value, bound), value, bound)


@primitive(mask, Lanes)
def is_finite(e: Lanes, value: Vector) -> Mask:
    return e.ir.fcmp_ordered("<", e.math("fabs", value), e.floats(math.inf))


@primitive(mask, Lanes)
def everywhere(e: Lanes, like: Vector) -> Mask:
    return e.flags(1)


@primitive(types.boolean, Lanes)
def any_lane(e: Lanes, condition: Mask) -> bool:
    return e.any([condition])


@primitive(vector, Lanes)
def round_to(e: Lanes, value: Vector, target: Vector, ulps: "Vector | int") -> Vector:
    """`target` where `value` is within that many units in the last place of it, else `value`."""
    b = e.ir
    most = e.whole(ulps) if isinstance(e.types[2], VectorType) else e.spread(ulps)
    distance = b.sub(b.bitcast(value, e.integers), b.bitcast(target, e.integers))
    # One unsigned comparison tests both sides. AVX2 has only signed ones, hence the bias.
    biased = b.add(most, e.integers(-(2**63)))
    near = b.icmp_signed("<=", b.add(distance, biased), b.add(most, biased))
    return b.select(near, target, value)


@primitive(two_vectors, Lanes)
def split_power(e: Lanes, value: Vector) -> tuple[Vector, Vector]:
    """For 0 <= value <= 1022 and the whole number n nearest to it: (2^-n, n - value)."""
    magic = e.floats(2.0**52)  # adding it leaves n in the low bits
    shifted = e.ir.fadd(value, magic)
    exponent = e.ir.sub(e.integers(1023), e.ir.bitcast(shifted, e.integers))
    power = e.ir.bitcast(e.ir.shl(exponent, e.integers(52)), e.floats)
    return e.pack(power, e.ir.fsub(e.ir.fsub(shifted, magic), value))


@primitive(vector, Lanes)
def binade(e: Lanes, value: Vector) -> Vector:
    """The greatest power of two that is at most a positive value; 0 for a denormal."""
    exponent = e.ir.and_(e.ir.bitcast(value, e.integers), e.integers(0x7FF << 52))
    return e.ir.bitcast(exponent, e.floats)


@primitive(types.float64, Lanes)
def first_lane(e: Lanes, value: Vector) -> float:
    return e.ir.extract_element(value, I32(0))


@primitive(vector, Lanes)
def tick_difference(e: Lanes, later: Vector, earlier: Vector) -> Vector:
    """`later - earlier`, for lanes whose bits are integers. It is exact until it is rounded."""
    ticks = (e.ir.bitcast(value, e.integers) for value in (later, earlier))
    return e.ir.uitofp(e.ir.sub(*ticks), e.floats)


@primitive(mask, Lanes)
def ticks_exceed(e: Lanes, later: Vector, earlier: Vector, most: np.uint64) -> Mask:
    """Whether `later - earlier > most`, for floats whose bits are integers."""
    ticks = (e.ir.bitcast(value, e.integers) for value in (later, earlier))
    return e.ir.icmp_unsigned(">", e.ir.sub(*ticks), e.spread(most))


@primitive(vector, Lanes)
def sqrt(e: Lanes, value: Vector) -> Vector:
    return e.math("sqrt", value)


@primitive(vector, Lanes)
def floor(e: Lanes, value: Vector) -> Vector:
    return e.math("floor", value)


@primitive(lambda _, lanes: lanes.instance_type)
def broadcast(e: Emitter, value: float, lanes: VectorType) -> Vector:
    """A vector of one value, in a direction that need not be the kernel's."""
    vector = e.context.get_value_type(e.result)
    one = e.ir.insert_element(vector(ir.Undefined), value, I32(0))
    return e.ir.shuffle_vector(one, one, ir.VectorType(I32, vector.count)(None))


@primitive(types.boolean, Lanes)
def any_missing(e: Lanes, values: tuple[Vector, ...]) -> bool:
    """Whether any lane of any vector is NaN. One comparison tests two registers."""
    parts = [part for v in cgutils.unpack_tuple(e.ir, values) for part in e.registers(v)]
    pairs = zip(parts[::2], parts[1::2] + parts[-1:], strict=False)
    return e.any(e.ir.fcmp_unordered("uno", *pair) for pair in pairs)


@inline
def all_finite(values: Vector) -> bool:
    return not any_missing((values - values,))


@primitive(types.int64, Lanes)
def count_lanes(e: Lanes, condition: Mask) -> int:
    return e.ir.ctpop(e.ir.zext(e.ir.bitcast(condition, ir.IntType(e.lanes)), I64))


@primitive(types.float64, Lanes)
def sum_lanes(e: Lanes, value: Vector, lanes: int) -> float:
    """The sum of the first lanes."""
    wanted = e.ir.icmp_signed("<", e.integers(list(range(e.lanes))), e.spread(lanes))
    value = e.ir.select(wanted, value, e.floats(0.0))
    for apart in 4, 2, 1:
        value = e.ir.fadd(value, e.pick(value, [k ^ apart for k in range(LANES)]))
    return e.ir.extract_element(value, I32(0))
