"""Keeps Dask's optimiser from changing the rows that an operator sees.

The optimiser takes each expression for one that works row by row. So it moves a filter past a sort
or another filter even if the mask holds a moving average, and it merges the files of one branch of
a query but not those of another. Those rewrites start above our node, which has no way to object.

Importing this module therefore wraps the two methods that rewrite a query. One that holds an
`InOrder` node runs as it was written, except that unused columns are still not read. All other
queries are left to Dask.
"""

import weakref
from collections import defaultdict

from dask.dataframe.dask_expr._cumulative import CumulativeAggregations
from dask.dataframe.dask_expr._expr import Blockwise, Expr, Head, Partitions, Projection, Tail
from dask.dataframe.dask_expr.io import IO

Dependents = defaultdict[str, list[weakref.ref[Expr]]]

_Base = next(kind for kind in Expr.__mro__ if "simplify_once" in vars(kind))
_dasks_simplify, _dasks_rewrite = _Base.simplify, _Base.rewrite


class InOrder(CumulativeAggregations):
    """An expression whose results depend on which rows come before and after.

    Dask knows that a cumulative aggregation keeps the rows of each partition, so it assigns the
    result to a frame without a shuffle, whatever the index.
    """

    def _lower(self) -> None:
        """It makes its own tasks."""


def _needs_order(expr: Expr) -> bool:
    known = vars(expr)  # expressions never change, and Dask asks about each many times
    if "_needs_order" not in known:
        below = map(_needs_order, expr.dependencies())
        known["_needs_order"] = isinstance(expr, InOrder) or any(below)
    return known["_needs_order"]


def _safely_simplified(expr: Expr, dependents: Dependents, done: dict[str, Expr]) -> Expr:
    """One pass of those of Dask's rules that move no row."""
    name = expr._name
    if name in done:
        return done[name]
    # Pushing a choice of rows or columns below a shuffle would repeat it, maybe in another order.
    simpler = None if isinstance(expr, Head | Tail | Partitions) else expr._simplify_down()
    if simpler is None and isinstance(expr, Projection) and isinstance(expr.frame, Blockwise | IO):
        simpler = expr.frame._simplify_up(expr, dependents)
    if simpler is not None and not isinstance(simpler, _Base):
        return simpler  # a constant
    if simpler is not None and simpler._name != name:
        done[name] = simpler
        return simpler
    operands = [
        _safely_simplified(operand, dependents, done) if isinstance(operand, _Base) else operand
        for operand in expr.operands
    ]
    changed = any(new is not old for new, old in zip(operands, expr.operands, strict=True))
    done[name] = type(expr)(*operands) if changed else expr
    return done[name]


def _simplify(expr: Expr) -> Expr:
    if not _needs_order(expr):
        return _dasks_simplify(expr)
    seen = set()
    while expr._name not in seen:
        seen.add(expr._name)
        dependents: Dependents = defaultdict(list)
        for node in expr.walk():
            for operand in node.dependencies():
                dependents[operand._name].append(weakref.ref(node))
        expr = _safely_simplified(expr, dependents, {})
    return expr


def _rewrite(expr: Expr, *args: object, **kwargs: object) -> Expr:
    return expr if _needs_order(expr) else _dasks_rewrite(expr, *args, **kwargs)


_Base.simplify, _Base.rewrite = _simplify, _rewrite
