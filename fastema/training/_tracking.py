"""What an average knows of its variables in this process. None of it is saved."""

from collections.abc import Hashable, Iterable, Iterator

from fastema.training._binding import Binding
from fastema.training._follower import Follower
from fastema.training._memory import Array
from fastema.training._pairing import Roster
from fastema.training._variables import Found, Given, find, identity


class Tracker:
    """The last variables, and all that has been worked out or handed out since loading."""

    def __init__(self) -> None:
        self.source: Given | None = None  # what the last `apply` was given
        self.last: Found | None = None  # and the arrays that it held then
        self.roster: Roster | None = None
        self.binding: Binding | None = None
        self.follower: Follower | None = None
        self.exposed: set[int] = set()  # the ids of shadows that others may hold
        self.lent = 0  # `averaged` blocks now open
        self._names: dict[int, Hashable] = {}  # of the arrays by id, filled when first needed

    def find(self, variables: Given) -> Found:
        return find("variables", variables, self.last.tree if self.last else None)

    def remember(self, variables: Given, found: Found) -> None:
        self.source = found.arrays if isinstance(variables, Iterator) else variables
        self.last, self._names = found, {}

    def expose(self, shadows: Iterable[Array]) -> None:
        self.exposed.update(map(id, shadows))

    def name_of(self, variable: Array) -> Hashable:
        if self.last:
            names, arrays = self.last.naming.names, self.last.arrays
            self._names = self._names or dict(zip(map(id, arrays), names, strict=True))
            if id(variable) in self._names:
                return self._names[id(variable)]
            # A view of all of a variable, such as its `.data`, is that variable too.
            wanted = identity(variable)
            for name, array in zip(names, arrays, strict=True):
                if getattr(array, "shape", None) == variable.shape and identity(array) == wanted:
                    return name
        raise ValueError(
            f"this array of shape {tuple(variable.shape)} was not in the last apply; "
            "give one that was, or its name or position"
        )
