"""Short names for what the public functions take, so that their signatures can be read."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, Protocol, TypeAlias

import numpy as np


class Offset(Protocol):
    """One of pandas' date offsets."""

    @property
    def freqstr(self) -> str: ...


Data: TypeAlias = object  # an array-like, or a pandas, polars, xarray or Dask object
Column: TypeAlias = object  # an array-like with an entry for each row, or the name of one
Number: TypeAlias = float | np.integer | np.floating
Numbers: TypeAlias = Number | Sequence[Number]
Duration: TypeAlias = timedelta | np.timedelta64 | str | Offset
Lengths: TypeAlias = Number | Duration | Sequence[Number | Duration]
Closed: TypeAlias = Literal["right", "left", "both", "neither"]
Axis: TypeAlias = int | str
