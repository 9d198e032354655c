"""A small call in one step of compiled code, which checks its inputs and makes its result.

In Python, those would take longer than averaging a thousand values.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types

from fastema._data.arrays import Array
from fastema._engine.blocks import ARRAYS, CODE, ENTERING, Context
from fastema._engine.driver import driver
from fastema._jit.compile import builder, c_function, inline
from fastema._jit.memory import (
    ABSENT,
    FEW,
    few_words,
    header_of,
    invoke,
    read,
    set_word,
    words,
    write,
)
from fastema._jit.objects import (
    attribute,
    builtin,
    call_object,
    item_of,
    length_of,
    release,
    shared,
    type_of,
)
from fastema._jit.primitives import keep_loops

MOST_INPUTS = FEW - ARRAYS - 1

_DTYPE, _SHAPE = sys.intern("dtype"), sys.intern("shape")


class _Layout(NamedTuple):
    """The arrays that a route takes. Objects are given by their `id`."""

    kind: int
    dtype: int
    alignment: int
    least: int  # rows
    most: int
    second: int  # the words of `header_of` after the rows
    third: int
    fourth: int


class _Route(NamedTuple):
    layout: _Layout
    drive: int
    code: int
    entering: int
    result_dtype: int
    order: int
    empty: int  # the objects that are always the same
    none: int
    dtype_name: int
    shape_name: int


@inline
def _take(route: _Route, x: int) -> tuple[int, int]:
    """The address and the rows of an array with the route's layout, or else zeros."""
    layout = route.layout
    if type_of(x) != layout.kind:
        return 0, 0
    dtype = attribute(x, route.dtype_name)
    release(dtype)  # the array holds on to it
    data, rows, second, third, fourth, fifth = header_of(x)
    same = (second == layout.second) & (third == layout.third) & (fourth == layout.fourth)
    same &= (fifth == ABSENT) & (dtype == layout.dtype) & (data & (layout.alignment - 1) == 0)
    return (data, rows) if same and layout.least <= rows <= layout.most else (0, 0)


def _run(owner: int, given: int, count: int) -> int:
    keep_loops()
    route, inputs = read(header_of(item_of(owner, 0))[0], _Route)[0], read(given, types.int64)[0]
    arguments, place, rows = few_words(), ARRAYS, 0
    for k in range(length_of(inputs)):
        data, own_rows = _take(route, item_of(inputs, k))
        if not own_rows or (k and own_rows != rows):
            return shared(route.none)
        set_word(arguments, place, data)
        place, rows = place + 1, own_rows

    shape, request = attribute(item_of(inputs, 0), route.shape_name), few_words()
    if not shape:
        return 0
    write(request, (shape, route.result_dtype, route.order))
    out = call_object(route.empty, request, 3)
    release(shape)
    if out:
        set_word(arguments, CODE, route.code)
        set_word(arguments, ENTERING, route.entering)
        set_word(arguments, place, header_of(out)[0])
        if not invoke(route.drive, 0, arguments, rows, rows):  # Python will say that memory ran out
            release(out)
            return shared(route.none)
    return out


@builder()
def _runner() -> int:
    return c_function(_run, 3)


def express(
    context: Context, alive: object, x: Array, rows: range, result: np.dtype, order: str
) -> Callable[[tuple[object, ...]], object]:
    """Make a function from a tuple of inputs to the result of a job that is one task.

    It gives None unless they are all like `x`, with a number of rows in that range. It keeps the
    GIL. `alive` is what the context's code points to.
    """
    rest = [*x.shape[1:], *x.strides, ABSENT, ABSENT][:3]
    layout = _Layout(id(np.ndarray), id(x.dtype), x.itemsize, rows[0], rows[-1], *rest)
    objects = result, order, np.empty, None, _DTYPE, _SHAPE
    addresses = driver().address, context.code.ctypes.data, context.entering.ctypes.data
    record = words(_Route(layout, *addresses, *map(id, objects)), _Route)
    return builtin(_runner(), (record, context, alive, x.dtype, objects))
