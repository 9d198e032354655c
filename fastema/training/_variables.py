"""Turns what a user calls variables into checked, named arrays."""

import functools
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from fastema.training import _memory
from fastema.training._memory import Array, Forms, Layout, is_tensor, local
from fastema.training._modules import Tree, is_module, tree_of
from fastema.training._names import Names

if TYPE_CHECKING:
    import torch

Given: TypeAlias = "Array | Iterable[Array] | Mapping[str, Array] | torch.nn.Module"

_ACCEPTED = "a NumPy array, a torch tensor, a list or dict of them, or a torch.nn.Module"
_DENSE = "sparse, sharded, nested and lazy tensors are not supported"


class Naming(NamedTuple):
    """What messages call some arrays."""

    argument: str
    single: bool
    names: Names

    def label(self, i: int) -> str:
        return self.argument if self.single else f"{self.argument}[{self.names[i]!r}]"

    def positions(self, like: "Naming") -> list[int]:
        """Return where each name of `like` is among these names, which must be the same."""
        ours, known = {name: i for i, name in enumerate(self.names)}, set(like.names)
        faults = [f"{name!r} is missing" for name in like.names if name not in ours]
        faults += [f"{name!r} is new" for name in ours if name not in known]
        if faults:
            raise ValueError(
                f"{self.argument} must have the {len(known)} names or positions of "
                f"{like.argument}, got {len(ours)}: "
                f"{', '.join(faults[:6])}{', …' if faults[6:] else ''}"
            )
        return [ours[name] for name in like.names]


class Found(NamedTuple):
    """The values in an argument, not yet checked."""

    naming: Naming
    arrays: list[Array]
    tree: Tree | None = None  # if it is a module

    def pick(self, positions: Sequence[int], names: Names) -> "Found":
        """Return some of the values, under these names."""
        arrays = list(map(self.arrays.__getitem__, positions))
        return Found(self.naming._replace(names=names), arrays, self.tree)


class Schema(NamedTuple):
    """All about some arrays but their addresses and values. Checks and plans depend on it alone."""

    naming: Naming
    forms: Forms

    def layouts(self, like: "Schema | None" = None, remedy: str = "") -> list[Layout]:
        """Return the layouts, after checking dtypes, and shapes against `like`."""
        layouts = list(map(self.forms.layout, range(len(self.naming.names))))
        for i, layout in enumerate(layouts):
            label = self.naming.label(i)
            if not layout.holds:
                raise not_real(label, layout)
            if layout.sharding and any(p.is_partial() for p in layout.sharding.placements):
                raise TypeError(f"{label} holds partial sums; redistribute it first")
            if like and layout.whole_shape != (shape := like.forms.layout(i).whole_shape):
                raise ValueError(
                    f"{label} has shape {layout.whole_shape}, "
                    f"but must have the shape of {like.naming.label(i)}, {shape}{remedy}"
                )
        return layouts


class Variables(NamedTuple):
    """Arrays as they are at one moment."""

    schema: Schema
    arrays: list[Array]
    addresses: np.ndarray

    def identity(self, i: int) -> Hashable:
        """Return a key that tied arrays share: the same elements of the same memory."""
        array, layout = self.arrays[i], self.schema.forms.layout(i)
        if not layout.addressed:
            return _memory.in_storage(array), layout
        return self.addresses.item(i) or id(array), layout


def find(argument: str, given: Given, earlier: Tree | None = None) -> Found:
    """Return the values in an argument. `earlier` saves walking through its module again."""
    if isinstance(given, np.ndarray | np.generic) or is_tensor(given):
        return Found(Naming(argument, True, (0,)), [given])
    if is_module(given):
        tree = tree_of(given, earlier)
        return Found(Naming(argument, False, tree.names), tree.tensors, tree)
    if isinstance(given, Mapping):
        return Found(Naming(argument, False, tuple(given)), list(given.values()))
    if not isinstance(given, Iterable) or isinstance(given, str | set) or hasattr(given, "shape"):
        raise TypeError(f"{argument} must be {_ACCEPTED}, got {type(given).__name__}")
    arrays = list(given)
    return Found(Naming(argument, False, tuple(range(len(arrays)))), arrays)


def examine(found: Found) -> Variables:
    """Return the values as arrays, after checking that they are dense ones."""
    naming, arrays, _ = found
    if not arrays:
        raise ValueError(f"{naming.argument} is empty; it must be {_ACCEPTED}")
    kinds = set(map(type, arrays))
    if not all(map(_is_plain, kinds)):
        arrays = [_plain(naming.label(i), array) for i, array in enumerate(arrays)]
        kinds = set(map(type, arrays))
    try:
        forms, addresses = _memory.survey(arrays, kinds)
    except RuntimeError:
        _check_storage(naming.label, arrays, range(len(arrays)))
        raise
    if np.count_nonzero(addresses) < len(arrays):
        _check_storage(naming.label, arrays, np.flatnonzero(addresses == 0).tolist())
    return Variables(Schema(naming, forms), arrays, addresses)


def gather(argument: str, given: Given, like: Schema | None = None) -> Variables:
    """Return the arrays in `given`. With `like`, they must have its names, and get its order."""
    found = find(argument, given)
    if like and found.naming.names != like.naming.names:
        found = found.pick(found.naming.positions(like.naming), like.naming.names)
    return examine(found)


def with_ties(found: Found, chosen: Collection[Hashable]) -> set[Hashable]:
    """Return these names, and any others that the same variables have."""
    if not chosen:
        return set()
    identities = dict(zip(found.naming.names, map(identity, found.arrays), strict=True))
    wanted = {identities[name] for name in chosen}
    return {name for name, key in identities.items() if key in wanted}


def identity(value: object) -> Hashable:
    """`Variables.identity`, for any one value."""
    if is_dense(value) or (isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value)):
        return gather("value", value).identity(0)
    return id(value)


def is_dense(value: object) -> TypeGuard["torch.Tensor"]:
    """Tell whether `value` is a tensor that could have a shadow."""
    if not is_tensor(value):
        return False
    kind: type = local(value).__class__
    return _is_plain(kind) and _has_storage(local(value))


def not_real(label: str, layout: Layout, remedy: str = "") -> TypeError:
    return TypeError(f"{label} must hold real numbers, got {layout.dtype}{remedy}")


def unwritable(label: str) -> ValueError:
    return ValueError(
        f"{label} is written in place, so it must be a writable array; "
        "got one that is read-only, broadcast or a scalar"
    )


def sharding_text(layout: Layout) -> str:
    if not layout.sharding:
        return "not sharded"
    return f"sharded as {layout.sharding.placements} over {layout.sharding.mesh.mesh.tolist()}"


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
    kind: type = local(value).__class__
    if _is_plain(kind):
        return value
    if isinstance(value, np.generic):  # what arithmetic on a 0-d array gives
        return np.broadcast_to(value, ())
    raise TypeError(
        f"{label} must be a plain NumPy array or torch tensor, got {kind.__name__}"
        + (f": {_advice(value)}" if is_tensor(value) else "")
    )


def _check_storage(
    label: Callable[[int], str], arrays: Sequence[Array], positions: Iterable[int]
) -> None:
    for i in positions:
        if is_tensor(array := local(arrays[i])) and not _has_storage(array):
            raise TypeError(f"{label(i)} has no dense storage ({array.layout}): {_advice(array)}")


def _advice(tensor: "torch.Tensor") -> str:
    lazy = _memory.is_lazy(tensor)
    return f"{_DENSE}; {'run a forward pass first' if lazy else 'pass a dense one or a DTensor'}"


def _has_storage(tensor: "torch.Tensor") -> bool:
    try:
        tensor.stride()
        addressed = tensor.numel() and (tensor.is_cpu or tensor.is_cuda)
        return bool(tensor.data_ptr() or not addressed)
    except RuntimeError:
        return False
