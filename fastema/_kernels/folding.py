"""Walks a kernel down one track, either as it lies or *folded* into eight stretches side by side.

Lanes that run along a series spend most of their time passing values between themselves. Folding
turns tiles of a long series so that lanes run across its stretches, where they need not.
"""

from typing import Any

from fastema._kernels.jit import inline
from fastema._kernels.lanes import LANES
from fastema._kernels.plan import Plan
from fastema._kernels.tracks import (
    Rows,
    filled,
    load_inside,
    peek,
    poke,
    ring,
    store_inside,
    transpose,
)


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
    while start < stop:
        run(p, memory, x, side, out, start, min(start + plan.block, stop), scratch)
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
    """Later stretches guess their state from a warm-up, and are redone if it was wrong."""
    # Keep the stretches clear of the edges, and their distance no multiple of a cache's size.
    low = max(start, out.first, plan.back + plan.warm_up)
    stretch = ((min(stop, x.end - plan.ahead - LANES) - low) // LANES**2 - 1 | 1) * LANES
    if stretch < plan.back + plan.ahead + plan.warm_up + LANES:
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
            loaded, stored = row - plan.back, low
            while row < end:
                if row == low:
                    for field in range(memory.end):
                        poke(states, field, peek(memory, field))
                        store_inside(guesses, field, load_inside(states, field))
                limit = min(row + plan.tile, low if row < low else end)
                while loaded < limit + plan.ahead:
                    transpose(x, loaded, stretch, values, loaded, 1)
                    loaded += LANES
                run(p, states, values, values, results, row, limit, scratch)
                while stored + LANES <= limit:
                    transpose(results, stored, 1, out, stored, stretch)
                    stored += LANES
                row = limit
        right = 0 <= part < LANES and stretch > 0
        for field in range(memory.end if right else 0):
            right &= agrees(peek(guesses, field, part), peek(memory, field))
        if right:
            for field in range(memory.end):
                poke(memory, field, peek(states, field, part))
        else:
            whole(run, plan, p, memory, x, side, out, begin, end, scratch, tiles)
