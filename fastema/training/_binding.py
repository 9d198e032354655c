"""Updates the shadows, with all checks and planning done once for as long as nothing changes."""

from collections.abc import Hashable

import numpy as np

from fastema.training import _copying, _memory, _names
from fastema.training._kernels import BLEND
from fastema.training._memory import Layout, is_tensor, local, torch_class
from fastema.training._names import Patterns
from fastema.training._pairing import Pairing
from fastema.training._plan import Plan
from fastema.training._store import Placement, Shadow, Store
from fastema.training._variables import Found, Variables, examine, with_ties


class Binding:
    """Gives each variable a shadow on the right device, shared only while the variable is tied.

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
        self._naming, self._positions = found.naming, pairing.positions
        self._plain = found.tree is not None
        self._in_order = self._positions == list(range(len(found.arrays)))
        self.variables = given = pairing.variables
        names, layouts = given.schema.naming.names, pairing.layouts
        copied = _copied(given, layouts, copy)

        shadows: dict[Hashable, Shadow] = {}
        firsts: dict[Hashable, int] = {}
        taken: set[int] = set()
        self._ties: list[tuple[int, int]] = []  # a variable, and the first that has its shadow
        for i, name in enumerate(names):
            old = pairing.store.shadows.get(name)
            first = firsts.setdefault((old and id(old.array), given.identity(i)), i)
            if first != i:
                self._ties.append((i, first))
                shadows[name] = shadows[names[first]]
                continue
            variable, layout = given.arrays[i], layouts[i]
            dtype = _dtype(old, layout, name in copied, placement)
            if (
                old
                and id(old.array) not in taken
                and _suits(old, name in copied, layout, dtype, placement, loaded)
            ):
                array = old.array
                taken.add(id(array))
            else:
                value = old.array if old else variable
                array = placement.new(value, dtype, variable, layout, name in copied)
            shadows[name] = Shadow(array, layout.dtype, name in copied)
        self.store = Store(shadows, pairing.store.plain)

        # Views of our own, whose forms nobody else can change.
        shards = [local(shadow.array) for shadow in shadows.values()]
        self._views = [shard.detach() if is_tensor(shard) else shard.view() for shard in shards]
        self._tensors = all(layout.tensor for layout in layouts)
        self._own = list(firsts.values())
        self._copied = [i for i in self._own if names[i] in copied]
        blended = [i for i in self._own if names[i] not in copied]
        self._plan = Plan(BLEND, [list(map(_memory.layout_of, self._views)), layouts], blended)

    def take(self, found: Found) -> bool:
        """Take these variables for the next update, if they have the form of the last ones."""
        if found.naming != self._naming or (found.tree is not None) != self._plain:
            return False
        last, arrays = self.variables, found.arrays
        if not self._in_order:
            arrays = list(map(arrays.__getitem__, self._positions))
        if last.are_still(arrays):
            return True
        given = examine(Found(last.schema.naming, arrays))
        if given.schema != last.schema:
            return False
        if any(given.identity(i) != given.identity(first) for i, first in self._ties):
            return False
        self.variables = given
        return True

    def update(self, decay: float, gain: float) -> None:
        """Set each shadow to `decay * shadow + gain * variable`, or to a copied variable."""
        views, given = self._views, self.variables
        if decay:
            # `share_memory_` moves a tensor and its views, so their addresses cannot be kept.
            ours = _memory.pointers(views) if self._tensors else _memory.survey(views)[1]
            self._plan.run([views, given.arrays], np.array([ours, given.addresses]), decay, gain)
        copied = self._copied if decay else self._own
        _copying.copy([views[i] for i in copied], [local(given.arrays[i]) for i in copied])


def _copied(given: Variables, layouts: list[Layout], patterns: Patterns) -> set[Hashable]:
    """Return the names of the variables that are not averaged."""
    naming = given.schema.naming
    arrays = zip(naming.names, given.arrays, strict=True)
    parameter = torch_class("Parameter", ".nn")
    trained = {name for name, array in arrays if isinstance(array, parameter)}
    chosen = _names.matching(naming.names, patterns) | _names.power_vectors(naming.names) - trained
    integers = {n for n, lay in zip(naming.names, layouts, strict=True) if lay.holds == "integers"}
    return with_ties(Found(naming, given.arrays), chosen) | integers


def _dtype(old: Shadow | None, variable: Layout, copied: bool, placement: Placement) -> str:
    if copied:
        return variable.dtype
    if old and not old.copied:
        return _memory.layout_of(old.array).dtype
    return placement.default_dtype(variable)


def _suits(
    old: Shadow, copied: bool, variable: Layout, dtype: str, placement: Placement, loaded: bool
) -> bool:
    """Tell whether a shadow can stay in the memory that it has."""
    ours = _memory.layout_of(old.array)
    return (
        (old.copied, ours.dtype, ours.sharding) == (copied, dtype, variable.sharding)
        and ours.device == (placement.device or variable.device)
        and not (loaded and ours.order != variable.order)
    )
