"""Lends the averages to variables for the length of a block."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from fastema.training import _copying
from fastema.training._fully_shard import sharded_modules
from fastema.training._memory import Array, is_sharded, is_tensor
from fastema.training._modules import Tree, reshard
from fastema.training._snapshots import copied_into_states

if TYPE_CHECKING:
    from torch import Tensor


def write(targets: Sequence[Array], averages: Sequence[Array], tree: Tree | None) -> None:
    """Write the averages into variables, so that the next forward pass uses them."""
    if any(map(is_sharded, targets)):
        reshard([tree.module] if tree else sharded_modules())  # tensors do not tell their module
    _copying.overwrite(targets, averages)


@contextlib.contextmanager
def lend(
    targets: Sequence[Array], averages: Sequence[Array], tree: Tree | None, device: str | None
) -> Iterator[None]:
    """Write the averages in place, where every view of a variable sees them, and undo that.

    A `state_dict` is made of such views. One that is taken meanwhile has to keep the averages.
    """
    saved = [_copying.clone(target, device=device) for target in targets]
    with contextlib.ExitStack() as stack:
        if tree:
            stack.callback(_put_back, tree, tree.tensors, targets)
        stack.callback(write, targets, saved, tree)
        write(targets, averages, tree)
        if tensors := list(filter(is_tensor, targets)):
            stack.enter_context(copied_into_states(tensors))
        yield


def _put_back(tree: Tree, tensors: Sequence["Tensor"], targets: Sequence[Array]) -> None:
    """Restore the variables that were replaced, as a buffer is that a forward pass assigns."""
    lent = set(map(id, targets))
    for slot, old in zip(tree.slots, tensors, strict=True):
        if id(old) in lent and slot.key in slot.holder and (new := slot.tensor) is not old:
            slot.holder[slot.key] = old if new is None else _converted(old, new)


def _converted(old: "Tensor", new: "Tensor") -> "Tensor":
    """Return `old`, or if `module.to` has changed the dtype or device, a copy with the new ones."""
    import torch

    if (new.dtype, new.device) == (old.dtype, old.device):
        return old
    copy = _copying.clone_as(old, new)
    is_parameter = isinstance(old, torch.nn.Parameter)
    return torch.nn.Parameter(copy, old.requires_grad) if is_parameter else copy
