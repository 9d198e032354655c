"""Makes a `state_dict` keep the values that some tensors hold only for a while.

A `state_dict` is made of views. Tensors do not tell which modules have them, and torch has no hook
for all modules, so two methods of `torch.nn.Module` are wrapped for as long as any tensor is lent.
"""

import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from fastema.training import _copying
from fastema.training._memory import in_storage
from fastema.training._variables import identity, is_dense

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

_State = dict[str, object]


class _Loan:
    """Tensors whose views a state must not hold."""

    def __init__(self, tensors: Sequence["Tensor"]) -> None:
        self._ids = set(map(id, tensors))
        self._storages = {in_storage(tensor)[0] for tensor in tensors}
        self._copies = weakref.WeakValueDictionary[Hashable, "Tensor"]()

    def copy_views(self, module: "Module", state: _State, prefix: str) -> None:
        """Replace the views that a module has just put in `state`. Tied weights stay tied."""
        own = *module._parameters.values(), *module._buffers.values()
        moved = (tensor for tensor in own if id(tensor) in self._ids)  # as by `module.to`
        self._storages.update(in_storage(tensor)[0] for tensor in moved)
        for name in list(itertools.takewhile(lambda n: n.startswith(prefix), reversed(state))):
            if is_dense(view := state[name]) and in_storage(view)[0] in self._storages:
                copy = self._copies.get(key := identity(view))
                if copy is None or not any(value is copy for value in state.values()):
                    copy = self._copies[key] = _copying.clone(view)
                state[name] = copy


_loans: list[_Loan] = []
_lock = threading.Lock()
_unwrap = contextlib.ExitStack()


@contextlib.contextmanager
def copied_into_states(tensors: Sequence["Tensor"]) -> Iterator[None]:
    """Give each `state_dict` that is taken meanwhile copies of these tensors."""
    loan = _Loan(tensors)
    with _lock:
        if not _loans:
            _wrap_methods()
        _loans.append(loan)
    try:
        yield
    finally:
        with _lock:  # blocks need not end in the order in which they began
            _loans.remove(loan)
            if not _loans:
                _unwrap.close()


def _wrap_methods() -> None:
    """Either may be bypassed: one by an override, the other by a method that was bound earlier."""
    from torch.nn import Module

    whole, own = Module.state_dict, Module._save_to_state_dict

    def finish(module: Module, state: _State, prefix: object, keep_vars: object) -> None:
        if not keep_vars:  # which asks for the variables themselves
            for loan in tuple(_loans):
                loan.copy_views(module, state, str(prefix))

    def state_dict(module: Module, *args: object, **options: object) -> _State:
        state = whole(module, *args, **options)
        given = dict(zip(("destination", "prefix", "keep_vars"), args, strict=False)) | options
        finish(module, state, given.get("prefix", ""), given.get("keep_vars"))
        return state

    def save(module: Module, destination: _State, prefix: str, keep_vars: bool) -> None:
        own(module, destination, prefix, keep_vars)
        finish(module, destination, prefix, keep_vars)

    pairs: list[tuple[str, Callable[..., object]]]
    pairs = [("state_dict", state_dict), ("_save_to_state_dict", save)]
    for name, wrapper in pairs:
        original = getattr(Module, name)
        _unwrap.callback(setattr, Module, name, original)
        setattr(Module, name, functools.wraps(original)(wrapper))
