"""Lends the averages to variables for the length of a block."""

import contextlib
import functools
import itertools
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from fastema.training import _copying
from fastema.training._memory import Array, in_storage, is_sharded, is_tensor
from fastema.training._modules import Tree, reshard
from fastema.training._variables import identity, is_dense

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module


def write(targets: Sequence[Array], averages: Sequence[Array], tree: Tree | None) -> None:
    """Write the averages into variables, so that the next forward pass uses them."""
    if any(map(is_sharded, targets)):
        reshard(_owners(targets, tree))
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
        tensors = list(filter(is_tensor, targets))
        if owners := _owners(targets, tree):
            stack.enter_context(_copied_states(owners, tensors))
        # With no module to hook, each tensor takes a second copy, unless `device` is to save room.
        if not (tree or device):
            for tensor in filter(_can_move, tensors):
                stack.enter_context(_moved(tensor))
        yield


def _owners(targets: Sequence[Array], tree: Tree | None) -> list["Module"]:
    """Return the modules that the variables are known to belong to, or may be sharded by."""
    if tree:
        return [tree.module]
    registry = sys.modules.get("torch.distributed._composable_state")
    if registry and any(map(is_sharded, targets)):
        return list(registry._module_state_mapping)  # every module under `fully_shard`
    return []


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


def _can_move(tensor: "Tensor") -> bool:
    """Tell whether it could be a module's own, and not a view of that or a result."""
    special = is_sharded(tensor) or tensor.is_inference()
    return tensor.is_leaf and tensor._base is None and not special


@contextlib.contextmanager
def _moved(tensor: "Tensor") -> Iterator[None]:
    """Keep a tensor in a copy of its memory, which is then left to the views taken meanwhile."""
    import torch

    with torch.inference_mode(False):
        home, tensor.data = tensor.data, _copying.clone(tensor)
    try:
        yield
    finally:
        tensor.data = _converted(home, tensor)


class _Copier:
    """A hook for `state_dict`, which replaces the views of lent tensors by copies."""

    def __init__(self, tensors: Sequence["Tensor"]) -> None:
        self._lent = set(map(id, tensors))
        self._copies = weakref.WeakValueDictionary[Hashable, "Tensor"]()

    def __call__(self, module: "Module", state: dict[str, object], prefix: str, _: object) -> None:
        # They are looked up now, as `module.to` or a first sharded pass may have moved them.
        own = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
        storages = {in_storage(own[key])[0] for key in own if key in self._lent}
        for name in list(itertools.takewhile(lambda n: n.startswith(prefix), reversed(state))):
            value = state[name]
            if id(value) in own:  # `keep_vars=True` asks for the variables themselves
                continue
            if is_dense(value) and in_storage(value)[0] in storages:
                state[name] = self._copy(value, state)

    def _copy(self, view: "Tensor", state: dict[str, object]) -> "Tensor":
        """Tied weights stay tied within one state."""
        key = identity(view)
        copy = self._copies.get(key)
        if copy is None or not any(value is copy for value in state.values()):
            copy = self._copies[key] = _copying.clone(view)
        return copy


@contextlib.contextmanager
def _copied_states(owners: Sequence["Module"], tensors: Sequence["Tensor"]) -> Iterator[None]:
    """Hook the `state_dict` of these modules and of all their submodules."""
    import torch

    copier = _Copier(tensors)
    modules = {id(module): module for owner in owners for module in owner.modules()}
    with contextlib.ExitStack() as stack:
        for module in modules.values():
            stack.enter_context(torch.nn.Module.register_state_dict_post_hook(module, copier))
            hooks = module._state_dict_hooks
            # A deep copy or a pickle of the module must not take the hook along.
            if "__reduce_ex__" not in vars(hooks):
                vars(hooks)["__reduce_ex__"] = functools.partial(_without_copiers, hooks)
                stack.callback(vars(hooks).pop, "__reduce_ex__")
        yield


def _without_copiers(hooks: dict[int, Callable[..., object]], protocol: int) -> tuple[object, ...]:
    others = [(key, hook) for key, hook in hooks.items() if not isinstance(hook, _Copier)]
    return OrderedDict, (), None, None, iter(others)
