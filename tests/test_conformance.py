"""Every operator in the registry, through every interface, cut anywhere, against its oracle."""

import functools
import inspect
import itertools
import pickle
from typing import NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import newcomer
import numba
import numpy as np
import oracle
import oracle_statistics
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import hostile, nan, prices, series

import fastema as fe
import fastema.dask
import fastema.pandas
import fastema.polars
import fastema.xarray
from fastema._interfaces.registry import FAMILIES, OPERATORS

choice = st.sampled_from
WINDOWS = choice([1, 2, 3, 5, 9, 24, 53])
CLOSED = choice(["right", "left", "both", "neither"])
ALPHAS = choice([1.0, 1 - 1e-12, 0.999, 0.5, 0.1, 0.02, 1e-6])
STARTS = choice([{}, {"adjust": False}, {"init": "sma"}, {"init": 0.1}])


def options(*parts, **each):
    """The strategies in `parts` give whole dicts."""
    drawn = st.tuples(st.fixed_dictionaries(each), *parts)
    return drawn.map(lambda dicts: functools.reduce(dict.__or__, dicts))


# The arguments to try, by rows and by time. An operator with only a window needs no entry.
PARTIAL = {"min_periods": choice([None, 1]), "center": st.booleans()}
LEAST = {"min_periods": choice([None, 0, 1])}
WEIGHTS = WINDOWS.map(lambda n: np.arange(n) % 4 - 0.25)
BY_ROWS = {
    "sma": options(window=WINDOWS, closed=CLOSED, **PARTIAL),
    "wma": options(window=WINDOWS, **PARTIAL) | options(weights=WEIGHTS, **PARTIAL),
    "ema": options(STARTS, alpha=ALPHAS, ignore_na=st.booleans(), min_periods=choice([1, 7])),
    "vwma": options(window=WINDOWS, **PARTIAL),
    "t3": options(window=choice([1, 2, 5]), vfactor=choice([0.0, 0.7, 1.0])),
    "alma": options(
        window=WINDOWS, sigma=choice([1.5, 6.0]), offset=choice([0.0, 0.85]), floor=st.booleans()
    ),
    "kama": options(window=WINDOWS, fast=choice([2.0, 4.0]), slow=choice([3.0, 30.0])),
    "macd": options(fast=choice([1, 3, 12]), slow=choice([2, 26]), signal=choice([1, 9])),
    "bbands": options(window=WINDOWS, k=choice([0.5, 2.0])),
    "stoch": options(window=WINDOWS, smooth=choice([1, 3]), signal=choice([1, 4])),
    "rolling": options(window=WINDOWS, closed=CLOSED, **PARTIAL | LEAST),
    "expanding": options(min_periods=choice([0, 1, 7])),
    "ewm": options(
        alpha=ALPHAS, adjust=st.booleans(), ignore_na=st.booleans(), min_periods=choice([1, 7])
    ),
}
DURATIONS = choice([1, 4, 30])
BY_TIME = {
    "sma": options(window=DURATIONS, closed=CLOSED, **PARTIAL),
    "vwma": options(window=DURATIONS, **PARTIAL),
    "ema": options(
        halflife=choice([0.25, 3, 500]), adjust=st.booleans(), min_periods=choice([1, 3])
    ),
}
BY_TIME |= {
    "rolling": options(window=DURATIONS, closed=CLOSED, **PARTIAL | LEAST),
    "ewm": BY_TIME["ema"],
}
OF_METHODS = {
    "ddof": choice([0, 1, 2]),
    "bias": st.booleans(),
    "q": choice([0.0, 0.3, 0.75, 1.0]),
    "pct": st.booleans(),
    "func": st.permutations(["mean", "zscore", "sum"]),
}
# The others' are checked in test_chart.py.
TAKE_INFINITIES = {"sma", "wma", "ema", "trima", *FAMILIES}
NAMES = list(OPERATORS)


def family_of(name):
    """The function, and the method to call on its result or ""."""
    function, _, method = name.partition("_")
    return function, method


def of_method(name):
    """The names of the arguments that go to an operator's method."""
    function, method = family_of(name)
    return (
        [*inspect.signature(getattr(FAMILIES[function][1], method)).parameters][1:]
        if method
        else []
    )


def call(owner, name, **arguments):
    """Call an operator that an accessor, or the module of streams, offers."""
    function, method = family_of(name)
    own = {key: arguments.pop(key) for key in of_method(name) if key in arguments}
    result = getattr(owner, function.upper() if owner is fe.stream and not method else function)
    return getattr(result(**arguments), method)(**own) if method else result(**arguments)


class Case(NamedTuple):
    name: str
    options: dict
    inputs: dict  # of matrices
    by: np.ndarray | None  # -1 for no key
    times: np.ndarray | None
    cuts: list

    @property
    def x(self):
        return self.inputs["x"]

    @property
    def function(self):
        return OPERATORS[self.name].function

    def columns(self, rows=slice(None), column=slice(None)):
        """The arguments that have a value for each row, but for x."""
        found = {name: v[rows, column] for name, v in self.inputs.items() if name != "x"}
        if self.by is not None:
            found["by"] = np.where(self.by < 0, nan, self.by)[rows]
        return found if self.times is None else found | {"times": self.times[rows]}

    def table(self):
        """The first series as a frame, and the arguments that name its columns."""
        columns = self.columns(column=0)
        return pd.DataFrame({"x": self.x[:, 0], **columns}), {name: name for name in columns}

    def sizes(self):
        return tuple(np.diff([0, *np.clip(self.cuts, 0, len(self.x)), len(self.x)]).tolist())


def make_case(name, drawn, x, seed, keyed, timed, cuts):
    rng, rows = np.random.default_rng(seed), len(x)
    if family_of(name)[0] not in TAKE_INFINITIES or (timed and drawn.get("adjust") is False):
        x = np.where(np.isinf(x), 1.0, x)
    sparse = np.where(rng.random(rows) < 0.7, nan, x)
    matrix = np.stack([x, x[::-1], np.roll(x, 7), sparse], 1)[:, : rng.choice([1, 2, 4])]
    inputs = {"x": np.asarray(matrix, order=rng.choice(["C", "F"]))}
    for further in OPERATORS[name].definition.inputs[1:]:
        inputs[further] = rng.choice(
            [0, 1, 2.5, 7, nan], matrix.shape, p=[0.1, 0.3, 0.3, 0.28, 0.02]
        )
    by = rng.integers(-1, 2 + np.arange(rows) // 25) if keyed else None  # some keys come late
    times = rng.choice([0, 1, 1, 2, 5, 700], rows).cumsum() + 2**60 if timed else None
    return Case(name, drawn, inputs, by, times, sorted(cuts))


@st.composite
def cases(draw, name, lags=(0, 0, 1, 3, 40, -1, -6), keys=True, times=True):
    function, method = family_of(name)
    timed = times and function in BY_TIME and draw(st.booleans())
    drawn = draw((BY_TIME if timed else BY_ROWS).get(function, options(window=WINDOWS)))
    drawn |= {key: draw(OF_METHODS[key]) for key in of_method(name) if key != "y"}
    if name == "rolling_agg":
        drawn["func"] += draw(choice([[], ["median"], ["count", "median"], ["rank", "argmax"]]))
    seed = draw(st.integers(0, 2**32))
    x = draw(series | st.just(hostile(150, seed)) | st.just(prices(200, missing=0.02, seed=seed)))
    cuts = draw(st.lists(st.integers(0, 12) | st.integers(0, 150), max_size=12))
    drawn = drawn | {"lag": draw(choice(lags))}
    return make_case(
        name,
        drawn,
        x[: 90 if timed or method else 220],
        seed,
        keys and draw(st.booleans()),
        timed,
        cuts,
    )


def lagged(values, lag):
    padding = np.full(abs(lag), nan)
    return (np.r_[padding, values] if lag >= 0 else np.r_[values, padding][-lag:])[: len(values)]


def expected_of(case, inputs, **arguments):
    """The oracle's values and bounds for each output, before the lag."""
    (function, method), lag = family_of(case.name), arguments.pop("lag")
    if method:
        statistic = functools.partial(oracle_statistics.statistic, function, lag=lag)
        return [statistic(one, *inputs, **arguments) for one in arguments.pop("func", [method])]
    if function == "newcomer":
        return newcomer.expected(*inputs, **arguments)
    if hasattr(oracle, function):
        return [getattr(oracle, function)(*inputs, **arguments)]
    return getattr(oracle_statistics, function)(*inputs, **arguments)


def check(case, got):
    """`got` is a matrix of the first columns, or a tuple with one for each output."""
    if "func" in case.options and not isinstance(got, tuple):
        got = np.asarray(got, float)
        got = tuple(np.moveaxis(got[:, None] if got.ndim == 2 else got, -1, 0))
    outputs = [np.asarray(out, float) for out in (got if isinstance(got, tuple) else [got])]
    keys = np.zeros(len(case.x), int) if case.by is None else case.by
    lag = case.options["lag"]
    for key, column in itertools.product(np.unique(keys[keys >= 0]), range(outputs[0].shape[1])):
        rows = keys == key
        inputs = [matrix[rows, column] for matrix in case.inputs.values()]
        times = {} if case.times is None else {"times": case.times[rows].tolist()}
        expected = expected_of(case, inputs, **times, **case.options)
        for out, pair in zip(outputs, expected, strict=True):
            oracle.check(out[rows, column], [lagged(part, lag) for part in pair])
    for out in outputs:
        assert len(out) == len(keys)
        assert np.isnan(out[keys < 0]).all()


def each(function, result):
    return tuple(map(function, result)) if isinstance(result, tuple) else function(result)


def through_arrays(case):
    return case.function(case.x, **case.columns(), **case.options)


def through_a_sweep(case):
    name = OPERATORS[case.name].definition.leading(list(case.options))
    if name not in ("window", "alpha", "halflife") or "func" in case.options:
        return through_arrays(case)
    value = case.options[name]
    sweep = range(value, value + 3, 2) if case.name == "wma" else [value, 1]
    got = through_arrays(case._replace(options=case.options | {name: sweep}))
    return each(lambda out: out[..., 0], got)


def through_pandas(case):
    frame, names = case.table()
    return call(frame.fastema, case.name, **names, **case.options)


def through_polars(case):
    frame, names = case.table()
    expression = call(pl.col("x").fastema, case.name, **names, **case.options)
    got = pl.from_pandas(frame).lazy().select(expression).collect()
    if got.dtypes[0] == pl.Struct:
        return tuple(column.to_frame() for column in got.unnest("x"))
    return got


def through_xarray(case):
    variables = {name: (("t", "c")[: v.ndim], v) for name, v in case.columns().items()}
    data = xr.Dataset({"x": (("c", "t"), case.x.T), **variables})
    data = data.chunk(t=case.sizes()) if len(case.cuts) % 2 else data
    got = call(data.fastema, case.name, **{n: n for n in variables}, dim="t", **case.options)
    return each(lambda out: out.x.values.swapaxes(0, 1), got)


def through_dask_arrays(case):
    x = da.from_array(case.x, (case.sizes(), 3))
    columns = {
        k: da.from_array(v, 11) if len(case.cuts) % 2 else v for k, v in case.columns().items()
    }
    return dask.compute(case.function(x, **columns, **case.options))[0]


def through_dask_frames(case):
    frame, names = case.table()
    parts = [frame.iloc[a:b] for a, b in itertools.pairwise(np.cumsum([0, *case.sizes()]))]
    lazy = dd.from_map(lambda part: part, parts, meta=frame.iloc[:0])
    return each(lambda out: out.compute(), call(lazy.fastema, case.name, **names, **case.options))


INTERFACES = [
    through_arrays,
    through_a_sweep,
    through_pandas,
    through_polars,
    through_xarray,
    through_dask_arrays,
    through_dask_frames,
]


@pytest.mark.parametrize("through", INTERFACES)
@pytest.mark.parametrize("name", NAMES)
@given(data=st.data())
@settings(max_examples=15)
def test_functions_and_accessors(name, through, data):
    case = data.draw(cases(name))
    with dask.config.set(scheduler="synchronous"):
        check(case, through(case))


def outputs_of(case):
    definition = OPERATORS[case.name].definition
    return len(case.options.get("func") or getattr(definition.outputs, "_fields", [0]))


def as_outputs(name, result):
    """An array with a first axis for the outputs."""
    if name.endswith("_agg"):
        return np.moveaxis(result, -1, 0)
    return np.array(result if isinstance(result, tuple) else [result])


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data())
@settings(max_examples=30)
def test_streams(name, data):
    """Each part comes whole or a value at a time, with a save and a load of some kind after it."""
    case = data.draw(cases(name, lags=(0, 0, 1, 3, 40)))
    case.options.pop("center", None)
    column = 0 if case.x.shape[1] == 1 else slice(None)
    new = functools.partial(call, fe.stream, name, **case.options)
    stream, parts = new(), []
    for k, rows in enumerate(np.split(np.arange(len(case.x)), case.cuts)):
        for part in rows if k % 3 == 2 and column == 0 else [rows]:
            got = stream.update(case.x[part, column], **case.columns(part, column))
            parts.append(as_outputs(name, got).reshape(outputs_of(case), -1, case.x.shape[1]))
        if k % 2:
            stream = pickle.loads(pickle.dumps(stream))
        else:
            state, stream = stream.state_dict(), new()
            stream.load_state_dict(state)
    results = np.concatenate(parts, 1)
    check(case, tuple(results))
    if len(case.x):
        np.testing.assert_equal(as_outputs(name, stream.value).ravel(), results[:, -1].ravel())


@functools.cache
def compiled(name, arguments):
    (function, method), own = family_of(name), of_method(name)
    shared, own = (
        [f"{a}={a}" for a in arguments if (a in own) == wanted] for wanted in (False, True)
    )
    source = f"function({', '.join(shared)})" + f".{method}({', '.join(own)})" * bool(method)
    found = FAMILIES[function][0] if method else OPERATORS[name].function
    return numba.njit(eval(f"lambda {', '.join(arguments)}: {source}", {"function": found}))


@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith("_agg")])
@given(data=st.data())
@settings(max_examples=30)
def test_inside_njit(name, data):
    case = data.draw(cases(name, keys=False, times=False))
    if "min_periods" in case.options:
        case.options["min_periods"] = case.options["min_periods"] or 1  # one type, one compilation
    inputs = {key: matrix[:, 0].copy() for key, matrix in case.inputs.items()}
    arguments = inputs | case.options
    check(
        case, each(lambda out: out[:, None], compiled(name, tuple(sorted(arguments)))(**arguments))
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("shape", "keys"),
    [((300_000, 1), 0), ((30_000, 11), 0), ((40, 300), 0), ((9_000, 1), 700), ((90_000, 3), 4)],
)
@pytest.mark.parametrize(("missing", "lag"), [(0, 0), (0.03, 0), (0.03, 5), (0.001, -9)])
def test_large_inputs_agree_with_small_parts(name, shape, keys, missing, lag):
    """These reach threads, folding and transposition. Short series, checked above, reach none."""
    function, definition = OPERATORS[name]
    x = np.asarray(prices(*shape, missing=missing), order="F" if shape[0] == 40 else "C")
    further = {key: prices(*shape, seed=1) for key in definition.inputs[1:]}
    by = np.random.default_rng(0).integers(keys, size=len(x)) if keys else np.zeros(len(x), int)
    family, method = family_of(name)
    length = {"ema": {"span": 6}, "ewm": {"span": 6}, "expanding": {}, "macd": {}}
    length = length.get(family, {"window": 6})
    length |= {
        "quantile": {"q": 0.3},
        "agg": {"func": ["max" if family == "rolling" else "sum", "std"]},
    }.get(method, {})
    outputs = as_outputs(name, function(x, **further, **length, lag=lag, by=by if keys else None))
    if method == "zscore":  # under a lag it is no shift of itself
        length, lag = length | {"lag": max(lag, 0)}, min(lag, 0)
        if lag:
            statistics = getattr(fe, family)(x, **length | {"lag": lag}, by=by)
            expected = (x - statistics.mean()) / statistics.std()
            return np.testing.assert_allclose(outputs[0], expected, 1e-6, 1e-6)
    for key, column in {(0, 0), (by[-1], shape[1] - 1)}:
        rows, stream = np.flatnonzero(by == key), call(fe.stream, name, **length)
        parts = [
            stream.update(x[part, column], **{k: v[part, column] for k, v in further.items()})
            for part in np.array_split(rows, len(rows) // 5000 + 1)
        ]
        expected = np.concatenate([as_outputs(name, part) for part in parts], -1)
        for out, values in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(out[rows, column], lagged(values, lag), 1e-11, 1e-11)


@pytest.mark.parametrize("name", NAMES)
def test_times_are_taken_or_refused(name):
    function, definition = OPERATORS[name]
    takes = "times" in inspect.signature(function).parameters
    assert takes == (family_of(name)[0] in BY_TIME) == (definition.duration is not None)
    if not takes:
        length = {"window": 3} if "window" in definition.parameters else {}
        stream = call(fe.stream, name, **length, **{"func": ["sum"]} if definition.stacks else {})
        with pytest.raises(TypeError, match="times cannot be used"):
            stream.update(1, times=0, **dict.fromkeys(definition.inputs[1:], 1))


@pytest.mark.parametrize("name", NAMES)
def test_the_signature_fits_a_screen(name):
    assert len(str(inspect.signature(OPERATORS[name].function))) < 560
