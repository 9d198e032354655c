"""One series as one task. Such a *line* needs no plan, so one program serves every length."""

import functools
from collections.abc import Callable

import numpy as np

from fastema._data.arrays import FLOAT64, Array
from fastema._describe.operators import Operator
from fastema._describe.stages import Signal, Stage
from fastema._engine.blocks import Context
from fastema._engine.driver import driver
from fastema._engine.plan import Cuts, Storage
from fastema._engine.program import assemble


class Line:
    """For inputs and outputs of these dtypes and strides. Shorter outputs get the last results."""

    def __init__(self, operator: Operator, *vectors: tuple[np.dtype, int]) -> None:
        storages = [Storage(dtype, (0, stride, 0)) for dtype, stride in vectors]
        self._program = assemble(operator, storages, Cuts(), (1, 1, 1), sum(operator.reach))
        self.context, self._drive = Context(self._program.code, operator.initial), driver().call

    def run(self, arrays: tuple[Array, ...]) -> None:
        self._drive(None, self.context + arrays, len(arrays[0]), len(arrays[-1]))


line = functools.lru_cache(512)(Line)


def alone(stage: Stage, settings: object, skipped: int) -> Callable[[Array], Array]:
    """A function that runs one stage over a float64 series, for all but its first rows."""
    operator, dense = Operator(1, (stage(settings, Signal(None, 0, 0)),)), (FLOAT64, 8)

    def apply(x: Array) -> Array:
        out = np.empty(len(x) - skipped)
        line(operator, dense, dense).run((x, out))
        return out

    return apply
