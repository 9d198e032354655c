"""What a sliding window computes: a summary of rows that can be merged with its neighbour's."""

from collections.abc import Callable
from typing import NamedTuple

from numba.core import cgutils

from fastema._jit.primitives import Emitter, primitive
from fastema._simd.vectors import Vector

Summary = tuple[Vector, ...]


class Extent(NamedTuple):
    """What `finish` knows of a window besides its summary."""

    rows: int  # from its oldest row to its newest
    oldest: int  # that row's place in the window, from 1. Any earlier rows lie before the data
    unit: int  # the rows in a distance of 1
    least: int  # the values that a result needs
    ulps: int  # more than rounding can have moved a sum of equal terms


class Aggregate(NamedTuple):
    """A monoid over rows. Nothing is ever taken out of a summary, so a spike leaves no residue.

    Its functions are callable from kernels. Rows may be merged in any grouping, and those of the
    two sides may interleave.
    """

    empty: tuple[float, ...]  # the summary of no rows
    lift: Callable[..., Summary]  # (each input's value on a row)
    # (older, newer, the distance from the start of `older` to that of `newer`, which is above 0)
    merge: Callable[[Summary, Summary, Vector | float], Summary]
    finish: Callable[[Summary, Vector, Extent], Vector]  # (summary, the newest value, extent)


@primitive(lambda older, *_: older)
def add(e: Emitter, older: Summary, newer: Summary, distance: Vector | float) -> Summary:
    """The `merge` of summaries whose fields are all sums."""
    pairs = zip(*(cgutils.unpack_tuple(e.ir, summary) for summary in (older, newer)), strict=True)
    return e.pack(*(e.ir.fadd(a, b, flags=["contract"]) for a, b in pairs))
