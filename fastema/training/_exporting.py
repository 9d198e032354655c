"""The averages as a dict that a plain model can load."""

import copy
from collections.abc import Hashable

import numpy as np

from fastema.training._copying import exported
from fastema.training._lending import lend
from fastema.training._memory import is_tensor
from fastema.training._modules import plain_state
from fastema.training._names import CHECKPOINTED, COMPILED, without
from fastema.training._pairing import Pairing
from fastema.training._store import Store
from fastema.training._variables import Found


def of_store(store: Store) -> dict[Hashable, object]:
    """Return the averages of variables that are not at hand."""
    wrappers = (COMPILED, CHECKPOINTED) if store.plain is None else ()
    return {
        without(name, *wrappers): exported(shadow.array, shadow.dtype)
        for name, shadow in store.shadows.items()
    }


def of_variables(found: Found, pairing: Pairing, device: str | None) -> dict[Hashable, object]:
    """Return all that `found` holds, with averages in place of the variables that have them."""
    tree, shadows = found.tree, pairing.store.shadows
    dtypes = {name: layout.dtype for name, layout in zip(shadows, pairing.layouts, strict=True)}
    state: dict[Hashable, object]
    if tree and tree.computed:  # only its own `state_dict` knows what to make of the averages
        with lend(*pairing.writable(), tree, device):
            state, shadows = plain_state(tree.module, keep_vars=False), {}
    elif tree:
        state = plain_state(tree.module)
    else:
        renamed = dict(zip(pairing.positions, shadows, strict=True))
        names = (renamed.get(i, name) for i, name in enumerate(found.naming.names))
        state = dict(zip(names, found.arrays, strict=True))
    for name, live in state.items():
        if name in shadows:
            state[name] = exported(shadows[name].array, dtypes[name])
        elif is_tensor(live) or isinstance(live, np.ndarray):
            state[name] = exported(live)
        else:  # such as a module's extra state
            state[name] = copy.deepcopy(live)
    return state
