"""Turns what a user calls variables into checked, named arrays."""

import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from fastema.training import _memory
from fastema.training._memory import Array, Forms, Layout, is_torch

if TYPE_CHECKING:
    import torch

Names = tuple[Hashable, ...]
Given: TypeAlias = "Array | Iterable[Array] | Mapping[str, Array] | torch.nn.Module"

_ACCEPTED = "a NumPy array, a torch tensor, a list or dict of them, or a torch.nn.Module"
_DENSE = "sparse, sharded, nested and lazy tensors are not supported; pass a dense, local one"


class Schema(NamedTuple):
    """All about some arrays but their addresses and values. Checks and plans depend on it alone."""

    argument: str  # what messages call the whole
    single: bool
    names: Names
    forms: Forms = ()

    def label(self, i: int) -> str:
        """Return what a user calls array `i`."""
        return self.argument if self.single else f"{self.argument}[{self.names[i]!r}]"

    def layouts(self, like: "Schema | None" = None, written: bool = False) -> list[Layout]:
        """Return the layouts, after checking dtypes, shapes against `like`, and writability."""
        layouts = list(map(_memory.layout, self.forms))
        for i, layout in enumerate(layouts):
            if not layout.holds:
                raise TypeError(f"{self.label(i)} must hold real numbers, got {layout.dtype}")
            if like and layout.shape != (shape := _memory.layout(like.forms[i]).shape):
                raise ValueError(
                    f"{self.label(i)} has shape {layout.shape}, "
                    f"but must have the shape of {like.label(i)}, {shape}"
                )
            if written and not layout.writable:
                raise ValueError(
                    f"{self.label(i)} is written in place, so it must be a writable array; "
                    "got one that is read-only, broadcast or a scalar"
                )
        return layouts


class Variables(NamedTuple):
    """Arrays as they are at one moment."""

    schema: Schema
    arrays: list[Array]
    addresses: np.ndarray

    def identity(self, i: int) -> Hashable:
        """Return a key that tied arrays share: the same elements of the same memory."""
        return self.addresses.item(i) or id(self.arrays[i]), self.schema.forms[i]


def gather(argument: str, given: Given, like: Schema | None = None) -> Variables:
    """Return the arrays in `given`. With `like`, they must have its names, and get its order."""
    single = isinstance(given, np.ndarray | np.generic) or is_torch(given)
    names, arrays = ((0,), [given]) if single else _unpack(argument, given)
    if like and names != like.names:
        names, arrays = like.names, _reorder(argument, dict(zip(names, arrays, strict=True)), like)
    if not arrays:
        raise ValueError(f"{argument} is empty; it must be {_ACCEPTED}")
    label = Schema(argument, single, names).label
    kinds = set(map(type, arrays))
    if not all(map(_is_plain, kinds)):
        arrays, kinds = [_plain(label(i), array) for i, array in enumerate(arrays)], set()
    try:
        forms, addresses = _memory.survey(arrays, kinds)
    except RuntimeError:
        _check_storage(label, arrays)
        raise
    if np.count_nonzero(addresses) < len(arrays):
        _check_storage(label, arrays)
    return Variables(Schema(argument, single, names, forms), arrays, addresses)


def _unpack(argument: str, given: Given) -> tuple[Names, list[Array]]:
    if is_torch(given, "nn.Module"):
        parameters = given.named_parameters(remove_duplicate=False)
        given = dict(parameters) | dict(given.named_buffers(remove_duplicate=False))
    if isinstance(given, Mapping):
        return tuple(given), list(given.values())
    if not isinstance(given, Iterable) or isinstance(given, str | set) or hasattr(given, "shape"):
        raise TypeError(f"{argument} must be {_ACCEPTED}, got {type(given).__name__}")
    arrays = list(given)
    return tuple(range(len(arrays))), arrays


def _reorder(argument: str, named: dict[Hashable, Array], like: Schema) -> list[Array]:
    known = set(like.names)
    faults = [f"{name!r} is missing" for name in like.names if name not in named]
    faults += [f"{name!r} is new" for name in named if name not in known]
    if faults:
        raise ValueError(
            f"{argument} must have the {len(known)} names or positions of {like.argument}, "
            f"got {len(named)}: {', '.join(faults[:6])}{', …' if faults[6:] else ''}"
        )
    return [named[name] for name in like.names]


@functools.lru_cache(maxsize=64)
def _is_plain(kind: type) -> bool:
    """Tell whether instances of this class keep their values, and only those, in their memory."""
    if issubclass(kind, np.ndarray):
        return not issubclass(kind, np.ma.MaskedArray)
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and issubclass(kind, torch.Tensor)
        and getattr(kind, "__torch_dispatch__", None) is torch.Tensor.__torch_dispatch__
        and not issubclass(kind, torch.nn.parameter.UninitializedTensorMixin)
    )


def _plain(label: str, value: Array) -> Array:
    kind: type = value.__class__
    if _is_plain(kind):
        return value
    if isinstance(value, np.generic):  # what arithmetic on a 0-d array gives
        return np.broadcast_to(value, ())
    raise TypeError(
        f"{label} must be a plain NumPy array or torch tensor, got {type(value).__name__}"
        + (f": {_DENSE}" if is_torch(value) else "")
    )


def _check_storage(label: Callable[[int], str], arrays: Sequence[Array]) -> None:
    for i, array in enumerate(arrays):
        if is_torch(array) and not _has_storage(array):
            raise TypeError(f"{label(i)} has no dense storage ({array.layout}): {_DENSE}")


def _has_storage(tensor: "torch.Tensor") -> bool:
    try:
        tensor.stride()
        addressed = tensor.numel() and (tensor.is_cpu or tensor.is_cuda)
        return bool(tensor.data_ptr() or not addressed)
    except RuntimeError:
        return False
