"""Updates the shadows, with all checks and planning done once for as long as nothing changes."""

import operator
from collections.abc import Hashable

import numpy as np

from fastema.training import _copying, _memory, _names
from fastema.training._kernels import BLEND
from fastema.training._memory import Layout, Marks, is_tensor, local, torch_class
from fastema.training._names import Patterns
from fastema.training._pairing import Pairing
from fastema.training._plan import Plan
from fastema.training._store import Placement, Shadow, Store
from fastema.training._variables import Found, examine, with_ties


class Binding:
    """The shadows for some variables, and how to update them from variables of the same form.

    Parameters
    ----------
    found : all values of the argument, the excluded ones too
    pairing : of those values
    placement, copy : the settings
    loaded : whether the shadows come from a state, and so may be in another order in memory
    """

    def __init__(
        self, found: Found, pairing: Pairing, placement: Placement, copy: Patterns, loaded: bool
    ) -> None:
        self.store, firsts = _place(pairing, placement, _copied(pairing, copy), loaded)
        shadows, layouts = list(self.store.shadows.values()), pairing.layouts

        self._kind = found.naming, found.tree is None
        in_order = pairing.positions == list(range(len(found.arrays)))
        self._positions = None if in_order else pairing.positions
        self._variables = pairing.variables
        self._whole_tensors = all(layout.tensor and not layout.sharding for layout in layouts)
        self._marks: Marks | None = None
        self._ties = [(i, first) for i, first in enumerate(firsts) if i != first]

        # Views of our own, whose forms nobody else can change.
        shards = [local(shadow.array) for shadow in shadows]
        self._views = [shard.detach() if is_tensor(shard) else shard.view() for shard in shards]
        forms, self._addresses = _memory.survey(self._views)
        own = sorted(set(firsts))
        self._tensors = {id(shadows[i].array): i for i in own if layouts[i].tensor}
        self._all = self._groups(own)
        self._copies = self._groups([i for i in own if shadows[i].copied])
        blended = [i for i in own if not shadows[i].copied]
        self._plan = Plan(BLEND, [list(map(forms.layout, range(len(shadows)))), layouts], blended)

    def take(self, found: Found) -> bool:
        """Take these variables for the next update, if they have the form of the last ones."""
        if (found.naming, found.tree is None) != self._kind:
            return False
        last, arrays = self._variables, found.arrays
        if self._positions:
            arrays = list(map(arrays.__getitem__, self._positions))
        if self._marks and self._marks.fit(arrays):
            return True
        given = examine(Found(last.schema.naming, arrays))
        if given.schema != last.schema:
            return False
        if any(given.identity(i) != given.identity(first) for i, first in self._ties):
            return False
        # Marks are of no use to a loop that makes new tensors at each step.
        steady = self._whole_tensors and all(map(operator.is_, arrays, last.arrays))
        self._variables, self._marks = given, Marks(arrays) if steady else None
        return True

    def update(self, decay: float, gain: float, exposed: set[int]) -> None:
        """Set each shadow to `decay * shadow + gain * variable`, or to a copied variable.

        `exposed` has the ids of the shadows that the user may hold. Only those can be known to
        autograd, or have been moved with their views by `share_memory_`.
        """
        views, given = self._views, self._variables
        if decay:
            if watched := [self._tensors[key] for key in exposed if key in self._tensors]:
                tensors = [views[i] for i in watched]
                self._addresses[watched] = _memory.pointers(tensors)
                _copying.announce(tensors)
            addresses = np.array([self._addresses, given.addresses])
            self._plan.run([views, given.arrays], addresses, decay, gain)
        for group in self._copies if decay else self._all:
            sources = [given.arrays[i] for i in group]
            shards = sources if self._whole_tensors else list(map(local, sources))
            _copying.copy_alike([views[i] for i in group], shards)

    def _groups(self, items: list[int]) -> list[list[int]]:
        """Return these positions, in groups that one call can copy."""
        pairs = [(self._views[i], self._variables.arrays[i]) for i in items]
        return [[items[k] for k in group] for group in _copying.alike(pairs)]


def _copied(pairing: Pairing, patterns: Patterns) -> set[Hashable]:
    """Return the names of the variables that are not averaged."""
    found = Found(pairing.variables.schema.naming, pairing.variables.arrays)
    names, parameter = found.naming.names, torch_class("Parameter", ".nn")
    trained = {name for i, name in enumerate(names) if isinstance(found.arrays[i], parameter)}
    integers = {name for i, name in enumerate(names) if pairing.layouts[i].holds == "integers"}
    chosen = _names.matching(names, patterns) | (_names.power_vectors(names) - trained)
    return with_ties(found, chosen) | integers


def _place(
    pairing: Pairing, placement: Placement, copied: set[Hashable], loaded: bool
) -> tuple[Store, list[int]]:
    """Give each variable a shadow on the right device, shared only while the variable is tied.

    Also return for each the position of the first variable that has its shadow.
    """
    given, names = pairing.variables, pairing.variables.schema.naming.names
    shadows: dict[Hashable, Shadow] = {}
    seen: dict[Hashable, int] = {}
    firsts = []
    taken: set[int] = set()
    for i, name in enumerate(names):
        variable, layout = given.arrays[i], pairing.layouts[i]
        old = pairing.store.shadows.get(name)
        firsts.append(seen.setdefault((old and id(old.array), given.identity(i)), i))
        if firsts[i] != i:
            shadows[name] = shadows[names[firsts[i]]]
            continue
        is_copied = name in copied
        if is_copied:
            dtype = layout.dtype
        elif old and not old.copied:
            dtype = _memory.layout_of(old.array).dtype
        else:
            dtype = placement.default_dtype(layout)
        array = old.array if old else variable
        free = old and old.copied == is_copied and id(array) not in taken
        if not (free and _suits(_memory.layout_of(array), layout, dtype, placement, loaded)):
            array = placement.new(array, dtype, variable, layout, is_copied)
        taken.add(id(array))
        shadows[name] = Shadow(array, layout.dtype, is_copied)
    return Store(shadows, pairing.store.plain), firsts


def _suits(
    shadow: Layout, variable: Layout, dtype: str, placement: Placement, loaded: bool
) -> bool:
    """Tell whether a shadow can stay in the memory that it has."""
    return (
        (shadow.dtype, shadow.sharding) == (dtype, variable.sharding)
        and shadow.device == (placement.device or variable.device)
        and not (loaded and shadow.order != variable.order)
    )
