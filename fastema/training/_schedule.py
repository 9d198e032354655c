"""Decides at which calls the shadows move, and how far."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias, TypeGuard

import numpy as np

from fastema import _checks
from fastema.training._memory import Array

Decay: TypeAlias = float | Callable[[int], float]
Counter: TypeAlias = "int | str | Callable[[], int] | Array | None"

_LIVE = '"auto", a function, or a 0-d array or tensor'


class Progress(NamedTuple):
    """All that a schedule remembers."""

    calls: int = 0
    waiting: int = 0  # updates since the shadows last moved
    product: float = 1.0  # of those updates' decays
    weight: float = 1.0  # of all that the shadows have taken in: 1 - ∏d with debias, else 1

    @classmethod
    def load(cls, state: Mapping[str, object]) -> "Progress":
        """Return the progress in a saved state."""
        counts = (_checks.whole(f"state[{key!r}]", state[key], 0) for key in ("calls", "waiting"))
        shares = (
            _checks.real(f"state[{key!r}]", state[key], lambda v: 0 <= v <= 1, "a number in [0, 1]")
            for key in ("product", "weight")
        )
        return cls._make([*counts, *shares])


class Schedule:
    """The checked settings of an `ExponentialMovingAverage` that bear on its decay.

    Pickles of version 0.1.0 name this class, its attributes and `Progress`.
    """

    def __init__(self, decay: Decay, num_updates: Counter, debias: bool, every: int) -> None:
        self.decay = decay if callable(decay) else _decay("decay", decay)
        self._debias = _checks.flag("debias", debias)
        self._every = _checks.whole("every", every)
        self._counter = num_updates
        if isinstance(num_updates, str):
            if num_updates != "auto":
                raise ValueError(f"num_updates must be {_LIVE}, got {num_updates!r}")
        elif not (num_updates is None or callable(num_updates) or _is_cell(num_updates)):
            raise TypeError(
                f"num_updates must be {_LIVE}, got {num_updates!r}; a plain number would never "
                "advance, so pass that to apply(variables, num_updates=n)"
            )

    @property
    def arguments(self) -> tuple[Decay, Counter, bool, int]:
        return self.decay, self._counter, self._debias, self._every

    def advance(self, progress: Progress, num_updates: Counter) -> tuple[Progress, float, float]:
        """Return the progress after one more call, and the shares of shadow and variable.

        A debiased shadow is kept already divided by its weight, so that it is the average itself.
        """
        calls, waiting, product, weight = progress
        n = _read(self._counter if num_updates is None else num_updates, calls)
        if calls == 0:
            if not self._debias:
                return Progress(1), 1.0, 0.0
            weight = 0.0
        d = _decay(f"decay({calls})", self.decay(calls)) if callable(self.decay) else self.decay
        product *= d if n is None else min(d, (1 + n) / (10 + n))
        if waiting + 1 < self._every:
            return Progress(calls + 1, waiting + 1, product, weight), 1.0, 0.0
        old, new = product * weight, 1 - product
        return Progress(calls + 1, weight=old + new), old / (old + new), new / (old + new)


def _decay(name: str, value: object) -> float:
    return _checks.real(name, value, lambda v: 0 <= v < 1, "a number in [0, 1)")


def _is_cell(value: object) -> TypeGuard[Array]:
    """Tell whether `value` is a 0-d array or tensor. A NumPy scalar is not: it cannot change."""
    return getattr(value, "shape", None) == () and not isinstance(value, np.generic)


def _read(counter: Counter, calls: int) -> int | None:
    if counter is None:
        return None
    if isinstance(counter, str) and counter == "auto":
        return calls
    value = counter() if callable(counter) else counter
    return _checks.whole("num_updates", value.item() if _is_cell(value) else value, 0)
