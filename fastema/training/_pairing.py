"""Decides which variable goes with which shadow, and checks that they fit."""

from collections.abc import Hashable
from typing import NamedTuple

from fastema.training import _copying, _names
from fastema.training._memory import Array, Layout
from fastema.training._modules import refuse_flattened
from fastema.training._names import Names, Patterns
from fastema.training._store import Store
from fastema.training._variables import (
    Found,
    Schema,
    Variables,
    examine,
    gather,
    not_real,
    sharding_text,
    unwritable,
    with_ties,
)


class Roster(NamedTuple):
    """The names that some variables need shadows for."""

    names: Names
    plain: bool  # whether they are a plain module's
    paths: Names  # a module's attributes, which a hook may give other names in its `state_dict`
    spare: frozenset[Hashable]  # names whose shadows are of no use to them


class Pairing(NamedTuple):
    """Variables, in the order and under the names of their shadows, if there are any yet."""

    store: Store
    variables: Variables
    layouts: list[Layout]
    positions: list[int]  # of the variables, among all that were found
    roster: Roster

    def writable(self) -> tuple[list[Array], list[Array]]:
        """Return the variables that have to be written to hold their averages, and those."""
        targets, averages = [], []
        written: set[tuple[int, int]] = set()
        for i, average in enumerate(self.store.arrays.values()):
            target, layout = self.variables.arrays[i], self.layouts[i]
            if not (layout.writable or _copying.can_hold(target, average)):
                raise unwritable(self.variables.schema.naming.label(i))
            if (layout.writable or layout.tensor) and (id(target), id(average)) not in written:
                written.add((id(target), id(average)))
                targets.append(target)
                averages.append(average)
        return targets, averages


def pair(found: Found, store: Store, exclude: Patterns) -> Pairing:
    """Pair the variables that are not excluded with the shadows. Nothing is changed."""
    roster, positions = _choose(found, exclude)
    if not store.shadows:
        variables = _examine(found, positions, roster.names)
        layouts = variables.schema.layouts()
        return Pairing(Store({}, roster.plain), variables, layouts, positions, roster)
    store, names = _renamed(store, roster)
    shadows = store.schema()
    order = found.naming._replace(names=names).positions(shadows.naming)
    positions = [positions[i] for i in order]
    variables = _examine(found, positions, shadows.naming.names)
    remedy = "; name a variable that changes shape in exclude=" if found.tree else ""
    layouts = _check(variables.schema, shadows, remedy)
    _check_sharding(variables.schema, shadows)
    return Pairing(store, variables, layouts, positions, roster)


def replacing(loaded: Store, present: Store, roster: Roster | None) -> Store:
    """Return loaded shadows, if they can take the place of the present ones."""
    if not (roster and roster.plain):
        names, spare = tuple(present.shadows), roster.spare if roster else frozenset()
        roster = Roster(names, bool(present.plain), names, spare)
    store, names = _renamed(loaded, roster)
    ours = {name: present.shadows[old].array for name, old in zip(names, roster.names, strict=True)}
    schema = gather("shadows", ours).schema
    _check(gather("state['shadows']", store.arrays, schema).schema, schema)
    return store


def _choose(found: Found, exclude: Patterns) -> tuple[Roster, list[int]]:
    """Return the roster of the variables that are not excluded, and their positions."""
    excluded = with_ties(found, _names.matching(found.naming.names, exclude))
    positions = [i for i, name in enumerate(found.naming.names) if name not in excluded]
    if excluded and not positions:
        raise ValueError(f"exclude={list(exclude)} leaves no variable to average")
    names = tuple(found.naming.names[i] for i in positions)
    if not found.tree:
        return Roster(names, False, names, frozenset(excluded)), positions
    paths = tuple(found.tree.slots[i].path for i in positions)
    return Roster(names, True, paths, frozenset(excluded | found.tree.hidden)), positions


def _examine(found: Found, positions: list[int], names: Names) -> Variables:
    picked = found.pick(positions, names)
    refuse_flattened(picked.arrays)
    variables = examine(picked)
    for i in range(len(names)):
        if not (layout := variables.schema.forms.layout(i)).holds and found.tree:
            raise not_real(picked.naming.label(i), layout, "; name it in exclude=")
    return variables


def _renamed(store: Store, roster: Roster) -> tuple[Store, Names]:
    """Return the shadows that are not spare, and the roster's names, in one spelling.

    Where only one side is known to have a plain module's names, the other is given them.
    """
    shadows, names = store.shadows, roster.names
    if roster.plain and not store.plain:
        for spelling in names, roster.paths:
            if mapping := _names.unwrap(shadows, spelling, roster.spare):
                name_of = dict(zip(spelling, names, strict=True))
                kept = (old for old in shadows if mapping[old] in name_of)
                shadows = {name_of[mapping[old]]: shadows[old] for old in kept}
                break
    elif store.plain and not roster.plain and (mapping := _names.unwrap(names, shadows)):
        names = tuple(mapping[name] for name in names)
    shadows = {name: shadow for name, shadow in shadows.items() if name not in roster.spare}
    return Store(shadows, bool(store.plain or roster.plain)), names


def _check(given: Schema, shadows: Schema, remedy: str = "") -> list[Layout]:
    """Return the layouts of `given`, if they go with the shadows."""
    layouts = given.layouts(shadows, remedy)
    for i, (ours, theirs) in enumerate(zip(layouts, shadows.layouts(), strict=True)):
        if _sort(ours) != _sort(theirs):
            raise TypeError(
                f"{given.naming.label(i)} must be {_sort(theirs)} like its shadow, "
                f"got {_sort(ours)}"
            )
    return layouts


def _check_sharding(given: Schema, shadows: Schema) -> None:
    """A whole shadow can be cut into shards. Anything else would wait for every other rank."""
    for i, sharding in enumerate(shadows.forms.shardings):
        if sharding not in (None, given.forms.shardings[i]):
            ours, theirs = (sharding_text(side.forms.layout(i)) for side in (given, shadows))
            raise ValueError(
                f"{given.naming.label(i)} is {ours}, but its shadow is {theirs}; "
                "averages() gathers shadows, and torch.distributed.checkpoint reshards them"
            )


def _sort(layout: Layout) -> str:
    return f"a {'tensor' if layout.tensor else 'NumPy array'} of {layout.holds}"
