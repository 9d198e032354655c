"""Shadows of torch modules: names, wrappers, exports and the copy that follows them."""

import copy
import io
import pickle
import pickletools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastema import ExponentialMovingAverage as EMA

torch = pytest.importorskip("torch")

from training.networks import (  # noqa: E402
    WRAPPERS,
    Net,
    Transformer,
    compiled,
    fill,
    naive,
    sentences,
    train_step,
)

nn, assert_close = torch.nn, torch.testing.assert_close
X = torch.linspace(-1, 1, 12).view(4, 3)


def run(ema, model, steps=range(3), variables=None):
    """Return the naive averages of a `Net` that `fill` moves as it does `model`."""
    averages = None
    for step in steps:
        fill(model, step)
        ema.apply(model if variables is None else variables)
        averages = naive(averages, fill(Net(), step), 0.5)
    return {name: averages[name].to(value.dtype) for name, value in Net().state_dict().items()}


def snapshot(model):
    return copy.deepcopy(model.state_dict())


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrappers_change_nothing(wrapper):
    model, ema = Net(), EMA(0.5)
    wrapped = WRAPPERS[wrapper](model)
    expected = run(ema, model, variables=wrapped)
    assert list(ema.state_dict()["shadows"]) == list(ema.averages()) == list(expected)
    assert_close(ema.averages(), expected)
    assert ema.averages()._metadata == Net().state_dict()._metadata
    assert repr(ema.model()) == repr(Net())
    assert_close(ema.model().state_dict(), expected)
    assert ema.average(list(wrapped.state_dict())[-1]) is ema.average("block.1.num_batches_tracked")
    for wrap in WRAPPERS.values():
        for form in lambda target: target, nn.Module.state_dict:
            other = wrap(Net())
            ema.copy_to(form(other))
            assert_close(list(other.state_dict().values()), list(expected.values()))


@given(st.randoms())
def test_any_tree_of_wrappers_and_real_modules(random):
    """Names that were taken through the wrappers find their own variables, too."""

    def grow(depth):
        plain, wrapped = nn.Module(), nn.Module()
        names = random.sample(["module", "other"], random.randint(0, 2 if depth else 0))
        if not names or random.random() < 0.5:
            plain.weight = wrapped.weight = nn.Parameter(torch.tensor(float(len(weights))))
            weights.append(plain.weight)
        for name in names:
            plain._modules[name], wrapped._modules[name] = grow(depth - 1)
        for _ in range(random.randint(0, 2)):
            wrapped = WRAPPERS[random.choice(["parallel", "checkpointed"])](wrapped)
        return plain, wrapped

    weights = []
    plain, wrapped = grow(3)
    for variables in wrapped, dict(wrapped.named_parameters()):
        ema = EMA(0.5)
        ema.apply(variables)
        assert_close(ema.averages(plain), plain.state_dict())


def test_a_real_module_is_not_taken_for_a_wrapper():
    ema, outer = EMA(0.5), nn.ModuleDict({"module": nn.Linear(2, 2)})
    ema.apply(nn.DataParallel(outer))
    assert list(ema.averages()) == ["module.weight", "module.bias"]
    with pytest.raises(ValueError, match=r"'module\.weight' is missing"):
        ema.copy_to(outer["module"])
    with pytest.raises(ValueError, match="no variable is named 'weight'"):
        ema.average("weight")


@pytest.mark.parametrize("form", [compiled, torch.jit.script])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_compiled_pass_uses_the_right_weights(form):
    plain, ema = Net().eval(), EMA(0.5)
    plain.register_buffer("table", plain.table)  # a script saves every buffer
    model, expected = form(plain), copy.deepcopy(plain)
    for step in 1, 7:
        ema.apply(fill(model, step))
    raw = model(X)
    fill(expected, 5).block[1].num_batches_tracked = plain.block[1].num_batches_tracked
    with ema.averaged():
        assert_close(model(X), expected(X))
        state = model.state_dict()
    assert torch.equal(model(X), raw)
    assert_close(list(state.values()), list(expected.state_dict().values()))
    assert_close(ema.model()(X), expected(X))


def test_a_transformer_follows_the_naive_average():
    model, ema, averages = Transformer(), EMA(0.9), None
    for step in range(6):
        train_step(model, step)
        ema.apply(model)
        averages, teacher = naive(averages, model, 0.9), ema.model()
    assert_close(ema.averages(), averages)
    with ema.averaged():
        assert torch.equal(model.eval()(sentences(9)), teacher(sentences(9)))
    assert teacher.head.weight is teacher.embedding.weight


def test_a_table_that_is_not_saved_may_grow():
    model, ema = Net(), EMA(0.5)
    for length in 3, 5, 8:
        model.table = torch.ones(length)
        ema.apply(model)
    with ema.averaged():
        model.table = torch.ones(9)
    assert len(model.table) == 9
    assert "table" not in ema.averages()


def test_a_saved_cache_that_grows_has_to_be_excluded():
    model, ema, excluding = Net(), EMA(0.5), EMA(0.5, exclude="cache")
    model.register_buffer("cache", torch.ones(1))
    ema.apply(model)
    for length in 2, 3, 4:
        model.cache = torch.arange(length)
        excluding.apply(model)
        assert excluding.averages()["cache"].tolist() == list(range(length))
        assert excluding.model().cache.tolist() == list(range(length))
    with pytest.raises(ValueError, match=r"\['cache'\] has shape \(4,\).*exclude="):
        ema.apply(model)


@pytest.mark.parametrize("view", [lambda row: row.expand(3, -1), lambda row: row.unfold(0, 2, 1)])
def test_a_buffer_may_repeat_its_elements(view):
    model, ema, row = nn.Module(), EMA(0.5), torch.arange(4.0)
    model.register_buffer("grid", view(row))
    ema.apply(model)
    teacher = ema.model()
    row *= 3
    ema.apply(model)
    with ema.averaged():
        assert_close([model.grid, teacher.grid], [view(2 * torch.arange(4.0))] * 2)
    assert row.tolist() == [0, 3, 6, 9]
    ema.apply({"grid": torch.rand(model.grid.shape)})
    with pytest.raises(ValueError, match=r"\['grid'\] is written in place"):
        ema.copy_to(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.block.append(nn.Linear(1, 1)), "'block.2.weight' is new"),
        (lambda model: model.block.pop(1), "'block.1.weight' is missing"),
        (lambda model: model.register_buffer("more", X), "'more' is new"),
        (lambda model: model.register_buffer("table", X), "'table' is new"),
        (lambda model: setattr(model.module, "bias", None), "'module.bias' is missing"),
        (lambda model: setattr(model, "later", X), "'later' is new"),
        (lambda model: setattr(model.weight, "data", model.weight[:2]), r"has shape \(2,\)"),
    ],
)
def test_a_change_to_the_module_is_noticed(change, message):
    model, ema = Net(), EMA(0.5)
    model.register_buffer("later", None)
    run(ema, model)
    change(model)
    with pytest.raises(ValueError, match=message):
        ema.apply(model)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "module", nn.Linear(3, 3)),
        lambda model: setattr(model, "block", compiled(model.block)),
        lambda model: setattr(model.module.weight, "data", model.module.weight.data.T),
        lambda model: model.load_state_dict(snapshot(fill(Net(), 7)), assign=True),
        lambda model: model.half(),
    ],
)
def test_variables_may_be_replaced(change):
    model, ema = Net(), EMA(0.5)
    before = run(ema, model)["module.weight"]
    change(model)
    ema.apply(model)
    assert_close(ema.average("module.weight"), (before + model.module.weight.float()) / 2)


def test_excluded_and_copied_variables():
    model, ema = Net(), EMA(0.5, dtype="float64", exclude=["module.weight"], copy=["*.running_*"])
    expected = run(ema, model, range(1), nn.DataParallel(model))
    teacher = ema.model()
    expected = run(ema, model)
    live = ["module.weight", "block.0.weight", "block.1.running_mean", "block.1.running_var"]
    expected |= {name: model.state_dict()[name].clone() for name in live}
    assert_close(ema.averages(), expected)
    assert_close(teacher.state_dict(), expected)
    with ema.averaged():
        assert_close(model.state_dict(), expected)
    assert ema.average("block.1.running_var").dtype == torch.float32
    assert set(expected) - set(ema.state_dict()["shadows"]) == set(live[:2])  # they are tied
    with pytest.raises(ValueError, match="is excluded"):
        ema.average(model.module.weight)


def test_anything_may_be_excluded():
    model, ema = Net(), EMA(0.5, exclude="odd_*")
    model.register_buffer("odd_sparse", torch.eye(2).to_sparse())
    model.register_buffer("odd_complex", torch.tensor([1j]))
    ema.apply(model)
    with ema.averaged():
        state = model.state_dict()
    assert_close(ema.averages(), state)
    assert_close(ema.model().state_dict(), state)


@pytest.mark.parametrize("form", [lambda layer: layer, nn.Module.state_dict])
@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_the_vectors_of_spectral_norm_are_copied(norm, form):
    torch.manual_seed(0)
    layer, ema = norm(nn.Linear(8, 8)), EMA(0.9)
    layer.register_buffer("other_u", torch.zeros(1))
    layer.register_buffer("other_v", torch.zeros(1))
    for _ in range(5):
        with torch.no_grad():
            for tensor in *layer.parameters(), layer.other_u:
                tensor += torch.randn_like(tensor)
        layer(torch.ones(8))
        ema.apply(form(layer))
    live = layer.state_dict()
    same = {name for name in live if torch.equal(ema.average(name), live[name])}
    assert same == {name for name in live if name.endswith(("_u", "_v"))} - {"other_u"}
    with ema.averaged():
        assert torch.equal(layer.eval()(torch.ones(8)), ema.model(layer)(torch.ones(8)))


def test_passes_in_training_mode_fit_those_vectors_to_the_average():
    torch.manual_seed(0)
    layer, ema = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)), EMA(0.9)
    for _ in range(2):
        nn.init.normal_(layer.parametrizations.weight.original)
        ema.apply(layer)
    raw = snapshot(layer)
    with ema.averaged():
        for _ in range(30):
            layer(torch.ones(8))
        assert torch.linalg.matrix_norm(layer.eval().weight, 2).item() == pytest.approx(1, 0.01)
    assert_close(layer.state_dict(), raw, rtol=0, atol=0)


def test_averages_are_ready_for_safetensors():
    model, ema = nn.Sequential(nn.Conv2d(2, 2, 3), nn.Conv2d(2, 2, 3)), EMA(0.5)
    model[1].weight = model[0].weight
    ema.apply(model.to(torch.bfloat16, memory_format=torch.channels_last))
    file, resumed = io.BytesIO(), EMA(0.5)
    torch.save([ema.state_dict(), ema.averages()], file)
    state, averages = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert_close(averages, model.state_dict())
    resumed.load_state_dict(state)
    for average in ema, resumed, pickle.loads(pickle.dumps(ema)):
        averages = average.averages()
        assert_close(averages, model.state_dict(), rtol=0, atol=0)
        tensors = [*averages.values(), *model.parameters(), average.average("0.weight")]
        assert len({tensor.data_ptr() for tensor in tensors}) == len(tensors)
        assert all(t.is_contiguous() and not t.requires_grad for t in averages.values())


class Custom(nn.Linear):
    """It saves extra state, and its tensors under the names that `save` gives them."""

    def __init__(self, save):
        super().__init__(2, 2)
        self.register_state_dict_post_hook(
            lambda _, state, *__: state.update(save(state.pop("weight"), state.pop("bias")))
        )

    def get_extra_state(self):
        return {"sum": self.bias.sum().item() > 0, "any": [object]}


@pytest.mark.parametrize(
    ("save", "names"),
    [
        (lambda weight, bias: {"kernel": weight, "offset": bias}, ["kernel", "offset"]),
        (lambda weight, bias: {"weight": weight}, ["weight"]),
        (lambda weight, bias: {"both": torch.cat([weight, bias[None]])}, ["weight", "bias"]),
        (lambda weight, bias: {"transposed": weight.T, "bias": bias}, ["bias", "weight"]),
    ],
)
def test_a_state_dict_of_the_modules_own_making(save, names):
    model, ema, averages = Custom(save), EMA(0.5), None
    for step in range(3):
        ema.apply(fill(model, step))
        state = {name: value for name, value in model.state_dict().items() if name[0] != "_"}
        averages = {n: (v + (averages or state)[n]) / 2 for n, v in state.items()}
    with ema.averaged():
        inside = model.state_dict()
    assert list(ema.state_dict()["shadows"]) == names
    for got in ema.averages(), inside:
        assert got.pop("_extra_state") == model.get_extra_state()
        assert_close(got, averages)


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize(
    "form", [lambda model: model, nn.Module.state_dict, lambda m: m.state_dict(keep_vars=True)]
)
def test_a_state_dict_from_inside_averaged_keeps_the_averages(form, device):
    model, ema, methods = Net(), EMA(0.5, device=device), dict(vars(nn.Module))
    expected = run(ema, model, variables=form(model))
    raw, earlier, view = snapshot(model), model.state_dict(), model.weight.detach()[1:]
    with ema.averaged(), ema.averaged():
        whole, part = model.state_dict(), model.module.state_dict()
        assert model.state_dict(keep_vars=True)["weight"] is model.weight
        assert_close(view, expected["weight"][1:])
        copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    assert_close([whole, part["bias"]], [expected, expected["module.bias"]])
    assert whole["module.weight"].data_ptr() == whole["block.0.weight"].data_ptr()
    assert_close([model.state_dict(), earlier], [raw, raw], rtol=0, atol=0)
    assert model.state_dict()["weight"].data_ptr() == earlier["weight"].data_ptr()
    for other in copies:
        assert_close(other.state_dict(), expected)
    assert vars(nn.Module) == methods


def test_any_state_dict_keeps_the_averages():
    class Overriding(nn.Linear):
        def _save_to_state_dict(self, destination, prefix, keep_vars):
            destination[prefix + "weight"] = self.weight  # as torch's fake quantisers do

    model, outside, ema = Net(), Overriding(3, 3), EMA(0.5)
    outside.weight, bound_earlier = model.module.weight, model.state_dict
    expected = run(ema, model)
    with ema.averaged():
        states = bound_earlier(), outside.state_dict()
    assert_close(states, (expected, {"weight": expected["module.weight"]}))


def test_blocks_may_end_in_any_order():
    models, emas, methods = (Net(), Net()), (EMA(0.5), EMA(0.5)), dict(vars(nn.Module))
    expected = list(map(run, emas, models))
    first, second = (ema.averaged() for ema in emas)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        state = models[1].state_dict()
    assert_close(state, expected[1])
    assert vars(nn.Module) == methods


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.train()(X),
        lambda model: setattr(model.block[1], "running_var", torch.ones(7)),
        lambda model: model.block[1].running_var.resize_(7),
        lambda model: model.load_state_dict(Net().state_dict(), assign=True),
        lambda model: model.double(),
    ],
)
def test_averaged_undoes_what_happened_inside_it(change):
    model, ema = Net(), EMA(0.5)
    run(ema, model)
    raw, weight = snapshot(model), model.weight
    with ema.averaged():
        change(model)
    assert_close(model.state_dict(), raw, rtol=0, atol=0, check_dtype=False)
    assert model.weight is weight
    assert model.block[1].running_var.dtype == weight.dtype


@pytest.mark.parametrize("form", [lambda model: model, nn.Module.parameters])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.enable_grad])
def test_the_module_may_be_converted_for_export_inside_averaged(form, mode):
    model, ema = Net(), EMA(0.5)
    for step in range(3):
        ema.apply(form(fill(model, step)))
    raw = snapshot(model)
    with mode(), ema.averaged(), torch.inference_mode(False):
        expected, state = snapshot(model), model.double().state_dict()
    assert not expected["weight"].equal(raw["weight"])
    assert_close([state, model.state_dict()], [expected, raw], check_dtype=False)
    assert state["weight"].dtype == model.weight.dtype == torch.float64
    model(X.double()).sum().backward()


def test_the_model_is_a_separate_copy_that_follows():
    model, ema = Net(), EMA(0.5)
    model.ema = ema
    run(ema, model, range(1))
    first, teacher = ema.state_dict(), ema.model()
    assert (teacher is ema.model(), teacher.ema is ema) == (True, True)
    assert not any(part.training for part in teacher.modules())
    assert not teacher(X).requires_grad
    assert (model.training, model.weight.requires_grad) == (True, True)
    fill(teacher, 100)
    expected = run(ema, model)
    assert_close(teacher.state_dict(), expected)
    ema.load_state_dict(first)
    assert_close(teacher.state_dict(), fill(Net(), 0).state_dict())


@pytest.mark.parametrize(
    "in_place",
    [
        lambda layer: layer.compile(backend="eager"),
        lambda layer: setattr(layer, "forward", compiled(layer.forward)),
        lambda layer: setattr(layer, "forward", torch.no_grad()(layer.forward)),
    ],
)
def test_the_model_does_not_run_the_originals_compiled_code(in_place):
    layer, ema = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)), EMA(0.5)
    expected = layer(X)
    in_place(layer)
    ema.apply(layer)
    teacher = ema.model()
    fill(layer, 0)
    assert_close(teacher(X), expected)


def test_the_model_has_parametrizations_of_its_own():
    layer, ema = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)), EMA(0.5)
    for step in range(2):
        ema.apply(fill(layer, step))
    teacher = ema.model()
    expected = layer(X), teacher(X)
    with nn.utils.parametrize.cached():
        assert_close((layer(X), teacher(X)), expected)
    nn.utils.parametrize.remove_parametrizations(teacher, "weight")
    assert_close((layer(X), teacher(X)), expected)


def test_the_model_may_be_made_at_any_moment():
    model, ema = Net(), EMA(0.5)
    expected = run(ema, model)
    model.activations = {"last": [model.eval()(X)]}
    with torch.inference_mode(), ema.averaged():
        teacher = ema.model()
    assert_close(teacher.state_dict(), expected)
    teacher(X.clone().requires_grad_()).sum().backward()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.block[0], "weight", nn.Parameter(torch.zeros(3, 3))),
        lambda model: setattr(model, "odd_cache", torch.tensor([2**40 + 1])),
        lambda model: setattr(model, "odd_cache", None),
        lambda model: model.add_module("odd_head", nn.Linear(3, 3)),
        lambda model: model.odd_lazy(X),
        lambda model: model.half(),
    ],
)
@pytest.mark.filterwarnings("ignore:Lazy modules")
def test_the_model_follows_a_change_to_the_module(change):
    model, ema = Net(), EMA(0.5, exclude="odd_*")
    model.register_buffer("odd_cache", torch.zeros(0))
    model.odd_lazy = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d())
    ema.apply(model)
    teacher, block = ema.model(), ema.model().block
    model.odd_teacher = teacher
    assert "odd_lazy.1.running_mean" in ema.averages()
    change(model)
    for step in range(3):
        with torch.no_grad():
            model.block[0].bias += 1
        model.register_buffer("odd_late", torch.ones(1) if step else None)
        ema.apply(model)
    assert ema.model() is teacher
    assert not teacher.training
    expected, got = (
        {n: t for n, t in state.items() if not (nn.parameter.is_lazy(t) or "teacher" in n)}
        for state in (ema.averages(), teacher.state_dict())
    )
    assert_close(got, expected)
    assert teacher.block is block


def test_the_model_follows_extra_state_and_excluded_variables():
    class Counting(nn.Linear):
        def get_extra_state(self):
            return self.seen

        def set_extra_state(self, state):
            self.seen = state

    layer, ema = Counting(2, 2), EMA(0.5, exclude="0.bias")
    layer.seen = []
    model = nn.Sequential(nn.DataParallel(layer))
    ema.apply(model)
    teacher = ema.model()
    for step, update in enumerate([ema.apply, lambda _: ema.load_state_dict(ema.state_dict())]):
        layer.seen.append(step)
        update(fill(model, step))
        assert teacher[0].seen == layer.seen
        assert teacher[0].seen is not layer.seen
        assert_close(teacher[0].bias, layer.bias)


def test_a_refusal_says_what_to_do():
    model = nn.LazyLinear(2)
    with pytest.raises(TypeError, match="run a forward pass first"):
        EMA(0.5).apply(model)
    model(X)
    model.register_buffer("rotary", torch.tensor([1j]))
    with pytest.raises(TypeError, match=r"\['rotary'\] must hold real numbers.*exclude="):
        EMA(0.5).apply(model)


def test_the_model_needs_a_module():
    model, ema, resumed = Net(), EMA(0.5), EMA(0.5)
    expected = run(ema, model, variables=model.state_dict())
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        ema.model()
    resumed.load_state_dict(ema.state_dict())
    with pytest.raises(RuntimeError, match=r"call model\(variables\)"):
        resumed.model()
    assert_close(resumed.model(Net()).state_dict(), expected)


def test_a_pickle_holds_no_private_class_and_no_module():
    model, ema = Net(), EMA(0.5, "auto", debias=True, exclude="weight", copy="module.bias")
    run(ema, model)
    ema.model()
    data = pickle.dumps(ema)
    texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    assert {t for t in texts if "fastema" in t or "networks" in t} == {"fastema.training.shadows"}
    resumed = pickle.loads(data)
    for average in ema, resumed:
        run(average, model, range(3, 6))
    assert_close(resumed.state_dict(), ema.state_dict(), rtol=0, atol=0)
