"""The work of streams, against other libraries' and against what a user would write by hand."""

import itertools
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fastema as fe

from . import loops
from .peers import Call
from .workloads import WINDOW, Work, noise, reading

KEYS = 100_000
_HALFLIFE = 1000  # ticks
_EVENTS = 10_000


def _stream(average: str, history: np.ndarray, window: int = WINDOW) -> Any:
    stream = getattr(fe.stream, average.upper())(window)
    stream.update(history)
    return stream


def chunk(average: str, window: int = WINDOW) -> Work:
    x = noise(10_000)
    return Work(
        partial(_stream(average, x, window).update, x),
        {"fastema function": lambda _: partial(getattr(fe, average), x, window)},
        partial(loops.copying, x),
    )


def _feeding(stream: Any, values: list[float]) -> Call:
    update = stream.update
    return reading(lambda: [update(value) for value in values], partial(np.array, dtype=float))


def floats(average: str) -> Work:
    """A thousand, one at a time."""
    history, name = noise(1000), average.upper()
    feeding = partial(_feeding, values=history.tolist())
    rivals = {
        "TA-Lib": lambda ta: feeding(getattr(ta.stream, name)(history, WINDOW)),
        "vector-ta": lambda ta: feeding(getattr(ta, f"{name.title()}Stream")(WINDOW)),
        "ferro-ta": lambda ta: feeding(getattr(ta.streaming, f"Streaming{name}")(WINDOW)),
        "wickra": lambda ta: feeding(getattr(ta, name)(WINDOW)),
    }
    return Work(feeding(_stream(average, history)), rivals)


def long_window() -> Work:
    history = np.full(100_000, 101.5)
    long, short = (
        _feeding(_stream("sma", history, w), [101.5] * 1000) for w in (len(history), WINDOW)
    )
    return Work(long, {"fastema at window 20": lambda _: short})


class ByHand:
    """A timed EMA for each key, in a dict."""

    def __init__(self) -> None:
        self.states: dict[str, tuple[float, float, int]] = {}

    def update(self, x: float, *, times: int, by: str) -> float:
        total, weight, last = self.states.get(by, (0.0, 0.0, times))
        decay = 0.5 ** ((times - last) / _HALFLIFE)
        total, weight = total * decay + x, weight * decay + 1.0
        self.states[by] = total, weight, times
        return total / weight


def _started(keys: int) -> tuple[Any, ByHand, list[str]]:
    """A stream and a dict that hold some keys, and those keys."""
    names = [f"sensor {k}" for k in range(keys)]
    stream = fe.stream.EMA(halflife=_HALFLIFE)
    by_hand = ByHand()
    values = noise(keys)
    stream.update(values, times=np.zeros(keys, int), by=names)
    for name, value in zip(names, values.tolist(), strict=True):
        by_hand.update(value, times=0, by=name)
    return stream, by_hand, names


def events(keys: int, batched: bool) -> Work:
    """Each call takes 10,000 events of random keys, which are later than all before."""
    stream, by_hand, names = _started(keys)
    picks = np.random.default_rng(1).integers(keys, size=(10, _EVENTS))
    batches, x = [[names[k] for k in batch] for batch in picks], noise(_EVENTS)
    values = x.tolist()

    def feeding(take: Callable[[int, list[str]], Any]) -> Call:
        calls = itertools.count()
        return lambda: take((n := next(calls)) * _EVENTS + 1, batches[n % len(batches)])

    def singly(target: Any, start: int, by: list[str]) -> Any:
        update, rows = target.update, zip(values, itertools.count(start), by)
        return [update(value, times=time, by=key) for value, time, key in rows]

    def at_once(start: int, by: list[str]) -> Any:
        return stream.update(x, times=np.arange(start, start + _EVENTS), by=by)

    ours = reading(feeding(at_once if batched else partial(singly, stream)), np.array)
    return Work(
        ours, {"Python dict": lambda _: reading(feeding(partial(singly, by_hand)), np.array)}
    )


def integer_keys(average: str) -> Work:
    x, by = noise(KEYS), np.random.default_rng(1).integers(KEYS, size=KEYS)
    options = {} if average == "ema" else {"min_periods": 1}
    stream = getattr(fe.stream, average.upper())(WINDOW, **options)
    stream.update(np.full(KEYS, np.nan), by=np.arange(KEYS))
    function = partial(getattr(fe, average), x, WINDOW, by=by, **options)
    return Work(partial(stream.update, x, by=by), {"fastema function": lambda _: function})


def wide_row() -> Work:
    window = noise((200, 3000))
    window[-1] = window[0]
    stream = _stream("sma", np.roll(window, 1, 0), len(window))
    return Work(
        reading(partial(stream.update, window[-1:]), np.ravel),
        {"NumPy": lambda _: partial(window.mean, 0)},
    )


def checkpoint(keys: int) -> Work:
    stream, by_hand, names = _started(keys)
    ours = reading(lambda: fe.stream.load(stream.save()), lambda loaded: loaded.last(names[-1]))
    pickled = reading(lambda: pickle.loads(pickle.dumps(by_hand.states)), lambda d: d[names[-1]][0])
    return Work(ours, {"Python pickle": lambda _: pickled})
