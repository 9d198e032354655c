"""Importing this module adds the `.fastema` accessor to pandas' Series and DataFrame.

Examples
--------
>>> import pandas as pd
>>> import fastema.pandas
>>> df = pd.DataFrame({"ticker": ["a", "b", "a", "b"], "price": [8, 1, 2, 4]})
>>> df.fastema.ema(alpha=0.5, by="ticker")
   price
0    8.0
1    1.0
2    4.0
3    3.0
"""

from fastema._interfaces.accessor import Accessor, method, require
from fastema.forecasting import forecast

_pandas = require("pandas")


@_pandas.api.extensions.register_series_accessor("fastema")
@_pandas.api.extensions.register_dataframe_accessor("fastema")
class PandasAccessor(Accessor):
    """Moving averages of a Series or a DataFrame, with its index and row order."""

    forecast = method(forecast)
