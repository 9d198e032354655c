from processes import output, start

PRELUDE = """
import itertools, uuid
from numba.core import event
from fastema._interfaces.registry import OPERATORS
"""

CALLS = """
fe.precompile()
with event.install_recorder("numba:run_pass") as passes:
    for (name, (function, definition)), dtype in itertools.product(OPERATORS.items(), "dflhB"):
        long = x[:150_000].astype(dtype)
        if dtype in "df":
            long[::9] = np.nan
        own = {k: v for k, v in [("q", 0.3), ("func", ["std"])] if k in definition.parameters}
        leading = [k for k in ("window", "span") if k in definition.parameters]
        for data in long, long[::2], long.reshape(-1, 5), long.reshape(-1, 50).T, long[:99]:
            given, rows = dict.fromkeys(definition.inputs[1:], data) | own, np.arange(len(data))
            for window, lag in (4, 0), (600, 0), (60, 1):
                function(data, **given, **dict.fromkeys(leading, window), lag=lag)
            function(data, **given, **dict.fromkeys(leading, 4), by=(rows % 500).astype("U3"))
            if definition.duration:
                function(data, **given, **{definition.duration: 9}, times=rows / 2, by=rows % 2)
        for rows in x[:99], x[:99].reshape(-1, 3):
            stream = getattr(fe.stream, name.upper())(**dict.fromkeys(leading, 4), **own)
            stream.update(rows, **dict.fromkeys(definition.inputs[1:], rows))
    for method, options in ("ema", {}), ("holt", {}), ("croston", {"alpha": None}):
        fe.forecast(x[:99], method, **options).apply(x[:999])
    average = fe.ExponentialMovingAverage(0.9)
    for _ in range(2):
        average.apply([x.astype("f2"), x])
    fe.momentum_step(x.astype("f4"), x.astype("f4"), x, lr=0.1, nesterov=True)
print(len(passes.buffer))
"""

STREAM = """
from fastema._jit import compile

stream = fe.stream.ewm(halflife=5).std()
stream.update(1.0, times=0, by="a")
built = len(compile._built)
rows = np.arange(300_000)
keys = "a", rows % 7, (rows % 9).astype("U1"), rows > 5, [rows % 2, rows / 2], uuid.uuid4()
for k, by in enumerate(keys):
    stream.update(x[: len(rows)].astype("f4")[::-1], times=(k + 1) * 1e6 - rows / 2, by=by)
stream.peek(1.0, times=1e9, by="a"), stream.drop(before=2e6), fe.stream.load(stream.save())
print(len(compile._built) - built)
"""


def test_after_it_no_call_compiles():
    assert output(start(PRELUDE + CALLS)) == ["0"]


def test_a_stream_compiles_nothing_after_its_first_update():
    assert output(start(PRELUDE + STREAM)) == ["0"]
