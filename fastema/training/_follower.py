"""A copy of a module that follows the averages."""

import copy
import inspect
from typing import TYPE_CHECKING

from fastema.training import _copying
from fastema.training._memory import is_tensor, torch_class
from fastema.training._modules import Tree, tree_of, unwrapped, wrapping
from fastema.training._store import Store
from fastema.training._variables import Found

if TYPE_CHECKING:
    from torch.nn import Module


class Follower:
    """A plain copy of `module`, in eval mode and without gradients.

    It has memory of its own, so that nothing done to it can change a shadow or a variable.
    `average` is not copied with a module that has it as an attribute.
    """

    def __init__(self, module: "Module", average: object) -> None:
        self.module = _plain_copy(module, {id(average): average}).eval()
        for parameter in self.module.parameters():
            parameter.detach_()
        self._tree: Tree | None = None

    def follow(self, store: Store, live: Found | None = None, moved: bool = True) -> None:
        """Copy the variables that have no shadow, and the shadows if they have `moved`."""
        self._tree = tree = tree_of(self.module, self._tree)
        values = dict(zip(live.naming.names, live.arrays, strict=True)) if live else {}
        sources = {name: value for name, value in values.items() if name not in store.shadows}
        if moved:
            sources |= store.arrays
        pairs = {
            id(tensor): (tensor, sources[name])  # once for tied weights
            for name, tensor in zip(tree.names, tree.tensors, strict=True)
            if name in sources
        }
        if pairs:
            _copying.overwrite(*zip(*pairs.values(), strict=True))


def _plain_copy(module: "Module", memo: dict[int, object]) -> "Module":
    """Return a deep copy with no wrapper at any level, and no tie to the original."""
    parts = list(module.modules())
    for part in parts:
        if isinstance(part, torch_class("FSDPModule", ".distributed.fsdp")):
            raise TypeError(
                "torch cannot copy a module under fully_shard; build and shard a second one, "
                "and call copy_to(second) after each apply"
            )
        # Weight norm leaves a tensor with a history here, which `deepcopy` would refuse.
        for value in *vars(part).values(), *part.buffers(recurse=False):
            if is_tensor(value) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    for part in reversed(parts):  # inner ones first
        if wrapping(part):
            memo[id(part)] = copy.deepcopy(unwrapped(part), memo)
    result = copy.deepcopy(module, memo)
    for part in result.modules():
        # A compiled function is not copied, and would go on running the original module.
        vars(part).pop("_compiled_call_impl", None)
        if hasattr(forward := vars(part).get("forward"), "_torchdynamo_orig_callable"):
            part.forward = copy.deepcopy(inspect.unwrap(forward), memo)
    return result
