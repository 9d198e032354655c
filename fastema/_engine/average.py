"""Descriptions of averages: all that the engine knows about them."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numba
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Average:
    """A kernel with its settings and its needs."""

    kernel: Callable[..., None]
    settings: Any  # the named tuple that the kernel takes
    back: int = 0  # rows before and after a row that its result reads
    ahead: int = 0
    slots: int = 0  # rows of scratch space
    unbounded: bool = False  # whether each may need to be as long as the series
    fresh: tuple[float, ...] = ()  # its state before the first row
    forgets: float = 0  # rows after which it has usually forgotten its state
    cost: int = 1  # of a row, against a plain pass over memory
    folds_gaps: bool = False  # whether folding a long series pays if values are missing
    chained: bool = False  # whether it passes blocks from step to step through scratch space
    skips: bool = False  # whether it must be spared any gap after the first value
    once_filled: Callable[[], "Average"] | None = None  # replaces it on data as long as its window

    @cached_property
    def settings_type(self) -> Any:
        return numba.typeof(self.settings)


class Clock(NamedTuple):
    """What the ticks of a column of times are."""

    seconds: Fraction | None  # in a tick, or None for plain numbers
    whole: bool  # whether ticks are integers
    epsilon: float = 0.0  # of the float type that they were given in


@dataclass(frozen=True, eq=False)
class Request:
    """What a caller asked for: one average, or a sweep of them."""

    name: str  # of the argument that sets the length, such as "window"
    values: tuple[Any, ...]  # of that argument, as given
    members: tuple[Any, ...]  # for each value an Average; if `timed`, a function of a Clock to one
    sweep: bool = False
    timed: bool = False
    init: Array | None = None  # a start for each series, in the shape of one row of the data
    init_given: Any = None  # the object that it came from, which may have labels
