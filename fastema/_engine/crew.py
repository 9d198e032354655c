"""Shares the driver's tasks with helper threads that stand by in compiled code.

Waking a thread takes as long as averaging 100,000 values, and so does waking the caller when that
thread is done. So a helper that has been woken stands by for about that long again, and joins
each job that is posted on a *board* meanwhile.
"""

import ctypes
import os
import sys
import time

import numpy as np
from numba import types

from fastema import _threads
from fastema._data.arrays import Array
from fastema._engine.driver import driver
from fastema._jit.compile import build, builder, inline
from fastema._jit.memory import (
    ADDRESSES,
    WORD,
    allocate,
    as_int,
    atomic_add,
    atomic_read,
    call,
    free,
    invoke,
    pause,
    read,
    set_word,
    word,
    write,
)
from fastema._jit.primitives import keep_loops

# The words of the board.
_DRIVE, _YIELD, _NAP, _CORE = range(4)  # functions
_LEADERS = 4  # callers with a job. Only the first of them posts it
_POSTED = 5  # rises by one as a job opens and as it closes, so it is odd while one is open
_WORKING = 6  # helpers that have seen it open
_STANDING = 7  # helpers that stand by
_LEADERS_CORE = 8
_JOB = 9  # the most helpers that it takes, then the driver's arguments
_WORDS = 14

# Waits are counted in pauses of some 20 to 50 ns.
_PATIENCE = 3000  # after which a helper with no job goes back to sleep, and a leader naps
_BETWEEN_CHECKS = 64
_SOON = 50e-6  # seconds from one job to the next, within which more of them are to be expected

_JOB_TYPE = types.UniTuple(types.int64, _WORDS - _JOB)


@inline
def _core(board: int) -> int:
    """The number of this thread's core, plus 1; or 0 where the system does not tell."""
    return (call(word(board, _CORE)) & 0xFFFF) + 1 if word(board, _CORE) else 0


def _stand_by(board: int) -> int:
    """Return the leader's core, as `_core` does, if this thread is in its way there; else 0."""
    keep_loops()
    idle = seen = taken = 0
    atomic_add(board + _STANDING * WORD, 1)
    while idle < _PATIENCE and not taken:
        posted = atomic_read(board + _POSTED * WORD)
        if posted == seen or posted % 2 == 0:
            if idle % _BETWEEN_CHECKS == 0 and _core(board) == word(board, _LEADERS_CORE):
                taken = word(board, _LEADERS_CORE)
            pause()
            idle += 1
            continue
        others = atomic_add(board + _WORKING * WORD, 1)
        if atomic_read(board + _POSTED * WORD) == posted:  # now its leader must wait for us
            most, counter, arguments, rows, out_rows = read(board + _JOB * WORD, _JOB_TYPE)[0]
            if others < most:
                invoke(word(board, _DRIVE), counter, arguments, rows, out_rows)
                idle = 0
        atomic_add(board + _WORKING * WORD, -1)
        seen = posted
    atomic_add(board + _STANDING * WORD, -1)
    return taken


def _lead(
    board: int, helpers: int, first: int, stop: int, arguments: int, rows: int, out_rows: int
) -> None:
    keep_loops()
    counter = allocate(3 * WORD)
    if not counter:
        raise MemoryError
    write(counter, (first, stop, first))
    posts = helpers > 0 and atomic_add(board + _LEADERS * WORD, 1) == 0
    if posts:
        set_word(board, _LEADERS_CORE, _core(board))
        write(board + _JOB * WORD, (helpers, counter, as_int(arguments), rows, out_rows))
        atomic_add(board + _POSTED * WORD, 1)
    done = invoke(word(board, _DRIVE), counter, as_int(arguments), rows, out_rows)
    if posts:
        atomic_add(board + _POSTED * WORD, 1)
        pauses = 0
        while atomic_read(board + _WORKING * WORD):
            pause()
            pauses += 1
            if pauses % _BETWEEN_CHECKS == 0:
                call(word(board, _YIELD))
            if pauses > _PATIENCE:  # only an idle core takes over a helper that has lost its own
                call(word(board, _NAP), 1)
    if helpers > 0:
        atomic_add(board + _LEADERS * WORD, -1)
    free(counter)
    if not done:
        raise MemoryError


def _system_calls() -> list[int]:
    """The addresses of functions that let other threads run, sleep a moment and tell the core."""
    if sys.platform == "win32":  # whose shortest sleep is too long
        library = ctypes.windll.kernel32
        names = "SwitchToThread", "SwitchToThread", "GetCurrentProcessorNumber"
    else:
        library = ctypes.CDLL(None)
        names = "sched_yield", "usleep", "sched_getcpu"  # macOS lacks the last
    functions = (getattr(library, name, None) for name in names)
    return [ctypes.cast(function or 0, ctypes.c_void_p).value or 0 for function in functions]


def _leave(core: int) -> bool:
    """Move this thread to any other core that it may use. Return whether there is one.

    While all are busy, as when OpenMP's threads spin, Linux wakes a helper on the caller's core.
    """
    if sys.platform != "linux":
        return False
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, allowed - {core})
        os.sched_setaffinity(0, allowed)
    except OSError:
        return False
    return True


class _Crew:
    def __init__(self) -> None:
        self._board = np.zeros(_WORDS, np.int64)
        self._board[:_LEADERS] = driver().address, *_system_calls()
        number, self._address = types.int64, self._board.ctypes.data
        self._stand_by = build(_stand_by, number, _nrt=False).call
        self._lead = build(_lead, *[number] * 4, ADDRESSES, number, number, _nrt=False).call
        self._last_job = 0.0
        if hasattr(os, "register_at_fork"):  # Windows has no fork
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._board[_LEADERS:] = 0

    def _serve(self) -> None:
        if (core := self._stand_by(self._address)) and _leave(core - 1):
            self._stand_by(self._address)

    def run(
        self,
        tasks: range,
        is_large: bool,
        arguments: tuple[Array | None, ...],
        rows: int,
        out_rows: int,
    ) -> None:
        """Do some of a job's tasks. Only if it `is_large` is it worth waking a thread by itself."""
        helpers = _threads.helpers_for(len(tasks))
        missing = helpers - self._board.item(_STANDING)
        if missing > 0 and (is_large or time.perf_counter() - self._last_job < _SOON):
            _threads.dispatch(self._serve, missing, helpers)
        for first in tasks[:: _threads.WAVE]:
            stop = min(first + _threads.WAVE, tasks.stop)
            self._lead(self._address, helpers, first, stop, arguments, rows, out_rows)
        self._last_job = time.perf_counter()


@builder()
def crew() -> _Crew:
    return _Crew()
