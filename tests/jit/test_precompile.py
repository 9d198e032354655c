from processes import output, start

CALLS = """
import itertools
from numba.core import event
from fastema._interfaces.registry import OPERATORS

fe.precompile()
with event.install_recorder("numba:run_pass") as passes:
    for (name, (function, definition)), dtype in itertools.product(OPERATORS.items(), "dflhB"):
        long = x[:300_000].astype(dtype)
        if dtype in "df":
            long[::9] = np.nan
        for data in long, long[::2], long.reshape(-1, 5), long.reshape(-1, 50).T, long[:99]:
            further = dict.fromkeys(definition.inputs[1:], data)
            rows = np.arange(len(data))
            for window in 4, 600:
                function(data, **further, **{definition.leading(["window", "span"]): window}, lag=1)
                function(data, *further.values(), window)
            function(data, *further.values(), 4, by=(rows % 500).astype("U3"))
            if definition.duration:
                function(data, **further, **{definition.duration: 9}, times=rows / 2, by=rows % 2)
        stream = getattr(fe.stream, name.upper())(4)
        for rows in 1.0, 2.0, x[:9]:
            stream.update(rows, **dict.fromkeys(definition.inputs[1:], rows))
    fe.forecast(x[:99], "ema")
    average = fe.ExponentialMovingAverage(0.9)
    for _ in range(2):
        average.apply([x.astype("f2"), x])
    fe.momentum_step(x.astype("f4"), x.astype("f4"), x, lr=0.1, nesterov=True)
print(len(passes.buffer))
"""


def test_after_it_no_call_compiles():
    assert output(start(CALLS)) == ["0"]
