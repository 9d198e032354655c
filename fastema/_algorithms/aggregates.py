"""What a window computes: a summary of rows that can be merged with its neighbour's."""

from collections.abc import Callable
from typing import NamedTuple

from numba.core import cgutils

from fastema._algorithms.spans import Query
from fastema._jit.compile import inline
from fastema._jit.primitives import Emitter, primitive
from fastema._simd.vectors import Operand, Vector
from fastema._simd.views import View

Summary = tuple[Vector, ...]

ZERO = -0.0  # adding this zero costs nothing, as it changes no value


class Extent(NamedTuple):
    """What `finish` knows of a window besides its summary."""

    rows: int  # from its oldest row to its newest
    oldest: int  # that row's place in the window, from 1. Any earlier rows lie before the data
    own: Operand  # the rows from there to the result's own
    unit: int  # the rows in a distance of 1
    least: int  # the values that a result needs
    ulps: "Vector | int"  # more than rounding can have moved a sum of equal terms
    query: Query
    x: View
    row: int  # the result's


class Aggregate(NamedTuple):
    """A monoid over rows. Nothing is ever taken out of a summary, so a spike leaves no residue.

    Its functions are callable from kernels. Rows may be merged in any grouping, and those of the
    two sides may interleave.

    `merge(older, newer, distance, rows)` also gets the distance from the start of `older` to that
    of `newer`, which is never 0. Where no value is missing it gets the number of rows in `older`
    too, and `newer` is never empty.
    """

    empty: tuple[float, ...]  # the summary of no rows
    lift: Callable[..., Summary]  # (each input's value on a row)
    merge: Callable[[Summary, Summary, Operand, Operand], Summary]
    finish: Callable[[Summary, Vector, Extent], Vector]  # (summary, the newest value, extent)
    commutes: bool = False  # then a single row is always merged as the newer side
    spreads_nan: bool = True  # for complete windows: whether one that lacks a value gives NaN

    def prepender(self) -> Callable[[Summary, Summary, Operand], Summary]:
        """Make `prepend(one row's summary, that of the rows after it, their number)`."""
        merge = self.merge
        if self.commutes:
            return inline(lambda single, later, rows: merge(later, single, 1.0, rows))
        return inline(lambda single, later, rows: merge(single, later, 1.0, 1.0))


@primitive(lambda older, *_: older)
def add(e: Emitter, older: Summary, newer: Summary, distance: Operand, rows: Operand) -> Summary:
    """The `merge` of summaries whose fields are all sums."""
    pairs = zip(*(cgutils.unpack_tuple(e.ir, summary) for summary in (older, newer)), strict=True)
    return e.pack(*(e.ir.fadd(a, b, flags=["contract"]) for a, b in pairs))
