"""A copy of a module that follows the averages."""

import copy
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from fastema.training import _copying, _fully_shard
from fastema.training._cloning import Memo, plain_copy
from fastema.training._memory import Device, Dtype, is_lazy
from fastema.training._modules import Tree, tree_of, unwrapped
from fastema.training._names import Names
from fastema.training._store import Store
from fastema.training._variables import Found

if TYPE_CHECKING:
    from torch.nn import Module


class _Form(NamedTuple):
    """What a copy has to share with a module, to hold its variables."""

    names: Names
    ties: dict[Hashable, Hashable]  # the first name that has each one's shadow
    kinds: list[tuple[type, Dtype, Device]]  # the class tells of lazy and sharded tensors


class Follower:
    """A copy of a module with no wrapper but `fully_shard`, in eval mode and without gradients.

    It has memory of its own, so that nothing done to it can change a shadow or a variable.
    `average` is not copied with a module that has it as an attribute.
    """

    def __init__(self, original: Tree, store: Store, average: object) -> None:
        self._average = weakref.ref(average)  # which holds this
        self.original, self._form = unwrapped(original.module), _form(original, store)
        self.module = self._copy(self.original, None)
        self._tree: Tree | None = None

    def follow(self, store: Store, live: Found, moved: bool = True) -> None:
        """Copy all that has no shadow, and the shadows if they have `moved`."""
        if live.tree and self._renew(live.tree, store):
            moved = True
        self._tree = tree = tree_of(self.module, self._tree)
        values = zip(live.naming.names, live.arrays, strict=True)
        sources = {name: v for name, v in values if not (name in store.shadows or is_lazy(v))}
        if moved:
            sources |= store.arrays
        pairs = {
            id(tensor): (tensor, sources[name])  # once for tied weights
            for name, tensor in zip(tree.names, tree.tensors, strict=True)
            if name in sources
        }
        for path, part in live.tree.stateful.items() if live.tree else ():
            if path in tree.stateful:
                tree.stateful[path].set_extra_state(copy.deepcopy(part.get_extra_state()))
        if pairs:
            _copying.overwrite(*zip(*pairs.values(), strict=True))

    def _renew(self, live: Tree, store: Store) -> bool:
        """Copy the module again if it has changed, or if another one has other variables."""
        module = unwrapped(live.module)
        if module is not self.original and set(live.names) == set(self._form.names):
            return False
        if (form := _form(live, store)) == self._form:
            return False
        self._copy(module, self.module)
        self.original, self._form, self._tree = module, form, None
        return True

    def _copy(self, module: "Module", earlier: "Module | None") -> "Module":
        """Return a copy. An earlier one and its parts, which the user holds, turn into it."""
        import torch

        units = _fully_shard.units(module)
        # No gradient could pass through a copy that was made in inference mode.
        with torch.inference_mode(False), torch.no_grad():
            memo: Memo = {id(self._average()): self._average(), id(earlier): None}
            memo |= _fully_shard.stand_ins(units)
            result = plain_copy(module, memo)
            if earlier is not None:
                heirs, result = _become(earlier, result), earlier
                memo = {key: heirs.get(id(value), value) for key, value in memo.items()}
            if units:
                _fully_shard.shard(result, module, units, memo)
        return result


def _form(tree: Tree, store: Store) -> _Form:
    firsts: dict[int, Hashable] = {}
    ties = {name: firsts.setdefault(id(s.array), name) for name, s in store.shadows.items()}
    return _Form(tree.names, ties, [(type(t), t.dtype, t.device) for t in tree.tensors])


def _become(old: "Module", new: "Module") -> dict[int, "Module"]:
    """Put each part of `old` in the place of its like in `new`. Return them by those ones' ids."""
    parts, heirs = dict(new.named_modules()), {}
    for path, part in list(old.named_modules()):
        if path in parts:
            object.__setattr__(part, "__class__", type(parts[path]))
            object.__setattr__(part, "__dict__", vars(parts[path]))
            heirs[id(parts[path])] = part
    for part in parts.values():
        for name, child in list(part._modules.items()):
            if id(child) in heirs:
                part._modules[name] = heirs[id(child)]
    return heirs
