"""What all operators over a window share: its parameters, and the stages that slide it."""

from typing import Annotated

from fastema._algorithms import sliding_rows, sliding_time
from fastema._algorithms.aggregates import Aggregate
from fastema._algorithms.sliding_rows import Window
from fastema._algorithms.sliding_time import Edge, Period
from fastema._describe.definitions import or_over_time
from fastema._describe.parameters import (
    ANY_SWEEP,
    Choice,
    OrDuration,
    Ticks,
    Whole,
    require,
)
from fastema._describe.stages import Stage, stage
from fastema._jit.compile import inline

RIGHT, LEFT, BOTH, NEITHER = range(4)

Length = Annotated[int, Whole(sweeps=ANY_SWEEP), OrDuration]
Closed = Annotated[int, Choice(("right", "left", "both", "neither"))]


@inline
def _rows(window: int, min_periods: int | None, center: bool, closed: int) -> Window:
    least = window if min_periods is None else min_periods
    require(least <= window, "min_periods must be at most the window", min_periods)
    ahead = (window - 1) // 2 if center else 0
    back = window - 1 - ahead + (closed in (LEFT, BOTH))
    return Window(back, ahead - (closed in (LEFT, NEITHER)), max(least, 1))


def _period(window: Ticks, min_periods: int | None, center: bool, closed: int) -> Period:
    left, right = closed in (LEFT, BOTH), closed in (RIGHT, BOTH)
    end = (
        sliding_time.AHEAD if center else sliding_time.AT_ROW if right else sliding_time.BEFORE_TIME
    )
    reach = window._replace(length=window.length / 2) if center else window
    edges = Edge.of(reach, left), Edge.of(reach, right)
    return Period(*edges, end, max(min_periods or 1, 1), window.clock.epsilon)


window_of = or_over_time(_rows, _period, Ticks)


@inline
def complete(rows: int) -> Window:
    """A window that needs all of its values."""
    return Window(rows - 1, 0, rows)


def over_rows(name: str, complete: Aggregate, present: Aggregate, **needs: object) -> Stage:
    """The stage that slides a statistic over a `Window`."""
    short, long = (sliding_rows.sliding_rows(name, complete, present, s) for s in (True, False))
    needs |= {"reach": sliding_rows.reach, "scratch": len(present.empty)}
    return stage(name, special=(sliding_rows.is_short, inline(short)), **needs)(long)


def over_time(name: str, present: Aggregate, inputs: int = 1) -> Stage:
    """The stage that slides a statistic over a `Period`."""
    describe = stage(
        f"timed_{name}",
        inputs=inputs,
        duration=sliding_time.duration,
        scratch=len(present.empty),
        along=False,
        cost=lambda p: 8,
    )
    return describe(sliding_time.sliding_time(present))
