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
from fastema._jit.compile import build, builder
from fastema._jit.memory import (
    ADDRESSES,
    WORD,
    allocate,
    as_int,
    atomic_add,
    atomic_read,
    call,
    free,
    pause,
    read,
    word,
    write,
)

# The words of the board.
_DRIVE, _YIELD = 0, 1  # C functions
_LEADERS = 2  # callers with a job. Only the first of them posts it
_POSTED = 3  # rises by one as a job opens and as it closes, so it is odd while one is open
_WORKING = 4  # helpers that have seen it open
_STANDING = 5  # helpers that stand by
_JOB = 6  # the most helpers that it takes, then the driver's arguments
_WORDS = 11

_PATIENCE = 3000  # pauses of some 20 to 50 ns, after which a helper with no job goes back to sleep
_SOON = 50e-6  # seconds from one job to the next, within which more of them are to be expected

_JOB_TYPE = types.UniTuple(types.int64, _WORDS - _JOB)


def _stand_by(board: int) -> None:
    idle = seen = 0
    atomic_add(board + _STANDING * WORD, 1)
    while idle < _PATIENCE:
        posted = atomic_read(board + _POSTED * WORD)
        if posted == seen or posted % 2 == 0:
            pause()
            idle += 1
            continue
        others = atomic_add(board + _WORKING * WORD, 1)
        if atomic_read(board + _POSTED * WORD) == posted:  # now its leader must wait for us
            most, counter, arguments, rows, out_rows = read(board + _JOB * WORD, _JOB_TYPE)[0]
            if others < most:
                call(word(board, _DRIVE), counter, arguments, rows, out_rows)
                idle = 0
        atomic_add(board + _WORKING * WORD, -1)
        seen = posted
    atomic_add(board + _STANDING * WORD, -1)


def _lead(
    board: int, helpers: int, first: int, stop: int, arguments: int, rows: int, out_rows: int
) -> None:
    counter = allocate(2 * WORD)
    if not counter:
        raise MemoryError
    write(counter, (first, stop))
    posts = helpers > 0 and atomic_add(board + _LEADERS * WORD, 1) == 0
    if posts:
        write(board + _JOB * WORD, (helpers, counter, as_int(arguments), rows, out_rows))
        atomic_add(board + _POSTED * WORD, 1)
    done = call(word(board, _DRIVE), counter, as_int(arguments), rows, out_rows)
    if posts:
        atomic_add(board + _POSTED * WORD, 1)
        while atomic_read(board + _WORKING * WORD):
            call(word(board, _YIELD))
    if helpers > 0:
        atomic_add(board + _LEADERS * WORD, -1)
    free(counter)
    if not done:
        raise MemoryError


def _yielder() -> int:
    """The address of the system's function that lets other threads run."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Crew:
    def __init__(self) -> None:
        self._board = np.zeros(_WORDS, np.int64)
        self._board[[_DRIVE, _YIELD]] = driver().address, _yielder()
        number, self._address = types.int64, self._board.ctypes.data
        self._stand_by = build(_stand_by, number, _nrt=False).call
        self._lead = build(_lead, *[number] * 4, ADDRESSES, number, number, _nrt=False).call
        self._last_job = 0.0
        if hasattr(os, "register_at_fork"):  # Windows has no fork
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._board[_LEADERS:] = 0

    def _serve(self) -> None:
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
