"""The table of cases under pytest-benchmark: untimed in `make test`, and timed in `make bench`."""

import pytest

import fastema as fe

from .suite import loops, measure, workloads
from .suite.cases import AVERAGES, CASES, GATED, running


@pytest.mark.parametrize("name", CASES)
def test_case(benchmark, name):
    if "torch" in name:
        pytest.importorskip("torch")
    benchmark.group = CASES[name].group
    with running(CASES[name]) as work:
        assert any(measure.agreeing(work)), "no peer gives fastema's values"
        benchmark(work.call)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("average", AVERAGES)
def test_plain_loops_compute_the_averages(average, compiled):
    x = workloads.noise((300, 2), missing=0.2)
    got = measure.values(loops.plain(average, x, 7, compiled))
    assert got == pytest.approx(getattr(fe, average)(x, 7, min_periods=1), nan_ok=True)


def test_gated_cases_are_in_the_table():
    assert set(GATED) <= set(CASES)
