"""The one loop that walks a kernel over an array of shape (outer, rows, inner).

A kernel is `run(settings, memory, x, side, out, start, stop, scratch)`. It writes rows `start` to
`stop` of the track `out`, and carries what it must remember between calls in the track `memory`.
`side` is a second input, such as times or volumes.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from fastema._kernels.jit import TICKET, build, claim
from fastema._kernels.lanes import LANES, keep_loops
from fastema._kernels.plan import Plan
from fastema._kernels.tracks import ACROSS, OPEN, SINGLE
from fastema._kernels.walks import agrees, stacked


def _array(dtype: Any, ndim: int, layout: str = "A", readonly: bool = True) -> Any:
    return types.Array(numba.from_dtype(dtype), ndim, layout, readonly=readonly)


@functools.cache
def driver(
    run: Callable[..., None],
    settings: Any,
    walk: Callable[..., None],
    *arrays: tuple[np.dtype[Any], int],
) -> Callable[..., None]:
    """Compile the loop for a kernel, its settings' type, a walk, and each track's dtype and kind.

    `bounds` holds the rows at which groups start, and the end. `entering[:, series]` is the state
    before the first piece. Unless `seams` is empty, `seams[piece, 0 or 1, :, series]` receives the
    state at each piece's start and end. With an empty `ticket` there is one task.
    """
    (_, x_kind), (_, side_kind), (_, out_kind) = arrays
    open_x, open_side, open_out = OPEN[x_kind], OPEN[side_kind], OPEN[out_kind]
    stacks = walk is stacked
    open_memory, lanes = (OPEN[ACROSS], LANES) if stacks or x_kind == ACROSS else (OPEN[SINGLE], 1)

    def drive(
        ticket: Any,
        plan: Plan,
        p: Any,
        x: Any,
        side: Any,
        out: Any,
        bounds: Any,
        entering: Any,
        seams: Any,
    ) -> None:
        keep_loops()
        outers, inners, fields = x.shape[0], x.shape[2], entering.shape[0]
        batches = (plan.series - 1) // plan.batch + 1
        scratch = np.empty((plan.slots, plan.room))
        tiles = np.empty((4, plan.ring + 1, LANES))
        state = np.empty((1, fields, plan.batch))
        task = claim(ticket) if len(ticket) else 0
        while task >= 0:
            piece, low = task // batches, task % batches * plan.batch
            size = min(plan.batch, plan.series - low)
            start = plan.start + piece * plan.piece
            stop = min(start + plan.piece, plan.stop)
            for field in range(fields):
                for k in range(size):
                    state[0, field, k] = entering[field, low + k]
            band = max(start - plan.warm_up, plan.start)
            for phase in range(2):
                limit = stop if phase else start
                while band < limit:
                    band_end = min(band + plan.band, limit)
                    k, inner = 0, low % inners
                    group, outer = low // inners // outers, low // inners % outers
                    while k < size:
                        width = min(lanes, inners - inner, size - k)
                        width = 1 if stacks and width < LANES else width
                        origin, rows = bounds[group], bounds[group + 1] - bounds[group]
                        walk(
                            run,
                            plan,
                            p,
                            open_memory(state, 0, 0, k, width, 0, fields),
                            open_x(x, outer, origin, inner, width, 0, rows),
                            open_side(side, outer, origin, inner, width, 0, rows),
                            open_out(out, outer, origin, inner, width, start, min(stop, rows)),
                            band,
                            min(band_end, rows),
                            scratch,
                            tiles,
                        )
                        k, inner = k + width, inner + width
                        if inner == inners:
                            inner, outer = 0, outer + 1
                            if outer == outers:
                                outer, group = 0, group + 1
                    band = band_end
                if len(seams):
                    for field in range(fields):
                        for k in range(size):
                            seams[piece, phase, field, low + k] = state[0, field, k]
            task = claim(ticket) if len(ticket) else -1

    return build(
        drive,
        TICKET,
        types.NamedUniTuple(types.int64, len(Plan._fields), Plan),
        settings,
        *(_array(dtype, 3, readonly=k < 2) for k, (dtype, _) in enumerate(arrays)),
        _array(np.dtype(np.int64), 1, "C"),
        _array(np.dtype(np.float64), 2),
        _array(np.dtype(np.float64), 4, "C", readonly=False),
        variant=(run.__name__, walk.__name__, x_kind, side_kind, out_kind),
    )


def _first_bad_seam(seams: Any, piece: int) -> int:
    for k in range(piece, len(seams)):
        for field in range(seams.shape[2]):
            for series in range(seams.shape[3]):
                if not agrees(seams[k, 0, field, series], seams[k - 1, 1, field, series]):
                    return k
    return 0


@functools.cache
def seam_checker() -> Callable[[Any, int], int]:
    """Compile `check(seams, piece)`: the first piece from there whose guess was wrong, or 0."""
    return build(_first_bad_seam, _array(np.dtype(np.float64), 4, "C"), types.int64, nogil=False)
