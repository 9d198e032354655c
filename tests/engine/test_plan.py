"""The planner's decisions, each on the cases that set it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastema._data.times import times_of
from fastema._describe.stages import Wish
from fastema._engine import plan, tuning
from fastema._engine.plan import ENDLESS, Problem, Storage
from fastema._engine.run import rows_within

ON_GAPS = Wish.ACROSS_ON_GAPS


def problem(shape, order="C", keys=1, reach=19, forgets=0, cost=1, **others):
    rows, columns = (*shape, 1)[:2]
    cube, strides = (1, rows, columns), (0, 8 * columns, 8)
    if order == "F":
        cube, strides = (columns, rows, 1), (8 * rows, 8, 8)
    return Problem(*cube, keys, Storage(np.dtype(float), strides), reach, forgets, cost, **others)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (problem((10_000,)), {"piece": ENDLESS, "batch": 1, "is_large": False}),
        (problem((10_000,), cost=100), {"is_large": True}),
        (problem((1_000_000,)), {"piece": 33_336, "lanes": 1}),
        (problem((1_000_000,), reach=99_999), {"piece": 250_000}),
        (problem((1_000_000,), forgets=4e6), {"piece": ENDLESS}),
        (problem((1_000_000,), forgets=463, folded=True), {"fold": 8, "warm_up": 696}),
        (problem((1_000_000,), keys=1000), {"piece": ENDLESS, "lanes": 1}),
        (problem((1_000_000,), keys=100_000, padded_keys=True), {"by_key": True, "lanes": 8}),
        (problem((500_000, 2)), {"lanes": 1, "batch": 2}),
        (problem((500_000, 3)), {"lanes": 8, "batch": 3}),
        (problem((10_000, 200)), {"lanes": 8, "band": 38}),
        (problem((10_000, 200), bounded=False), {"band": ENDLESS}),
        (problem((10_000, 200), "F"), {"lanes": 1, "piece": ENDLESS, "stacked": False}),
        (problem((50, 40_000), "F"), {"lanes": 8, "stacked": True}),
        (problem((9000, 9), "F", wish=Wish.ACROSS), {"lanes": 8, "stacked": True}),
        (problem((9000, 9), wish=Wish.NOT_ACROSS), {"lanes": 1}),
        (problem((50, 40_000)), {"band": ENDLESS, "stacked": False}),
    ],
)
def test_cuts(given, expected, monkeypatch):
    monkeypatch.setattr(tuning, "BAND_VALUES", 2048)  # whatever this CPU's cache
    cuts = plan.cut(given)._asdict()
    assert {name: cuts[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (problem((30_000,), forgets=463, wish=ON_GAPS), True),
        (problem((10_000,), forgets=463, wish=ON_GAPS), False),
        (problem((30_000,), forgets=4000, wish=ON_GAPS), False),
        (problem((30_000,), forgets=463, wish=ON_GAPS, timed=True), False),
        (problem((30_000,), forgets=463, wish=ON_GAPS, keys=2), False),
        (problem((30_000, 3), forgets=463, wish=ON_GAPS), False),
        (problem((30_000,), wish=ON_GAPS, two_passes=True), False),
        (problem((30_000,)), False),
        (problem((200,), wish=Wish.ACROSS), True),
        (problem((200,), reach=99, wish=Wish.ACROSS), False),
        (problem((200, 9), "F", wish=Wish.ACROSS), False),  # its series are the lanes
    ],
)
def test_what_can_be_folded(given, expected):
    assert plan.can_fold(given) is expected


@given(st.integers(2**14, 10**9), st.integers(0, 500))
def test_folded_pieces_are_an_odd_number_of_vectors_and_outlast_their_warm_up(rows, forgets):
    cuts = plan.cut(problem((rows,), forgets=forgets, folded=True))
    assert cuts.piece % 16 == 8
    assert cuts.warm_up < cuts.piece


@given(st.integers(0, 99), st.integers(1, 30_000), st.sampled_from([0, 1, 50, 10**4]))
def test_the_bound_on_a_window_of_time_holds(seed, rows, span):
    """Kernels size their scratch space by it, and do not check."""
    steps = np.random.default_rng(seed).choice([0, 1, 1000], rows, p=[0.9, 0.099, 0.001])
    ticks = steps.cumsum() + 2**62
    most = (np.arange(rows) - np.searchsorted(ticks, ticks - span)).max() + 1
    assert most <= rows_within(span, times_of(ticks))
