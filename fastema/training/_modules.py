"""Finds a torch module's variables, under the names that they have without any wrapper."""

import operator
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

from fastema.training._memory import is_sharded, is_tensor, torch_class
from fastema.training._names import CHECKPOINTED, COMPILED, PARALLEL

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

_WRAPPERS = (
    ("DataParallel", ".nn", PARALLEL),
    ("DistributedDataParallel", ".nn.parallel", PARALLEL),
    ("OptimizedModule", "._dynamo.eval_frame", COMPILED),
    ("ActivationWrapper", ".distributed.algorithms._checkpoint.checkpoint_wrapper", CHECKPOINTED),
)
_children = operator.attrgetter("_modules")


def is_module(value: object) -> TypeGuard["Module"]:
    return isinstance(value, torch_class("Module", ".nn"))


def wrapping(module: "Module") -> str | None:
    """Return the attribute that holds the wrapped module, if this one is only a wrapper."""
    if len(module._modules) == 1 and not (module._parameters or module._buffers):
        for name, source, attribute in _WRAPPERS:
            if attribute in module._modules and isinstance(module, torch_class(name, source)):
                return attribute
    return None


def unwrapped(module: "Module") -> "Module":
    while attribute := wrapping(module):
        module = module._modules[attribute]
    return module


def plain_name(module: "Module | None", name: str) -> str:
    """Return one of a module's names, less what the wrappers on its way have added."""
    kept, parts = [], name.split(".")
    while parts and module is not None:
        if attribute := wrapping(module):
            module = module._modules[attribute]
            if parts[0] == attribute:  # some wrappers take it out of the names themselves
                del parts[0]
        else:
            kept.append(parts.pop(0))
            if kept[-1] not in module._modules:
                break
            module = module._modules[kept[-1]]
    return ".".join(kept + parts)


def plain_state(module: "Module", keep_vars: bool = True) -> OrderedDict[Hashable, object]:
    """Return the `state_dict` that the module would have without any wrapper."""
    module = unwrapped(module)
    state = module.state_dict(keep_vars=keep_vars)
    plain: OrderedDict[Hashable, object] = OrderedDict()
    plain.update((plain_name(module, name), value) for name, value in state.items())
    # `load_state_dict` reads each submodule's version here. A module's comes after its wrapper's.
    versions = getattr(state, "_metadata", {})
    vars(plain)["_metadata"] = {plain_name(module, name): versions[name] for name in versions}
    return plain


def reshard(modules: Iterable["Module"]) -> None:
    """Make `fully_shard` drop the whole weights that it has kept from the last forward pass.

    It does so for a `state_dict`, even of a submodule, and even after a pass that has failed.
    """
    for module in modules:
        module.state_dict(keep_vars=True)


def refuse_flattened(tensors: Iterable[object]) -> None:
    if any(getattr(tensor, "_fsdp_flattened", False) for tensor in tensors):
        raise TypeError(
            "FullyShardedDataParallel is not supported, as it runs on copies of its weights that "
            "cannot be reached; shard the model with torch.distributed.fsdp.fully_shard"
        )


class Slot(NamedTuple):
    """Where a module keeps a parameter or buffer."""

    path: str  # the attributes that lead to it, less those of wrappers
    holder: MutableMapping[str, "Tensor | None"]
    key: str
    persistent: bool

    @property
    def tensor(self) -> "Tensor":
        return self.holder[self.key]


def _parts(module: "Module", prefix: str = "") -> Iterator[tuple[str, "Module"]]:
    """Yield the module and all below it, with the prefixes of their plain names."""
    module = unwrapped(module)
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _parts(child, f"{prefix}{name}.")


def _slots(parts: dict[str, "Module"]) -> Iterator[Slot]:
    for prefix, part in parts.items():
        for holder in part._parameters, part._buffers:
            for key, _ in holder.items():
                yield Slot(prefix + key, holder, key, key not in part._non_persistent_buffers_set)


def _has_extra_state(module: "Module") -> bool:
    from torch.nn import Module

    methods = "get_extra_state", "set_extra_state"
    return all(getattr(type(module), name) is not getattr(Module, name) for name in methods)


def _named(state: dict[Hashable, object], slots: list[Slot]) -> tuple[dict[Hashable, Slot], bool]:
    """Return the slots of the variables by name, and whether the state has other tensors."""
    by_path: dict[Hashable, Slot] = {(slot.path, id(slot.tensor)): slot for slot in slots}
    by_id = {id(slot.tensor): slot for slot in slots}  # for those that a hook has renamed
    named, computed = {}, False
    for name, value in state.items():
        if slot := by_path.get((name, id(value)), by_id.get(id(value))):
            named[name] = slot
        elif is_tensor(value) and not str(name).endswith("_extra_state"):
            computed = True
    if computed:
        seen = {id(slot.tensor) for slot in named.values()}
        named |= {s.path: s for s in slots if s.persistent and id(s.tensor) not in seen}
    return named, computed


class Tree:
    """Where the tensors of a module's `state_dict` are kept, so that they can be read quickly.

    Attributes
    ----------
    names, slots : of the variables
    hidden : the paths of its other parameters and buffers
    stateful : the submodules that save and load extra state
    computed : whether `state_dict` makes tensors of its own, as a hook that joins weights does.
        The variables are then the tensors that these may come from.
    """

    def __init__(self, module: "Module") -> None:
        self.module = module
        parts = dict(_parts(module))
        self.stateful = {path: part for path, part in parts.items() if _has_extra_state(part)}
        slots = list(_slots(parts))
        refuse_flattened(slot.tensor for slot in slots)
        state = plain_state(module)  # it reshards, so it comes before any tensor is looked at
        named, self.computed = _named(state, [slot for slot in slots if slot.tensor is not None])
        self.names, self.slots = tuple(named), list(named.values())
        unsaved = {slot.path for slot in slots if slot.tensor is not None or not slot.persistent}
        self.hidden = unsaved - {slot.path for slot in self.slots} - set(named)

        # What `refresh` looks at: as little as will do, since it runs at each step.
        watched = self.slots + [slot for slot in slots if slot.tensor is None and slot.persistent]
        self._holders = [slot.holder for slot in watched]
        self._keys = [slot.key for slot in watched]
        self._values = [slot.tensor for slot in watched]
        self.tensors = self._values[: len(self.slots)]
        modules = list(module.modules())
        self._parents = [m for m in modules if m._modules]
        self._children = [dict(m._modules.items()) for m in self._parents]
        self._tables = [table for m in modules for table in (m._modules, m._parameters, m._buffers)]
        self._tables += [m._non_persistent_buffers_set for m in modules if m._buffers]
        self._lengths = list(map(len, self._tables))

    def refresh(self) -> bool:
        """Read the tensors again, and tell whether the module is still built as it was."""
        if list(map(len, self._tables)) != self._lengths:
            return False
        if list(map(_children, self._parents)) != self._children:
            return False
        try:
            values = list(map(operator.getitem, self._holders, self._keys))
        except KeyError:
            return False
        if all(map(operator.is_, values, self._values)):
            return True
        # A forward pass may assign a new buffer. But what has replaced a sharded tensor is its
        # gathered copy, which only `state_dict` takes away.
        for new, old in zip(values, self._values, strict=True):
            if new is not old and (new is None or old is None or is_sharded(old)):
                return False
        self._values, self.tensors = values, values[: len(self.slots)]
        return True


def tree_of(module: "Module", earlier: Tree | None) -> Tree:
    """Return a module's tree, which is the earlier one for as long as that is right."""
    if earlier and earlier.module is module and earlier.refresh():
        return earlier
    return Tree(module)
