"""Looks for missing values at chosen places of an array, and tells which plan suits them."""

import enum

import numpy as np
from numba import types

from fastema._data.arrays import Array
from fastema._describe.stages import Wish
from fastema._engine import plan, tuning
from fastema._engine.plan import Cuts, Problem, Storage
from fastema._jit.compile import Compiled, build, builder
from fastema._jit.memory import ADDRESS, as_int, read, word
from fastema._jit.primitives import keep_loops


class Gaps(enum.Enum):
    FEW = enum.auto()
    LONG = enum.auto()  # but few, as where a series starts late
    MANY = enum.auto()
    MOSTLY = enum.auto()


_REASONS = {  # for lanes across
    Wish.ACROSS_ON_SOME_GAPS: [Gaps.MANY],
    Wish.ACROSS_ON_GAPS: [Gaps.MANY, Gaps.MOSTLY],
}


def _count(x: int, is_double: bool, offsets: int, places: int) -> tuple[int, int]:
    keep_loops()
    count = runs = 0
    was_missing = True
    for k in range(places):
        address = as_int(x) + word(offsets, k)
        value = read(address, types.float64)[0] if is_double else read(address, types.float32)[0]
        is_missing = value != value
        count += is_missing
        runs += is_missing and not was_missing
        was_missing = is_missing
    return count, runs


@builder()
def _counter() -> Compiled:
    return build(_count, ADDRESS, types.boolean, ADDRESS, types.int64, nogil=False, _nrt=False)


class Probe:
    """Some places in floats that are stored so, given as their (outer, row, inner) indices."""

    def __init__(self, storage: Storage, indices: tuple[Array, ...]) -> None:
        offsets = sum(
            index * stride for index, stride in zip(indices, storage.strides, strict=True)
        )
        self._offsets = np.ravel(offsets).astype(np.int64)
        self._is_double = storage.dtype.itemsize == 8

    @classmethod
    def throughout(cls, storage: Storage, shape: tuple[int, int, int]) -> "Probe":
        size = shape[0] * shape[1] * shape[2]
        places = np.arange(0, size, size // tuning.GAP_SAMPLES | 1)
        return cls(storage, np.unravel_index(places, shape))

    def missing(self, x: Array) -> tuple[int, int]:
        """How many of the places are missing, and how many of those follow one that is not."""
        return _counter().call(x, self._is_double, self._offsets, len(self._offsets))  # type: ignore[return-value]

    def gaps(self, x: Array) -> Gaps:
        count, runs = self.missing(x)
        if count > tuning.MOSTLY_GAPS * len(self._offsets):
            return Gaps.MOSTLY
        if runs >= tuning.LEAST_GAPS:
            return Gaps.MANY
        return Gaps.LONG if count > 2 * runs + 1 else Gaps.FEW


def alternatives(problem: Problem, cuts: Cuts, may_fold: bool) -> dict[Gaps, Problem]:
    """The problems to solve in place of this one, by the gaps that the data has."""
    if problem.storage.dtype.kind != "f" or problem.values < tuning.FOLDED_ROWS:
        return {}
    along = problem._replace(wish=Wish.ANY, folded=False)
    if problem.wish is Wish.ACROSS_WITHOUT_GAPS and (cuts.stacked or problem.folded):
        return {Gaps.MANY: along, Gaps.MOSTLY: along}
    if problem.wish is Wish.ACROSS_IF_LONG and problem.folded and problem.forgets:
        # One piece in the gap would keep all eight off their steady steps.
        return {Gaps.LONG: along}
    if problem.wish not in _REASONS or cuts.across:
        return {}
    if plan.should_stack(stacked := problem._replace(wish=Wish.ACROSS)):
        return dict.fromkeys(_REASONS[problem.wish], stacked)
    if may_fold and problem.rows * problem.cost >= tuning.FOLDED_WORK_ON_GAPS:
        return dict.fromkeys(_REASONS[problem.wish], problem._replace(folded=True))
    return {}
