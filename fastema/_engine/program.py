"""Turns an operator into the list of kernel calls that the driver makes for each block of rows.

Kernels read and write dense float64. What passes between stages lies in *tiles*, small enough to
stay in the cache, and so does any input or output that is of another dtype or layout.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastema._data.arrays import FLOAT64, Array
from fastema._describe.operators import DEEP, Margin, Operator, Source
from fastema._describe.stages import Node, Signal
from fastema._engine import kernels
from fastema._engine.blocks import (
    ARRAYS,
    COVERED,
    FUSED,
    PLAIN,
    TILE,
    Entering,
    Operand,
    Plan,
    Step,
)
from fastema._engine.fusion import fuse
from fastema._engine.kernels import Variant, Which
from fastema._engine.plan import ENDLESS, Cuts, Storage, block_rows, round_up
from fastema._engine.transposition import Spread
from fastema._jit.memory import words
from fastema._simd.access import DENSE, STRIDED
from fastema._simd.vectors import ACROSS, ALONG, LANES


class Program(NamedTuple):
    code: Array  # a `Plan`, then each `Step` followed by its `Operand`s
    alive: list[object]  # what the code points to


def is_direct(storage: Storage, cuts: Cuts, dtype: np.dtype = FLOAT64) -> bool:
    """Whether kernels for this dtype can use an array where it is."""
    return (
        storage.dtype == dtype and storage.is_dense(2 if cuts.across else 1) and not cuts.transposed
    )


def variant_for(operator: Operator, storages: Sequence[Storage], cuts: Cuts) -> Variant | None:
    """The kernel of a lone stage that takes its arrays where they are, if there is one."""
    source, target = storages[0], storages[-1]
    if not operator.only or len(storages) > 2 or not is_direct(target, cuts, target.dtype):
        return None
    layout = DENSE if is_direct(source, cuts, source.dtype) else STRIDED
    variant = Variant(source.dtype, target.dtype, layout)
    # A rare kind of input is not worth a compilation until there is a lot of it.
    worthwhile = cuts.is_large or (source.dtype.kind == "f" and layout is DENSE)
    compiled = variant in kernels.variants(operator.only.stage, cuts.across)
    return variant if worthwhile and compiled else None


class _Assembler:
    def __init__(
        self, operator: Operator, storages: Sequence[Storage], cuts: Cuts, entering: Entering
    ) -> None:
        self.operator, self.storages, self.cuts, self.entering = operator, storages, cuts, entering
        # A sliding window along a series starts a vector early. Tiles start on a cache line.
        self.margins = {
            source: Margin(round_up(before, LANES), after)
            for source, (before, after) in operator.margins(LANES).items()
        }
        self.places: dict[Source, Operand] = {}
        self.code: list[Array] = []
        self.alive: list[object] = [operator]
        self.tiles = self.steps = self.fields = self.operands = 0

        self.variant = variant_for(operator, storages, cuts)
        self.fused = operator.fused and (cuts.across or operator.depth <= DEEP)

    def assemble(self) -> None:
        operator = self.operator
        for k in range(operator.inputs):
            self.places[None, k] = self._read(k)

        # A stage writes straight to an output that no other stage reads.
        read = {(x.node, x.index) for node in operator.nodes for x in node.inputs}
        copies = []
        for k, signal in enumerate(operator.outputs, operator.inputs):
            source = signal.node, signal.index
            alone = source not in read and source not in self.places and not signal.delay
            unseen = self.margins[source] == Margin()
            if alone and unseen and (self.variant or is_direct(self.storages[k], self.cuts)):
                self.places[source] = self._array(k)
                read.add(source)
            elif self.entering is not Entering.NOTHING:
                copies.append((k, source, signal.delay))
        for source in self.margins:
            self.places[source] = self.places.get(source) or self._tile(source)
        if self.fused:
            kernel, settings, inputs = fuse(operator, self.cuts.across)
            self._step(kernel, settings, Margin(), self._of(*inputs, *operator.outputs), FUSED)
        for node in operator.nodes:
            self._compute(node)
        for k, source, delay in copies:
            self._copy(k, self.places[source]._replace(delay=delay), Margin())

    def _array(self, k: int) -> Operand:
        return Operand(ARRAYS + k, k >= self.operator.inputs, *self.storages[k].strides)

    def _tile(self, source: Source) -> Operand:
        self.tiles += 1
        return Operand(TILE, False, 0, 0, 0, self.tiles - 1, *self.margins[source])

    def _read(self, k: int) -> Operand:
        if self.variant or is_direct(self.storages[k], self.cuts):
            return self._array(k)
        tile = self._tile((None, k))
        self._copy(k, tile, self.margins[None, k])
        return tile

    def _copy(self, k: int, tile: Operand, margin: Margin) -> None:
        """Copy input k into a tile, or a tile to output k."""
        storage, cuts, inward = self.storages[k], self.cuts, k < self.operator.inputs
        if cuts.across and not cuts.transposed and storage.is_dense(2):
            view = kernels.view_type(storage.dtype, ACROSS)
        else:
            view = kernels.view_type(
                storage.dtype, ALONG, DENSE if storage.is_dense(1) else STRIDED
            )
        _, row_stride, inner_stride = storage.strides
        spread = Spread(inner_stride, by_key=cuts.by_key)
        if cuts.fold > 1:
            spread = Spread(cuts.piece * row_stride, skew=cuts.piece)
        operands = [self._array(k), tile] if inward else [tile, self._array(k)]
        kernel = kernels.copier_address(view, cuts.across, inward)
        self._step(kernel, words(spread, Spread), margin, operands)

    def _of(self, *signals: Signal) -> list[Operand]:
        return [self.places[x.node, x.index]._replace(delay=x.delay) for x in signals]

    def _compute(self, node: Node) -> None:
        stage = node.stage
        results = [self.places[node, k] for k in range(stage.outputs)]
        operands, role = self._of(*node.inputs) + results, COVERED if self.fused else PLAIN
        rows = 1 if self.cuts.across else LANES
        is_special = stage.special and stage.special[0](node.settings, rows)
        which = Which.SPECIAL if is_special else Which.USUAL
        if self.entering is Entering.NOTHING and stage.reduction:
            which = Which.REDUCTION
        kernel = kernels.stage_address(stage, self.cuts.across, self.variant or Variant(), which)
        settings = words(node.settings, stage.settings or float)
        self._step(kernel, settings, self.margins[node, 0], operands, role)
        self.fields += len(stage.fields)

    def _step(
        self,
        kernel: int,
        settings: Array,
        margin: Margin,
        operands: list[Operand],
        role: int = PLAIN,
    ) -> None:
        step = Step(kernel, settings.ctypes.data, self.fields, *margin, len(operands), role)
        self.code += [np.array(record, np.int64) for record in (step, *operands)]
        self.alive.append(settings)
        self.steps, self.operands = self.steps + 1, max(self.operands, len(operands))


def assemble(
    operator: Operator,
    storages: Sequence[Storage],
    cuts: Cuts,
    shape: tuple[int, int, int],
    reach: int,
    entering: Entering = Entering.SHARED,
) -> Program:
    """The program for inputs and outputs stored so, and (keys, outer, inner) series.

    `reach` bounds the rows that a result reads besides its own.
    """
    keys, outers, inners = shape
    if cuts.stacked:
        outers, inners = inners, outers
        storages = [Storage(dtype, strides[::-1]) for dtype, strides in storages]
    assembler = _Assembler(operator, storages, cuts, entering)
    assembler.assemble()
    block = block_rows(reach, cuts.across) if assembler.tiles else ENDLESS
    plan = Plan(
        outers=outers,
        inners=inners,
        series=keys * outers * inners,
        lanes=cuts.lanes,
        fold=cuts.fold,
        by_key=cuts.by_key,
        batch=cuts.batch,
        piece=cuts.piece,
        warm_up=cuts.warm_up,
        band=max(cuts.band, block) if assembler.tiles else cuts.band,
        block=block,
        lag=operator.lag,
        fields=len(operator.fields),
        entering=entering,
        reach=reach,
        scratch=max([1, *(node.stage.scratch for node in operator.nodes)]),
        tiles=assembler.tiles,
        margin=max(map(sum, assembler.margins.values())),
        operands=assembler.operands,
        steps=assembler.steps,
    )
    return Program(np.concatenate([np.array(plan, np.int64), *assembler.code]), assembler.alive)
