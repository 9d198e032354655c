"""Checking values, timing calls in turn, and measuring memory."""

import math
import time
import timeit
import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np

from .peers import Call, prepare
from .workloads import Work

_ROUNDS = 11
_PATIENCE = 6  # seconds after which three rounds will do
_SETTLE = 0.015  # seconds; OpenMP threads spin after a peer's call, and would take a core
_SAMPLE = 0.004  # seconds
_SLOW = 0.1  # seconds; a call this long needs no settling


def values(call: Call) -> np.ndarray:
    """Make a call, and return its result as a matrix with time down the rows."""
    with np.errstate(all="ignore"):
        result: Any = getattr(call, "read", lambda result: result)(call())
    if isinstance(
        result, list | tuple
    ):  # of columns or outputs, some of which may lack their first rows
        rows = min(map(len, result))
        result = np.transpose([np.asarray(column)[-rows:] for column in result])
    result = np.atleast_1d(result).astype(float)  # a copy, since later calls may work in place
    return result.reshape(len(result), -1)


def agree(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    """Whether two results are equal in their later half, once the ways to start are forgotten."""
    rows = math.ceil(min(len(a), len(b)) / 2)
    a, b = a[-rows:], b[-rows:]
    return a.shape == b.shape and np.allclose(a, b, tolerance, tolerance, equal_nan=True)


def agreeing(work: Work) -> Iterator[tuple[str, Call]]:
    """The names and calls of the peers that give fastema's values."""
    ours = values(work.call)
    for name in work.peers:
        try:
            call = prepare(work.peers, name)
            theirs = values(call)
        except Exception:  # the peer is not installed, lacks this average or refuses this input
            continue
        if agree(ours, theirs, work.tolerance):
            yield name, call


def seconds(call: Call) -> float:
    """Time a call that has been made before, once the caches and the cores have settled.

    If it does only a `share` of the work, this is the time for the whole.
    """
    share = getattr(call, "share", 1)
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < _SETTLE:
        call()
        count += 1
    if count == 1 and spent > _SLOW:
        return spent / share
    number = math.ceil(count * _SAMPLE / spent)
    return timeit.timeit(call, number=number) / number / share


def in_turn(calls: dict[str, Call]) -> dict[str, np.ndarray]:
    """Time calls one after another, round after round. Returns each round's seconds."""
    rounds, end = [], time.perf_counter() + _PATIENCE
    while len(rounds) < 3 or (len(rounds) < _ROUNDS and time.perf_counter() < end):
        rounds.append([seconds(call) for call in calls.values()])
    return dict(zip(calls, np.transpose(rounds), strict=True))


def ratio(rounds: dict[str, np.ndarray], slower: str, faster: str) -> float:
    """The median of the rounds' ratios, which a machine's changing pace hardly moves."""
    return float(np.median(rounds[slower] / rounds[faster]))


def extra_memory(call: Call) -> int:
    """The most bytes that NumPy, Numba and Python hold in a call, beyond its result."""
    tracemalloc.start()
    try:
        _result = call()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak - kept
