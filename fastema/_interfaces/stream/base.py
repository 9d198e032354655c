"""What all streams do, whatever their operator."""

import contextlib
import copy
import functools
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from fastema._containers.base import adapter_of, read_times
from fastema._interfaces.stream import archive, saved
from fastema._interfaces.stream.keys import objects, slots_of
from fastema._interfaces.stream.past import Past, idle_since
from fastema._interfaces.stream.updater import Updater


class Stream(Updater):
    """An operator that takes its data a part at a time.

    It takes its function's arguments, less `center`, sweeps and `out`. `times`, `by` and any
    further input may name the columns that every update is to use.

    A row is *late* if it is older than its key's last row in an earlier update. With
    ``late="raise"``, the default, such an update is refused. With ``late="skip"`` that row gives
    NaN, and is counted in `skipped`.
    """

    @contextlib.contextmanager
    def _still(self) -> Iterator[Past | None]:
        """The past, which nothing else changes meanwhile."""
        with self._lock:
            if past := self._past:
                past.store.begin()
            try:
                yield past
            finally:
                if past:
                    past.store.open()

    def keys(self) -> list[Hashable]:
        """Return the keys that are held."""
        with self._still() as past:
            return past.store.keys().tolist() if past and past.store.keyed else []

    def last(self, key: Hashable) -> object:
        """Return the result of a key's latest row, or raise a KeyError."""
        with self._still() as past:
            if past is None or not past.store.keyed:
                raise KeyError(key)
            (slot,) = slots_of(past.store, objects([key]), add=False)
            if slot < 0:
                raise KeyError(key)
            results = past.store.last_results(slice(slot, slot + 1))
            return self._result(results.reshape(-1, *past.shape))

    def drop(self, keys: Iterable[Hashable] | None = None, *, before: object = None) -> None:
        """Forget some keys. If one comes again, it starts afresh.

        Parameters
        ----------
        keys : list or array-like, optional
            Those that are not held are passed over.
        before : time, optional
            In place of `keys`: forget those whose last row is older than this.
        """
        if (keys is None) == (before is None):
            raise TypeError("give exactly one of keys and before")
        if isinstance(keys, str | bytes | tuple) or not isinstance(keys, Iterable | None):
            raise TypeError(f"keys must be a list of keys, got {keys!r:.60}; for one, pass [key]")
        with self._still() as past:
            if past is None:
                return
            if not past.store.keyed:
                raise ValueError("drop needs a stream with keys, but its updates had no by=")
            if keys is None:
                slots = np.flatnonzero(idle_since(past.store, read_times([before])))
            else:
                column = keys if hasattr(keys, "shape") else objects(keys)
                slots = slots_of(past.store, column, add=False)
            past.store.remove(slots)

    def _state(self) -> saved.State:
        with self._still() as past:
            value = list(self._value) if isinstance(self._value, tuple) else self._value
            state = {"format": saved.FORMAT, "settings": self._settings, "value": value}
            entries = past and saved.entries(past, self._definition.inputs)
            return copy.deepcopy(state) | {"skipped": self._skipped, "past": entries}

    def _load(self, state: saved.State, is_sealed: bool) -> None:
        past, last, skipped = saved.load(state, self._request, is_sealed)
        with self._lock:
            self._adopt(past, None if last is None else self._result(last), skipped)

    def state_dict(self) -> saved.State:
        """Return a copy of the state, as plain Python and NumPy values with a "format" number."""
        state = self._state()
        return state | {"past": state["past"] and saved.sealed(state["past"])}

    def load_state_dict(self, state: saved.State) -> None:
        """Continue from what `state_dict` returned. If this raises, nothing has changed.

        Raises
        ------
        ValueError
            If the state is damaged, has a newer format, or was saved with other settings.
        """
        saved.check_format(state)
        saved.check_settings(state, self._settings)
        self._load(state, True)

    def save(self) -> bytes:
        """Return the settings and the state as bytes, for `fastema.stream.load`.

        Raises
        ------
        TypeError
            If a key is not a number, text, bytes, a date, a time, a UUID or a tuple of those.
        """
        with self._lock:
            arguments = self._all_arguments()
            if starts := self._starts:  # any labels give way to the order in which series are held
                if self._past and (held := self._past.store.starts) is not None:
                    arguments[starts.name] = held.reshape(self._past.shape)
                elif adapter_of(starts.given):
                    raise TypeError(f"{starts.name} with labels can be saved only after an update")
            return archive.dumps(self._state(), arguments)

    def _all_arguments(self) -> dict[str, object]:
        columns = {name: value for name, value in self._columns.items() if value is not None}
        return {**self._arguments, **columns, "axis": self._axis, "late": self._late}

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(type(self), **self._all_arguments()), (), self.state_dict()

    def __setstate__(self, state: saved.State) -> None:
        self.load_state_dict(state)

    def __repr__(self) -> str:
        parameters = self.__signature__.parameters
        given = self._all_arguments().items()
        shown = (f"{k}={v!r}" for k, v in given if v is not parameters[k].default)
        return f"{type(self).__name__}({', '.join(shown)})"
