"""A chunk's rows with their keys and times, whatever container they came in."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastema._engine.average import Array, Clock, Request
from fastema._engine.evaluate import arrange
from fastema._engine.keys import Keys
from fastema._engine.order import Order
from fastema._engine.times import Times


class Rows(NamedTuple):
    values: Array  # (rows, series)
    keys: Keys | None  # each label has rows, and can be compared with another chunk's
    times: Times | None

    @classmethod
    def of(cls, values: Array, axis: int, keys: Keys | None, times: Times | None) -> "Rows":
        values = np.moveaxis(values, axis, 0)
        values = values.reshape(len(values), math.prod(values.shape[1:]))
        if keys is not None:
            keys = keys.trimmed()
            keys = Keys(keys.codes, _objects(keys.listed()))
        return cls(values, keys, times)

    def order(self, request: Request) -> Order:
        """Arrange the rows by key, and check that their times ascend."""
        order = arrange(request, len(self.values), self.keys, self.times)
        if order.late is not None:
            raise unsorted(self.keys and self.keys.labels[self.keys.codes[order.late]])
        return order

    def take(self, rows: Array) -> "Rows":
        """A copy of some rows, which keeps no hold on the rest."""
        values, keys, times = self
        return Rows(
            values[rows],
            keys and Keys(keys.codes[rows], keys.labels).trimmed(),
            times and Times(times.ticks[rows], times.clock),
        )


def _objects(labels: Any) -> Array:
    return np.fromiter(labels, object, len(labels))


def merged(known: Array, labels: Array) -> tuple[Array, Array]:
    """Append to `known` the `labels` that it lacks. Also return where each of them then is."""
    numbers = dict(zip(known, range(len(known)), strict=True))
    places = [numbers.setdefault(label, len(numbers)) for label in labels]
    return _objects(numbers), np.array(places, np.int64)


def joined(*parts: Rows | None) -> Rows | None:
    """Put rows one after the other. None stands for no rows."""
    filled = [part for part in parts if part is not None and len(part.values)]
    if len(filled) < 2:
        return filled[0] if filled else None
    values, all_keys, all_times = zip(*filled, strict=True)
    keys = times = None
    if all_keys[0] is not None:
        labels, codes = _objects([]), []
        for part in all_keys:
            labels, places = merged(labels, part.labels)
            codes.append(np.append(places, -1)[part.codes])
        keys = Keys(np.concatenate(codes), labels)
    if all_times[0] is not None:
        require_alike(*all_times)
        times = Times(np.concatenate([part.ticks for part in all_times]), all_times[0].clock)
    return Rows(np.concatenate(values), keys, times)


def unsorted(key: Any) -> ValueError:
    where = "" if key is None else f" for the key {key!r}"
    return ValueError(
        f"times must ascend in a Dask object, but they go back{where}; sort the rows by time first"
    )


def require_alike(*times: Times) -> None:
    def kind(ticks: Array, clock: Clock) -> str:
        return f"ticks of {float(clock.seconds):g} s" if clock.seconds else str(ticks.dtype)

    kinds = sorted({kind(*part) for part in times})
    if len(kinds) > 1:
        raise TypeError(
            f"times must have the same dtype in all chunks, got {' and '.join(kinds)}; cast them "
            "with astype"
        )
