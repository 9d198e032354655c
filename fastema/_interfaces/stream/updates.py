"""Reads the arguments of an update, and matches its series to those of earlier ones."""

import importlib
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from fastema._containers import Unwrapped, unwrap
from fastema._containers.base import adapter_of, is_column, is_listed
from fastema._containers.names import MaybeKeys, is_name, require_fixed_bins
from fastema._data.arrays import Array
from fastema._data.keys import Keys, keys_of
from fastema._interfaces.stream.keys import compared, shown
from fastema._interfaces.stream.past import Past

_SHOWN = 5  # labels in a message


class Update(NamedTuple):
    data: Unwrapped
    by: object  # a key for each row, or None
    single: bool  # whether it came as one number
    bare: bool  # whether it came as a list of labelled rows, and goes back as an array


def _labelled_rows(rows: object) -> object | None:
    """A list of pandas Series or of DataArrays, as one container that keeps their labels."""
    if not (is_listed(rows) and rows and hasattr(rows[0], "__len__")):
        return None
    if (first := next(filter(_has_labels, rows), None)) is None:
        return None
    if not all(type(row) is type(first) for row in rows):
        raise TypeError(f"rows with labels must all be of one kind, such as {type(first).__name__}")
    if hasattr(type(first), "dims"):  # a Series also offers its labels as attributes
        return importlib.import_module("xarray").concat(rows, "<row>", join="exact")
    index = first.index  # type: ignore[attr-defined]
    for row in rows[1:]:
        _require_same_labels(index.tolist(), row.index.tolist())  # type: ignore[attr-defined]
    return importlib.import_module("pandas").DataFrame(rows, columns=index).reset_index(drop=True)


def _has_labels(row: object) -> bool:
    series = getattr(row, "ndim", 0) == 1 and hasattr(row, "index")
    return adapter_of(row) is not None and (series or bool(getattr(row, "dims", ())))


def _is_one_key(by: object, names: list[Hashable], rows: int, past: Past | None) -> bool:
    if type(by) is tuple and not any(map(is_column, by)):
        held = past.store.keys(slice(1)).tolist() if past else []
        is_like_held = any(type(key) is tuple and len(key) == len(by) for key in held)
        named = by in names or all(part in names for part in by)
        return not named and (len(by) != rows or is_like_held)
    # Text that differs from a column's name only by its case is more likely a slip than a key.
    return is_name(by) and not any(str(name).casefold() == str(by).casefold() for name in names)


def _lists_keys(by: object, rows: int, past: Past | None) -> bool:
    """Whether a list that could be names is a key for each row."""
    if type(by) is not list or len(by) != rows or not all(map(is_name, by[:8])):
        return False
    if past and past.labels is not None and rows <= 8:  # a column of values is no column of keys
        return any(key in past.labels for key in by)
    return rows == 1 and not isinstance(by[0], str)


def _maybe_keys(by: object, x: object, axis: object, past: Past | None) -> MaybeKeys:
    # Across a frame `by` cannot name a column, but to try is still a slip and not a key.
    is_across = axis != 0 and hasattr(type(x), "columns")
    columns = [*getattr(x, "columns", ())] if is_across else []

    def keys(names: list[Hashable], rows: int) -> object:
        if _is_one_key(by, names + columns, rows, past):
            code, labels = keys_of([by])
            return Keys(code.repeat(rows), labels)
        return by if _lists_keys(by, rows, past) else None

    return MaybeKeys(by, keys)


def read(
    x: object,
    given: Mapping[str, object],
    named: Mapping[str, object],
    axis: object,
    timed: bool,
    past: Past | None,
) -> Update:
    """`given` has an update's keys, times and further inputs, and `named` the constructor's."""
    columns = {**named, **{name: value for name, value in given.items() if value is not None}}
    require_fixed_bins(columns["by"])
    by, times = columns.pop("by"), columns.pop("times")
    single = x is None or is_name(x) or getattr(x, "shape", None) == ()
    frame = _labelled_rows(x)
    if single:
        by, times = (None if one is None else [one] for one in (by, times))
        x, axis, columns = [x], 0, {name: [value] for name, value in columns.items()}
    else:
        tables = {name: _labelled_rows(value) for name, value in columns.items()}
        x = x if frame is None else frame
        columns |= {name: table for name, table in tables.items() if table is not None}
        if given.get("by") is not None:
            by = _maybe_keys(by, x, axis, past)

    data = unwrap(x, axis, by, times, columns, timed)
    _require_matched(x, data, axis, past)
    by = data.arguments.by
    if isinstance(by, MaybeKeys):  # still, as an array has no names to look up
        by = by.keys([], data.values.shape[data.axis]) or by.given
    return Update(data, by, single, frame is not None)


def _require_matched(x: object, data: Unwrapped, axis: object, past: Past | None) -> None:
    """Further inputs are matched to `x` by labels only if both are of one library."""
    wanted = data.labels or (past and past.labels)
    for name, value in data.arguments.further.items():
        if adapter_of(value) not in (None, adapter_of(x)) and len(getattr(value, "shape", ())) > 1:
            labels = unwrap(value, axis).labels
            wanted = wanted or labels
            if labels not in (None, wanted):
                raise ValueError(
                    f"{name} must have its columns in the order of x's, or be of x's library"
                )


def _some(labels: list[Hashable]) -> str:
    more = f" and {len(labels) - _SHOWN} more" * (len(labels) > _SHOWN)
    return ", ".join(repr(label)[:60] for label in labels[:_SHOWN]) + more


def _require_same_labels(old: list[Hashable], new: list[Hashable]) -> slice | Array:
    """Return where each of the old labels is among the new."""
    if old == new:
        return slice(None)
    known, places = (
        {compared(shown(label)): k for k, label in enumerate(labels)} for labels in (old, new)
    )
    lacking = [old[k] for label, k in known.items() if label not in places]
    extra = [new[k] for label, k in places.items() if label not in known]
    if lacking or extra:
        causes = [f"lacks {_some(lacking)}"] * bool(lacking) + [f"has {_some(extra)}"] * bool(extra)
        raise ValueError(
            f"x must have the columns of earlier updates, but it {' and '.join(causes)}"
        )
    if not len(old) == len(known) == len(new):
        raise ValueError(
            "x has labels that repeat, so they must come in the order of earlier updates"
        )
    return np.array([*map(places.__getitem__, known)])


def series_order(past: Past, update: Update, row: tuple[int, ...]) -> slice | Array:
    """Check that an update is like those before, and find their series among its own."""
    store = past.store
    given = {"by": (store.keyed, update.by), "times": (bool(store.clock), update.data.times)}
    for name, (before, now) in given.items():
        if before != (now is not None):
            had = "had" if before else "did not have"
            raise ValueError(f"{name} must be in all updates or none, but earlier ones {had} it")
    old, new = past.labels, update.data.labels
    if old is not None and len(old) != np.prod(past.shape):  # format 1 named only the variables
        if update.data.columns not in (None, old):
            raise ValueError(
                f"x must have its variables in the order of earlier updates: {_some(old)}"
            )
    elif old is not None and new is not None:
        return _require_same_labels(old, new)
    if row != past.shape:
        raise ValueError(
            f"x must have rows of shape {past.shape}, as in earlier updates, got {row}"
            + "; for one row, pass [row]" * (len(row) < len(past.shape))
        )
    return slice(None)
