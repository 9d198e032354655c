"""The names of variables: patterns, and what wrappers add to them."""

import fnmatch
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable

Names = tuple[Hashable, ...]
Patterns = tuple[str, ...]
_Path = tuple[str, ...]

# The attribute in which each of torch's wrappers keeps its module.
COMPILED, CHECKPOINTED, PARALLEL = "_orig_mod", "_checkpoint_wrapped_module", "module"


def patterns(argument: str, given: str | Iterable[str]) -> Patterns:
    """Return the checked patterns in an argument, which may be a single one."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    listed = tuple(given) if several else (given,)
    for pattern in listed:
        if not isinstance(pattern, str):
            raise TypeError(
                f'{argument} must be patterns of names, such as ["encoder.*"], '
                f"got {type(pattern).__name__}"
            )
    return tuple(map(str, listed))


def matching(names: Collection[Hashable], patterns: Patterns) -> set[Hashable]:
    """Return the names that match a pattern. A position counts as its digits."""
    return {n for pattern in patterns for n in names if fnmatch.fnmatchcase(str(n), pattern)}


def power_vectors(names: Collection[Hashable]) -> set[Hashable]:
    """Return the names of the vectors `u` and `v` under either of torch's spectral norms."""
    known, vectors = set(names), set[Hashable]()
    for u in matching(names, ("*_u",)):
        stem = str(u).removesuffix("_u")
        parametrized = fnmatch.fnmatchcase(f".{stem}", "*.parametrizations.*.[0-9]*.")
        if f"{stem}_v" in known and (parametrized or f"{stem}_orig" in known):
            vectors |= {u, f"{stem}_v"}
    return vectors


def without(name: Hashable, *attributes: str) -> Hashable:
    """Return a name without these parts."""
    if not isinstance(name, str):
        return name
    *parents, last = name.split(".")
    return ".".join([*(part for part in parents if part not in attributes), last])


def unwrap(
    names: Collection[Hashable], plain: Collection[Hashable], spare: Collection[Hashable] = ()
) -> dict[Hashable, Hashable] | None:
    """Map names that may have been taken through wrappers onto the plain model's.

    Return None unless that gives each of `plain` once, and otherwise only some of `spare`.
    """
    if set(plain) <= set(names) <= {*plain, *spare}:
        return {name: name for name in names}
    given, needed, optional = (
        {tuple(str(without(name, COMPILED, CHECKPOINTED)).split(".")): name for name in side}
        for side in (names, plain, spare)
    )
    mapping = _unwrap(given, needed, optional)
    return mapping if mapping is not None and len(mapping) == len(names) else None


def _unwrap(
    given: dict[_Path, Hashable], needed: dict[_Path, Hashable], optional: dict[_Path, Hashable]
) -> dict[Hashable, Hashable] | None:
    """Match the names under one module. Each side has them by their paths from that module.

    `module` may be a wrapper's attribute or a real submodule, so both readings are tried.
    """
    if not given:
        return None if needed else {}
    if () in given:
        known = optional | needed
        return {given[()]: known[()]} if () in known and set(needed) <= {()} else None
    sides = [_by_first_part(side) for side in (given, needed, optional)]
    mapping: dict[Hashable, Hashable] = {}
    for part in {*sides[0], *sides[1]}:
        below = _unwrap(*(side.get(part, {}) for side in sides))
        if below is None:
            wrapped = set(sides[0]) == {PARALLEL} and () not in sides[0][PARALLEL]
            return _unwrap(sides[0][PARALLEL], needed, optional) if wrapped else None
        mapping |= below
    return mapping


def _by_first_part(paths: dict[_Path, Hashable]) -> dict[str, dict[_Path, Hashable]]:
    groups: dict[str, dict[_Path, Hashable]] = defaultdict(dict)
    for path, name in paths.items():
        if path:
            groups[path[0]][path[1:]] = name
    return groups
