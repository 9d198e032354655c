"""NumPy arrays and torch tensors, seen alike. torch is imported only once a tensor turns up."""

import functools
import itertools
import math
import operator
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard, cast

import numpy as np

from fastema.training._kernels import header_reader

if TYPE_CHECKING:
    import torch

Array: TypeAlias = "np.ndarray | torch.Tensor"
Device: TypeAlias = "str | torch.device"
Dtype: TypeAlias = "str | type | np.dtype | torch.dtype"
# The device (or for NumPy, whether it is writeable), dtype, shape, strides and `is_neg`.
Form: TypeAlias = tuple[
    "bool | torch.device", "torch.dtype", tuple[int, ...], tuple[int, ...], bool
]
Forms = tuple[Form, ...]

_dtype = operator.attrgetter("dtype")


def is_torch(value: object, name: str = "Tensor") -> TypeGuard["torch.Tensor"]:
    """Tell whether `value` is an instance of torch's class of that name."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, operator.attrgetter(name)(torch))


def survey(arrays: Sequence[Array], kinds: set[type] | None = None) -> tuple[Forms, np.ndarray]:
    """Return the arrays' forms, keys that are cheap to make and compare, and their addresses.

    `kinds` is the set of their classes.
    """
    numpy = {issubclass(kind, np.ndarray) for kind in kinds or set(map(type, arrays))}
    if numpy == {False}:
        tensors = cast("Sequence[torch.Tensor]", arrays)
        listed = [(t.device, t.dtype, t.shape, t.stride(), t.is_neg()) for t in tensors]
        return tuple(listed), pointers(arrays)
    if numpy == {True}:
        addresses = np.fromiter(map(id, arrays), np.int64, len(arrays))
        words = np.empty(10 * len(arrays), np.int64)  # enough for four axes each
        while (count := header_reader()(addresses, words)) > len(words):
            words = np.empty(count, np.int64)
        return _numpy_forms(words[:count].tobytes(), tuple(map(_dtype, arrays))), addresses
    forms, parts = zip(*(survey([array]) for array in arrays), strict=True)
    return tuple(form for (form,) in forms), np.concatenate(parts)


def pointers(tensors: Sequence[Array]) -> np.ndarray:
    """Return the addresses of tensors."""
    return np.fromiter(map(sys.modules["torch"].Tensor.data_ptr, tensors), np.int64, len(tensors))


@functools.lru_cache(maxsize=256)
def _numpy_forms(headers: bytes, dtypes: tuple[np.dtype, ...]) -> Forms:
    words, forms = iter(memoryview(headers).cast("q")), []
    for dtype, writeable, ndim in zip(dtypes, words, words, strict=True):
        axes = tuple(itertools.islice(words, 2 * ndim))
        forms.append((bool(writeable), dtype, axes[::2], axes[1::2], False))
    return tuple(forms)


class Layout(NamedTuple):
    """A form, spelled out. Strides are in bytes."""

    tensor: bool
    device: str
    dtype: str
    holds: str  # "floats", "integers" (booleans too), or "" for anything else
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool
    negated: bool  # as `z.conj().imag` is: its memory holds the opposite values

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes longer than one, innermost first."""
        axes = (axis for axis, length in enumerate(self.shape) if length > 1)
        return sorted(axes, key=lambda axis: abs(self.strides[axis]))

    @property
    def span(self) -> tuple[int, int]:
        """The range of bytes that the elements lie in, from the first element's address."""
        if not self.size:
            return 0, 0
        reach = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + self.itemsize


@functools.lru_cache(maxsize=4096)
def layout(form: Form) -> Layout:
    """Spell out a form."""
    where, dtype, shape, strides, negated = form
    name, itemsize = str(dtype).removeprefix("torch."), dtype.itemsize
    tensor = not isinstance(dtype, np.dtype)
    if tensor:
        strides = tuple(stride * itemsize for stride in strides)
        floats, integers = dtype.is_floating_point, name.startswith(("int", "uint", "bool"))
    else:
        floats, integers = dtype.kind == "f", dtype.kind in "iub"
    holds = "floats" if floats else "integers" if integers else ""
    device = str(where) if tensor else "cpu"
    writable = (tensor or where) and not _overlaps_itself(shape, strides, itemsize)
    return Layout(tensor, device, name, holds, itemsize, tuple(shape), strides, writable, negated)


def layout_of(array: Array) -> Layout:
    """Return one array's layout."""
    return layout(*survey([array])[0])


def _overlaps_itself(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    extent = itemsize
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < extent:
            return 0 not in shape
        extent += stride * (length - 1)
    return False


def overlap(places: dict[int, tuple[int, Layout]]) -> tuple[int, int] | None:
    """Return the keys of two arrays, each an address and a layout, that share memory, if any do."""
    earlier: list[tuple[int, int, str, np.ndarray]] = []
    for key in sorted(places, key=lambda k: places[k][0] + places[k][1].span[0]):
        address, ours = places[key]
        if not address:  # it is empty, or its device tells no addresses
            continue
        interface = {
            "data": (address, True),
            "typestr": f"V{ours.itemsize}",
            "shape": ours.shape,
            "strides": ours.strides,
        }
        outline = np.asarray(SimpleNamespace(__array_interface__=interface))  # never read
        start, end = (address + offset for offset in ours.span)
        earlier = [entry for entry in earlier if entry[0] > start]
        for _, other, device, theirs in earlier:
            if device == ours.device and np.shares_memory(outline, theirs):
                return other, key
        earlier.append((end, key, ours.device, outline))
    return None


def clone(
    source: Array,
    dtype: str | None = None,
    device: "Device | None" = None,
    like: "Array | None" = None,
) -> Array:
    """Return a plain copy of `source`, with its axes in the memory order of `like`, or its own."""
    like = source if like is None else like
    if isinstance(source, np.ndarray):
        target = np.empty_like(like, dtype or source.dtype, subok=False)
    else:
        import torch

        with torch.inference_mode(False):  # or it could not be used outside that mode
            target = torch.empty_like(
                cast("torch.Tensor", like).detach(),
                dtype=getattr(torch, dtype) if dtype else source.dtype,
                device=device or source.device,
            )
    copy([target], [source])
    return target


def copy(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    """Write each source into its target, where autograd and autocast see it."""
    tensors = []
    for target, source in zip(targets, sources, strict=True):
        if isinstance(target, np.ndarray):
            np.copyto(target, source, casting="unsafe")
        else:
            tensors.append((target, source))
    if tensors:
        import torch

        with torch.inference_mode():  # which may write to any tensor
            for target, source in tensors:
                target.copy_(source)
        torch.clear_autocast_cache()


def announce(tensors: Sequence[Array]) -> None:
    """Tell autograd and autocast that these tensors were written to behind their backs."""
    if tensors:
        import torch

        torch.autograd.graph.increment_version(tensors)
        torch.clear_autocast_cache()
