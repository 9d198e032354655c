"""Arguments that name a container's columns, or describe them."""

from collections.abc import Callable, Collection, Hashable
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

from fastema._containers.base import Arguments, adapter_of, is_column, is_lazy, is_listed

if TYPE_CHECKING:
    import pandas as pd


def is_grouper(value: object) -> TypeGuard["pd.Grouper"]:
    return adapter_of(value) is not None and type(value).__name__ in ("Grouper", "TimeGrouper")


def _has_fixed_bins(grouper: "pd.Grouper") -> bool:
    freq = grouper.freq
    if freq is None:
        return True
    if grouper.origin in ("start", "end"):
        return False
    if freq.rule_code not in ("h", "min", "s", "ms", "us", "ns"):  # days and longer ignore `origin`
        return freq.n == 1
    return grouper.origin not in ("start_day", "end_day") or 86_400 * 10**9 % freq.nanos == 0


def require_fixed_bins(by: object) -> None:
    """Refuse a `pd.Grouper` whose bins would start anew in each part of the data."""
    parts = by[:8] if is_listed(by) else [by]  # a longer list holds keys
    for part in filter(is_grouper, parts):
        if not _has_fixed_bins(part):
            raise ValueError(
                f"by has bins of {part.freq.freqstr} that start from the data, which comes in "
                "parts here; give each row's key instead, such as times.dt.floor(...)"
            )


def is_name(value: object) -> bool:
    """Whether `value` can only be meant as the name of a column."""
    single = isinstance(value, str | bytes) or not hasattr(value, "__len__")
    described = value is None or is_lazy(value) or is_grouper(value)
    return single and not described and isinstance(value, Hashable)


class MaybeKeys(NamedTuple):
    """A `by` that may be keys where a function would read names. The data's own names settle it."""

    given: object
    keys: Callable[[list[Hashable], int], object]  # from those names and the rows; None if not keys


class ColumnNames:
    """Looks up the arguments that may name a container's columns, and notes which were used.

    `fetch` returns the column for a name. `check(argument, value)` sees that column or the value
    given, and returns what to use.
    """

    def __init__(
        self,
        known: Collection[Hashable],
        fetch: Callable[[Hashable], object],
        check: Callable[[str, object], object] = lambda _, value: value,
    ) -> None:
        self.known, self.fetch, self.check = known, fetch, check
        self.used: list[Hashable] = []

    def has(self, value: object) -> bool:
        try:
            return (is_name(value) or type(value) is tuple) and value in self.known
        except TypeError:  # a tuple of things that cannot be hashed
            return False

    def one(self, argument: str, value: object) -> object:
        if self.has(value):
            self.used.append(value)
            value = self.fetch(value)
        elif is_name(value):
            names = [*map(repr, self.known)]
            shown = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
            raise ValueError(
                f"{argument} names {value!r}, which x does not have; pass the column itself"
                + (f", or name one of {shown}" if names else "")
            )
        return self.check(argument, value)

    def keys(self, by: object, rows: int) -> object:
        """Look up `by`. A list is a key for each row if it has that length and cannot be names."""
        if isinstance(by, MaybeKeys):
            return by.keys([*self.known], rows) or self.keys(by.given, rows)
        if not is_listed(by) or self.has(by):
            return self.one("by", by)
        named = all(self.has(part) or is_column(part) or is_grouper(part) for part in by)
        names = [*filter(self.has, by)] if named else []
        if len(by) == rows and not (by and named and len(set(names)) == len(names)):
            return by
        if not named and not (any(map(self.has, by)) or 0 < len(by) <= len(self.known) < rows):
            return by  # keys after all, of the wrong length
        parts = [self.one("by", part) for part in by]
        return parts[0] if len(parts) == 1 else parts

    def resolved(self, arguments: Arguments, rows: int) -> Arguments:
        further = {name: self.one(name, value) for name, value in arguments.further.items()}
        by, times = self.keys(arguments.by, rows), self.one("times", arguments.times)
        return Arguments(arguments.axis, by, times, further)
