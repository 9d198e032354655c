"""Operators that take their data a part at a time, and can be saved and resumed.

Each average and indicator has a `Stream` here, under its name in capitals, and the methods of
`rolling`, `expanding` and `ewm` each return one. However the data is cut, the results are the
function's on the whole, within the accuracy bounds.

Examples
--------
>>> stream = fe.stream.EMA(alpha=0.5, adjust=False)
>>> stream.update([3, 12, 6])
array([3.  , 7.5 , 6.75])
>>> fe.stream.load(stream.save()).update(13)
9.875

>>> fe.stream.rolling(2).max().update([5, 3, 4])
array([nan,  5.,  4.])

>>> traded = fe.stream.VWMA(2)
>>> traded.update([10, 1, 20], volume=[3, 1, 1], by=["a", "b", "a"])
array([ nan,  nan, 12.5])
>>> traded.update(3, volume=1, by="b")
2.0
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from fastema._interfaces.registry import FAMILIES, OPERATORS
from fastema._interfaces.stream.base import Stream
from fastema._interfaces.stream.classes import Streams, family_class, load, stream_class

__all__ = ["Stream", "load", *FAMILIES, *(name.upper() for name in OPERATORS if "_" not in name)]

if TYPE_CHECKING:
    rolling: Callable[..., Streams]
    expanding: Callable[..., Streams]
    ewm: Callable[..., Streams]


def __getattr__(name: str) -> Callable[..., Stream]:
    if name in FAMILIES:
        return family_class(name)  # type: ignore[return-value]
    if not (name.isupper() and name.lower() in OPERATORS):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return stream_class(name.lower())


def __dir__() -> list[str]:
    return __all__
