"""How the engine tells the driver to cut the work."""

from typing import NamedTuple


class Plan(NamedTuple):
    """How work is cut. A task is one *piece* of rows in one *batch* of series."""

    series: int  # in all: one for each group, outer and inner index, in that order
    batch: int  # series in a batch
    start: int  # the first row of the first piece
    stop: int
    piece: int  # rows in a piece
    warm_up: int  # rows before a later piece from which its state is guessed
    band: int  # rows done for all series of a batch in turn, while they are in the cache
    block: int  # rows in one call of the kernel
    slots: int  # the shape of the scratch space
    room: int
    ring: int  # rows in a tile, if the walk turns tiles
