"""NumPy arrays and torch tensors, seen alike. torch is imported only once a tensor turns up."""

import ctypes
import functools
import math
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

Array = Any  # a NumPy array or a torch tensor
Form = tuple[Any, Any, tuple[int, ...], tuple[int, ...]]

_word_at = ctypes.c_ssize_t.from_address
_DATA = object.__basicsize__  # where NumPy's C interface puts an array's data pointer


def is_torch(value: object, name: str = "Tensor") -> bool:
    """Tell whether `value` is an instance of torch's class of that name."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(
        value, functools.reduce(getattr, name.split("."), torch)
    )


def forms(arrays: Sequence[Array]) -> tuple[Form, ...]:
    """Return all but the address of each array, as keys that are cheap to make and compare."""
    ndarray = np.ndarray
    return tuple(
        [
            (a.flags.writeable, a.dtype, a.shape, a.strides)
            if isinstance(a, ndarray)
            else (a.device, a.dtype, a.shape, a.stride())
            for a in arrays
        ]
    )


def addresses(arrays: Sequence[Array]) -> list[int]:
    """Return the address of each array's first element (`a.ctypes.data` is far slower)."""
    ndarray = np.ndarray
    return [
        _word_at(id(a) + _DATA).value if isinstance(a, ndarray) else a.data_ptr() for a in arrays
    ]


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

    @property
    def size(self) -> int:
        return math.prod(self.shape)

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
    where, dtype, shape, strides = form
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
    return Layout(tensor, device, name, holds, itemsize, tuple(shape), strides, writable)


def layout_of(array: Array) -> Layout:
    """Return one array's layout."""
    return layout(*forms([array]))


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


def clone(source: Array, dtype: str | None = None, device: Any = None, like: Array = None) -> Array:
    """Return a plain copy of `source`, with its axes in the memory order of `like`, or its own."""
    like = source if like is None else like
    if isinstance(source, np.ndarray):
        target = np.empty_like(like, dtype or source.dtype, subok=False)
    else:
        import torch

        with torch.inference_mode(False):  # or it could not be used outside that mode
            target = torch.empty_like(
                like.detach(),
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
