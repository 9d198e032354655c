"""A stream under any sequence of updates, peeks, drops, saves and loads, against the function."""

import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from samples import nan

import fastema as fe

# Whether it has times, then how to call it on `fe` with some data or on `fe.stream` with none.
OPERATORS = {
    "ema": (False, lambda on, *x, **k: on.ewm(*x, span=4, min_periods=2, **k).mean()),
    "timed ema": (True, lambda on, *x, **k: on.ewm(*x, halflife=9, **k).mean()),
    "lagged timed std": (True, lambda on, *x, **k: on.ewm(*x, halflife=9, lag=2, **k).std()),
    "max": (False, lambda on, *x, **k: on.rolling(*x, 7, min_periods=1, **k).max()),
    "zscore": (False, lambda on, *x, **k: on.rolling(*x, 30, min_periods=9, lag=1, **k).zscore()),
    "median": (False, lambda on, *x, **k: on.rolling(*x, 60, min_periods=1, **k).median()),
    "short median": (False, lambda on, *x, **k: on.rolling(*x, 5, lag=3, **k).median()),
    "timed sum": (True, lambda on, *x, **k: on.rolling(*x, 12, closed="left", **k).sum()),
    "timed agg": (True, lambda on, *x, **k: on.rolling(*x, 25, **k).agg(["rank", "mean"])),
    "hma": (False, lambda on, *x, **k: (on.hma if x else on.HMA)(*x, 5, **k)),
    "kama": (False, lambda on, *x, **k: (on.kama if x else on.KAMA)(*x, 3, lag=1, **k)),
}
KEYS = st.sampled_from(["a", "b", 7, -(2**63), ("c", 1)])
VALUES = (
    st.integers(-40, 40).map(float) | st.floats(-9, 9).map(lambda v: round(v, 3)) | st.just(nan)
)
ROW = st.tuples(VALUES, st.integers(-3, 9), KEYS)  # its time is counted from the latest so far
RUN = st.tuples(st.integers(0, 99), st.integers(20, 150), KEYS).map(
    lambda run: [
        (v, k // 2, run[2]) for k, v in enumerate(np.random.default_rng(run[0]).normal(size=run[1]))
    ]
)
ROWS = st.lists(ROW, min_size=1, max_size=12) | RUN


class Machine(RuleBasedStateMachine):
    @initialize(name=st.sampled_from([*OPERATORS]), late=st.sampled_from(["raise", "skip"]))
    def start(self, name, late):
        (self.timed, self.operator), self.late = OPERATORS[name], late
        self.stream = self.operator(fe.stream, late=late)
        self.rows, self.now, self.skipped = {}, 0, 0  # the values and times that each key has taken

    def results(self, rows):
        x, times = np.array(rows).T
        return self.operator(fe, x, **{"times": times} if self.timed else {})

    def attempt(self, method, rows, singly):
        """Make the call and check it. Return each key's rows after it, and how many were late."""
        x, times, by = map(
            list, zip(*((v, self.now + step, key) for v, step, key in rows), strict=True)
        )
        last = {key: held[-1][1] for key, held in self.rows.items()}
        late = [
            self.timed and time < last.get(key, time) for time, key in zip(times, by, strict=True)
        ]
        columns = {"by": by, "times": times} if self.timed else {"by": by}
        arguments = (x[0], {k: v[0] for k, v in columns.items()}) if singly else (x, columns)
        if any(late) and self.late == "raise":
            with pytest.raises(ValueError, match="is late"):
                method(arguments[0], **arguments[1])
            return self.rows, 0

        got = np.reshape(method(arguments[0], **arguments[1]), (len(x), -1))
        after, places = {key: [*held] for key, held in self.rows.items()}, {}
        for k in np.argsort(times, kind="stable") if self.timed else range(len(x)):
            if not late[k]:
                after.setdefault(by[k], []).append((x[k], times[k]))
                places.setdefault(by[k], []).append(k)
        for key, own in places.items():
            expected = self.results(after[key])[-len(own) :]
            np.testing.assert_allclose(got[own], expected.reshape(len(own), -1), 1e-9, 1e-9)
        assert np.isnan(got[late]).all()
        return after, sum(late)

    @rule(rows=ROWS, singly=st.booleans())
    def update(self, rows, singly):
        for part in [[row] for row in rows[:20]] if singly else [rows]:
            self.rows, late = self.attempt(self.stream.update, part, singly)
            self.now = self.now + max(0, *(row[1] for row in part))
            self.skipped = self.skipped + late

    @rule(rows=ROWS, singly=st.booleans())
    def peek(self, rows, singly):
        self.attempt(self.stream.peek, rows[:1] if singly else rows, singly)

    @rule(keys=st.lists(KEYS, max_size=2))
    def drop(self, keys):
        self.stream.drop(keys)
        self.rows = {key: held for key, held in self.rows.items() if key not in keys}

    @rule(age=st.integers(0, 40))
    def drop_idle(self, age):
        if self.timed:
            self.stream.drop(before=self.now - age - 0.5)
            self.rows = {k: held for k, held in self.rows.items() if held[-1][1] >= self.now - age}

    @rule(pickled=st.booleans())
    def restart(self, pickled):
        stream = self.stream
        self.stream = (
            pickle.loads(pickle.dumps(stream)) if pickled else fe.stream.load(stream.save())
        )

    @invariant()
    def it_holds_the_keys_and_their_last_results(self):
        assert sorted(self.stream.keys(), key=str) == sorted(self.rows, key=str)
        assert self.stream.skipped == self.skipped
        for key, held in self.rows.items():
            np.testing.assert_allclose(self.stream.last(key), self.results(held)[-1], 1e-9, 1e-9)


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=120, stateful_step_count=25)
