"""Raw memory: addresses of arrays, records of 8-byte words, and calls through pointers.

With these, one compiled driver serves every operator and dtype. An address does not keep its
array alive, so the caller holds on to the array.
"""

import functools
import struct
import typing
from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.pythonapi import _UnboxContext
from numba.extending import NativeValue, models, register_model, unbox
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from fastema._jit.compile import inline
from fastema._jit.primitives import I32, I64, Emitter, primitive

T = TypeVar("T")

WORD = 8  # bytes
FEW = 16
ABSENT = -(2**63)  # no length or stride is this

_FOUR_WORDS = types.UniTuple(types.int64, 4)


class _AddressType(types.Integer):
    """An argument that is an array in Python, and an address in compiled code.

    The functions below take it as it is. For arithmetic, convert it with `as_int`.
    """


register_model(_AddressType)(models.IntegerModel)

ADDRESS = _AddressType("address", 64, True)  # of an array's data; 0 for None
ADDRESSES = _AddressType("addresses", 64, True)  # of a word for each array of a tuple, likewise


_DATA = 4  # the word of Numba's array struct with the address. The shape and the strides follow
_HEADER = _DATA + 1 + 2 * 64  # its words, with NumPy's most axes


def _adapt(b: ir.IRBuilder, array: ir.Value, header: ir.Value) -> None:
    """Fill in Numba's struct for an array. For any other object this does nothing."""
    pointer = cgutils.voidptr_t
    signature = ir.FunctionType(I32, [pointer, pointer])
    adapt = cgutils.get_or_insert_function(b.module, signature, "numba_adapt_ndarray")
    b.call(adapt, [array, b.bitcast(header, pointer)])


@primitive(types.UniTuple(types.int64, 6))
def header_of(e: Emitter, array: int) -> tuple[int, ...]:
    """An array object's address, then five words: each of its shape and strides, or `ABSENT`."""
    header = cgutils.alloca_once(e.ir, I64, _HEADER)
    places = [e.ir.gep(header, [I64(_DATA + k)]) for k in range(len(e.result))]
    for place in places:
        e.ir.store(I64(ABSENT), place)
    _adapt(e.ir, e.ir.inttoptr(array, cgutils.voidptr_t), header)
    return e.pack(*map(e.ir.load, places))


@primitive(types.int64)
def few_words(e: Emitter) -> int:
    """The address of `FEW` words on the stack, which are zero."""
    space = cgutils.alloca_once(e.ir, ir.ArrayType(I64, FEW), zfill=True)
    return e.ir.ptrtoint(space, I64)


@unbox(_AddressType)
def _unbox(kind: _AddressType, given: ir.Value, c: _UnboxContext) -> NativeValue:
    """Far quicker than unboxing arrays, and the same for any dtype and shape."""
    b = c.builder
    header = cgutils.alloca_once(b, I64, _HEADER)
    data = b.gep(header, [I64(_DATA)])

    def address(array: ir.Value) -> ir.Value:
        b.store(I64(0), data)
        _adapt(b, array, header)
        return b.load(data)

    if kind == ADDRESS:
        return NativeValue(address(given))
    signature = ir.FunctionType(c.pyapi.pyobj, [c.pyapi.pyobj, I64])
    item_of = cgutils.get_or_insert_function(b.module, signature, "PyTuple_GetItem")
    count = c.pyapi.tuple_size(given)
    addresses = b.alloca(I64, count)
    with cgutils.for_range(b, count) as loop:
        item = b.call(item_of, [given, loop.index])
        b.store(address(item), b.gep(addresses, [loop.index]))
    return NativeValue(b.ptrtoint(addresses, I64))


@functools.cache
def record_type(kind: type) -> types.Type:
    """The Numba type for an annotation: a number, a float array, or a named tuple of such."""
    if hasattr(kind, "_fields"):
        members = [record_type(hint) for hint in typing.get_type_hints(kind).values()]
        return types.BaseTuple.from_types(members, kind)
    scalars = {int: types.int64, float: types.float64, bool: types.boolean, np.uint64: types.uint64}
    return scalars.get(kind, types.float64[::1])


def _packed(value: object, kind: types.Type) -> Iterator[bytes]:
    if isinstance(value, tuple):
        for member, member_kind in zip(value, kind, strict=True):
            yield from _packed(member, member_kind)
    elif isinstance(value, np.ndarray):
        yield struct.pack("qq", value.ctypes.data, len(value))
    else:
        yield struct.pack({types.float64: "d", types.uint64: "Q"}.get(kind, "q"), value)


def words(record: object, kind: type) -> NDArray[np.int64]:
    """A value with this annotation, as `read` finds it."""
    return np.frombuffer(b"".join(_packed(record, record_type(kind))), np.int64)


def _array(e: Emitter, kind: types.Array, data: ir.Value, length: ir.Value) -> ir.Value:
    array = e.context.make_array(kind)(e.context, e.ir)
    size = kind.dtype.bitwidth // 8
    populate_array(array, data, [length], [I64(size)], size, None)
    return array._getvalue()


@primitive(types.float64[::1])
def floats_at(e: Emitter, address: int, length: int) -> NDArray[np.float64]:
    return _array(e, e.result, e.pointer(address, ir.DoubleType()), length)


@primitive(types.int64[::1])
def integers_at(e: Emitter, address: int, length: int) -> NDArray[np.int64]:
    return _array(e, e.result, e.pointer(address, I64), length)


@primitive(types.int32[::1])
def small_integers_at(e: Emitter, address: int, length: int) -> NDArray[np.int32]:
    return _array(e, e.result, e.pointer(address, I32), length)


def _read(e: Emitter, kind: types.Type, address: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The value at an address, and the address after it."""
    if isinstance(kind, types.BaseTuple):
        members = []
        for member_kind in kind:
            member, address = _read(e, member_kind, address)
            members.append(member)
        return e.context.make_tuple(e.ir, kind, members), address
    if isinstance(kind, types.Array):
        data, address = _read(e, types.CPointer(kind.dtype), address)
        length, address = _read(e, types.int64, address)
        return _array(e, kind, data, length), address
    stored = I64 if kind == types.boolean else e.context.get_value_type(kind)
    value = e.ir.load(e.pointer(address, stored))
    after = e.ir.add(address, I64(e.context.get_abi_sizeof(stored)))
    return e.ir.trunc(value, ir.IntType(1)) if kind == types.boolean else value, after


def _named(kind: types.Type) -> types.Type:
    if isinstance(kind, types.NamedTupleClass):
        return record_type(kind.instance_class)
    return kind.instance_type


@primitive(lambda _, kind: types.Tuple([_named(kind), types.int64]))
def read(e: Emitter, address: int, kind: type[T]) -> tuple[T, int]:
    """The record of this named tuple class or Numba type at an address, and the next address."""
    return e.pack(*_read(e, e.result[0], address))


@primitive(types.int64)
def write(e: Emitter, address: int, value: ir.Value) -> int:
    """Write a number of 8 bytes, or a tuple of them. Return the address after it."""
    is_tuple = isinstance(e.types[1], types.BaseTuple)
    for member in cgutils.unpack_tuple(e.ir, value, len(e.types[1])) if is_tuple else [value]:
        e.ir.store(member, e.pointer(address, member.type))
        address = e.ir.add(address, I64(WORD))
    return address


@primitive(types.int64)
def as_int(e: Emitter, address: int) -> int:
    return address


@primitive(types.int64)
def word(e: Emitter, address: int, index: int) -> int:
    """Element `index` of the words at an address."""
    return e.ir.load(e.ir.gep(e.pointer(address, I64), [index]))


@primitive(types.none)
def set_word(e: Emitter, address: int, index: int, value: int) -> None:
    value = e.context.cast(e.ir, value, e.types[2], types.int64)
    e.ir.store(value, e.ir.gep(e.pointer(address, I64), [index]))


@primitive(types.none)
def fetch(e: Emitter, address: int) -> None:
    """Start to bring an address into the cache. Any address is safe."""
    e.call(
        "llvm.prefetch.p0", ir.VoidType(), e.pointer(address, ir.IntType(8)), I32(0), I32(3), I32(1)
    )


@inline
def copy_words(source: int, target: int, count: int) -> None:
    """For a few words, which do not overlap."""
    if count == 1:
        set_word(target, 0, word(source, 0))
        return
    for k in range(count // 4):
        write(target + 4 * k * WORD, read(source + 4 * k * WORD, _FOUR_WORDS)[0])
    for k in range(count // 4 * 4, count):
        set_word(target, k, word(source, k))


@primitive(types.int64)
def allocate(e: Emitter, size: int) -> int:
    """The address of `size` new bytes, or 0. It needs no GIL, and tracemalloc counts it."""
    return e.ir.ptrtoint(e.call("PyMem_RawMalloc", cgutils.voidptr_t, size), I64)


@primitive(types.none)
def free(e: Emitter, address: int) -> None:
    e.call("PyMem_RawFree", ir.VoidType(), e.ir.inttoptr(address, cgutils.voidptr_t))


@primitive(types.int64)
def call(e: Emitter, function: int, *arguments: int) -> int:
    """Call the C function at an address. The result means nothing unless it returns one."""
    signature = ir.FunctionType(I64, [I64] * len(arguments))
    return e.ir.call(e.pointer(function, signature), arguments)


@primitive(types.int64)
def invoke(e: Emitter, function: int, *arguments: int) -> int:
    """The same for one of ours, by Numba's convention. It gives 0 if memory ran out.

    That is the only error that they raise.
    """
    result, error = (cgutils.alloca_once(e.ir, I64) for _ in range(2))
    e.ir.store(I64(0), result)
    signature = ir.FunctionType(I32, [result.type, error.type, *[I64] * len(arguments)])
    e.ir.call(e.pointer(function, signature), [result, error, *arguments])
    return e.ir.load(result)


@primitive(types.int64)
def atomic_add(e: Emitter, address: int, change: int) -> int:
    """Return the word's old value. All threads see atomic operations in one order."""
    return e.ir.atomic_rmw("add", e.pointer(address, I64), change, "seq_cst")


@primitive(types.int64)
def atomic_read(e: Emitter, address: int) -> int:
    return e.ir.load_atomic(e.pointer(address, I64), "seq_cst", WORD)


@primitive(types.none)
def pause(e: Emitter) -> None:
    """Rest for a moment in a loop that waits for another thread."""
    machine = e.context.codegen().magic_tuple()[0].partition("-")[0]
    if machine == "x86_64":
        e.call("llvm.x86.sse2.pause", ir.VoidType())
    elif machine in ("aarch64", "arm64"):
        e.call("llvm.aarch64.isb", ir.VoidType(), I32(15))


@inline
def claim(counter: int) -> int:
    """Return a task that no other thread has, or -1. `counter` holds the next task and the end."""
    task = atomic_add(counter, 1)
    return task if task < word(counter, 1) else -1
