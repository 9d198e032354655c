"""All that a stream keeps of its rows, by slot."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fastema._data.arrays import FLOAT64, PLACED, Array, allocate
from fastema._data.rows import Rows, bounds_of
from fastema._data.times import Clock, Times
from fastema._describe.operators import Operator
from fastema._engine.carry import Carry
from fastema._jit.memory import WORD
from fastema._jit.objects import builtin
from fastema._online import entries, journal, layout
from fastema._online.keys import ABSENT, LIMIT
from fastema._online.program import Program, program_for
from fastema._online.rows import taker
from fastema._online.transfer import transferrer

_GROWTH = 1.125  # of the slots, when they run out
_CROWDED = 0.6  # the most of the index that is in use


class _Arrays:
    """Room for some slots. It is replaced whole, so an interrupt leaves its arrays in step."""

    def __init__(self, program: Program, journal: Array, slots: int) -> None:
        self.journal = journal
        self.records = np.empty((slots, program.plan.units, program.plan.words), np.int64)
        self.index = np.full(1 << int(slots / _CROWDED + 1).bit_length(), ABSENT, np.int32)
        self.codes, self.objects = np.empty(slots, np.int64), np.empty((slots, 2), object)
        listed = program.code, journal, self.records, self.index, self.codes, self.objects
        mask = len(self.index) - 1
        self.words = np.array([*(array.ctypes.data for array in listed), mask, 0], np.int64)
        self.address = self.words.ctypes.data  # what compiled code calls `arrays`: see `layout`


class _Handle(int):
    """An address, which keeps what lies there alive."""

    store: "Store"


class Store:
    """The records of an operator over some series, for each key or for one slot with none.

    Call `begin` before anything else, and `open` afterwards. In between it is for one thread, and
    takes one batch, which `undo` takes back with any keys that were added.
    """

    def __init__(self, operator: Operator, series: int, clock: Clock | None, keyed: bool) -> None:
        self.operator, self.clock, self.keyed = operator, clock, keyed
        self._program = program_for(operator, series, clock)
        self._plan = plan = self._program.plan
        self._do = entries.entries()
        # All that it may need is compiled now, so that no later update waits.
        if keyed:
            self._find, self._encode = entries.finder(), entries.encoder()
        if clock:
            self._find_late = entries.late_finder()
        if plan.columns:
            self._transfer = transferrer()

        # The gate's own batch of one row: no slots, then a cell for the tick and for each number.
        self._log, self._cells = self._new_log(1), np.zeros(1 + plan.inputs + plan.outputs)
        self._batch = np.r_[0, self._cells.ctypes.data + WORD * np.arange(len(self._cells))]
        take = taker(plan.lanes, plan.columns > 0)
        addresses = take, self._log.ctypes.data, self._batch.ctypes.data
        plain_times = bool(clock and not clock.seconds)
        objects = (None, float, np.float64, int, str)
        gate = entries.Gate(0, *addresses, keyed, plain_times, *map(id, objects))
        self._gate = np.array(gate, np.int64)
        self._address = self._gate.ctypes.data
        self._arrays = _Arrays(self._program, np.zeros(journal.JOURNAL_WORDS, np.int64), 0)
        self.starts: Array | None = None  # of each series, for slots that are added

    def __del__(self) -> None:
        if hasattr(self, "_arrays") and self._plan.columns:
            self.begin()
            self._do.remove(self._arrays.address, np.arange(len(self))[::-1].copy(), len(self))

    def __len__(self) -> int:
        return self._arrays.words.item(layout.COUNT)

    # Turns.

    def _new_log(self, runs: int) -> Array:
        """Room to undo this many runs of one slot's rows."""
        return np.empty(runs * self._plan.units * (self._plan.words + 1), np.int64)

    def begin(self) -> int:
        """Shut the gate, and return the token of a new turn."""
        self._gate[0] = 0
        return self._do.begin(self._arrays.address)

    def open(self) -> None:
        self._gate[0] = self._arrays.address

    def undo(self, token: int) -> bool:
        """Take back a turn, if it is the last."""
        arrays = self._arrays  # kept alive, as this needs no lock
        return bool(self._do.undo(arrays.address, token))

    def pusher(self, flags: int) -> Callable[..., object]:
        """`push(x, time, key, token)`, through the gate. The token's `id` undoes it."""
        handle = _Handle(self._address + flags)
        handle.store = self
        return builtin(self._do.push, handle)

    def extend(self, x: Array, token: object) -> Array | None:
        """The results of dense float64 rows with no keys or times, if the gate is open."""
        out = np.empty(x.size) if x.size < PLACED else allocate(x.size, FLOAT64, x)
        return out if self._do.extend(self._address, (None, None, x, out), len(x), token) else None

    def late_rows(self, slots: Array, ticks: Array) -> Array:
        late = np.empty(len(slots), np.int64)
        return late[: self._find_late(self._arrays.address, slots, ticks, len(slots), late)]

    def take(
        self, inputs: Sequence[Array], slots: Array | None, ticks: Array | None, logs: list[Array]
    ) -> list[Array]:
        """Each output for matrices of (rows, series). Rows of slot -1 get NaN.

        It adds its log to `logs`, which the caller keeps for as long as it may want to undo.
        """
        logs.append(self._new_log(1 if slots is None else int((slots[1:] != slots[:-1]).sum()) + 1))
        dense = [np.require(matrix, FLOAT64, ["C", "A"]) for matrix in inputs]
        outputs = [np.empty(dense[0].shape) for _ in range(self._plan.outputs)]
        batch = slots, ticks, *dense, *outputs
        self._do.take(self._address, self._arrays.address, logs[-1], batch, len(dense[0]))
        if slots is not None and slots.min() < 0:
            for out in outputs:
                out[slots < 0] = math.nan
        return outputs

    # Keys.

    def find(self, keys: Array, plain_only: bool = False) -> tuple[Array, int]:
        """The slots of some integers or objects, or -1; and how many of them are absent."""
        keys = np.require(keys, object if keys.dtype == object else np.int64, ["C", "A"])
        slots = self._codes(keys, entries.PLAIN if plain_only else entries.ANY)
        arrays = self._arrays  # kept alive, as comparing keys may run any code
        return slots, self._find(arrays.address, keys, slots, len(keys))

    def _codes(self, keys: Array, kind: int) -> Array:
        codes = np.empty(len(keys), np.int64)
        kind = kind if keys.dtype == object else entries.INTEGERS
        self._encode(self._address, keys, kind, codes, len(keys))
        return codes

    def add(self, keys: Array, shown: Array | None = None) -> Array:
        """Give distinct new keys their slots. They are integers below `LIMIT`, or objects."""
        start, stop, plan = len(self), len(self) + len(keys), self._plan
        if stop > len(self._arrays.codes):
            self._resize(max(stop, int(start * _GROWTH) + 8))
        records, codes, objects = self._arrays.records, self._arrays.codes, self._arrays.objects
        if keys.dtype == object:
            codes[start:stop] = self._codes(np.ascontiguousarray(keys), entries.ANY)
            objects[start:stop, 0], objects[start:stop, 1] = keys, keys if shown is None else shown
        else:
            codes[start:stop], objects[start:stop] = keys, None
        new = np.zeros((1, *records.shape[1:]), np.int64)
        state = self.operator.initial_state(1, plan.series, self.starts)
        self._put(new, plan.last, np.full((plan.outputs, 1, plan.series), math.nan))
        self._put(new, plan.state, state)
        records[start:stop] = new
        slots = np.arange(start, stop)
        if self._do.enter(self._arrays.address, stop) and (self.find(keys)[0] != slots).any():
            raise ValueError("two of its keys are equal")
        return slots

    def remove(self, slots: Array) -> None:
        before, slots = len(self), np.unique(slots[slots != ABSENT])[::-1].copy()
        self._do.remove(self._arrays.address, slots, len(slots))
        self._arrays.objects[len(self) : before] = None
        if 4 * len(self) < len(self._arrays.codes):
            self._resize(2 * len(self))

    def keys(self, slots: slice = slice(None)) -> Array:
        """The keys as they are shown: integers, or else objects."""
        codes = self._arrays.codes[: len(self)][slots]
        shown = self._arrays.objects[: len(self), 1][slots]
        integers = np.flatnonzero(codes < LIMIT)
        bare = integers[np.array([key is None for key in shown[integers]], bool)]
        if len(bare) == len(codes):
            return codes.copy()
        shown = shown.copy()
        shown[bare] = codes[bare]
        return shown

    def _resize(self, slots: int) -> None:
        old, count = self._arrays, len(self)
        new = _Arrays(self._program, old.journal, slots)
        for name in "records", "codes", "objects":
            getattr(new, name)[:count] = getattr(old, name)[:count]
        self._do.enter(new.address, count)
        self._arrays = new

    # What the records hold. Numbers by series have the shape (fields, slots, series).

    def _get(self, start: int, fields: int, slots: slice = slice(None)) -> Array:
        plan, records = self._plan, self._arrays.records[: len(self)][slots]
        part = records[..., start : start + fields * plan.lanes].view(FLOAT64)
        lanes = part.reshape(len(records), plan.units, fields, plan.lanes).transpose(2, 0, 1, 3)
        padded = lanes.reshape(fields, len(records), plan.units * plan.lanes)
        return padded[..., : plan.series].copy()

    def _put(self, records: Array, start: int, values: Array) -> None:
        plan, (fields, slots, series) = self._plan, values.shape
        if spare := plan.units * plan.lanes - series:  # those lanes copy the last series
            values = np.concatenate([values, values[..., -1:].repeat(spare, -1)], -1)
        lanes = values.reshape(fields, slots, plan.units, plan.lanes).transpose(1, 2, 0, 3)
        part = records[..., start : start + fields * plan.lanes].view(FLOAT64)
        part[...] = lanes.reshape(part.shape)

    def last_results(self, slots: slice = slice(None)) -> Array:
        return self._get(self._plan.last, self._plan.outputs, slots)

    def last_ticks(self) -> Array:
        ticks = self._arrays.records[: len(self), 0, layout.TICK]
        return ticks if self.clock and self.clock.whole else ticks.view(FLOAT64)

    def carry(self) -> Carry:
        """The carry of all slots."""
        plan, heads = self._plan, self._arrays.records[: len(self), 0]
        if plan.columns:
            bounds = bounds_of(heads[:, layout.ROWS] - heads[:, layout.OLDEST])
        else:  # it keeps no more than the last row's time
            bounds = np.arange(len(self) + 1) * plan.history
        inputs = tuple(np.full((1, bounds[-1], plan.series), math.nan) for _ in range(plan.inputs))
        ticks = self.last_ticks().copy()
        if plan.columns:
            ticks = np.empty(bounds[-1], ticks.dtype)
            self._transfer(self._arrays.address, bounds, (None, ticks, *inputs), False)
        recent = Rows(inputs, bounds, self.clock and Times(ticks, self.clock))
        return Carry(self._get(plan.state, len(self.operator.fields)), recent)

    def resume(self, carry: Carry, last_results: Array) -> None:
        """Give the slots, which are new, a carry and their last results."""
        plan, records, recent = self._plan, self._arrays.records[: len(self)], carry.recent
        self._put(records, plan.last, last_results)
        self._put(records, plan.state, carry.state)
        records[..., layout.ROWS] = recent.lengths[:, None]
        ticks = None if recent.times is None else np.ascontiguousarray(recent.times.ticks)
        if ticks is not None:
            records[..., layout.TICK] = ticks.view(np.int64)[recent.bounds[1:] - 1, None]
        if plan.columns:
            records[..., layout.STALE] = 1
            inputs = tuple(np.require(x, FLOAT64, ["C", "A"]) for x in recent.inputs)
            self._transfer(self._arrays.address, recent.bounds, (None, ticks, *inputs), True)
