"""What released versions saved loads whole. Never regenerate the files in saved/.

Each case comes with the results that it went on to give. Commit 8504896 wrote those of format 1.
Those of format 2 have a stream of each operator, as bytes, as a state and as a pickle.
Version 0.2.0 wrote the forecasts.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastema as fe


def cases(name):
    return pickle.loads((Path(__file__).parent / "saved" / name).read_bytes())


@pytest.mark.parametrize("case", cases("stream_format_1.pickle"))
def test_streams(case):
    loaded = getattr(fe.stream, case["average"].upper())(**case["options"])
    loaded.load_state_dict(case["state"])
    x = case["x"] if case["frame"] is None else pd.DataFrame(case["x"], columns=case["frame"])
    for stream in pickle.loads(pickle.dumps(loaded)), loaded, pickle.loads(case["pickle"]):
        np.testing.assert_equal(stream.value, case["value"])
        got = np.asarray(stream.update(x, **case["columns"]))
        np.testing.assert_allclose(got, case["expected"], rtol=1e-7 if got.dtype == "f4" else 1e-13)


@pytest.mark.parametrize("case", cases("shadows_format_1.pickle"))
def test_shadows(case):
    loaded = fe.ExponentialMovingAverage(0.9, **case["options"])
    loaded.load_state_dict(case["state"])
    for average in loaded, pickle.loads(case["pickle"]):
        for variables in case["steps"]:
            average.apply(variables)
        np.testing.assert_allclose(average.average("w"), case["expected"], rtol=1e-6)


@pytest.mark.parametrize(
    "saved_under", ["plain", "compiled", "parallel", "checkpointed", "in parts", "all"]
)
def test_shadows_of_torch_modules(saved_under):
    """They have the wrappers' names, and a shadow of a buffer that is not persistent."""
    torch = pytest.importorskip("torch")
    from training.networks import WRAPPERS, Net, fill

    case = cases("shadows_of_modules_format_1.pickle")[saved_under]
    for wrap in WRAPPERS.values():
        model = Net()
        wrapped = wrap(model)
        fresh, started = (fe.ExponentialMovingAverage(0.9, **case["options"]) for _ in range(2))
        started.apply(wrapped)
        for average in fresh, started:
            average.load_state_dict(case["state"])
        for average in (
            fresh,
            started,
            pickle.loads(case["pickle"]),
            pickle.loads(pickle.dumps(fresh)),
        ):
            torch.testing.assert_close(average.averages(wrapped), case["before"], rtol=0, atol=0)
            assert average.average("block.0.bias").float().equal(case["before"]["block.0.bias"])
            for step in range(3, 6):
                fill(model, step)
                average.apply(wrapped)
            torch.testing.assert_close(average.averages(), case["after"])


@pytest.mark.parametrize(
    "case", json.loads((Path(__file__).parent / "saved/stream_format_1.json").read_text())
)
def test_streams_through_json(case):
    """Each state was saved after all rows but the last two. Never regenerate this file."""
    name, options, x, columns = case["average"], case["options"], case["x"], case["columns"]
    stream = getattr(fe.stream, name.upper())(**options)
    stream.load_state_dict(case["state"])
    got = stream.update(x[-2:], **{key: column[-2:] for key, column in columns.items()})
    np.testing.assert_allclose(got, getattr(fe, name)(x, **options, **columns)[-2:], rtol=1e-13)
    assert np.isfinite(got).all()


@pytest.mark.parametrize("case", cases("stream_format_2.pickle"), ids=lambda case: case["name"])
def test_streams_of_format_2(case):
    loaded = getattr(fe.stream, case["name"])(**case["options"])
    loaded.load_state_dict(case["state"])
    for stream in loaded, fe.stream.load(case["bytes"]), pickle.loads(case["pickle"]):
        np.testing.assert_equal(stream.last("a"), case["last"])
        got = stream.update(case["x"], **case["columns"])
        np.testing.assert_allclose(got, case["expected"], 1e-11, 1e-11)


@pytest.mark.parametrize("case", cases("forecasts.pickle"), ids=lambda case: case["name"])
def test_forecasts(case):
    applied = pickle.loads(case["pickle"]).apply(case["x"])
    np.testing.assert_allclose(applied.ahead, case["expected"], rtol=1e-12)
