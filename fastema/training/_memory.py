"""What NumPy arrays and torch tensors are like in memory, seen alike."""

import functools
import math
import operator
import sys
from collections.abc import Hashable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard, cast

import numpy as np

from fastema.training._kernels import address_reader

if TYPE_CHECKING:
    import torch
    from torch.distributed.tensor import DeviceMesh, DTensor, Placement

Array: TypeAlias = "np.ndarray | torch.Tensor"
Device: TypeAlias = "str | torch.device"
Dtype: TypeAlias = "str | type | np.dtype | torch.dtype"
Shape = tuple[int, ...]

_WRITEABLE = 0x400  # `flags.writeable` itself warns for the results of `np.broadcast_arrays`
_device, _dtype, _shape, _strides = map(
    operator.attrgetter, ("device", "dtype", "shape", "strides")
)


def torch_class(name: str, module: str = "") -> type | tuple[()]:
    """Return a class of `torch<module>` for `isinstance`. Before its import, nothing is one."""
    return getattr(sys.modules.get(f"torch{module}"), name, ())


def is_tensor(value: object) -> TypeGuard["torch.Tensor"]:
    return isinstance(value, torch_class("Tensor"))


def is_sharded(value: object) -> TypeGuard["DTensor"]:
    return isinstance(value, torch_class("DTensor", ".distributed.tensor"))


def is_lazy(value: object) -> bool:
    return isinstance(value, torch_class("UninitializedTensorMixin", ".nn.parameter"))


def local(array: Array) -> Array:
    """Return this rank's shard of a sharded tensor, and any other array as it is."""
    return array._local_tensor if is_sharded(array) else array


class Sharding(NamedTuple):
    """How a `DTensor` is spread over the ranks."""

    mesh: "DeviceMesh"
    placements: tuple["Placement", ...]
    shape: Shape  # of the whole


class Forms(NamedTuple):
    """All about some arrays but their addresses and values, in columns that are quick to read."""

    places: tuple["torch.device | bool", ...]  # the device, or for NumPy whether it is writeable
    dtypes: tuple["torch.dtype | np.dtype", ...]
    shapes: tuple[Shape, ...]
    strides: tuple[Shape, ...]
    negated: tuple[bool, ...]
    shardings: tuple[Sharding | None, ...]

    def layout(self, i: int) -> "Layout":
        return _layout(*(column[i] for column in self))


def survey(arrays: Sequence[Array], kinds: set[type] | None = None) -> tuple[Forms, np.ndarray]:
    """Return the arrays' forms and addresses. `kinds` is the set of their classes."""
    kinds = kinds or set(map(type, arrays))
    numpy = {issubclass(kind, np.ndarray) for kind in kinds}
    if numpy == {True}:
        return _survey_numpy(cast("Sequence[np.ndarray]", arrays))
    if numpy == {False}:
        return _survey_tensors(arrays, kinds)
    forms, addresses = zip(*(survey([array]) for array in arrays), strict=True)
    return Forms._make(sum(column, ()) for column in zip(*forms, strict=True)), np.hstack(addresses)


def _survey_numpy(arrays: Sequence[np.ndarray]) -> tuple[Forms, np.ndarray]:
    count = len(arrays)
    addresses = np.empty(count, np.int64)
    address_reader()(tuple(arrays), addresses, count)
    writeable = tuple([array.flags.num & _WRITEABLE != 0 for array in arrays])
    dtypes, shapes, strides = (tuple(map(read, arrays)) for read in (_dtype, _shape, _strides))
    return Forms(writeable, dtypes, shapes, strides, (False,) * count, (None,) * count), addresses


def _survey_tensors(
    tensors: Sequence["torch.Tensor"], kinds: set[type]
) -> tuple[Forms, np.ndarray]:
    import torch

    shardings: tuple[Sharding | None, ...] = (None,) * len(tensors)
    if torch_class("DTensor", ".distributed.tensor") in kinds:
        shardings = tuple(
            Sharding(t.device_mesh, t.placements, tuple(t.shape)) if is_sharded(t) else None
            for t in tensors
        )
        tensors = list(map(local, tensors))
    readers = _device, _dtype, _shape, torch.Tensor.stride, torch.Tensor.is_neg
    columns = [tuple(map(read, tensors)) for read in readers]
    return Forms._make([*columns, shardings]), pointers(tensors)


def pointers(tensors: Sequence[Array]) -> np.ndarray:
    """Return the addresses of tensors that are not sharded."""
    return np.fromiter(map(sys.modules["torch"].Tensor.data_ptr, tensors), np.int64, len(tensors))


class Marks:
    """Some tensors as they are now, none of them sharded. It sees a change sooner than a survey."""

    def __init__(self, tensors: Sequence["torch.Tensor"]) -> None:
        import torch
        from torch._C._dynamo.guards import TensorGuards  # as compiled code checks its inputs

        self._tensors = tensors
        self._distinct = tuple({id(t): t for t in tensors}.values())  # the guards refuse repeats
        self._forms = TensorGuards(
            *self._distinct, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        self._address = torch.Tensor.data_ptr
        self._addresses = list(map(self._address, self._distinct))

    def fit(self, tensors: Sequence["torch.Tensor"]) -> bool:
        """Tell whether these are the same tensors, unchanged but for their values."""
        return (
            all(map(operator.is_, tensors, self._tensors))
            and self._forms.check(*self._distinct)
            and list(map(self._address, self._distinct)) == self._addresses
        )


class Layout(NamedTuple):
    """One array's form, spelled out. Strides are in bytes. Of a sharded one, it is the shard's."""

    tensor: bool
    device: str
    dtype: str
    holds: str  # "floats", "integers" (booleans too), or "" for anything else
    itemsize: int
    shape: Shape
    strides: Shape
    writable: bool  # element by element: it is not read-only, and no two of them share memory
    negated: bool  # as `z.conj().imag` is: its memory holds the opposite values
    sharding: Sharding | None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def whole_shape(self) -> Shape:
        return self.sharding.shape if self.sharding else self.shape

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

    @property
    def addressed(self) -> bool:
        """Whether its device gives true addresses. On Apple's MPS, `data_ptr` is a handle."""
        return self.device.startswith(("cpu", "cuda"))


@functools.lru_cache(maxsize=4096)
def _layout(
    place: "torch.device | bool",
    dtype: "torch.dtype",
    shape: Shape,
    strides: Shape,
    negated: bool,
    sharding: Sharding | None,
) -> Layout:
    name, itemsize = str(dtype).removeprefix("torch."), dtype.itemsize
    tensor = not isinstance(dtype, np.dtype)
    if tensor:
        strides = tuple(stride * itemsize for stride in strides)
        floats, integers = dtype.is_floating_point, name.startswith(("int", "uint", "bool"))
    else:
        floats, integers = dtype.kind == "f", dtype.kind in "iub"
    holds = "floats" if floats else "integers" if integers else ""
    device = str(place) if tensor else "cpu"
    writable = (tensor or place) and not _overlaps_itself(shape, strides, itemsize)
    return Layout(
        tensor, device, name, holds, itemsize, tuple(shape), strides, writable, negated, sharding
    )


def layout_of(array: Array) -> Layout:
    """Return one array's layout."""
    return survey([array])[0].layout(0)


def _overlaps_itself(shape: Shape, strides: Shape, itemsize: int) -> bool:
    extent = itemsize
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < extent:
            return 0 not in shape
        extent += stride * (length - 1)
    return False


def in_storage(tensor: "torch.Tensor") -> tuple[Hashable, int]:
    """Return a tensor's storage and the byte at which it starts there: its place on any device."""
    shard = cast("torch.Tensor", local(tensor))
    return shard.untyped_storage(), shard.storage_offset() * shard.itemsize


def overlap(places: dict[int, tuple[int, Layout]]) -> tuple[int, int] | None:
    """Return the keys of two arrays, each an address and a layout, that share memory, if any do."""
    earlier: list[tuple[int, int, str, np.ndarray]] = []
    for key in sorted(places, key=lambda k: places[k][0] + places[k][1].span[0]):
        address, ours = places[key]
        if not address:  # it is empty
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
