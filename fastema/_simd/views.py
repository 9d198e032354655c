"""A *view* is a kernel's window on one series, or on up to eight neighbours, in any dtype.

It covers rows `first` to `end`. `load` gives NaN for other rows and `store` drops them, so a kernel
needs no code for the edges. The functions that skip this check say so.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from fastema._jit.compile import inline
from fastema._jit.primitives import I32, I64, primitive
from fastema._simd.access import FIELDS, Access, ViewType
from fastema._simd.vectors import LANES, Lanes, Mask, Vector, VectorType, mask, vector

S = TypeVar("S", bound=tuple[Vector, ...])

_PREFETCH_ALONG = 2048  # bytes ahead
_PREFETCH_ACROSS = 128  # the same row of the columns after next


class View:
    """This class is for annotations; Numba's type is `ViewType`."""

    origin: int  # the address of row 0
    stride: int  # bytes from row to row
    width: int  # the series that it covers
    first: int
    end: int


Views = tuple[View, ...]
Vectors = tuple[Vector, ...]


def _each(e: Lanes, views: ir.Value, act: Callable[..., ir.Value], *values: ir.Value) -> ir.Value:
    """Emit `act(access, *values)` for a view, or for each view of a tuple."""
    if not isinstance(e.types[0], types.BaseTuple):
        return act(Access(e, e.types[0], views), *values)
    members = (cgutils.unpack_tuple(e.ir, given, len(e.types[0])) for given in (views, *values))
    results = [
        act(Access(e, kind, view), *rest)
        for kind, view, *rest in zip(e.types[0], *members, strict=True)
    ]
    return None if e.result == types.none else e.pack(*results)


@primitive(vector, Lanes)
def load(e: Lanes, view: View, row: int) -> Vector:
    """The vector that starts at `row`. Lanes past the view's width read as zero."""
    return _each(e, view, lambda access: access.checked_load(row))


@primitive(vector, Lanes)
def load_inside(e: Lanes, view: View, row: int) -> Vector:
    """`load` without its check, for a vector that lies wholly inside the view."""
    return _each(e, view, lambda access: access.load(row))


@primitive(lambda views, *_: types.UniTuple(vector(views), len(views)), Lanes)
def load_each(e: Lanes, views: Views, row: int, checked: bool) -> Vectors:
    """`load` or `load_inside` from each view. `checked` is a constant."""

    def one(access: Access) -> ir.Value:
        return access.checked_load(row, e.ir.not_(checked))

    return _each(e, views, one)


@primitive(types.none, Lanes)
def store(e: Lanes, view: View | Views, row: int, value: Vector | Vectors) -> None:
    _each(e, view, lambda access, value: access.checked_store(row, value), value)


@primitive(types.none, Lanes)
def store_inside(e: Lanes, view: View | Views, row: int, value: Vector | Vectors) -> None:
    """`store` without its check, for a vector that lies wholly inside the view."""
    _each(e, view, lambda access, value: access.store(row, value), value)


@inline
def store_each(views: Views, row: int, values: Vectors, checked: bool) -> None:
    """`store` or `store_inside` to each view. `checked` is a constant."""
    if checked:
        store(views, row, values)
    else:
        store_inside(views, row, values)


@primitive(types.none, Lanes)
def prefetch(e: Lanes, view: View | Views, row: int) -> None:
    """Start to fetch what a traversal that is now at `row` will need soon. Any row is safe."""
    ahead = _PREFETCH_ALONG if e.along else _PREFETCH_ACROSS
    _each(e, view, lambda access: access.prefetch(row, ahead))


@primitive(types.float64, Lanes)
def get(e: Lanes, view: View, row: int) -> float:
    """The first value of a row that lies inside a float64 view."""
    access = Access(e, e.types[0], view)
    return e.ir.load(access.pointer(row, access.element))


@primitive(vector, Lanes)
def load_masked(e: Lanes, view: View, row: int) -> Vector:
    """`load` with no branch, for rows that are often at an edge."""
    return Access(e, e.types[0], view).masked_load(row)


@primitive(types.none, Lanes)
def store_masked(e: Lanes, view: View, row: int, value: Vector) -> None:
    Access(e, e.types[0], view).masked_store(row, value)


@primitive(lambda view, *_: view, Lanes)
def moved(e: Lanes, view: View, origin: int, first: int, end: int) -> View:
    """A view like this one, of other rows."""
    for name, value in ("origin", origin), ("first", first), ("end", end):
        view = e.ir.insert_value(view, value, FIELDS.index(name))
    return view


@primitive(types.none, Lanes)
def transpose(
    e: Lanes, source: View, row: int, apart: int, target: View, to: int, to_apart: int
) -> None:
    """Copy eight full vectors that lie `apart` bytes apart, turned about their diagonal.

    It is unchecked, and takes three rounds of shuffles that swap ever smaller blocks.
    """

    def lane(position: int, view: ir.Value, distance: ir.Value, k: int) -> Access:
        origin = e.ir.add(e.ir.extract_value(view, 0), e.ir.mul(distance, I64(k)))
        moved = e.ir.insert_value(e.ir.insert_value(view, origin, 0), I64(LANES), 2)
        return Access(e, e.types[position], moved)

    readers = [lane(0, source, apart, k) for k in range(LANES)]
    vectors = [reader.load(row) for reader in readers]
    for bit in 4, 2, 1:
        low = [k if not k & bit else k - bit + LANES for k in range(LANES)]
        vectors = [
            e.pick(vectors[k & ~bit], [lane + (k & bit) for lane in low], vectors[k | bit])
            for k in range(LANES)
        ]
    for k, reader in enumerate(readers):
        writer = lane(3, target, to_apart, k)
        writer.store(to, vectors[k])
        for access, at in (reader, row), (writer, to):
            if not access.across:
                access.prefetch(at, 512)


@primitive(types.int64, Lanes)
def height(e: Lanes, view: View) -> int:
    """The rows in one vector."""
    return I64(LANES if e.along else 1)


@primitive(vector, Lanes)
def offsets(e: Lanes, view: View) -> Vector:
    """Each lane's row, counted from the vector's first."""
    return e.floats([float(lane) for lane in range(LANES)] if e.along else 0.0)


@primitive(vector, Lanes)
def filled(e: Lanes, view: View, value: float) -> Vector:
    """A vector of one value."""
    return e.widen(value, e.types[1])


@primitive(lambda view, values: types.UniTuple(vector(view), len(values)), Lanes)
def filled_each(e: Lanes, view: View, values: tuple[float, ...]) -> Vectors:
    """A vector for each value of a tuple."""
    members = cgutils.unpack_tuple(e.ir, values, len(e.types[1]))
    return e.pack(*map(e.widen, members, e.types[1]))


@primitive(mask, Lanes)
def used(e: Lanes, view: View) -> Mask:
    """The lanes that belong to a series."""
    return Access(e, e.types[0], view).columns()


def _viewed(arrays: types.BaseTuple, _: types.Type, lanes: types.TypeRef) -> types.Type:
    return types.Tuple([ViewType(array.dtype, lanes.instance_type.direction) for array in arrays])


@primitive(_viewed, Lanes)
def views_of(
    e: Lanes, arrays: tuple[NDArray[np.floating], ...], first: int, lanes: VectorType
) -> Views:
    """Views of contiguous arrays that start at row `first`. They do not keep them alive."""
    views = []
    for kind, array in zip(e.types[0], cgutils.unpack_tuple(e.ir, arrays), strict=True):
        data = e.context.make_array(kind)(e.context, e.ir, array)
        origin = e.ir.sub(e.ir.ptrtoint(data.data, I64), e.ir.mul(first, data.itemsize))
        fields = origin, data.itemsize, I64(1), first, e.ir.add(first, data.nitems)
        views.append(cgutils.make_anonymous_struct(e.ir, fields))
    return e.pack(*views)


def _state(view: ViewType, kind: types.NamedTupleClass) -> types.Type:
    fields = kind.instance_class._fields
    return types.NamedUniTuple(vector(view), len(fields), kind.instance_class)


@primitive(_state, Lanes)
def load_state(e: Lanes, view: View, kind: type[S]) -> S:
    """A named tuple of vectors, from a view that has a row for each field."""
    access = Access(e, e.types[0], view)
    return e.pack(*(access.load(I64(k)) for k in range(len(e.result))))


@primitive(types.none, Lanes)
def store_state(e: Lanes, view: View, state: Vectors) -> None:
    access = Access(e, e.types[0], view)
    for k, field in enumerate(cgutils.unpack_tuple(e.ir, state)):
        access.store(I64(k), field)


def _slot(e: Lanes, scratch: ir.Value, index: ir.Value) -> list[ir.Value]:
    """Pointers to the vectors of tuple number `index` in scratch space."""
    fields = len(e.types[2])
    start = e.ir.gep(e.pointer(scratch, e.floats), [e.ir.mul(index, I64(fields))])
    return [e.ir.gep(start, [I64(k)]) for k in range(fields)]


@primitive(types.none, Lanes)
def push(e: Lanes, scratch: int, index: int, values: Vectors) -> None:
    """Put a tuple of vectors in scratch space, as the `index`-th of its kind. Unchecked."""
    members = cgutils.unpack_tuple(e.ir, values)
    for pointer, value in zip(_slot(e, scratch, index), members, strict=True):
        e.ir.store(value, pointer, align=8)


@primitive(lambda _, __, like: like, Lanes)
def pull(e: Lanes, scratch: int, index: int, like: S) -> S:
    """Get back what `push` put there, which is a tuple such as `like`."""
    return e.pack(*(e.ir.load(pointer, align=8) for pointer in _slot(e, scratch, index)))


def _gather(e: Lanes, scratch: ir.Value, places: ir.Value, offset: int) -> ir.Value:
    """A float for each lane. On some CPUs the instruction for this is slower than eight loads."""
    b, result = e.ir, e.floats(ir.Undefined)
    start = b.gep(e.pointer(scratch, ir.DoubleType()), [I64(offset)])
    for lane in map(I32, range(e.lanes)):
        value = b.load(b.gep(start, [b.extract_element(places, lane)]))
        result = b.insert_element(result, value, lane)
    return result


@primitive(vector, Lanes)
def gather(e: Lanes, view: View, rows: Vector) -> Vector:
    """The value on each lane's own row, which lies inside a float64 view of one series."""
    return _gather(e, e.ir.extract_value(view, FIELDS.index("origin")), e.whole(rows), 0)


@primitive(vector, Lanes)
def pull_lanes(e: Lanes, scratch: int, indices: Vector) -> Vector:
    """`pull` for single vectors, where each lane has its own index."""
    starts = e.ir.mul(e.whole(indices), e.integers(e.lanes))
    return _gather(e, scratch, e.ir.add(starts, e.integers(list(range(e.lanes)))), 0)


@primitive(lambda _, __, like: like, Lanes)
def pull_rows(e: Lanes, scratch: int, depths: Vector, like: S) -> S:
    """`pull` from vectors that were pushed from the last rows back, each lane at its own depth.

    Depth 0 is the last row of the first vector.
    """
    b, fields, back = e.ir, len(e.result), e.whole(depths)
    vector, lane = b.and_(back, e.integers(-LANES)), b.and_(b.not_(back), e.integers(LANES - 1))
    places = b.add(b.mul(vector, e.integers(fields)), lane)
    return e.pack(*(_gather(e, scratch, places, k * LANES) for k in range(fields)))


@inline
def common_rows(views: Views) -> tuple[int, int]:
    """The first row that all views have, and the end of those."""
    first, end = views[0].first, views[0].end
    for view in views:
        first, end = max(first, view.first), min(end, view.end)
    return first, end
