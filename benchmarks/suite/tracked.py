"""The benchmarks that asv finds: a class for each group of cases, start-up, and the gate's."""

import functools
import gc

import numba

import fastema as fe

from . import measure, startup
from .cases import AVERAGES, CASES, GATED, HEADLINE
from .workloads import Work

timeout = 300  # a first call may compile

# asv forks for each benchmark. Numba starts once, here, and no fork need sweep its objects.
numba.njit(lambda: 0)()
gc.freeze()


@functools.cache  # asv repeats `setup` before each sample
def _warmed(name: str) -> Work:
    try:
        work = CASES[name].build()
        work.call()
    except (ImportError, AttributeError) as error:
        raise NotImplementedError(f"not in this commit or environment: {error}") from error
    return work


class _Timed:
    param_names = ("case",)
    repeat = (5, 200, 0.1)  # the fewest samples, the most, and the seconds to stop after
    warmup_time = 0.01
    threads = None

    def setup(self, name: str) -> None:
        fe.set_num_threads(self.threads or CASES[name].threads or fe.get_num_threads())
        self.work = _warmed(name)

    def time_call(self, name: str) -> None:
        self.work.call()


class _Measured(_Timed):
    def peakmem_call(self, name: str) -> None:
        self.work.call()

    def track_extra_memory(self, name: str) -> int:
        return measure.extra_memory(self.work.call)

    track_extra_memory.unit = "bytes"


class _BesideLoops(_Measured):
    """Each ratio is fastema's time ÷ the loop's, since asv takes a rise for a regression."""

    def _over_loop(self, compiled: bool) -> float:
        loop = self.work.loop(compiled)
        if compiled:
            loop()
        seconds = measure.in_turn({"fastema": self.work.call, "loop": loop})
        return measure.ratio(seconds, "fastema", "loop")

    def track_over_python_loop(self, name: str) -> float:
        return self._over_loop(compiled=False)

    def track_over_njit_loop(self, name: str) -> float:
        return self._over_loop(compiled=True)

    track_over_python_loop.unit = track_over_njit_loop.unit = "fastema's time / the loop's"


for _group in {case.group for case in CASES.values()}:
    _base = (
        _BesideLoops if _group in ("Sizes", "Layouts", "Dtypes", "Windows", "Gaps") else _Measured
    )
    _names = [case.name for case in CASES.values() if case.group == _group]
    globals()[_group] = type(_group, (_base,), {"params": _names})


class Startup:
    params, param_names = AVERAGES, ("average",)
    repeat, warmup_time = 2, 0

    def timeraw_first_call_cold(self, average: str) -> tuple[str, str]:
        return startup.cold(average)

    def timeraw_import_and_call(self, average: str) -> str:
        return startup.warm(average)

    timeraw_import_and_call.warmup_time = 0.01  # one run, which fills the cache


def timeraw_first_dozen_calls_cold() -> tuple[str, str]:
    return startup.cold_dozen()


def timeraw_import() -> str:
    return startup.IMPORT


class GateOneThread(_Timed):
    """One thread is steadier than several, and hides less of a slow kernel behind memory."""

    params, threads = GATED, 1


class GateAllThreads(_Timed):
    params = HEADLINE[:2]
