"""The ways to walk a kernel down tracks.

Lanes that run along a series spend much of their time passing values between themselves, most of
all at gaps and edges. Two of the walks therefore turn tiles of the data, so that lanes run across
eight stretches of a long series, or across eight short series.
"""

from typing import Any

from fastema._kernels.jit import inline
from fastema._kernels.lanes import LANES, keep_loops
from fastema._kernels.plan import Plan
from fastema._kernels.tracks import (
    ACROSS,
    OPEN,
    Rows,
    filled,
    load_inside,
    peek,
    poke,
    ring,
    store_inside,
    transpose,
    until,
)

_across = OPEN[ACROSS]


@inline
def agrees(guess: float, true: float) -> bool:
    """Whether a guessed field of a state is as good as the true one."""
    close = abs(guess - true) < 1e-13 * abs(true) + 1e-305
    return close or guess == true or (guess != guess and true != true)


@inline
def whole(
    run: Any,
    plan: Plan,
    p: Any,
    memory: Rows,
    x: Rows,
    side: Rows,
    out: Rows,
    start: int,
    stop: int,
    scratch: Any,
    tiles: Any,
) -> None:
    """Walk the tracks as they lie."""
    keep_loops()
    while start < stop:
        # A kernel stores whole vectors, and the rows after `stop` may have their results already.
        run(p, memory, x, side, until(out, stop), start, min(start + plan.block, stop), scratch)
        start += plan.block


@inline
def folded(
    run: Any,
    plan: Plan,
    p: Any,
    memory: Rows,
    x: Rows,
    side: Rows,
    out: Rows,
    start: int,
    stop: int,
    scratch: Any,
    tiles: Any,
) -> None:
    """Walk eight stretches at once, for a kernel that reads no rows but its own.

    Each stretch guesses its state from a warm-up, and is redone if the guess was wrong.
    """
    keep_loops()
    # An odd number of vectors between stretches keeps them out of each other's cache sets.
    low = max(start, out.first, plan.warm_up)
    stretch = ((stop - low) // LANES**2 - 1 | 1) * LANES
    if stretch < plan.warm_up + LANES:
        low, stretch = stop, 0
    values, results = ring(tiles, 0, plan.ring, x.end), ring(tiles, 1, plan.ring, x.end)
    states, guesses = ring(tiles, 2, plan.ring, 0), ring(tiles, 3, plan.ring, 0)

    # The parts are the rows before the stretches, each stretch, and the rows after them.
    for part in range(-1, LANES + 1):
        begin = start if part < 0 else low + part * stretch
        end = stop if part == LANES else low + (part + 1) * stretch
        if part == 0 and stretch:
            for field in range(memory.end):
                store_inside(states, field, filled(states, peek(memory, field)))
            row = low - plan.warm_up
            while row < end:
                if row == low:
                    for field in range(memory.end):
                        poke(states, field, peek(memory, field))
                        store_inside(guesses, field, load_inside(states, field))
                limit = min(row + plan.ring, low if row < low else end)
                for k in range(row, limit, LANES):
                    transpose(x, k, stretch, values, k, 1)
                run(p, states, values, values, results, row, limit, scratch)
                for k in range(max(row, low), limit, LANES):
                    transpose(results, k, 1, out, k, stretch)
                row = limit
        right = 0 <= part < LANES and stretch > 0
        for field in range(memory.end if right else 0):
            right &= agrees(peek(guesses, field, part), peek(memory, field))
        if right:
            for field in range(memory.end):
                poke(memory, field, peek(states, field, part))
        else:
            whole(run, plan, p, memory, x, side, out, begin, end, scratch, tiles)


@inline
def stacked(
    run: Any,
    plan: Plan,
    p: Any,
    memory: Rows,
    x: Rows,
    side: Rows,
    out: Rows,
    start: int,
    stop: int,
    scratch: Any,
    tiles: Any,
) -> None:
    """Walk eight whole series that follow each other in memory, or one, of 8 rows or more."""
    keep_loops()
    apart = stop if memory.width == LANES else 0
    values = _across(tiles, 0, 0, 0, memory.width, 0, stop)
    results = _across(tiles, 1, 0, 0, memory.width, 0, stop)
    for row in range(0, stop, LANES):
        row = min(row, stop - LANES)
        transpose(x, row, apart, values, row, 1)
    run(p, memory, values, values, results, 0, stop, scratch)
    for row in range(0, stop, LANES):
        row = min(row, stop - LANES)
        transpose(results, row, 1, out, row, apart)
