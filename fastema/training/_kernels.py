"""Elementwise updates of many arrays in one call.

Operands are addresses and byte strides, so one kernel serves NumPy and torch in any layout. The
elements of all arrays are counted off in one sequence, which is cut into tasks of `CHUNK`. Each
thread works through a stretch of those, and then helps with the others. So it mostly meets the
same memory at each step, some of which its caches still hold.
"""

import itertools
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from llvmlite import ir
from numba import types

from fastema._data.arrays import Array
from fastema._jit.compile import build, builder, inline
from fastema._jit.memory import ADDRESS, ADDRESSES, as_int, claim, fetch, set_word, word
from fastema._jit.primitives import Emitter, primitive

CHUNK = 1 << 16
_BLOCK, _AHEAD = 64, 1024  # elements: between two prefetches, and how far ahead those are
LINE = 64  # bytes of a cache line
BLEND, MOMENTUM, NESTEROV = range(3)
_FLOAT16, _BFLOAT16, _FLOAT32, _FLOAT64 = range(4)
KINDS = {"float16": _FLOAT16, "bfloat16": _BFLOAT16, "float32": _FLOAT32, "float64": _FLOAT64}
_TINY32, _TINY64 = 2.0**-126, 2.0**-1022  # the least normal numbers


Run = tuple[int, int, int]  # elements of one array: their kind, the first's address, and the stride
N = TypeVar("N", bound=np.number)


def _pointer(e: Emitter, element: ir.Type, address: ir.Value, offset: ir.Value) -> ir.Value:
    """An offset from a pointer, since LLVM does not vectorise loops over plain addresses."""
    return e.ir.bitcast(e.ir.gep(e.pointer(address, ir.IntType(8)), [offset]), element.as_pointer())


@primitive(lambda dtype, *_: dtype.dtype)
def _read(e: Emitter, dtype: type[N], address: int, offset: int) -> N:
    return e.ir.load(_pointer(e, e.context.get_value_type(e.result), address, offset), align=1)


@primitive(types.none)
def _write(e: Emitter, value: ir.Value, address: int, offset: int) -> None:
    e.ir.store(value, _pointer(e, value.type, address, offset), align=1)


# The 16-bit floats are converted with integer arithmetic, which vectorises on every CPU.


@inline
def _float(bits: int | np.integer) -> np.float32:
    return np.uint32(bits).view(np.float32)


@inline
def _bits(value: np.float32) -> np.uint32:
    return np.float32(value).view(np.uint32)


@inline
def _from_float16(half: np.uint16) -> np.float32:
    body = np.uint32((half & 0x7FFF) << 13)
    normal = _float(body + (112 << 23))  # the exponent's bias goes from 15 to 127
    subnormal = _float(body + (113 << 23)) - np.float32(2.0**-14)
    finite = subnormal if body < np.uint32(1 << 23) else normal
    size = finite if body < np.uint32(31 << 23) else _float(body | 0x7F800000)
    return _float(_bits(size) | (half & 0x8000) << 16)


@inline
def _to_float16(value: np.float32) -> np.uint16:
    size = abs(value)
    body = _bits(size)
    normal = np.uint32(body - (112 << 23) + 0xFFF + (body >> 13 & 1)) >> 13  # ties to even
    subnormal = _bits(size + np.float32(0.5)) & 0x7FF  # the addition does the rounding
    finite = np.uint16(subnormal if size < np.float32(2.0**-14) else normal)
    special = np.uint16(0x7C00 if size == size else 0x7E00)
    half = finite if size < np.float32(2.0**16) else special
    return np.uint16(half | _bits(value) >> 16 & 0x8000)


@inline
def _to_bfloat16(value: np.float32) -> np.uint16:
    bits = _bits(value)
    rounded = np.uint16(np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16)  # ties to even
    return rounded if value == value else np.uint16(0x7FC0)


@inline
def _width(kind: int) -> int:
    return 8 if kind == _FLOAT64 else 4 if kind == _FLOAT32 else 2


@inline
def _load(run: Run, i: int) -> float:
    """Return element `i` of a run as a float64."""
    kind, address, stride = run
    if kind == _FLOAT64:
        return _read(np.float64, address, i * stride)
    if kind == _FLOAT32:
        return np.float64(_read(np.float32, address, i * stride))
    half = _read(np.uint16, address, i * stride)
    return np.float64(_float(half << 16) if kind == _BFLOAT16 else _from_float16(half))


@inline
def _store(run: Run, i: int, value: float) -> None:
    kind, address, stride = run
    if kind == _FLOAT64:
        _write(value, address, i * stride)
    elif kind == _FLOAT32:
        _write(np.float32(value), address, i * stride)
    else:
        single = np.float32(value)
        half = _to_bfloat16(single) if kind == _BFLOAT16 else _to_float16(single)
        _write(half, address, i * stride)


@inline
def _flushed(run: Run, value: float) -> float:
    """A decaying value would stick among the subnormals, where many CPUs are very slow."""
    return 0.0 if abs(value) < (_TINY64 if run[0] == _FLOAT64 else _TINY32) else value


@inline
def _update(rule: int, runs: tuple[Run, Run, Run], count: int, decay: float, gain: float) -> None:
    """Decay the first run and add `gain` times the last. The momentum rules move the middle one."""
    state, x, source = runs
    for i in range(count):
        old, new = _load(state, i), _load(source, i)
        mixed = _flushed(state, decay * old + gain * new)
        if rule == BLEND:
            _store(state, i, old if old == new else mixed)  # a constant stays exact
        else:
            _store(state, i, mixed)
            step = _load(state, i)  # as it was rounded
            _store(x, i, _load(x, i) - (decay * step + gain * new if rule == NESTEROV else step))


@inline
def _run(kind: int, column: int, item: int, index: int, axes: Array, addresses: Array) -> Run:
    """Return the run of one operand that starts at element `index` of an item."""
    address = addresses[column, item]
    for axis in range(axes.shape[2] - 1):
        address += index % axes[item, 0, axis] * axes[item, 1 + column, axis]
        index //= axes[item, 0, axis]
    return kind, address + index * axes[item, 1 + column, -1], axes[item, 1 + column, 0]


@inline
def _packed(run: Run) -> Run:
    return run[0], run[1], _width(run[0])


@inline
def _from(run: Run, i: int) -> Run:
    return run[0], run[1] + i * run[2], run[2]


@inline
def _fetch_block(run: Run) -> None:
    for offset in range(0, _BLOCK * _width(run[0]), LINE):
        fetch(run[1] + offset)


@inline
def _update_blocks(
    rule: int, a: Run, b: Run, c: Run, count: int, decay: float, gain: float
) -> None:
    """`_update`, for whole blocks with no gaps. With constant strides the loop is vectorised."""
    a, b, c = _packed(a), _packed(b), _packed(c)
    for i in range(0, count, _BLOCK):
        if i + _AHEAD < count:  # the CPU does not look ahead past the end of a page
            _fetch_block(_from(a, i + _AHEAD))
            _fetch_block(_from(c, i + _AHEAD))
            if rule != BLEND:
                _fetch_block(_from(b, i + _AHEAD))
        _update(rule, (_from(a, i), _from(b, i), _from(c, i)), _BLOCK, decay, gain)


_ALL = [(BLEND, kinds) for kinds in itertools.product(KINDS.values(), repeat=2)]
_ALL += itertools.product((MOMENTUM, NESTEROV), itertools.product(KINDS.values(), repeat=3))


@builder(*_ALL)
def kernel(rule: int, kinds: tuple[int, ...]) -> Callable[..., int]:
    """Return the kernel for a rule, on (shadow, variable) or (velocity, x, gradient).

    Its arguments are a counter, then:

    - `stretches` and `threads`: a counter of tasks for each thread, a `LINE` apart;
    - `starts[item]`: the count of elements in earlier items, and at the end the total;
    - `axes[item]`: a row of lengths, innermost first, then a row of strides for each operand;
    - `addresses[operand, item]`;
    - `decay` and `gain`.
    """
    first, second, third = kinds[0], kinds[1], kinds[-1]
    last = len(kinds) - 1

    def update(
        counter: int,
        stretches: int,
        threads: int,
        starts: Array,
        axes: Array,
        addresses: Array,
        decay: float,
        gain: float,
    ) -> None:
        own = claim(counter)  # this thread's stretch
        item = finished = 0
        while finished < threads:
            task = claim(as_int(stretches) + (own + finished) % threads * LINE)
            if task < 0:
                item, finished = 0, finished + 1
                continue
            done, stop = task * CHUNK, min((task + 1) * CHUNK, starts[-1])
            while done < stop:
                while starts[item + 1] <= done:
                    item += 1
                index, length = done - starts[item], axes[item, 0, 0]
                count = min(stop - done, length - index % length)
                a = _run(first, 0, item, index, axes, addresses)
                b = _run(second, 1, item, index, axes, addresses)
                c = _run(third, last, item, index, axes, addresses)
                packed = a[2] == _width(first) and b[2] == _width(second) and c[2] == _width(third)
                if packed and count >= _BLOCK:
                    count -= count % _BLOCK  # the rest is the next run
                    _update_blocks(rule, a, b, c, count, decay, gain)
                else:
                    _update(rule, (a, b, c), count, decay, gain)
                done += count

    tables = types.int64[::1], types.int64[:, :, ::1], types.int64[:, ::1]
    arguments = ADDRESS, ADDRESS, types.int64, *tables, types.float64, types.float64
    return build(update, *arguments, variant=(rule, kinds)).call


@builder()
def address_reader() -> Callable[..., int]:
    """Return `read(arrays, out, count)`, which lists the addresses of a tuple of NumPy arrays.

    Python takes a microsecond for each.
    """

    def read_addresses(arrays: int, out: int, count: int) -> None:
        for i in range(count):
            set_word(out, i, word(arrays, i))

    return build(read_addresses, ADDRESSES, ADDRESS, types.int64, nogil=False).call
