"""Reads how `fully_shard` was applied to a module, and applies it likewise to a copy.

torch has no public way to ask. Nothing here communicates, or holds a whole weight.
"""

import sys
from inspect import ismethod
from typing import TYPE_CHECKING, NamedTuple, cast

from fastema.training import _copying
from fastema.training._cloning import Memo
from fastema.training._memory import is_sharded

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed.fsdp._fully_shard._fsdp_param import FSDPParam
    from torch.distributed.fsdp._fully_shard._fsdp_state import FSDPState
    from torch.distributed.tensor import DeviceMesh
    from torch.nn import Module, Parameter


def _registry() -> dict["Module", object]:
    """Return torch's table of the modules that are wrapped in place, inner ones first."""
    source = sys.modules.get("torch.distributed._composable_state")
    return source._module_state_mapping if source else {}


def sharded_modules() -> list["Module"]:
    """Return every module that is under `fully_shard`, inner ones first."""
    return [module for module in _registry() if hasattr(module, "_get_fsdp_state")]


class Unit(NamedTuple):
    """One call of `fully_shard`, as far as it concerns a module."""

    state: "FSDPState"
    modules: list["Module"]
    weights: list["FSDPParam"]


def units(module: "Module") -> list[Unit]:
    """Return the calls that have sharded a module, its parts, or one that it is part of."""
    from torch.nn import Module

    parts, ours = set(module.modules()), set(map(id, module.parameters()))
    found = []
    for state in dict.fromkeys(part._get_fsdp_state() for part in sharded_modules()):
        inside = [part for part in state._modules if part in parts]
        if inside or any(module in outer.modules() for outer in state._modules):
            weights = [weight for weight in _weights(state) if id(weight.sharded_param) in ours]
            if weights and not inside and type(module).forward is Module.forward:
                raise _unsupported()  # a container has no forward pass in which to gather them
            if inside or weights:
                found.append(Unit(state, inside or [module], weights))
    return found if any(unit.weights for unit in found) else []


def _weights(state: "FSDPState") -> list["FSDPParam"]:
    """Return a unit's weights, unless it has a mesh for each or was given `dp_mesh_dims`."""
    if len(getattr(state, "_fsdp_param_groups", ())) > 1:
        raise _unsupported()
    group = state._fsdp_param_group
    if group and getattr(group.mesh_info, "is_spmd_mesh", False):
        raise _unsupported()
    return group.fsdp_params if group else []


def stand_ins(units: list[Unit]) -> Memo:
    """Return for each sharded weight what it was before `fully_shard`, on the meta device."""
    return {id(w.sharded_param): _before(w) for unit in units for w in unit.weights}


def _before(weight: "FSDPParam") -> "Parameter":
    import torch
    from torch.distributed.tensor import distribute_tensor

    sharded, outer = weight.sharded_param, weight.mesh_info.mesh.ndim
    whole = torch.empty(sharded.shape, dtype=sharded.dtype, device="meta")
    if inner := sharded.placements[outer:]:  # of tensor parallelism
        mesh = sharded.device_mesh
        whole = distribute_tensor(whole, mesh[mesh.mesh_dim_names[outer:]], inner)
    return torch.nn.Parameter(whole, requires_grad=False)


def shard(copy: "Module", original: "Module", units: list[Unit], memo: Memo) -> None:
    """Shard a copy that has `stand_ins`, and fill them. `memo` has the copy of each module."""
    from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method

    weights = [weight for unit in units for weight in unit.weights]
    places = {id(memo[id(weight.sharded_param)]): weight.fsdp_placement for weight in weights}
    ignored = {weight for weight in copy.parameters() if id(weight) not in places}
    for unit in units:
        parts = [cast("Module", memo[id(module)]) for module in unit.modules]
        options = _options(unit.state, weights[0].mesh_info.mesh)
        options["shard_placement_fn"] = lambda weight: places[id(weight)]
        if ours := ignored.intersection(weight for part in parts for weight in part.parameters()):
            options["ignored_params"] = ours
        for part in parts:
            _registry().pop(part, None)  # it may have been sharded in an earlier form
        fully_shard(parts if parts[1:] else parts[0], **options)
        for module, part in zip(unit.modules, parts, strict=True):
            for name in _forward_methods(module):
                register_fsdp_forward_method(part, name)
    _fill(copy, original, memo)


def _options(state: "FSDPState", mesh: "DeviceMesh") -> dict[str, object]:
    """`mesh` is for a unit with no weights, since all ranks would have to make the default one."""
    options: dict[str, object] = {"mp_policy": state._mp_policy, "mesh": mesh}
    if group := state._fsdp_param_group:
        options["mesh"], options["offload_policy"] = group.mesh_info.mesh, group.offload_policy
        options["reshard_after_forward"] = group.post_forward_mesh_info is not None
    return options


def _forward_methods(module: "Module") -> list[str]:
    """Return the names that `register_fsdp_forward_method` was given."""
    codes = {name: getattr(v, "__code__", None) for name, v in vars(module).items() if ismethod(v)}
    return [name for name, code in codes.items() if code and "_get_fsdp_state" in code.co_names]


def _fill(copy: "Module", original: "Module", memo: Memo) -> None:
    """Give the shards that are on the meta device the memory and values of the original's."""
    sources: dict[int, Tensor] = {}
    for module in original.modules():
        for name, weight in module._parameters.items():
            if is_sharded(weight) and (part := memo.get(id(module))) is not None:
                ours = cast("Module", part)._parameters[name]
                if (ours.device_mesh, ours.placements) != (weight.device_mesh, weight.placements):
                    raise _unsupported()
                sources[id(ours)] = weight
    copy._apply(lambda t: _copying.clone(sources[id(t)]) if id(t) in sources else t)


def _unsupported() -> TypeError:
    return TypeError(
        "model() cannot shard a copy as this module is sharded; build and shard a second one, "
        "and call copy_to(second) after each apply"
    )
