"""Importing this module adds the `.fastema` accessor to Dask's Series and DataFrame.

Examples
--------
>>> import dask.dataframe as dd
>>> import fastema.dask
>>> ddf = dd.from_dict({"ticker": ["a", "b", "a", "b"], "price": [8, 1, 2, 4]}, npartitions=2)
>>> ddf.fastema.ema(alpha=0.5, by="ticker").compute()
   price
0    8.0
1    1.0
2    4.0
3    3.0
"""

from fastema._interfaces.accessor import Accessor, require

require("dask")

from dask.dataframe import extensions  # noqa: E402


@extensions.register_series_accessor("fastema")
@extensions.register_dataframe_accessor("fastema")
class DaskAccessor(Accessor):
    """Lazy moving averages of a Series or a DataFrame, with its partitions and index."""
