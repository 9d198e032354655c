"""From any array-like to numbers that kernels can read, in the shape (outer, rows, inner)."""

import decimal
import math
import numbers
import operator
from typing import NamedTuple, TypeAlias

import numpy as np
from numba import types

from fastema._jit.compile import Compiled, build, builder
from fastema._jit.memory import ADDRESS, as_int

Array: TypeAlias = np.ndarray

FLOAT32: np.dtype = np.dtype(np.float32)
FLOAT64: np.dtype = np.dtype(np.float64)

_WHOLE = int, np.integer

PLACED = 2**15  # values, from which it pays to choose where a result lies

_PAGE, _HUGE_PAGE = 2**12, 2**21  # bytes
_ALWAYS_FRESH = 2**25  # bytes, from which malloc never uses memory again


def is_missing(value: object) -> bool:
    """Whether `value` is None, NaN, NaT, pandas' NA or NumPy's masked constant."""
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def unmasked(data: object, name: str) -> tuple[Array, Array | None]:
    """Return an array-like as a plain array, and its mask if it has one."""
    if isinstance(data, np.ma.MaskedArray):
        return np.asarray(data.data), np.ma.getmaskarray(data)
    try:
        return np.asarray(data), None
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None


def _number(value: object, name: str) -> float:
    if isinstance(value, numbers.Real | decimal.Decimal | np.bool_) and not isinstance(
        value, np.timedelta64
    ):
        try:
            return float(value)
        except OverflowError:
            raise ValueError(
                f"{name} must hold numbers that fit a float, got one over 1e308"
            ) from None
    if np.ndim(np.asarray(value, object)) == 0 and is_missing(value):
        return math.nan
    raise TypeError(f"{name} must hold real numbers, got {value!r} ({type(value).__name__})")


def as_numbers(data: object, name: str = "x") -> Array:
    """Return `data` as aligned, native floats or integers with NaN where it is missing.

    It is copied only if it has to be.
    """
    if type(data) is np.ndarray and data.dtype is FLOAT64 and data.flags.aligned:
        return data
    if isinstance(data, list | tuple) and any(
        issubclass(kind, np.ma.MaskedArray | list | tuple) for kind in set(map(type, data))
    ):  # NumPy would drop the masks of the parts
        data = [as_numbers(part, name) for part in data]
    array, mask = unmasked(data, name)
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "O":
        present = (array if mask is None else np.where(mask, math.nan, array)).flat
        converted = (v if type(v) is float else _number(v, name) for v in present)
        return np.fromiter(converted, FLOAT64, array.size).reshape(array.shape)
    if kind not in "biuf":
        what = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}.get(
            kind, "text"
        )
        raise TypeError(f"{name} must hold real numbers, got {what} (dtype {array.dtype})")
    if kind == "b":
        array = array.view(np.uint8)
    dtype = array.dtype.newbyteorder("=") if kind != "f" else FLOAT32 if size <= 4 else FLOAT64
    if array.dtype != dtype or not array.flags.aligned:
        array = array.astype(dtype)
    return np.where(mask, np.nan, array) if mask is not None and mask.any() else array


def result_dtype(values: Array) -> np.dtype:
    return FLOAT32 if values.dtype == FLOAT32 else FLOAT64


def time_axis(axis: object, ndim: int) -> int:
    """Check `axis`, and return it counted from the front."""
    if ndim == 0:
        raise ValueError("x must have at least one dimension, got a single value; pass [x]")
    if isinstance(axis, bool) or not isinstance(axis, _WHOLE):
        raise TypeError(f"axis must be an integer, got {axis!r}")
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(
            f"axis must be from {-ndim} to {ndim - 1} for x of {ndim} dimension(s), got {axis}"
        )
    return operator.index(axis) % ndim


def check_out(out: object, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, got {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"out must have the result's dtype, {dtype}, got {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"out must have the result's shape, {shape}, got {out.shape}")
    if not out.flags.writeable:
        raise ValueError("out must be writable, got a read-only array")


def _bytes_to_skip(space: int, source: int, page: int) -> int:
    return (((as_int(source) & -64) - 1024) % _PAGE - as_int(space)) % page


@builder()
def _placer() -> Compiled:
    """Compiled, since NumPy takes a microsecond to tell an array's address."""
    return build(_bytes_to_skip, ADDRESS, ADDRESS, types.int64, nogil=False, _nrt=False)


def allocate(size: int, dtype: np.dtype, source: Array) -> Array:
    """Space for results that are written as `source` is read.

    A CPU stalls a load whose address matches a pending store's in its low 12 bits. Arrays that are
    allocated one after the other tend to do just that, which can double a kernel's time. So a
    large result starts a little before its source, counted in those bits, and on a cache line.

    Fresh memory is quickest to get in huge pages, so the largest results lie wholly in those.
    """
    if size < PLACED:
        return np.empty(size, dtype)
    is_fresh = size * dtype.itemsize >= _ALWAYS_FRESH
    page, spare = (_HUGE_PAGE, 2 * _HUGE_PAGE) if is_fresh else (_PAGE, _PAGE)
    space = np.empty(size + spare // dtype.itemsize, dtype)
    first = _placer().call(space, source, page) // dtype.itemsize
    return space[first : first + size]


class Cube(NamedTuple):
    """A way to see arrays like one input as (outer, rows, inner), in the input's memory order."""

    axes: list[int]  # from the slowest in memory to the fastest
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, x: Array, axis: int) -> "Cube":
        axes = sorted(range(x.ndim), key=lambda k: -abs(x.strides[k]))
        sizes, at = [x.shape[k] for k in axes], axes.index(axis)
        return cls(axes, (math.prod(sizes[:at]), sizes[at], math.prod(sizes[at + 1 :])))

    def view(self, array: Array) -> Array:
        """A view if the strides allow one, else a copy. `array` may have any number of rows."""
        outer, _, inner = self.shape
        return array.transpose(self.axes).reshape(outer, -1, inner)

    def empty(self, x: Array, dtype: np.dtype, count: int) -> Array:
        """`count` new arrays like `x` along a last axis. `view` takes each without a copy."""
        block = allocate(count * x.size, dtype, x).reshape(count, *(x.shape[k] for k in self.axes))
        return block.transpose(*(self.axes.index(k) + 1 for k in range(x.ndim)), 0)
