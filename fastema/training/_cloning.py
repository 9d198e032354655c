"""Copies a module, leaving out its wrappers and every tie to the original."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fastema.training._copying import exported
from fastema.training._memory import is_lazy
from fastema.training._modules import unwrapped, wrapping

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module
    from torch.overrides import TorchFunctionMode

Memo = dict[int, object]  # as in `copy.deepcopy`: what stands for each object in the copy

# `fully_shard` and its like wrap a module in place, with hooks, attributes and a subclass.
_IN_PLACE = "torch.distributed.fsdp", "torch.distributed._composable"
_STATES = "__composable_api_state_key"
_FLAGS = "_is_fsdp_managed_module", "_fsdp_use_orig_params", "_compiled_call_impl"
_DROPPED = object()


def plain_copy(module: "Module", memo: Memo) -> "Module":
    """Return a deep copy in eval mode and without gradients. `memo` gets each submodule's copy."""
    parts = [part for part in module.modules() if not wrapping(part)]
    shells = [part for part in parts if _is_added(getattr(part, "__deepcopy__", None))]
    memo |= {id(part): object.__new__(type(part).__bases__[-1]) for part in shells}
    for part in parts:
        memo |= {id(table[key]): _DROPPED for table, key in _additions(part)}
    with _copying_any_tensor():
        for part in reversed(list(module.modules())):  # inner ones first
            if wrapping(part):
                memo[id(part)] = copy.deepcopy(unwrapped(part), memo)
        for part in shells:
            vars(memo[id(part)]).update(copy.deepcopy(vars(part), memo))
        result = copy.deepcopy(module, memo)
    for part in result.modules():
        for table in vars(part), *_hooks(part):
            for key in [key for key, value in table.items() if value is _DROPPED]:
                del table[key]
        _rebind_methods(part, memo)
        _renew_parametrizations(part)
    for parameter in result.parameters():
        parameter.requires_grad, parameter.grad = False, None
    return result.eval()


def _is_added(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith(_IN_PLACE)


def _hooks(module: "Module") -> list[dict[object, object]]:
    tables = (value for name, value in vars(module).items() if name.endswith("_hooks"))
    return [table for table in tables if isinstance(table, dict)]


def _additions(module: "Module") -> list[tuple[dict[object, object], object]]:
    """Return the table and key of each hook and state that a wrapper has put on a module."""
    hooks = [(table, key) for table in _hooks(module) for key in table if _is_added(table[key])]
    return hooks + [(vars(module), name) for name in vars(module) if name.startswith(_STATES)]


def _copying_any_tensor() -> "TorchFunctionMode":
    """`deepcopy` refuses a lazy buffer, and a tensor with a history, such as a kept activation."""
    import torch

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self,
            function: Callable[..., object],
            types: object,
            args: Sequence["Tensor"] = (),
            kwargs: dict[str, object] | None = None,
        ) -> object:
            if function is torch.Tensor.__deepcopy__ and is_lazy(args[0]):
                return exported(args[0])
            if function is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
                return args[0].detach().clone()
            return function(*args, **(kwargs or {}))

    return Mode()


def _rebind_methods(module: "Module", memo: Memo) -> None:
    """A function is not copied, so a compiled method would go on running the original module."""
    for name, value in list(vars(module).items()):
        if name.startswith(_FLAGS):
            del vars(module)[name]
        elif inspect.isroutine(value):
            method = inspect.unwrap(value)
            if inspect.ismethod(method) and id(method.__self__) in memo:
                vars(module)[name] = copy.deepcopy(method, memo)


def _renew_parametrizations(module: "Module") -> None:
    """They live in a class that the original has too, so removing one would break the original."""
    from torch.nn.utils import parametrize

    if parametrize.is_parametrized(module):
        module.__class__ = parametrize.type_before_parametrizations(module)
        parametrize._inject_new_class(module)
        for name in module.parametrizations:
            parametrize._inject_property(module, name)
