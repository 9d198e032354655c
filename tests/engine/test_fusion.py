"""A fused loop must hand over to the stages' own kernels wherever it would be wrong."""

from dataclasses import replace

import numpy as np
import pytest
from samples import inf, layouts, nan, prices

import fastema as fe
from fastema._data.rows import Rows
from fastema._engine.execute import compute
from fastema._interfaces.registry import OPERATORS

FUSED = [name for name, (_, definition) in OPERATORS.items() if definition.fused]


def separately(name, inputs):
    """Each output, from one pass for each stage."""
    definition, bounds = OPERATORS[name].definition, np.array([0, len(inputs[0])])
    (operator,) = definition.request(False, 0, *definition.fused).samples
    outputs = np.empty((len(operator.outputs), 1, len(inputs[0]), 1))
    rows = Rows(tuple(x[None, :, None] for x in inputs), bounds, None)
    compute(replace(operator, fused=False), rows, tuple(outputs), bounds)
    return outputs[:, 0, :, 0]


def call(name, x):
    function, definition = OPERATORS[name]
    further = dict(zip(definition.inputs[1:], (x + 1, x - 1), strict=False))
    arguments = dict(zip(definition.parameters, definition.fused, strict=True))
    result = function(x, **further, **arguments)
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("rows", [3001, 150_003])
@pytest.mark.parametrize("plant", [nan, inf, 1e5, 0.0, 100.0])
def test_it_agrees_with_separate_loops(name, rows, plant):
    x = prices(rows)
    for start, length in (rows // 2, 1), (rows // 2 + 70, 3), (rows - 1100, 900), (rows - 1, 1):
        x[start : start + length] = plant
    expected = separately(name, [x, x + 1, x - 1][: len(OPERATORS[name].definition.inputs)])
    for held, index in layouts(x):
        for got, values in zip(call(name, held), expected, strict=True):
            np.testing.assert_allclose(got[index], values, 1e-8, 1e-8)


@pytest.mark.parametrize("function", [fe.dema, fe.tema, fe.t3, fe.zlema])
def test_flat_stays_flat(function):
    for held, index in layouts(np.full(150_000, 0.1)):
        assert (function(held, 7)[index][100:] == 0.1).all()
