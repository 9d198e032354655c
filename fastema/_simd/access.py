"""The LLVM instructions that read and write vectors of any dtype, in each layout of memory."""

import enum
import math
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.extending import make_attribute_wrapper, models, register_model

from fastema._jit.cpu import HAS_WIDE_REGISTERS
from fastema._jit.primitives import I32, I64
from fastema._simd.vectors import ACROSS, LANES, Direction, Lanes

FIELDS = ("origin", "stride", "width", "first", "end")
_STRIDED_AHEAD = 96  # rows
_RING_FIELDS = ("origin", "mask", "delay", "first", "end")


class Layout(enum.Enum):
    """How the lanes of a vector lie in memory."""

    DENSE = enum.auto()  # next to each other
    STRIDED = enum.auto()  # along rows that are any distance apart
    SHARED = enum.auto()  # one value serves them all
    RING = enum.auto()  # in whole vectors, of which row r is number (r - delay) & mask


DENSE, STRIDED, SHARED, RING = Layout


class ViewType(types.Type):
    def __init__(self, dtype: types.Number, direction: Direction, layout: Layout = DENSE) -> None:
        self.dtype, self.direction, self.layout = dtype, direction, layout
        super().__init__(f"View({dtype}, {direction.name}, {layout.name})")


@register_model(ViewType)
class _Model(models.StructModel):
    def __init__(self, manager: DataModelManager, kind: ViewType) -> None:
        fields = _RING_FIELDS if kind.layout is RING else FIELDS
        super().__init__(manager, kind, [(name, types.int64) for name in fields])


for _name in FIELDS:
    make_attribute_wrapper(ViewType, _name, _name)


class Access:
    """Emits the reads and writes of one view."""

    def __init__(self, e: Lanes, kind: ViewType, value: ir.Value) -> None:
        self.e, self.dtype, self.layout = e, kind.dtype, kind.layout
        self.across = kind.direction is ACROSS and kind.layout is DENSE
        self.view = cgutils.create_struct_proxy(kind)(e.context, e.ir, value=value)
        self.element = e.context.get_data_type(self.dtype)
        self.vector = ir.VectorType(self.element, e.lanes)
        self.floating = isinstance(self.dtype, types.Float)
        self.suffix = f"v{e.lanes}{'f' if self.floating else 'i'}{self.dtype.bitwidth}"
        self.counting = e.integers(list(range(e.lanes)))
        self.height = (
            LANES if kind.direction is Direction.ALONG and self.layout is not SHARED else 1
        )
        self.is_ring = kind.layout is RING
        if self.is_ring:
            self.layout, self.stride = DENSE, I64(e.lanes * self.dtype.bitwidth // 8)
        else:
            adjacent = self.layout is DENSE and not self.across
            self.stride = I64(self.dtype.bitwidth // 8) if adjacent else self.view.stride

    def pointer(self, row: ir.Value, target: ir.Type) -> ir.Value:
        b = self.e.ir
        if self.is_ring:
            row = b.and_(b.sub(row, self.view.delay), self.view.mask)
        return self.e.pointer(b.add(self.view.origin, b.mul(row, self.stride)), target)

    def columns(self) -> ir.Value:
        """The lanes that belong to a series."""
        if not self.across:
            return self.e.flags(1)
        return self.e.ir.icmp_signed("<", self.counting, self.e.spread(self.view.width))

    def load(self, row: ir.Value) -> ir.Value:
        """A vector that lies wholly inside the view, as float64."""
        return self._widened(self._read(row))

    def store(self, row: ir.Value, value: ir.Value) -> None:
        self._write(row, self._narrowed(value))

    def masked_load(self, row: ir.Value) -> ir.Value:
        """A vector that lies at least in part outside the view."""
        missing = self.e.floats(math.nan)
        if self.height == 1:
            return missing
        inside = self._rows_inside(row)
        return self.e.ir.select(inside, self._widened(self._read(row, inside)), missing)

    def masked_store(self, row: ir.Value, value: ir.Value) -> None:
        if self.height > 1:
            self._write(row, self._narrowed(value), self._rows_inside(row))

    def checked_load(self, row: ir.Value, trusted: ir.Value = cgutils.false_bit) -> ir.Value:
        inside = self.e.ir.or_(trusted, self._is_inside(row))
        return self._branch(inside, lambda: self.load(row), lambda: self.masked_load(row))

    def checked_store(self, row: ir.Value, value: ir.Value) -> None:
        inside = self._is_inside(row)
        self._branch(inside, lambda: self.store(row, value), lambda: self.masked_store(row, value))

    def prefetch(self, row: ir.Value, ahead: int) -> None:
        if self.is_ring:
            return
        b, rows = self.e.ir, [row]
        if self.layout is STRIDED:  # its rows may lie in several cache lines
            rows, ahead = [b.add(row, I64(_STRIDED_AHEAD + k)) for k in range(0, LANES, 2)], 0
        for one in rows:
            pointer = b.gep(self.pointer(one, ir.IntType(8)), [I64(ahead)])
            self.e.call("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    def _is_inside(self, row: ir.Value) -> ir.Value:
        """One unsigned comparison tests both ends, and its bound is the same for all rows."""
        b, view = self.e.ir, self.view
        places = b.sub(b.sub(view.end, view.first), I64(self.height - 1))
        places = b.select(b.icmp_signed(">", places, I64(0)), places, I64(0))
        return b.icmp_unsigned("<", b.sub(row, view.first), places)

    def _rows_inside(self, row: ir.Value) -> ir.Value:
        b, rows = self.e.ir, self.e.ir.add(self.e.spread(row), self.counting)
        after_first = b.icmp_signed(">=", rows, self.e.spread(self.view.first))
        return b.and_(after_first, b.icmp_signed("<", rows, self.e.spread(self.view.end)))

    def _branch(
        self, usual: ir.Value, then: Callable[[], ir.Value], otherwise: Callable[[], ir.Value]
    ) -> ir.Value:
        if usual is cgutils.false_bit:
            return otherwise()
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

    def _widened(self, raw: ir.Value) -> ir.Value:
        b, floats = self.e.ir, self.e.floats
        if self.floating:
            return raw if raw.type == floats else b.fpext(raw, floats)
        return (b.sitofp if self.dtype.signed else b.uitofp)(raw, floats)

    def _narrowed(self, value: ir.Value) -> ir.Value:
        return value if self.vector == self.e.floats else self.e.ir.fptrunc(value, self.vector)

    def _is_full(self) -> ir.Value:
        """Whether to do without a mask. Masks cost nothing with AVX-512, and much without it."""
        if HAS_WIDE_REGISTERS:
            return cgutils.false_bit
        return self.e.ir.icmp_signed("==", self.view.width, I64(LANES))

    def _pointers(self, row: ir.Value) -> ir.Value:
        b, spread = self.e.ir, self.e.spread
        offsets = b.mul(b.add(spread(row), self.counting), spread(self.stride))
        pointers = ir.VectorType(self.element.as_pointer(), LANES)
        return b.inttoptr(b.add(spread(self.view.origin), offsets), pointers)

    def _read(self, row: ir.Value, mask: ir.Value = None) -> ir.Value:
        """The lanes of `mask` (by default all that exist), and zero in the others."""
        e, b, raw = self.e, self.e.ir, self.vector(None)
        if self.layout is SHARED:
            return e.spread(b.load(self.pointer(row, self.element)))
        if self.layout is STRIDED and mask is None:
            for lane in range(LANES):
                value = b.load(self.pointer(b.add(row, I64(lane)), self.element))
                raw = b.insert_element(raw, value, I32(lane))
            return raw
        if self.layout is STRIDED:
            name = f"llvm.masked.gather.{self.suffix}.v8p0"
            return e.call(name, self.vector, self._pointers(row), I32(1), mask, raw)
        pointer = self.pointer(row, self.vector)
        if mask is not None:
            name = f"llvm.masked.load.{self.suffix}.p0"
            return e.call(name, self.vector, pointer, I32(1), mask, raw)

        def whole() -> ir.Value:
            return b.load(pointer, align=1)

        if self.across:
            return self._branch(self._is_full(), whole, lambda: self._read(row, self.columns()))
        return whole()

    def _write(self, row: ir.Value, raw: ir.Value, mask: ir.Value = None) -> None:
        e, b, void = self.e, self.e.ir, ir.VoidType()

        def whole() -> None:
            b.store(raw, self.pointer(row, self.vector), align=1)

        if self.layout is not DENSE and mask is None:
            for lane in range(self.height):
                pointer = self.pointer(b.add(row, I64(lane)), self.element)
                b.store(b.extract_element(raw, I32(lane)), pointer)
        elif self.layout is STRIDED:
            name = f"llvm.masked.scatter.{self.suffix}.v8p0"
            e.call(name, void, raw, self._pointers(row), I32(1), mask)
        elif mask is not None:
            name = f"llvm.masked.store.{self.suffix}.p0"
            e.call(name, void, raw, self.pointer(row, self.vector), I32(1), mask)
        elif self.across:
            self._branch(self._is_full(), whole, lambda: self._write(row, raw, self.columns()))
        else:
            whole()
