"""A pool of helper threads that join the calling thread in its work.

Numba's own `parallel=True` is not safe in a library: depending on its threading layer it kills a
forked child, or aborts when two Python threads call at once. Here the caller starts at once and
helpers claim tasks as they wake, so a call never waits for a helper that is busy or gone.
"""

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

import numba
import numpy as np

from fastema import _checks

WAVE = 256  # tasks between two chances for Ctrl-C


class _Invitation(NamedTuple):
    seat: threading.Lock  # held by the helper while it works, or by the caller to shut it out
    work: list[Callable[[], object]]  # emptied when the call is over
    errors: list[BaseException]


_count: int = numba.config.NUMBA_NUM_THREADS
_alone = ContextVar("alone", default=False)
_helpers: list[threading.Thread] = []
_invitations: queue.SimpleQueue["_Invitation"] = queue.SimpleQueue()


def get_num_threads() -> int:
    """Return the most threads that one call uses.

    The default is Numba's: ``NUMBA_NUM_THREADS``, else the CPUs that the process may use.

    Examples
    --------
    >>> fe.get_num_threads() >= 1
    True
    """
    return _count


def set_num_threads(n: int) -> None:
    """Set the most threads that one call uses, for the whole process.

    The thread count changes no bit of any result.

    Parameters
    ----------
    n : int
        At least 1. With 1, all work stays on the calling thread.

    Examples
    --------
    >>> before = fe.get_num_threads()
    >>> fe.set_num_threads(1)
    >>> fe.get_num_threads()
    1
    >>> fe.set_num_threads(before)
    """
    global _count
    _count = _checks.whole("n", n)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Keep this thread's calls on this thread, for callers that are already one of many."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def share(work: Callable[..., object], tasks: int, *args: object) -> None:
    """Call `work(counter, *args)` on several threads, until `tasks` tasks are done.

    `work` is a kernel that loops over `claim(counter)`.
    """
    for start in range(0, tasks, WAVE):
        stop = min(start + WAVE, tasks)
        _together(functools.partial(work, np.array((start, stop)), *args), stop - start)


def each(function: Callable[[int], object], tasks: int) -> None:
    """Call a Python function, which should mostly run without the GIL, for each task."""
    pending, turn = list(reversed(range(tasks))), threading.Lock()

    def claim() -> int | None:
        with turn:
            return pending.pop() if pending else None

    def work() -> None:
        try:
            with alone():
                for task in iter(claim, None):
                    function(task)
        finally:
            with turn:
                pending.clear()  # after an error, the other threads stop too

    _together(work, tasks)


def helpers_for(tasks: int) -> int:
    """How many threads may join the caller."""
    return 0 if _alone.get() else min(tasks, _count) - 1


def dispatch(work: Callable[[], object], copies: int, helpers: int) -> None:
    """Have some of that many helpers call a function, less any that are already on their way."""
    if helpers > len(_helpers):
        _hire(helpers)
    for _ in range(copies - _invitations.qsize()):
        _invitations.put(_Invitation(threading.Lock(), [work], []))


def _together(work: Callable[[], object], most: int) -> None:
    wanted = helpers_for(most)
    if wanted > len(_helpers):
        _hire(wanted)
    job, errors = [work], list[BaseException]()
    seats = [threading.Lock() for _ in range(min(wanted, len(_helpers)))]
    try:
        for seat in seats:
            _invitations.put(_Invitation(seat, job, errors))
        work()
    finally:
        for seat in seats:
            seat.acquire()  # waits for a helper at work, and shuts out one that is late
        job.clear()  # a late helper must not keep the arrays alive
    if errors:
        raise errors[0]


def _hire(wanted: int) -> None:
    with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
        while len(_helpers) < wanted:
            helper = threading.Thread(target=_help, name="fastema", daemon=True)
            helper.start()
            _helpers.append(helper)


def _help() -> None:
    while True:
        seat, job, errors = _invitations.get()
        if seat.acquire(blocking=False):
            try:
                job[0]()
            except BaseException as error:
                errors.append(error)
            seat.release()


def _forget_helpers() -> None:
    global _invitations
    _helpers.clear()
    _invitations = queue.SimpleQueue()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_forget_helpers)
