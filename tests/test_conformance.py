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
from fastema._interfaces.registry import OPERATORS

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
WEIGHTS = WINDOWS.map(lambda n: np.arange(n) % 4 - 0.25)
BY_ROWS = {
    "sma": options(window=WINDOWS, closed=CLOSED, **PARTIAL),
    "wma": options(window=WINDOWS, **PARTIAL) | options(weights=WEIGHTS, **PARTIAL),
    "ema": options(STARTS, alpha=ALPHAS, ignore_na=st.booleans(), min_periods=choice([1, 7])),
    "vwma": options(window=WINDOWS, **PARTIAL),
    "t3": options(window=choice([1, 2, 5]), vfactor=choice([0.0, 0.7, 1.0])),
    "alma": options(window=WINDOWS, sigma=choice([1.5, 6.0]), offset=choice([0.0, 0.85])),
    "kama": options(window=WINDOWS, fast=choice([2.0, 4.0]), slow=choice([3.0, 30.0])),
}
DURATIONS = choice([1, 4, 30])
BY_TIME = {
    "sma": options(window=DURATIONS, closed=CLOSED, **PARTIAL),
    "vwma": options(window=DURATIONS, **PARTIAL),
    "ema": options(
        halflife=choice([0.25, 3, 500]), adjust=st.booleans(), min_periods=choice([1, 3])
    ),
}
TAKE_INFINITIES = {"sma", "wma", "ema", "trima"}  # the others' are checked in test_chart.py
NAMES = list(OPERATORS)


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
    if name not in TAKE_INFINITIES or (timed and drawn.get("adjust") is False):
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
    timed = times and name in BY_TIME and draw(st.booleans())
    drawn = draw((BY_TIME if timed else BY_ROWS).get(name, options(window=WINDOWS)))
    seed = draw(st.integers(0, 2**32))
    x = draw(series | st.just(hostile(150, seed)) | st.just(prices(200, missing=0.02, seed=seed)))
    cuts = draw(st.lists(st.integers(0, 12) | st.integers(0, 150), max_size=12))
    drawn = drawn | {"lag": draw(choice(lags))}
    return make_case(
        name, drawn, x[: 90 if timed else 220], seed, keys and draw(st.booleans()), timed, cuts
    )


def lagged(values, lag):
    padding = np.full(abs(lag), nan)
    return (np.r_[padding, values] if lag >= 0 else np.r_[values, padding][-lag:])[: len(values)]


def check(case, got):
    """`got` is a matrix of the first columns, or a tuple with one for each output."""
    outputs = [np.asarray(out, float) for out in (got if isinstance(got, tuple) else [got])]
    keys = np.zeros(len(case.x), int) if case.by is None else case.by
    drawn = dict(case.options)
    lag = drawn.pop("lag")
    for key, column in itertools.product(np.unique(keys[keys >= 0]), range(outputs[0].shape[1])):
        rows = keys == key
        inputs = [matrix[rows, column] for matrix in case.inputs.values()]
        times = {} if case.times is None else {"times": case.times[rows].tolist()}
        if case.name == "newcomer":
            expected = newcomer.expected(*inputs, **drawn)
        else:
            expected = [getattr(oracle, case.name)(*inputs, **times, **drawn)]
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
    if name == "weights":
        return through_arrays(case)
    value = case.options[name]
    sweep = range(value, value + 3, 2) if case.name == "wma" else [value, 1]
    got = through_arrays(case._replace(options=case.options | {name: sweep}))
    return each(lambda out: out[..., 0], got)


def through_pandas(case):
    frame, names = case.table()
    return getattr(frame.fastema, case.name)(**names, **case.options)


def through_polars(case):
    frame, names = case.table()
    expression = getattr(pl.col("x").fastema, case.name)(**names, **case.options)
    got = pl.from_pandas(frame).lazy().select(expression).collect()
    if got.dtypes[0] == pl.Struct:
        return tuple(column.to_frame() for column in got.unnest("x"))
    return got


def through_xarray(case):
    variables = {name: (("t", "c")[: v.ndim], v) for name, v in case.columns().items()}
    data = xr.Dataset({"x": (("c", "t"), case.x.T), **variables})
    data = data.chunk(t=case.sizes()) if len(case.cuts) % 2 else data
    got = getattr(data.fastema, case.name)(**{n: n for n in variables}, dim="t", **case.options)
    return each(lambda out: out.x.values.T, got)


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
    return each(
        lambda out: out.compute(), getattr(lazy.fastema, case.name)(**names, **case.options)
    )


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
@settings(max_examples=30)
def test_functions_and_accessors(name, through, data):
    case = data.draw(cases(name))
    with dask.config.set(scheduler="synchronous"):
        check(case, through(case))


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data())
def test_streams(name, data):
    """Each part comes whole or a value at a time, with a save and a load of some kind after it."""
    case = data.draw(cases(name, lags=(0, 0, 1, 3, 40)))
    case.options.pop("center", None)
    column = 0 if case.x.shape[1] == 1 else slice(None)
    new = functools.partial(getattr(fe.stream, name.upper()), **case.options)
    stream, parts = new(), []
    for k, rows in enumerate(np.split(np.arange(len(case.x)), case.cuts)):
        for part in rows if k % 3 == 2 and column == 0 else [rows]:
            got = stream.update(case.x[part, column], **case.columns(part, column))
            parts.append(
                np.reshape(got, (len(got) if isinstance(got, tuple) else 1, -1, case.x.shape[1]))
            )
        if k % 2:
            stream = pickle.loads(pickle.dumps(stream))
        else:
            state, stream = stream.state_dict(), new()
            stream.load_state_dict(state)
    results = np.concatenate(parts, 1)
    check(case, tuple(results))
    if len(case.x):
        np.testing.assert_equal(np.ravel(stream.value), results[:, -1].ravel())


@functools.cache
def compiled(name, arguments):
    function = OPERATORS[name].function
    call = f"lambda {', '.join(arguments)}: function({', '.join(f'{a}={a}' for a in arguments)})"
    return numba.njit(eval(call, {"function": function}))


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data())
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
    length = {"span" if name == "ema" else "window": 6}
    got = function(x, **further, **length, lag=lag, by=by if keys else None)
    outputs = got if isinstance(got, tuple) else [got]
    for key, column in {(0, 0), (by[-1], shape[1] - 1)}:
        rows, stream = np.flatnonzero(by == key), getattr(fe.stream, name.upper())(**length)
        parts = [
            stream.update(x[part, column], **{k: v[part, column] for k, v in further.items()})
            for part in np.array_split(rows, len(rows) // 5000 + 1)
        ]
        expected = np.concatenate(parts, -1).reshape(len(outputs), -1)
        for out, values in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(out[rows, column], lagged(values, lag), rtol=1e-11)


@pytest.mark.parametrize("name", NAMES)
def test_times_are_taken_or_refused(name):
    function, definition = OPERATORS[name]
    takes = "times" in inspect.signature(function).parameters
    assert takes == (name in BY_TIME) == (definition.duration is not None)
    if not takes:
        with pytest.raises(TypeError, match="times cannot be used"):
            getattr(fe.stream, name.upper())(3).update(
                1, times=0, **dict.fromkeys(definition.inputs[1:], 1)
            )


@pytest.mark.parametrize("name", NAMES)
def test_the_signature_fits_a_screen(name):
    assert len(str(inspect.signature(OPERATORS[name].function))) < 560
