"""Threads, processes and the edges of memory."""

import ctypes
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import output, posix, start
from samples import hostile, prices

import fastema as fe
from fastema._threads import each


@pytest.fixture
def threads():
    before = fe.get_num_threads()
    yield fe.set_num_threads
    fe.set_num_threads(before)


@pytest.mark.parametrize("shape", [(700_001,), (9_000, 80), (40, 20_000)])
def test_the_thread_count_changes_no_bit(threads, shape):
    x = hostile(np.prod(shape), infinities=False).reshape(shape)
    results = []
    for count in 1, 2, 7:
        threads(count)
        windows = fe.sma(x, 50, min_periods=1), fe.wma(x, 9), fe.wma(x, weights=np.ones(500))
        results.append([result.tobytes() for result in (fe.ema(x, 20), fe.kama(x, 5), *windows)])
    assert results[0] == results[1] == results[2]


def test_each_task_runs_once(threads):
    threads(8)
    done = []
    each(done.append, 20_000)
    assert sorted(done) == list(range(20_000))


def test_a_bad_thread_count():
    with pytest.raises(ValueError, match="at least 1, got 0"):
        fe.set_num_threads(0)


def test_sixteen_callers_at_once(threads):
    threads(4)
    x = prices(400_000, missing=0.01)

    def call(k):
        return (fe.ema, fe.sma, fe.wma)[k % 3](x, 2 + k % 16).tobytes()

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(call, range(48))) == [*map(call, range(48))]


@posix
@pytest.mark.parametrize("cold", [False, True])
def test_a_fork_during_a_call(cold, tmp_path):
    """With a cold cache, the other thread is compiling."""
    code = """
    import signal, time
    threading.Thread(target=lambda: all(iter(right, None)), daemon=True).start()
    for _ in range(3):
        time.sleep(0.3)
        child = os.fork()
        if not child:
            signal.alarm(120)
            os._exit(0 if right() else 1)
        print(os.waitpid(child, 0)[1], flush=True)
    os._exit(0)
    """
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)} if cold else {}
    assert output(start(code, **cache)) == ["0"] * 3


def test_spawned_workers():
    code = """
    import multiprocessing
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        print(*(round(result[-1], 6) for result in pool.starmap(fe.sma, [(x, 3), (x, 5)])))
    """
    assert output(start(code)) == ["599998.0", "599997.0"]


@pytest.mark.parametrize("warm", [False, True])
def test_a_call_while_python_exits(warm):
    code = f"import atexit; {warm} and right(); atexit.register(lambda: print(right()))"
    assert output(start(code)) == ["True"]


@posix
def test_ctrl_c_stops_a_long_call():
    code = """
    import signal
    long = np.broadcast_to(1.0, 2**34)  # minutes of work, in no memory
    out = np.lib.stride_tricks.as_strided(np.zeros(1), long.shape, [0])
    fe.wma(long[:500_000], weights=np.ones(300), out=out[:500_000])
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    signal.alarm(60)
    try:
        fe.wma(long, weights=np.ones(300), out=out)
    except KeyboardInterrupt:
        print(right())
    """
    assert output(start(code)) == ["True"]


def test_importing_is_light():
    code = """
    from fastema._jit import compile as jit
    heavy = {"pandas", "polars", "xarray", "dask", "scipy.signal", "scipy.linalg", "torch"}
    print(len(jit._built), *heavy & set(sys.modules))
    """
    assert output(start(code)) == ["0"]


@pytest.mark.parametrize(
    "setting",
    [
        {"NUMBA_BOUNDSCHECK": "1"},
        {"NUMBA_CPU_NAME": "generic"},
        {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": "cache"},
    ],
    ids=str,
)
def test_other_numba_settings(setting, tmp_path):
    calls = "[fe.ema(x, 9), fe.wma(x[::2], 43, min_periods=1), fe.sma(x.reshape(-1, 10), 5)]"
    x = prices(300_000, missing=0.05)
    np.save(tmp_path / "x.npy", x)
    code = f"""
    x = np.load({str(tmp_path / "x.npy")!r})
    np.savez({str(tmp_path / "got.npz")!r}, *{calls})
    """
    output(start(code, cwd=tmp_path, **setting))
    with np.load(tmp_path / "got.npz") as results:
        for got, expected in zip(results.values(), eval(calls), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-12)


def fenced(array, order, at_end):
    """A copy that touches a page which may not be read or written."""
    page = mmap.PAGESIZE
    size = (array.nbytes // page + 3) * page
    space = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    for offset in 0, size - page:
        address = ctypes.c_void_p(space.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    first = size - page - array.nbytes if at_end else page
    copy = space[first : first + array.nbytes].view(array.dtype).reshape(array.shape, order=order)
    copy[...] = array
    return copy


@posix
@pytest.mark.parametrize(
    "call",
    [
        lambda x, **out: fe.ema(x, 4, **out),
        lambda x, **out: fe.sma(x, 7, **out),
        lambda x, **out: fe.wma(x, 47, min_periods=1, center=True, **out),
        lambda x, **out: fe.wma(x, weights=[1, 2, 3, 4], center=True, **out),
        lambda x, **out: fe.ema(x, halflife=2, times=np.arange(len(x)), **out),
        lambda x, **_: fe.hma(x, 9),
    ],
)
@pytest.mark.parametrize("at_end", [False, True])
def test_arrays_that_touch_a_protected_page(call, at_end):
    lengths = *range(1, 20), 63, 64, 65, 601, 40_003, 300_001
    for shape in *((n,) for n in lengths), (70, 3), (70, 5), (70, 13), (11, 203):
        for order, missing in ("C", 0), ("F", 0.05):
            x = prices(*shape, missing=missing)
            expected, source = call(x), fenced(x, order, at_end)
            np.testing.assert_allclose(call(source), expected, rtol=1e-12)
            got = call(source, out=fenced(x, order, at_end))
            np.testing.assert_allclose(got, expected, rtol=1e-12)


@pytest.mark.parametrize("shape", [(9,), (9, 3), (90_000,)])
def test_a_call_outlives_the_plans_of_later_ones(shape):
    x = prices(*shape)
    first = fe.vwma(x, x, 2), fe.wma(x, weights=range(1, 4))
    for rows in range(600):
        fe.sma(np.ones((rows + 1, 3)), rows + 1)
    np.testing.assert_equal((fe.vwma(x, x, 2), fe.wma(x, weights=range(1, 4))), first)


@posix
def test_helpers_keep_the_cores_that_they_may_use():
    """One that finds itself on the caller's core steps aside, and must then be free again."""
    code = """
    import time
    fe.set_num_threads(8)
    assert all(right() for _ in range(200))
    time.sleep(0.1)
    cores = getattr(os, "sched_getaffinity", lambda _: None)
    print(all(cores(thread.native_id) == cores(0) for thread in threading.enumerate()))
    """
    assert output(start(code)) == ["True"]
