"""The one way to compute an operator: on a batch of rows, after a carry."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastema._data.arrays import Array
from fastema._data.order import Order
from fastema._data.rows import Rows, ranges
from fastema._describe.operators import Operator
from fastema._engine import skipping
from fastema._engine.carry import Carry, tail
from fastema._engine.run import run

_WORTH_SPLITTING = 4  # times its history, from which a batch is not copied to join the two
_MOST_PADDED = 3  # times the rows, beyond which keys are too short to be padded


class Batch(NamedTuple):
    """Rows, arranged by key and time, with the way back."""

    rows: Rows
    order: Order

    @classmethod
    def of(cls, inputs: tuple[Array, ...], order: Order, spare: Array | None = None) -> "Batch":
        """`inputs` are (outer, rows, inner). The first is arranged in `spare`, if that suits it."""
        arranged = order.arrange(inputs[0], spare), *map(order.arrange, inputs[1:])
        return cls(Rows(arranged, order.edges(inputs[0].shape[1]), order.times), order)


def execute(
    operator: Operator,
    batch: Batch,
    outputs: tuple[Array, ...],
    carry: Carry | None = None,
    later: Rows | None = None,
) -> Carry | None:
    """Write the results for a batch that is not empty to `outputs`, in the rows' own order.

    The outputs are shaped like the inputs, and do not overlap them. Given the `carry` for the
    batch's keys, this returns the next; unless it is also given the `later` rows of those keys,
    for an operator that looks ahead.
    """
    arranged = tuple(map(batch.order.blank, outputs))
    if carry is None:
        compute(operator, batch.rows, arranged, batch.rows.bounds)
    elif later is None:
        carry = _continue(operator, batch.rows, arranged, carry)
    else:
        _look_ahead(operator, batch.rows, arranged, carry, later)
        carry = None
    for results, out in zip(arranged, outputs, strict=True):
        batch.order.restore(results, out)
    return carry


def advance(operator: Operator, rows: Rows, carry: Carry) -> Array:
    """The state after some rows, whose results are not wanted."""
    results = np.empty_like(rows.inputs[0], np.float64)
    return _continue(operator, rows, (results,) * len(operator.outputs), carry).state


def _is_long(operator: Operator, rows: Rows) -> bool:
    """Whether it pays to do the ends of a batch apart, rather than copy it all to join others."""
    plain = rows.keys == 1 and not (rows.bounds[0] or operator.durations or operator.skips_gaps)
    ends = operator.history.total + operator.lookahead.total
    overlaps = operator.stateful and operator.lookahead.total  # the parts would share rows
    return plain and not overlaps and _WORTH_SPLITTING * ends < rows.bounds[1]


def _look_ahead(
    operator: Operator, rows: Rows, outputs: tuple[Array, ...], carry: Carry, later: Rows
) -> None:
    if _is_long(operator, rows):
        _continue(operator, rows, outputs, carry)
        history, ahead = operator.history.total, operator.lookahead.total
        cut = rows.bounds[1] - ahead
        carry, rows = Carry(carry.state, rows.span(cut - history, cut)), rows.span(cut, cut + ahead)
        outputs = tuple(out[:, cut:] for out in outputs)
    longer = rows.followed_by(later.shaped_like(rows))
    results = tuple(np.empty(longer.inputs[0].shape) for _ in outputs)
    _continue(operator, longer, results, carry)
    own = ranges(longer.bounds[:-1], rows.lengths)
    for out, result in zip(outputs, results, strict=True):
        out[:, rows.bounds[0] :] = result[:, own]


def _continue(operator: Operator, rows: Rows, outputs: tuple[Array, ...], carry: Carry) -> Carry:
    history = operator.history
    if history.total and _is_long(operator, rows):
        # Only the first rows need the carry's. The others find their history where they are.
        first = history.total + operator.lookahead.total
        begun = _continue(
            operator, rows.span(0, first), tuple(o[:, :first] for o in outputs), carry
        )
        others = tuple(out[:, history.total :] for out in outputs)
        after = compute(operator, rows, others, np.array([0, others[0].shape[1]]), begun.state)
    else:
        bounds, rows = rows.bounds, carry.recent.followed_by(rows)
        after = compute(operator, rows, outputs, bounds, carry.state)
    assert after is not None
    return Carry(after, tail(rows, history, operator.skips_gaps))


def compute(
    operator: Operator,
    rows: Rows,
    outputs: tuple[Array, ...],
    out_bounds: Array,
    state: Array | None = None,
) -> Array | None:
    """Like `run`, by whichever method suits the operator, and with NaN where a lag leaves none."""
    if out_bounds[0] == out_bounds[-1]:  # no row has a key
        return state
    x, whole = rows.inputs[0], rows.keys == 1 and not (rows.bounds[0] or out_bounds[0])
    results = None  # by another method, each at its own row
    if operator.skips_gaps and (state is not None or skipping.has_gap(x)):
        results, after = skipping.results_of(operator, rows, out_bounds, state)
        state = None if state is None else after
    elif whole and (method := operator.other_method(x.shape[1])):
        in_place = outputs[0].shape == x.shape and not operator.lag
        results = outputs[0] if in_place else np.empty(x.shape)
        method(x, results)
    elif operator.other_method(x.shape[1]):
        results = _by_other_method(operator, rows)

    if results is None:
        state = run(operator, rows, outputs, out_bounds, state)
    elif results is not outputs[0]:
        run(operator.lag_alone, rows._replace(inputs=(results,)), outputs, out_bounds)
    if operator.lag:
        _blank_lagged(operator.lag, rows, outputs, out_bounds)
    return state


def _by_other_method(operator: Operator, rows: Rows) -> Array | None:
    """The results for several keys, as one series in which missing rows keep them apart."""
    (x,), apart = rows.inputs, max(operator.reach)
    padded_rows = x.shape[1] + apart * rows.keys
    if padded_rows > _MOST_PADDED * x.shape[1] or not (
        method := operator.other_method(padded_rows)
    ):
        return None
    padded, results = np.full((2, x.shape[0], padded_rows, x.shape[2]), math.nan)
    keys = [*enumerate(itertools.pairwise(rows.bounds.tolist()))]
    for k, (start, stop) in keys:
        padded[:, start + k * apart : stop + k * apart] = x[:, start:stop]
    method(padded, results)
    for k, (start, stop) in keys:
        results[:, start:stop] = results[:, start + k * apart : stop + k * apart]
    return results[:, : x.shape[1]]


def _blank_lagged(lag: int, rows: Rows, outputs: tuple[Array, ...], out_bounds: Array) -> None:
    lengths = np.diff(out_bounds)
    if lag > 0:  # each key's first rows, unless its recent rows have results for them
        counts = (lag - (rows.lengths - lengths)).clip(0, lengths)
        places = ranges(out_bounds[:-1], counts)
    else:  # each key's last rows
        counts = np.minimum(-lag, lengths)
        places = ranges(out_bounds[1:] - counts, counts)
    for out in outputs:
        out[:, places] = math.nan
