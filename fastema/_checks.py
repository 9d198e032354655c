"""Checks of single arguments, with errors that name the argument, its value and the remedy."""

import math
import numbers
from collections.abc import Callable

import numpy as np


def real(name: str, value: object, valid: Callable[[float], bool], expected: str) -> float:
    """Return `value` as a finite float for which `valid` holds."""
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {expected}, got {value!r} ({type(value).__name__})")
    finite = abs(value) < 2**1023 if isinstance(value, int) else math.isfinite(value)
    if not (finite and valid(float(value))):
        raise ValueError(f"{name} must be {expected}, got {value!r}")
    return float(value)


def whole_from(least: float) -> str:
    return "a whole number" + f" of at least {least}" * math.isfinite(least)


def whole(name: str, value: object, least: float = 1) -> int:
    """Return `value` as an int of at least `least`. 20.0 will do; 20.5 and True will not."""
    return int(real(name, value, lambda v: v >= least and v.is_integer(), whole_from(least)))


def flag(name: str, value: object) -> bool:
    """Return `value` if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)
