import copy
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastema.training import ExponentialMovingAverage as EMA


def averages(ema, values, **options):
    results = []
    for value in values:
        ema.apply(np.array(value, float), **options)
        results.append(ema.average(0).copy())
    return np.array(results)


def naive(values, decay, warm_up, debias, every):
    shadow, average = 0.0 if debias else values[0], values[0]
    results, decays, waiting = [], [], []
    for n, value in enumerate(values):
        if n or debias:
            waiting.append(min(decay, (1 + n) / (10 + n)) if warm_up else decay)
        if len(waiting) == every:
            d, decays, waiting = np.prod(waiting), decays + waiting, []
            shadow = d * shadow + (1 - d) * value
            average = shadow / (1 - np.prod(decays)) if debias else shadow
        results.append(average)
    return results


def test_tensorflow_figures():
    assert_array_equal(averages(EMA(0.25), [[10, 11], [1, 2]])[-1], [3.25, 4.25])
    expected = [0, 0.05, 0.1495, 0.298005, 0.49502495]
    assert_allclose(averages(EMA(0.99), [0, 5, 10, 15, 20]), expected, rtol=1e-14)


@given(
    st.lists(st.floats(-100, 100), min_size=1, max_size=30),
    st.sampled_from([0, 0.25, 0.9, 0.999]),
    st.booleans(),
    st.booleans(),
    st.integers(1, 4),
)
def test_every_schedule_follows_the_formula(values, decay, warm_up, debias, every):
    ema = EMA(decay, "auto" if warm_up else None, debias=debias, every=every)
    assert_allclose(averages(ema, values), naive(values, decay, warm_up, debias, every), atol=1e-10)


def test_every_kind_of_counter_gives_the_same_warm_up():
    step = np.array(0)
    emas = [EMA(0.9, "auto"), EMA(0.9, step), EMA(0.9, lambda: int(step))]
    emas.append(EMA(lambda n: min(0.9, (1 + n) / (10 + n))))
    explicit, values = EMA(0.9, lambda: 1000), np.arange(6.0) ** 2
    for n, value in enumerate(values):
        step[...] = n
        explicit.apply(value, num_updates=n)
        for ema in emas:
            ema.apply(value)
    for ema in *emas, explicit:
        assert ema.average(0) == pytest.approx(naive(values, 0.9, True, False, 1)[-1], rel=1e-14)


@pytest.mark.parametrize("every", [1, 3])
def test_bias_correction_is_right_under_warm_up(every):
    assert_array_equal(averages(EMA(0.999, "auto", debias=True, every=every), [40] * 50), 40)


def test_a_half_precision_shadow_moves():
    ema = EMA(0.999)
    ema.apply(np.ones(3, np.float16))
    for _ in range(1000):
        ema.apply(np.full(3, 2, np.float16))
    assert_allclose(ema.average(0), 1.632305, atol=2e-6)


def test_a_float32_shadow_settles_within_its_bound():
    ema, x = EMA(0.99), np.linspace(1, 2, 1000, dtype=np.float32)
    ema.apply(0 * x)
    for _ in range(2000):
        ema.apply(x)
    assert_allclose(ema.average(0), x, rtol=6e-8 / 0.01)


@pytest.mark.parametrize(
    ("decay", "dtype", "variable", "shadow"),
    [
        (0.999, None, "float16", "float32"),
        (0.999, None, ">f4", "float32"),
        (0.999, None, "float64", "float64"),
        (0.9991, None, "float32", "float64"),
        (lambda n: 0.5, None, "float16", "float64"),
        (0.9999, np.float32, "float64", "float32"),
        (0.5, float, "float32", "float64"),
        (0.5, "float32", "int64", "int64"),
    ],
)
def test_shadow_dtype(decay, dtype, variable, shadow):
    ema = EMA(decay, dtype=dtype)
    ema.apply(np.ones(2, variable))
    assert ema.average(0).dtype == shadow


def test_integers_and_booleans_are_copied():
    ema = EMA(0.9)
    ema.apply({"count": np.array(0, np.int8), "mask": np.array([True, False])})
    ema.apply({"count": np.array(2**62 + 1), "mask": np.array([False, True])})
    assert ema.average("count") == 2**62 + 1
    assert_array_equal(ema.average("mask"), [False, True], strict=True)


def test_constants_and_infinities_stay_exact():
    x = np.r_[np.random.default_rng(0).normal(size=100), -np.inf, np.inf, 1e308, 5e-324]
    assert_array_equal(averages(EMA(0.9, "auto"), [x] * 5)[-1], x)
    assert_array_equal(averages(EMA(0), [[np.inf, np.nan, 1e34], [1, 2, 3]])[-1], [1, 2, 3])


def test_a_fading_shadow_reaches_zero():
    ema = EMA(0.9)
    ema.apply(np.full(40, 1e-36, np.float32))
    for _ in range(50):
        ema.apply(np.zeros(40, np.float32))
    assert_array_equal(ema.average(0), 0)


def test_tied_variables_share_a_shadow_that_is_updated_once():
    w, ema = np.zeros((2, 2)), EMA(0.5)
    for value in 0, 8:
        w[:] = value
        ema.apply([w, w[...], w.T])
    assert ema.average(0) is ema.average(1)
    with ema.averaged():
        assert_array_equal(w, 4)
    assert_array_equal(w, 8)


def test_variables_may_come_untied_and_tied_again():
    zero, ema = np.zeros(2), EMA(0.5)
    for variables in [zero, zero], [zero + 4, zero + 8], [zero, zero]:
        ema.apply(variables)
    assert_array_equal([ema.average(0), ema.average(1)], [[1, 1], [2, 2]])


def test_variables_are_known_by_name_position_or_identity():
    ema, a, b = EMA(0.5), np.full(2, 2.0), np.full(2, 30.0)
    ema.apply({"a": a * 0, "b": b * 0})
    ema.apply({"b": b, "a": a})
    assert ema.average(a) is ema.average(a[:]) is ema.average("a")
    assert_array_equal([ema.average(a), ema.average(b)], [[1, 1], [15, 15]])
    with pytest.raises(ValueError, match="not in the last apply"):
        ema.average(a.copy())
    with pytest.raises(ValueError, match="no variable is named 'c'"):
        ema.average("c")
    with pytest.raises(TypeError, match=r"variable_or_name .* got list"):
        ema.average([a, b])


@pytest.mark.parametrize("collect", [list, tuple, iter])
def test_averaged_restores_every_bit_after_an_exception(collect):
    bits = np.arange(1 << 16, dtype=np.uint16)
    half, count, ema = np.ones(1 << 16, np.float16), np.array(1), EMA(0.5)
    ema.apply(collect([half, count]))
    half.view(np.uint16)[:], count[...] = bits, 2

    def evaluate():
        with ema.averaged(), ema.averaged():
            assert (half == 1).all()
            assert count == 1
            ema.apply([half, count])

    with pytest.raises(RuntimeError, match="inside averaged"):
        evaluate()
    assert_array_equal(half.view(np.uint16), bits)
    ema.apply([np.ones_like(half), count])
    assert ema.average(1) == 2


def test_averages_can_go_into_other_variables():
    ema, own, other = EMA(0.5), np.ones(2), np.zeros(2, np.float32)
    ema.apply(3 * own)
    ema.apply(own)
    with ema.averaged(other):
        assert_array_equal([own, other], [[1, 1], [2, 2]])
    assert_array_equal(other, 0)
    ema.copy_to(other)
    assert_array_equal(other, 2)


def test_nothing_is_written_if_one_target_is_read_only():
    ema, targets = EMA(0.5), [np.zeros(2), np.broadcast_to(0.0, 2)]
    ema.apply([np.ones(2), np.ones(2)])
    with pytest.raises(ValueError, match=r"variables\[1\] .* writable"):
        ema.copy_to(targets)
    assert_array_equal(targets, 0)


def test_a_read_only_constant_needs_no_writing():
    ema, variables = EMA(0.5), [np.zeros(2), np.broadcast_to(np.float32(0.1), (2, 3))]
    ema.apply(variables)
    variables[0] += 2
    ema.apply(variables)
    with ema.averaged():
        assert_array_equal(variables[0], 1)


@given(st.lists(st.sampled_from(["averaged", "excluded", "copied"]), max_size=5), st.integers(1, 3))
def test_patterns_choose_what_is_averaged(roles, every):
    names = [f"{role}.{i}" for i, role in enumerate(["averaged", "excluded", "copied", *roles])]
    values = np.random.default_rng(0).normal(size=(2 * every + 1, len(names), 3, 2)).astype("f4")
    ema = EMA(0.9, every=every, dtype="float64", exclude="ex*", copy=["c?pied.[0-9]"])
    for step in values:
        ema.apply(dict(zip(names, step.mT, strict=True)))
    got, smooth = ema.averages(), naive(values.astype(float), 0.9, False, False, every)[-1]
    assert list(got) == names
    for i, name in enumerate(names):
        expected = smooth[i].astype("f4") if name.startswith("averaged") else values[-1, i]
        assert_allclose(got[name], expected.T, rtol=2e-7, strict=True)
        assert got[name].flags.c_contiguous
        assert not np.shares_memory(got[name], values)
        assert (name in ema.state_dict()["shadows"]) != name.startswith("excluded")


def test_patterns_may_change_on_resuming():
    before, after = EMA(0.5, copy="a"), EMA(0.5, exclude="b")
    before.apply({"a": np.ones(1, "f2"), "b": np.ones(1)})
    after.load_state_dict(before.state_dict())
    with pytest.raises(RuntimeError, match=r"averages\(variables\)"):
        after.averages()
    after.apply({"a": np.full(1, 2, "f2"), "b": None})
    np.testing.assert_equal(after.averages(), {"a": [1.5], "b": None})
    assert after.average("a").dtype == np.float32


def test_a_pattern_that_matches_nothing_is_reported():
    with pytest.warns(UserWarning, match="exclude='W' matches no variable") as caught:
        EMA(0.5, exclude="W").apply({"w": np.ones(1)})
    assert caught[0].filename == __file__


@pytest.mark.parametrize("cut", [0, 1, 5])
@pytest.mark.parametrize("options", [{}, {"debias": True, "every": 3}])
def test_resuming_continues_the_warm_up_bit_for_bit(cut, options):
    values = np.random.default_rng(0).normal(size=(12, 5))
    whole, loaded = EMA(0.99, "auto", **options), EMA(0.99, "auto", **options)
    averages(whole, values[:cut])
    state, copies = whole.state_dict(), [pickle.loads(pickle.dumps(whole)), copy.deepcopy(whole)]
    expected = averages(whole, values[cut:])
    for ema in loaded, loaded, *copies:  # twice: the state must not be written to
        if ema is loaded:
            ema.load_state_dict(state)
        assert_array_equal(averages(ema, values[cut:]), expected)


def test_loading_keeps_the_saved_dtype_unless_given_one():
    saved, x = EMA(0.5, dtype="float64"), np.ones(2, np.float32)
    saved.apply(x)
    for dtype, expected in (None, np.float64), ("float16", np.float16):
        ema = EMA(0.5, dtype=dtype)
        ema.load_state_dict(saved.state_dict())
        with pytest.raises(RuntimeError, match=r"averaged\(variables\)"), ema.averaged():
            pass
        shadow = ema.average(0)
        ema.apply(3 * x)
        assert_array_equal(shadow, np.full(2, 2, expected), strict=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"shadows": {"w": np.ones(3)}}, ValueError, r"\['w'\] has shape \(3,\)"),
        ({"shadows": {"v": np.ones(2)}}, ValueError, "'w' is missing, 'v' is new"),
        ({"format": 2}, ValueError, "format 2"),
        ({"calls": "1"}, TypeError, "calls"),
        ({"weight": 2.0}, ValueError, "weight"),
    ],
)
def test_a_bad_state_changes_nothing(change, error, message):
    ema = EMA(0.5)
    ema.apply({"w": np.ones(2)})
    before = ema.state_dict()
    with pytest.raises(error, match=message):
        ema.load_state_dict(before | {"waiting": 7} | change)
    np.testing.assert_equal(ema.state_dict(), before)


@pytest.mark.parametrize(
    ("rest", "options", "error", "message"),
    [
        ({"b": np.ones(3)}, {}, ValueError, r"variables\['b'\] has shape \(3,\).*\(2,\)"),
        ({"c": np.ones(2)}, {}, ValueError, "'b' is missing, 'c' is new"),
        ({}, {}, ValueError, "'b' is missing"),
        ({"b": np.ones(2, int)}, {}, TypeError, r"\['b'\] must be a NumPy array of floats"),
        ({"b": np.ones(2, complex)}, {}, TypeError, r"\['b'\] must hold real numbers"),
        ({"b": np.array(["x", "y"])}, {}, TypeError, r"\['b'\] must hold real numbers"),
        ({"b": np.ma.ones(2)}, {}, TypeError, r"\['b'\].*MaskedArray"),
        ({"b": [1.0, 1.0]}, {}, TypeError, r"\['b'\].*got list"),
        ({"b": np.ones(2)}, {"num_updates": -1}, ValueError, "num_updates"),
    ],
)
def test_a_bad_apply_changes_nothing(rest, options, error, message):
    ema = EMA(0.5)
    ema.apply({"a": np.zeros(2), "b": np.zeros(2)})
    before = ema.state_dict()
    with pytest.raises(error, match=message):
        ema.apply({"a": np.ones(2), **rest}, **options)
    np.testing.assert_equal(ema.state_dict(), before)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: EMA(1), ValueError, "decay"),
        (lambda: EMA("0.9"), TypeError, "decay"),
        (lambda: EMA(0.9, 5), TypeError, "never advance"),
        (lambda: EMA(0.9, np.int64(5)), TypeError, "never advance"),
        (lambda: EMA(0.9, "Auto"), ValueError, "num_updates"),
        (lambda: EMA(0.9, every=0), ValueError, "every"),
        (lambda: EMA(0.9, debias=1), TypeError, "debias"),
        (lambda: EMA(0.9, dtype=int), ValueError, "dtype"),
        (lambda: EMA(0.9, dtype="wide"), TypeError, "dtype"),
        (lambda: EMA(0.9, dtype="bfloat16").apply(np.ones(1)), ValueError, "needs torch"),
        (lambda: averages(EMA(lambda n: 1.5), [0, 0]), ValueError, r"decay\(1\)"),
        (lambda: EMA(0.9, exclude=[1]), TypeError, "exclude must be patterns .* got int"),
        (lambda: EMA(0.9, copy=True), TypeError, "copy must be patterns .* got bool"),
        (lambda: EMA(0.9, exclude="*").apply(np.ones(1)), ValueError, "leaves no variable"),
        (lambda: EMA(0.9).averages(), RuntimeError, "call apply"),
        (lambda: EMA(0.9).apply([]), ValueError, "variables is empty"),
        (lambda: EMA(0.9).apply(1.0), TypeError, "variables must be .* got float"),
        (lambda: EMA(0.9).average(0), RuntimeError, "call apply"),
        (lambda: EMA(0.9).load_state_dict({}), ValueError, "without"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_update_makes_no_temporaries():
    ema, variables = EMA(0.9), [np.ones(10**6, np.float16), np.ones((1000, 2000))[:, ::2]]
    ema.apply(variables)
    tracemalloc.start()
    ema.apply(variables)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_numpy_use_imports_no_torch():
    code = (
        "import sys, numpy as np, fastema.training as t\n"
        "ema, x = t.ExponentialMovingAverage(0.5, device='cpu'), np.ones(2)\n"
        "ema.apply(x); ema.apply(x); ema.copy_to(x); t.momentum_step(x, 0 * x, x, lr=1)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
