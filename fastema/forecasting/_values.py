"""What type checkers see of a forecast's results."""

# mypy: disable-error-code="assignment, override"

from collections.abc import Callable, Iterator
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Unary: TypeAlias = Callable[["Values"], "Values"]
_Binary: TypeAlias = Callable[["Values", object], "Values"]


class Values(int):
    """A number, an array or a labelled container. This class is only for annotations.

    Which of them a result is depends on the input's dimensions, which its type does not tell, and a
    union would allow only what all of them do. So this allows what any does, and derives from `int`
    to pass for any kind of number.
    """

    __add__: ClassVar[_Binary]
    __radd__: ClassVar[_Binary]
    __sub__: ClassVar[_Binary]
    __rsub__: ClassVar[_Binary]
    __mul__: ClassVar[_Binary]
    __rmul__: ClassVar[_Binary]
    __truediv__: ClassVar[_Binary]
    __rtruediv__: ClassVar[_Binary]
    __floordiv__: ClassVar[_Binary]
    __mod__: ClassVar[_Binary]
    __pow__: ClassVar[_Binary]
    __and__: ClassVar[_Binary]
    __or__: ClassVar[_Binary]
    __lt__: ClassVar[_Binary]
    __le__: ClassVar[_Binary]
    __gt__: ClassVar[_Binary]
    __ge__: ClassVar[_Binary]
    __getitem__: ClassVar[_Binary]
    __neg__: ClassVar[_Unary]
    __abs__: ClassVar[_Unary]
    __invert__: ClassVar[_Unary]
    __call__: ClassVar[Callable[..., "Values"]]  # for methods, such as `.sum()`
    __setitem__: ClassVar[Callable[["Values", object, object], None]]
    __iter__: ClassVar[Callable[["Values"], Iterator["Values"]]]
    __len__: ClassVar[Callable[["Values"], int]]
    __array__: ClassVar[Callable[["Values"], NDArray[np.floating]]]

    def __getattr__(self, name: str) -> "Values":
        raise AttributeError(name)
