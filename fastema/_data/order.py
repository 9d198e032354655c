"""Puts rows in the order that kernels need: group after group, each by time."""

from typing import NamedTuple

import numpy as np

from fastema import _threads
from fastema._data.arrays import Array, allocate
from fastema._data.key_kernels import FIRST_KEY, MOVED, WORDS, accumulator, mover, placer, tallier
from fastema._data.keys import Keys
from fastema._data.times import Times
from fastema._jit.compile import Compiled

_THREADED = 2**17  # values to move, below which waking a thread costs more than it gains
_SORTED = 2**16  # rows in a task of the counting sort
_ROWS_PER_KEY = 4  # the least there, so that adding up the tasks' counts costs little
_SPARE_COUNTS = 16  # that keep tasks out of each other's cache lines
_BITS = {word.itemsize: word for word in WORDS}


class Order(NamedTuple):
    """The rows of a table, arranged. Rows with no key come first, before `bounds[0]`."""

    places: Array | None = None  # where each row goes; None if all stay
    bounds: Array | None = None  # where each group starts, and the end; None for one group
    times: Times | None = None  # arranged
    late: int | None = None  # a row, as given, whose time is before that of its key's previous row

    def edges(self, rows: int) -> Array:
        """`bounds`, spelled out also for a single group of `rows` rows."""
        return np.array([0, rows]) if self.bounds is None else self.bounds

    def arrange(self, array: Array, spare: Array | None = None) -> Array:
        """Arrange the rows of an (outer, rows, inner) array, in `spare` if that suits them."""
        if self.places is None:
            return array
        if spare is not None and spare.dtype == array.dtype and spare.flags.c_contiguous:
            arranged = spare
        else:
            arranged = np.empty(array.shape, array.dtype)
        _move(self.places, array, arranged, back=False)
        return arranged

    def blank(self, out: Array) -> Array:
        """Space for the arranged results that are bound for `out`."""
        if self.places is None:
            return out
        # glibc hands freed memory back to the system once that is twice its largest block, and
        # faulting it in again can take longer than the average. Pages never touched cost nothing.
        size = out.size * (3 if out.nbytes < 10**7 else 1)
        blank = allocate(size, out.dtype, out)[: out.size].reshape(out.shape)
        blank[:, : 0 if self.bounds is None else self.bounds[0]] = np.nan
        return blank

    def restore(self, arranged: Array, out: Array) -> None:
        """Write results, computed in `blank(out)`, to their own rows of `out`."""
        if self.places is not None:
            _move(self.places, out, arranged, back=True)


def _run(kernel: Compiled, tasks: int, values: int, *arguments: object) -> None:
    if values < _THREADED:
        kernel.call(np.array([0, tasks]), *arguments)
    else:
        _threads.share(kernel.call, tasks, *arguments)


def _move(places: Array, rows: Array, arranged: Array, back: bool) -> None:
    bits = _BITS[rows.itemsize]  # one kernel serves all dtypes of a size
    tasks, arrays = len(rows) * -(-len(places) // MOVED), (rows.view(bits), arranged.view(bits))
    _run(mover(places.dtype, bits, back), tasks, rows.size, places, *arrays)


def _places(rows: int) -> Array:
    return np.empty(rows, np.int32 if rows < 2**31 else np.int64)


def _by_key(codes: Array, keys: int) -> Order:
    """A stable counting sort, in which each piece of the rows has counts of its own."""
    codes, rows = np.require(codes, np.int64, ["C", "A"]), max(_SORTED, _ROWS_PER_KEY * keys)
    pieces = -(-len(codes) // rows)
    counts = np.zeros((pieces, FIRST_KEY + keys + _SPARE_COUNTS), np.int64)
    bounds = np.empty(keys + 1, np.int64)
    _run(tallier(), pieces, len(codes), codes, counts, rows)
    if not accumulator().call(counts, bounds):
        return Order(None, bounds)
    places = _places(len(codes))
    _run(placer(places.dtype), pieces, len(codes), codes, counts, rows, places)
    return Order(places, bounds)


def check_length(name: str, entries: int, rows: int) -> None:
    if entries != rows:
        raise ValueError(f"{name} must have one entry for each of the {rows} rows, got {entries}")


def order_of(keys: Keys | None, times: Times | None, rows: int) -> Order:
    """Arrange `rows` rows. Ties keep their order."""
    if keys is not None:
        check_length("by", len(keys.codes), rows)
    order = Order() if keys is None else _by_key(keys.codes, len(keys.labels))
    if times is None:
        return order

    check_length("times", len(times.ticks), rows)
    ticks = order.arrange(times.ticks[None, :, None]).ravel()
    backward = np.zeros(rows + 1, bool)
    np.less(ticks[1:], ticks[:-1], out=backward[1:-1])
    if order.bounds is not None:
        backward[order.bounds] = backward[: order.bounds[0]] = False
    if backward.any():
        late = (backward if order.places is None else backward[order.places]).argmax()
        by_time, places = np.argsort(times.ticks, kind="stable"), _places(rows)
        grouped = Order() if keys is None else _by_key(keys.codes[by_time], len(keys.labels))
        places[by_time] = np.arange(rows) if grouped.places is None else grouped.places
        order = Order(places, order.bounds, late=int(late))
        ticks = order.arrange(times.ticks[None, :, None]).ravel()
    return order._replace(times=Times(ticks, times.clock))
