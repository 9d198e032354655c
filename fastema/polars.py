"""Importing this module adds the `.fastema` namespace to polars' Series and expressions.

Examples
--------
>>> import polars as pl
>>> import fastema.polars
>>> df = pl.DataFrame({"ticker": ["a", "b", "a", "b"], "price": [8, 1, 2, 4]})
>>> df.select(pl.col("price").fastema.ema(alpha=0.5, by="ticker"))["price"].to_list()
[8.0, 1.0, 4.0, 3.0]
"""

from fastema._interfaces.accessor import Accessor, require

_polars = require("polars")


@_polars.api.register_series_namespace("fastema")
@_polars.api.register_expr_namespace("fastema")
class PolarsAccessor(Accessor):
    """Moving averages of a Series or an expression, null where they are undefined.

    In an expression, `by`, `times` and `volume` are column names or expressions. `by="key"` gives
    what `.over("key")` does for rows that have a key, without a Python call for each group.
    """
