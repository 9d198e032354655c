"""What passes values from row to row, and so depends on the direction of the lanes.

A scan takes a *carry*, its value on the row before the vector, and returns its values with the
next carry. Along a series it is a Hillis-Steele prefix scan of three steps; otherwise a vector is
one row, and the scan is the plain recurrence.
"""

from typing import TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastema._jit.primitives import I64, primitive
from fastema._simd.vectors import LANES, Lanes, Mask, Operand, Vector, Widened, mask, two_vectors

T = TypeVar("T", Vector, tuple[Vector, ...])

_ZERO = -0.0  # with +0.0, LLVM turns shifts into slower masked moves


def _distances(e: Lanes) -> tuple[int, ...]:
    return (1, 2, 4) if e.along else ()


def _shift(e: Lanes, value: ir.Value, rows: int, fill: ir.Value) -> ir.Value:
    """Move lanes `rows` later (or earlier, if negative), bringing in lanes of `fill`."""
    low, high = (fill, value) if rows > 0 else (value, fill)
    return e.pick(low, range(-rows % LANES, -rows % LANES + LANES), high)


def _row(e: Lanes, value: ir.Value, number: int) -> ir.Value:
    """Copy one row's value to every row."""
    return e.pick(value, [number % LANES] * LANES) if e.along else value


def _rows(e: Lanes, value: ir.Value, number: int) -> ir.Value:
    if isinstance(e.result, types.BaseTuple):
        return e.pack(*(_row(e, member, number) for member in cgutils.unpack_tuple(e.ir, value)))
    return _row(e, value, number)


@primitive(lambda value: value, Lanes)
def first(e: Lanes, value: T) -> T:
    """The value on the vector's first row; or the same for each of a tuple."""
    return _rows(e, value, 0)


@primitive(lambda value: value, Lanes)
def last(e: Lanes, value: T) -> T:
    """Likewise on its last row."""
    return _rows(e, value, -1)


@primitive(lambda value, *_: value, Lanes)
def shifted(e: Lanes, value: T, previous: T, rows: int) -> T:
    """y[t] = value[t - rows], given the previous vector; or the same for each of a tuple.

    `rows` is a constant: 1, or for lanes along a series also 2 or 4. Their negatives take
    the following vector in place of the previous.
    """

    def shift(value: ir.Value, previous: ir.Value) -> ir.Value:
        result = previous
        for distance in (way * apart for apart in _distances(e) for way in (1, -1)):
            chosen = e.ir.icmp_signed("==", rows, I64(distance))
            result = e.ir.select(chosen, _shift(e, value, distance, previous), result)
        return result

    if isinstance(e.result, types.BaseTuple):
        return e.pack(*map(shift, *(cgutils.unpack_tuple(e.ir, v) for v in (value, previous))))
    return shift(value, previous)


@primitive(lambda values, _: values, Lanes)
def permuted(e: Lanes, values: tuple[Vector, ...], rows: Vector) -> tuple[Vector, ...]:
    """y[t] = value[rows[t] % 8], for each of a tuple."""
    b, places = e.ir, e.ir.and_(e.whole(rows), e.integers(LANES - 1))

    def permute(value: ir.Value) -> ir.Value:
        result = value
        for lane in map(I64, range(LANES)):
            chosen = b.extract_element(value, b.extract_element(places, lane))
            result = b.insert_element(result, chosen, lane)
        return result

    return e.pack(*map(permute, cgutils.unpack_tuple(b, values)))


@primitive(mask, Lanes)
def onward(e: Lanes, condition: Mask) -> Mask:
    """True from the vector's first true row on."""
    if not e.along:
        return condition
    bits = e.ir.bitcast(condition, ir.IntType(LANES))
    return e.ir.bitcast(e.ir.or_(bits, e.ir.neg(bits)), e.flags)


@primitive(two_vectors, Widened)
def cumulative_sum(e: Lanes, value: Vector, carry: Operand) -> tuple[Vector, Vector]:
    """y[t] = y[t - 1] + value[t]."""
    for rows in _distances(e):
        value = e.ir.fadd(value, _shift(e, value, rows, e.floats(_ZERO)))
    return e.pack(e.ir.fadd(carry, value), e.ir.fadd(carry, _row(e, value, -1)))


@primitive(two_vectors, Widened)
def affine_scan(e: Lanes, keep: Operand, value: Vector, carry: Vector) -> tuple[Vector, Vector]:
    """y[t] = keep[t] * y[t - 1] + value[t], for finite values."""
    for rows in _distances(e):
        value = e.math("fmuladd", keep, _shift(e, value, rows, e.floats(_ZERO)), value)
        keep = e.ir.fmul(keep, _shift(e, keep, rows, e.floats(1.0)))
    # The next carry does not wait for the results, so each vector adds one step to the chain.
    after = e.math("fmuladd", _row(e, keep, -1), carry, _row(e, value, -1))
    return e.pack(e.math("fmuladd", keep, carry, value), after)


def _fill(e: Lanes, condition: ir.Value, value: ir.Value, carry: ir.Value, way: int) -> ir.Value:
    for rows in _distances(e):
        value = e.ir.select(condition, value, _shift(e, value, way * rows, value))
        bits = e.ir.bitcast(condition, ir.IntType(LANES))
        moved = (e.ir.shl if way > 0 else e.ir.lshr)(bits, bits.type(rows))
        condition = e.ir.bitcast(e.ir.or_(bits, moved), e.flags)
    value = e.ir.select(condition, value, carry)  # last, so that a vector adds little to the chain
    return e.pack(value, _row(e, value, -1 if way > 0 else 0))


@primitive(two_vectors, Lanes)
def forward_fill(e: Lanes, condition: Mask, value: Vector, carry: Vector) -> tuple[Vector, Vector]:
    """y[t] = value[t] if condition[t] else y[t - 1]."""
    return _fill(e, condition, value, carry, 1)


@primitive(two_vectors, Lanes)
def backward_fill(e: Lanes, condition: Mask, value: Vector, carry: Vector) -> tuple[Vector, Vector]:
    """y[t] = value[t] if condition[t] else y[t + 1]."""
    return _fill(e, condition, value, carry, -1)
