"""A *track* is a kernel's view of one series, or of up to eight neighbours, in any dtype.

It covers rows `first` to `end`. `load` gives NaN for other rows and `store` drops them, so a kernel
needs no code for the edges. The functions that skip this check say so.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import make_attribute_wrapper, models, register_model

from fastema._kernels.lanes import (
    FLOATS,
    I32,
    I64,
    INTEGERS,
    LANES,
    Emitter,
    flags,
    floats,
    primitive,
)

# How lanes lie in memory.
DENSE = 0  # along adjacent rows
STRIDED = 1  # along rows that are any distance apart
ACROSS = 2  # across adjacent columns
SINGLE = 3  # one value for all lanes: the state of a series whose lanes run along it
RING = 4  # across all eight lanes of scratch space, in which rows wrap around unchecked

Rows = Any  # in annotations: a value of the Numba type `Track`

_COUNTING = INTEGERS(list(range(LANES)))


class Track(types.Type):
    def __init__(self, dtype: Any, kind: int) -> None:
        self.dtype, self.kind, self.along = dtype, kind, kind not in (ACROSS, RING)
        super().__init__(f"Track({dtype}, {kind})")


@register_model(Track)
class _Model(models.StructModel):
    def __init__(self, manager: Any, track: Track) -> None:
        numbers = [(name, types.int64) for name in ("origin", "stride", "width", "first", "end")]
        super().__init__(manager, track, numbers)


make_attribute_wrapper(Track, "width", "width")
make_attribute_wrapper(Track, "first", "first")
make_attribute_wrapper(Track, "end", "end")


class _Access:
    """Emits the reads and writes of a primitive for the track that is one of its arguments."""

    def __init__(self, e: Emitter, value: Any, position: int = 0) -> None:
        track = e.types[position]
        self.e, self.dtype, self.kind = e, track.dtype, track.kind
        self.track = cgutils.create_struct_proxy(track)(e.context, e.ir, value=value)
        self.element = e.context.get_data_type(self.dtype)
        self.vector = ir.VectorType(self.element, LANES)
        self.floating = isinstance(self.dtype, types.Float)
        self.suffix = f"v8{'f' if self.floating else 'i'}{self.dtype.bitwidth}.p0"

    def pointer(self, row: Any, target: Any) -> Any:
        b = self.e.ir
        stride = I64(self.dtype.bitwidth // 8) if self.kind == DENSE else self.track.stride
        if self.kind == RING:
            row, stride = b.and_(row, stride), I64(8 * LANES)
        return b.inttoptr(b.add(self.track.origin, b.mul(row, stride)), target.as_pointer())

    def columns(self) -> Any:
        return self.e.ir.icmp_signed("<", _COUNTING, self.e.spread(self.track.width))

    def covers(self, row: Any, rows: int = 1) -> Any:
        b, track = self.e.ir, self.track
        room = b.sub(b.sub(track.end, track.first), I64(rows - 1))
        room = b.select(b.icmp_signed(">", room, I64(0)), room, I64(0))
        return b.icmp_unsigned("<", b.sub(row, track.first), room)

    def covered(self, row: Any) -> Any:
        b, spread = self.e.ir, self.e.spread
        offsets = b.add(spread(b.sub(row, self.track.first)), _COUNTING)
        return b.icmp_unsigned("<", offsets, spread(b.sub(self.track.end, self.track.first)))

    def branch(self, usual: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        b, results = self.e.ir, []
        with b.if_else(usual, likely=True) as blocks:
            for block, emit in zip(blocks, (then, otherwise), strict=True):
                with block:
                    results.append((emit(), b.block))
        if results[0][0] is None:
            return None
        merged = b.phi(results[0][0].type)
        for result in results:
            merged.add_incoming(*result)
        return merged

    def checked(self, row: Any, inside: Callable[[], Any], edge: Callable[[], Any]) -> Any:
        if self.kind in (SINGLE, RING):
            return inside()
        return self.branch(self.covers(row, 1 if self.kind == ACROSS else LANES), inside, edge)

    def widened(self, raw: Any) -> Any:
        if self.floating:
            return raw if raw.type == FLOATS else self.e.ir.fpext(raw, FLOATS)
        return (self.e.ir.sitofp if self.dtype.signed else self.e.ir.uitofp)(raw, FLOATS)

    def narrowed(self, value: Any) -> Any:
        return value if self.vector == FLOATS else self.e.ir.fptrunc(value, self.vector)

    def read(self, row: Any, mask: Any = None) -> Any:
        """The lanes of `mask` (by default all that exist), and zero in the others."""
        e, b, zero = self.e, self.e.ir, self.vector(None)
        if self.kind == SINGLE:
            return e.spread(b.load(self.pointer(row, self.element)))
        if self.kind == STRIDED and mask is None:
            for lane in range(LANES):
                value = b.load(self.pointer(b.add(row, I64(lane)), self.element))
                zero = b.insert_element(zero, value, I32(lane))
            return zero
        if self.kind == STRIDED:
            name = f"masked.gather.{self.suffix[:-3]}.v8p0"
            return e.call(name, self.vector, self.pointers(row), I32(1), mask, zero)
        pointer = self.pointer(row, self.vector)
        if self.kind == ACROSS and mask is None:
            return self.branch(
                self.full(),
                lambda: b.load(pointer, align=1),
                lambda: self.read(row, self.columns()),
            )
        if mask is None:
            return b.load(pointer, align=1)
        return e.call(f"masked.load.{self.suffix}", self.vector, pointer, I32(1), mask, zero)

    def write(self, row: Any, raw: Any, mask: Any = None) -> None:
        e, b, void = self.e, self.e.ir, ir.VoidType()
        if self.kind == SINGLE or (self.kind == STRIDED and mask is None):
            for lane in range(1 if self.kind == SINGLE else LANES):
                pointer = self.pointer(b.add(row, I64(lane)), self.element)
                b.store(b.extract_element(raw, I32(lane)), pointer)
        elif self.kind == STRIDED:
            name = f"masked.scatter.{self.suffix[:-3]}.v8p0"
            e.call(name, void, raw, self.pointers(row), I32(1), mask)
        elif mask is not None:
            pointer = self.pointer(row, self.vector)
            e.call(f"masked.store.{self.suffix}", void, raw, pointer, I32(1), mask)
        else:

            def whole() -> None:
                b.store(raw, self.pointer(row, self.vector), align=1)

            if self.kind == ACROSS:  # masked stores are slow without AVX-512
                self.branch(self.full(), whole, lambda: self.write(row, raw, self.columns()))
            else:
                whole()

    def prefetch(self, row: Any, ahead: int) -> None:
        if self.kind != RING:
            pointer = self.e.ir.gep(self.pointer(row, ir.IntType(8)), [I64(ahead)])
            self.e.call("prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    def full(self) -> Any:
        return self.e.ir.icmp_signed("==", self.track.width, I64(LANES))

    def pointers(self, row: Any) -> Any:
        b, spread = self.e.ir, self.e.spread
        offsets = b.mul(b.add(spread(row), _COUNTING), spread(self.track.stride))
        addresses = b.add(spread(self.track.origin), offsets)
        return b.inttoptr(addresses, ir.VectorType(self.element.as_pointer(), LANES))


def _pack(e: Emitter, *fields: Any) -> Any:
    return cgutils.make_anonymous_struct(e.ir, fields)


def _opener(kind: int) -> Callable[..., Any]:
    @primitive(lambda array, *_: Track(array.dtype, kind), widen=False)
    def track(e: Emitter, array: Any, outer: Any, row: Any, column: Any, *extent: Any) -> Any:
        view = e.context.make_array(e.types[0])(e.context, e.ir, array)
        strides = cgutils.unpack_tuple(e.ir, view.strides)
        origin = e.ir.ptrtoint(view.data, I64)
        for index, stride in zip((outer, row, column), strides, strict=True):
            origin = e.ir.add(origin, e.ir.mul(index, stride))
        return _pack(e, origin, strides[1], *extent)

    track.__name__ = track.__qualname__ = f"track_{kind}"  # the compile cache pickles it by name
    return track


# track_kind(array, outer, row, column, width, first, end) puts row 0 at array[outer, row, column].
OPEN = track_0, track_1, track_2, track_3 = [_opener(kind) for kind in range(4)]


def _line(e: Emitter, array: Any, first: Any) -> Any:
    view = e.context.make_array(e.types[0])(e.context, e.ir, array)
    origin = e.ir.sub(e.ir.ptrtoint(view.data, I64), e.ir.mul(first, view.itemsize))
    return _pack(e, origin, view.itemsize, I64(1), first, e.ir.add(first, view.nitems))


@primitive(lambda array, _: Track(array.dtype, DENSE), widen=False)
def line(e: Emitter, array: Any, first: Any) -> Any:
    """A track along a contiguous 1-D array, which starts at row `first`."""
    return _line(e, array, first)


@primitive(lambda array, _: Track(array.dtype, SINGLE), widen=False)
def line_memory(e: Emitter, array: Any, first: Any) -> Any:
    """The same, as the state of one series."""
    return _line(e, array, first)


def _slot(e: Emitter, array: Any, scratch: Any, slot: Any) -> Any:
    """The address of `scratch[slot]`, rounded up to a cache line."""
    b = e.ir
    view = e.context.make_array(array)(e.context, b, scratch)
    address = b.add(b.ptrtoint(view.data, I64), b.mul(slot, b.extract_value(view.strides, 0)))
    return b.and_(b.add(address, I64(63)), I64(-64))


@primitive(lambda like, *_: Track(types.float64, DENSE if like.along else RING), widen=False)
def spare(e: Emitter, like: Any, scratch: Any, slot: Any, first: Any, end: Any) -> Any:
    """A float64 track with lanes like those of `like`, stored in `scratch[slot]`."""
    stride = I64(8 if e.along else 8 * LANES)
    origin = e.ir.sub(_slot(e, e.types[1], scratch, slot), e.ir.mul(first, stride))
    return _pack(e, origin, stride if e.along else I64(-1), I64(LANES), first, end)


@primitive(lambda *_: Track(types.float64, RING), widen=False)
def ring(e: Emitter, scratch: Any, slot: Any, rows: Any, end: Any) -> Any:
    """A track in `scratch[slot]` that keeps its last `rows` rows, a power of two."""
    origin = _slot(e, e.types[0], scratch, slot)
    return _pack(e, origin, e.ir.sub(rows, I64(1)), I64(LANES), I64(0), end)


@primitive(lambda track, _: track, widen=False)
def later(e: Emitter, track: Any, rows: Any) -> Any:
    """The track whose row 0 is row `rows` of this one."""
    access = _Access(e, track)
    return e.ir.insert_value(track, e.ir.ptrtoint(access.pointer(rows, I64), I64), 0)


@primitive(lambda track, _: track, widen=False)
def until(e: Emitter, track: Any, end: Any) -> Any:
    """The same track, ending at row `end`."""
    return e.ir.insert_value(track, end, 4)


@primitive(floats, widen=False)
def load(e: Emitter, track: Any, row: Any) -> Any:
    """The vector that starts at `row`. Columns past the track's width read as zero."""
    access = _Access(e, track)

    def edge() -> Any:
        if not e.along:
            return FLOATS(math.nan)
        mask = access.covered(row)
        return e.ir.select(mask, access.widened(access.read(row, mask)), FLOATS(math.nan))

    return access.checked(row, lambda: access.widened(access.read(row)), edge)


@primitive(floats, widen=False)
def load_inside(e: Emitter, track: Any, row: Any) -> Any:
    """`load` without its check, for a vector that lies wholly inside the track."""
    access = _Access(e, track)
    return access.widened(access.read(row))


@primitive(lambda *_: types.none, widen=False)
def store(e: Emitter, track: Any, row: Any, value: Any) -> None:
    access = _Access(e, track)
    raw = access.narrowed(value)

    def edge() -> None:
        if e.types[0].along:
            access.write(row, raw, access.covered(row))

    access.checked(row, lambda: access.write(row, raw), edge)


@primitive(lambda *_: types.none, widen=False)
def store_inside(e: Emitter, track: Any, row: Any, value: Any) -> None:
    """`store` without its check, for a vector that lies wholly inside the track."""
    access = _Access(e, track)
    access.write(row, access.narrowed(value))


@primitive(lambda *_: types.none, widen=False)
def prefetch(e: Emitter, track: Any, row: Any) -> None:
    """Start to fetch what a walk that is now at `row` will need soon. Any row is safe."""
    _Access(e, track).prefetch(row, 2048 if e.along else 128)


@primitive(lambda *_: types.none, widen=False)
def transpose(
    e: Emitter, source: Any, row: Any, step: Any, target: Any, to: Any, to_step: Any
) -> None:
    """Copy eight vectors that lie `step` rows apart, turned about their diagonal. Unchecked."""
    b, reader, writer = e.ir, _Access(e, source), _Access(e, target, 3)
    vectors = [reader.widened(reader.read(b.add(row, b.mul(step, I64(k))))) for k in range(LANES)]
    for bit in (4, 2, 1):
        low = [k if not k & bit else k - bit + LANES for k in range(LANES)]
        vectors = [
            e.pick(vectors[k & ~bit], [lane + (k & bit) for lane in low], vectors[k | bit])
            for k in range(LANES)
        ]
    for k, vector in reversed([*enumerate(vectors)]):  # with a step of 0, the first one stays
        writer.write(b.add(to, b.mul(to_step, I64(k))), writer.narrowed(vector))
        reader.prefetch(b.add(row, b.mul(step, I64(k))), 512)
        writer.prefetch(b.add(to, b.mul(to_step, I64(k))), 512)


@primitive(lambda track, *_: track.dtype, widen=False)
def peek(e: Emitter, track: Any, row: Any, column: Any = None) -> Any:
    """One value, from a row inside the track and by default its first column."""
    access = _Access(e, track)
    return e.ir.load(e.ir.gep(access.pointer(row, access.element), [column or I64(0)]))


@primitive(lambda *_: types.none, widen=False)
def poke(e: Emitter, track: Any, row: Any, value: Any) -> None:
    """Write one value, to a row inside the track."""
    access = _Access(e, track)
    e.ir.store(
        e.context.cast(e.ir, value, e.types[2], access.dtype), access.pointer(row, access.element)
    )


@primitive(lambda _: types.int64, widen=False)
def height(e: Emitter, track: Any) -> Any:
    """The rows in one vector."""
    return I64(LANES if e.along else 1)


@primitive(floats, widen=False)
def offsets(e: Emitter, track: Any) -> Any:
    """Each lane's row, counted from the vector's first."""
    return FLOATS([float(lane) for lane in range(LANES)] if e.along else 0.0)


@primitive(floats, widen=False)
def filled(e: Emitter, track: Any, value: Any) -> Any:
    """A vector of one value."""
    return e.widen(value, e.types[1])


@primitive(flags, widen=False)
def used(e: Emitter, track: Any) -> Any:
    """The lanes that belong to a series."""
    return e.spread(cgutils.true_bit) if e.along else _Access(e, track).columns()
