"""What all operators over a window share: its parameters, and the stages that slide it."""

from collections.abc import Callable
from typing import Annotated

from fastema._algorithms import sliding_rows, sliding_times, spans, two_stacks
from fastema._algorithms.aggregates import Aggregate
from fastema._algorithms.spans import BY_ROWS, BY_TIME, NO_QUERY, Edge, Period, Window
from fastema._describe.dispatch import or_over_time
from fastema._describe.parameters import ANY_SWEEP, Choice, OrDuration, Ticks, Whole, require
from fastema._describe.stages import Stage, stage
from fastema._jit.compile import inline

RIGHT, LEFT, BOTH, NEITHER = range(4)

Length = Annotated[int, Whole(sweeps=ANY_SWEEP), OrDuration]
Closed = Annotated[int, Choice(("right", "left", "both", "neither"))]

_TIMED_COST = 8  # of finding a row's window by its time


@inline
def _rows(window: int, min_periods: int | None, center: bool, closed: int) -> Window:
    least = window if min_periods is None else min_periods
    require(least <= window, "min_periods must be at most the window", min_periods)
    ahead = (window - 1) // 2 if center else 0
    back = window - 1 - ahead + (closed in (LEFT, BOTH))
    return Window(back, ahead - (closed in (LEFT, NEITHER)), least, NO_QUERY)


def _period(window: Ticks, min_periods: int | None, center: bool, closed: int) -> Period:
    left, right = closed in (LEFT, BOTH), closed in (RIGHT, BOTH)
    end = spans.AHEAD if center else spans.AT_ROW if right else spans.BEFORE_TIME
    reach = window._replace(length=window.length / 2) if center else window
    edges = (Edge.of(reach, left), Edge.of(reach, right))
    least = 1 if min_periods is None else min_periods
    return Period(*edges, end, window.clock.epsilon, least, NO_QUERY)


window_of = or_over_time(_rows, _period)


@inline
def complete(rows: int) -> Window:
    """A window that needs all of its values."""
    return Window(rows - 1, 0, rows, NO_QUERY)


def over_rows(name: str, complete: Aggregate, present: Aggregate, **needs: object) -> Stage:
    """The stage that slides a statistic over a `Window`."""
    short, long = (sliding_rows.sliding_rows(name, complete, present, s) for s in (True, False))
    needs |= {"reach": spans.reach, "scratch": len(present.empty)}
    needs |= {"online": inline(two_stacks.online(present, BY_ROWS))}
    return stage(name, special=(sliding_rows.is_short, inline(short)), **needs)(long)


def timed_stage(name: str, kernel: Callable[..., None], **needs: object) -> Stage:
    """A stage over a `Period`."""
    usual = {"cost": lambda p: _TIMED_COST, "reach": spans.subject_reach}
    return stage(f"timed_{name}", settings=Period, duration=spans.duration, **usual | needs)(kernel)


def over_time(name: str, present: Aggregate, inputs: int = 1) -> Stage:
    """The stage that slides a statistic over a `Period`."""
    return timed_stage(
        name,
        sliding_times.sliding_times(present),
        across=inline(two_stacks.over_block(present, BY_TIME)),
        online=inline(two_stacks.online(present, BY_TIME)),
        inputs=inputs,
        scratch=len(present.empty),
    )


def sliding(
    name: str, complete: Aggregate, present: Aggregate, inputs: int = 1, **hints: object
) -> dict[type, Stage]:
    """Both stages, by the class of their settings."""
    by_rows = over_rows(name, complete, present, inputs=inputs, **hints)
    return {Window: by_rows, Period: over_time(name, present, inputs)}
