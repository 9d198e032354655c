"""An operator from outside the package, with all that the built-in ones lack between them.

It has two inputs and two outputs, a state together with history, and one output that a later stage
reads. The conformance test shows that it works everywhere with no other change.
"""

from typing import NamedTuple

import numpy as np
import oracle

from fastema._describe.definitions import operator
from fastema._describe.parameters import Rows
from fastema._describe.stages import Signal, earlier, pointwise
from fastema._interfaces.call import apply
from fastema._interfaces.registry import public
from fastema._operators.chart import wilder
from fastema._operators.sliding import complete
from fastema._operators.windows import mean_over_rows
from fastema._simd.vectors import Vector


class Pair(NamedTuple):
    level: Signal
    slow: Signal


@pointwise
def _sum(a: Vector, b: Vector) -> Vector:
    return a + b


@operator()
def _newcomer(x: Signal, y: Signal, window: Rows) -> Pair:
    level = _sum(mean_over_rows(complete(window), x), earlier(y, 2))
    return Pair(level, wilder(level, window))


@public(_newcomer)
def newcomer(x, y, window, *, lag=0, by=None, axis=0):
    return apply(_newcomer.request(False, lag, window), x, axis, by, further={"y": y})


def expected(x, y, window):
    means, _ = oracle.sma(x, window)
    level = means + np.r_[np.nan, np.nan, y][: len(x)]
    bound = np.full(len(x), 1e-11 * np.nanmax(np.abs([0, *x, *y])))
    return (level, bound), (oracle.rma(level, window)[0], bound)
