"""Python objects in compiled code that holds the GIL, through Python's C interface.

An object is its address, which is what `id` returns.
"""

import ctypes
import functools
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.pythonapi import _UnboxContext
from numba.extending import NativeValue, models, register_model, unbox

from fastema._jit.primitives import I32, I64, Emitter, primitive

_POINTER = cgutils.voidptr_t


class _ObjectType(types.Integer):
    """An argument that is any object in Python, and a borrowed reference in compiled code."""


register_model(_ObjectType)(models.IntegerModel)

OBJECT = _ObjectType("object", 64, True)


@unbox(_ObjectType)
def _unbox(kind: _ObjectType, given: ir.Value, c: _UnboxContext) -> NativeValue:
    return NativeValue(c.builder.ptrtoint(given, I64))


def _call(e: Emitter, name: str, result: ir.Type, item: ir.Value, *more: ir.Value) -> ir.Value:
    return e.call(name, result, e.ir.inttoptr(item, _POINTER), *more)


def _raise_if(e: Emitter, failed: ir.Value) -> None:
    """Leave with the exception that Python has set."""
    with e.ir.if_then(failed, likely=False):
        e.context.call_conv.return_exc(e.ir)


@primitive(types.int64)
def shared(e: Emitter, item: int) -> int:
    """A new reference to an object."""
    _call(e, "Py_IncRef", ir.VoidType(), item)
    return item


@primitive(types.none)
def release(e: Emitter, item: int) -> None:
    _call(e, "Py_DecRef", ir.VoidType(), item)


@primitive(types.int64)
def attribute(e: Emitter, item: int, name: int) -> int:
    """A new reference, or 0 with Python's exception set."""
    value = _call(e, "PyObject_GetAttr", _POINTER, item, e.ir.inttoptr(name, _POINTER))
    return e.ir.ptrtoint(value, I64)


@primitive(types.int64)
def call_object(e: Emitter, function: int, arguments: int, count: int) -> int:
    """Call with the objects at an address. It returns as `attribute` does."""
    given = e.ir.inttoptr(arguments, _POINTER), count, _POINTER(None)
    return e.ir.ptrtoint(_call(e, "PyObject_Vectorcall", _POINTER, function, *given), I64)


@primitive(types.int64)
def length_of(e: Emitter, items: int) -> int:
    """Of a tuple."""
    return _call(e, "PyTuple_Size", I64, items)


@primitive(types.int64)
def type_of(e: Emitter, item: int) -> int:
    api = e.context.get_python_api(e.ir)
    return e.ir.ptrtoint(api.get_type(e.ir.inttoptr(item, _POINTER)), I64)


@primitive(types.float64)
def float_of(e: Emitter, item: int) -> float:
    """The value of a float."""
    return _call(e, "PyFloat_AsDouble", ir.DoubleType(), item)


@primitive(types.Tuple([types.int64, types.boolean]))
def integer_of(e: Emitter, item: int) -> tuple[int, bool]:
    """The value of an int, and whether it fits 64 bits."""
    overflow = cgutils.alloca_once(e.ir, I32)
    value = _call(e, "PyLong_AsLongLongAndOverflow", I64, item, overflow)
    return e.pack(value, cgutils.is_null(e.ir, e.ir.load(overflow)))


@primitive(types.int64)
def hash_of(e: Emitter, item: int) -> int:
    value = _call(e, "PyObject_Hash", I64, item)
    _raise_if(e, e.ir.icmp_signed("==", value, I64(-1)))
    return value


@primitive(types.boolean)
def are_equal(e: Emitter, item: int, other: int) -> bool:
    equality = I32(2)  # Py_EQ
    value = _call(
        e, "PyObject_RichCompareBool", I32, item, e.ir.inttoptr(other, _POINTER), equality
    )
    _raise_if(e, e.ir.icmp_signed("<", value, I32(0)))
    return cgutils.is_not_null(e.ir, value)


@primitive(types.int64)
def item_of(e: Emitter, items: int, index: int) -> int:
    """A borrowed item of a tuple."""
    return e.ir.ptrtoint(_call(e, "PyTuple_GetItem", _POINTER, items, index), I64)


def _made(e: Emitter, name: str, argument: ir.Value) -> ir.Value:
    made = e.call(name, _POINTER, argument)
    _raise_if(e, cgutils.is_null(e.ir, made))
    return e.ir.ptrtoint(made, I64)


@primitive(types.int64)
def new_float(e: Emitter, value: float) -> int:
    return _made(e, "PyFloat_FromDouble", value)


@primitive(types.int64)
def new_tuple(e: Emitter, length: int) -> int:
    return _made(e, "PyTuple_New", length)


@primitive(types.none)
def set_item(e: Emitter, items: int, index: int, item: int) -> None:
    """Hand a new reference over to a new tuple."""
    _call(e, "PyTuple_SetItem", I32, items, index, e.ir.inttoptr(item, _POINTER))


class _Method(ctypes.Structure):
    """Python's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_FASTCALL = 0x80
_SIGNATURE = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_builtin = _SIGNATURE(("PyCFunction_NewEx", ctypes.pythonapi))


@functools.cache  # it must outlive the functions made of it
def _method(address: int) -> _Method:
    return _Method(b"compiled", address, _FASTCALL, None)


def builtin(address: int, owner: object) -> Callable[..., object]:
    """The C function `f(owner, arguments, count)` for Python, which calls it with no tuple made."""
    return _new_builtin(ctypes.addressof(_method(address)), owner, None)
