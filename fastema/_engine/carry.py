"""The carry: all that an operator must know of the rows before a cut."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastema._data import rows as rows_module
from fastema._data.arrays import Array
from fastema._data.rows import Rows
from fastema._data.times import Times
from fastema._describe.operators import Operator, Reach


class Carry(NamedTuple):
    """For each of some keys, its state and its recent rows with their times.

    Under a lag of k, the last k rows have not been computed yet, and the state is from before them.
    """

    state: Array  # (fields, keys, series)
    recent: Rows

    @classmethod
    def of(cls, state: Array, rows: Rows) -> "Carry":
        """A state with no recent rows, to go before `rows`."""
        nothing = np.zeros(state.shape[1], np.int64)
        return cls(state, rows.cut(nothing, nothing))

    @classmethod
    def fresh(cls, operator: Operator, rows: Rows, starts: Array | None = None) -> "Carry":
        """The carry for keys that start with `rows`."""
        return cls.of(operator.initial_state(rows.keys, rows.series, starts), rows)

    def select(self, keys: Array) -> "Carry":
        return Carry(self.state[:, keys], self.recent.select(keys))


def first_late(earlier: Rows, later: Rows) -> int | None:
    """The first key whose `later` rows start before its `earlier` ones end, if there is one."""
    if earlier.times is None or later.times is None:
        return None
    keys = np.flatnonzero((earlier.lengths > 0) & (later.lengths > 0))
    last = earlier.times.ticks[earlier.bounds[keys + 1] - 1]
    late = keys[later.times.ticks[later.bounds[keys]] < last]
    return int(late[0]) if len(late) else None


def concatenate(carries: Sequence[Carry]) -> Carry:
    """The keys of all in turn."""
    state = np.concatenate([carry.state for carry in carries], axis=1)
    return Carry(state, rows_module.concatenate([carry.recent for carry in carries]))


def _near(rows: Rows, times: Times, anchors: Array, ticks: float, before: bool) -> Array:
    """For each key, its rows that lie no further than `ticks` before, or after, its anchor row."""
    if not len(times.ticks):
        return rows.lengths
    own, first = times.unsigned, rows.bounds[0]
    anchor = own[anchors.clip(0, len(own) - 1)].repeat(rows.lengths)
    ours = np.arange(first, rows.bounds[-1]) - anchors.repeat(rows.lengths)
    with np.errstate(over="ignore"):
        distance = anchor - own[first:] if before else own[first:] - anchor
        rounding = 4 * times.clock.epsilon * np.abs(anchor) + 1e-5 * ticks
    near = (distance <= ticks + rounding) | (ours >= 0 if before else ours <= 0)
    totals = rows_module.bounds_of(near)[rows.bounds - first]
    return totals[1:] - totals[:-1]


def _without_gaps(rows: Rows, reach: Reach) -> Rows:
    """Move each series' missing values to the front, out of reach. Lagged rows stay as they are."""
    (x,), lengths = rows.inputs, rows.lengths
    if not np.isnan(x).any():
        return rows
    places = np.arange(rows.bounds[0], rows.bounds[-1])
    lagged = places >= (rows.bounds[1:] - reach.lagged).repeat(lengths)
    keys = np.arange(rows.keys).repeat(lengths)[:, None]
    keyed = x[:, rows.bounds[0] :]
    order = np.argsort(2 * keys + ((keyed == keyed) | lagged[:, None]), axis=1, kind="stable")
    return Rows((np.take_along_axis(keyed, order, 1),), rows.bounds - rows.bounds[0], None)


def tail(rows: Rows, reach: Reach, skips_gaps: bool = False) -> Rows:
    """Each key's last rows: at least those that later results read."""
    rows = _without_gaps(rows, reach) if skips_gaps else rows
    counts, ends = np.minimum(rows.lengths, reach.total), rows.bounds[1:]
    if rows.times is not None and reach.ticks is not None:
        anchors = np.maximum(ends - max(reach.lagged, 1), rows.bounds[:-1])
        counts = np.maximum(counts, _near(rows, rows.times, anchors, reach.ticks, before=True))
    return rows.cut(ends - counts, counts)


def head(rows: Rows, reach: Reach) -> Rows:
    """Each key's first rows: at least those that earlier results read."""
    counts, starts = np.minimum(rows.lengths, reach.total), rows.bounds[:-1]
    if rows.times is not None and reach.ticks is not None:
        anchors = np.minimum(starts + max(reach.lagged, 1), rows.bounds[1:]) - 1
        counts = np.maximum(counts, _near(rows, rows.times, anchors, reach.ticks, before=False))
    return rows.cut(starts, counts)
