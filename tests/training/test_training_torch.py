import copy
import io
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

from fastema.training import ExponentialMovingAverage as EMA
from fastema.training import _plan, momentum_step

torch = pytest.importorskip("torch")
nn, assert_close = torch.nn, torch.testing.assert_close


@pytest.fixture(params=["kernels", "device path"])
def path(request, monkeypatch):
    """Run a test on the kernels, and again on the operations that other devices get."""
    from fastema.training import _device, momentum

    if request.param == "device path":
        monkeypatch.setattr(_plan, "_KERNEL_DEVICE", None)
        monkeypatch.setattr(_plan, "kernel", None)
        monkeypatch.setattr(_device, "_BATCH", 500)
    momentum._prepare.cache_clear()
    yield
    momentum._prepare.cache_clear()


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 4)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def backward(model, step):
    x = torch.randn(16, 3, 8, 8, generator=torch.Generator().manual_seed(step))
    model.zero_grad()
    nn.functional.cross_entropy(model(x), x[:, 0, 0, :4].argmax(1)).backward()


def test_a_training_run_matches_swa_utils(path):
    swa, model, ema = torch.optim.swa_utils, network(), EMA(0.9)
    peer = swa.AveragedModel(model, multi_avg_fn=swa.get_ema_multi_avg_fn(0.9), use_buffers=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(20):
        backward(model, step)
        optimizer.step()
        ema.apply(model)
        peer.update_parameters(model)
    raw = copy.deepcopy(model.state_dict())
    with ema.averaged():
        exact = {"1.num_batches_tracked": torch.tensor(20)}
        assert_close(model.state_dict(), peer.module.state_dict() | exact)
    assert_close(model.state_dict(), raw, rtol=0, atol=0)
    assert ema.average(model[0].weight.data) is ema.average("0.weight")
    assert ema.average("0.weight").is_contiguous(memory_format=torch.channels_last)
    assert not ema.average("0.weight").requires_grad


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum_matches_sgd_at_a_constant_rate(path, nesterov):
    ours, theirs = network(), network()
    optimizer = torch.optim.SGD(theirs.parameters(), lr=0.01, momentum=0.9, nesterov=nesterov)
    x = list(ours.parameters())
    velocity = [torch.zeros(p.shape) for p in x]
    for step in range(10):
        backward(ours, step)
        backward(theirs, step)
        momentum_step(x, velocity, [p.grad for p in x], lr=0.01, nesterov=nesterov)
        optimizer.step()
    assert_close(x, list(theirs.parameters()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_precision_shadow_moves(path, dtype):
    ema, x = EMA(0.999), nn.Parameter(torch.full((40,), 2, dtype=dtype))
    ema.apply(x / 2)
    for _ in range(1000):
        ema.apply(x)
    assert_close(ema.average(x), torch.full((40,), 1.632305), rtol=0, atol=2e-6)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.float8_e4m3fn])
def test_dtypes_and_views(path, dtype):
    torch.manual_seed(0)
    first, second = (
        [x, x.permute(2, 0, 1), x[::2, :, 1:], x[:1].expand(3, -1, -1), x[0, 0, 0], x[:0]]
        for x in torch.randn(2, 30, 50, 47).to(dtype)
    )
    ema = EMA(0.75)
    ema.apply(first)
    ema.apply(second)
    for i, (a, b) in enumerate(zip(first, second, strict=True)):
        assert_close(ema.average(i), 0.75 * a.double() + 0.25 * b.double(), check_dtype=False)


def test_every_bfloat16_is_read_and_rounded_as_torch_does():
    every = torch.arange(-(1 << 15), 1 << 15).to(torch.int16).view(torch.bfloat16)
    velocity, other = every.clone(), every.roll(1)
    momentum_step(torch.zeros_like(every), velocity, other, lr=1, momentum=0.5)
    expected = (0.5 * every.double() + other.double()).bfloat16()
    assert_close(velocity, expected, rtol=0, atol=2.0**-126, equal_nan=True)


def test_a_lazily_negated_view_has_its_sign():
    x, gradient = torch.zeros(2), torch.tensor([1j, 2j]).conj().imag
    momentum_step(x, torch.zeros(2), gradient, lr=1)
    assert x.tolist() == [1, 2]


def test_an_attention_mask_stays_as_it_is(path):
    ema, mask = EMA(0.9, "auto"), nn.Transformer.generate_square_subsequent_mask(4) + 0.1
    for _ in range(3):
        ema.apply(mask)
    assert torch.equal(ema.average(mask), mask)


def test_tied_weights_are_updated_once_and_saved_once(path):
    model, ema = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3)), EMA(0.5)
    model[1].weight = model[0].weight
    for value, variables in (0, model), (8, model), (8, model.state_dict()):
        nn.init.constant_(model[0].weight, value)
        ema.apply(variables)
    assert (ema.average("1.weight") == 6).all()
    shadows = ema.state_dict()["shadows"]
    assert shadows["0.weight"] is shadows["1.weight"]


def test_resuming_under_weights_only_continues_bit_for_bit(path):
    model, file, counter = network(), io.BytesIO(), torch.tensor(0.0)
    whole, resumed = (EMA(0.99, n, debias=True, every=2) for n in (counter, "auto"))
    for step in range(9):
        if step == 3:
            torch.save(whole.state_dict(), file)
            resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        backward(model, step)
        whole.apply(model)
        resumed.apply(model)
        counter += 1
    assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_autograd_sees_every_write_and_no_read(path):
    x, ema = nn.Parameter(torch.ones(3)), EMA(0.5)
    loss = x.square().sum()
    ema.apply(x)
    ema.apply(x)
    loss.backward()
    for write in lambda: ema.copy_to(x), lambda: momentum_step(x, torch.zeros(3), x.grad, lr=1):
        loss = x.square().sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_autocast_sees_every_write():
    layer, ema, one = nn.Linear(1, 1, bias=False), EMA(0.5), torch.ones(1, 1)
    for value in 0, 4:
        nn.init.constant_(layer.weight, value)
        ema.apply(layer)
    with torch.autocast("cpu"):
        assert layer(one) == 4
        with ema.averaged():
            assert layer(one) == 2
        assert layer(one) == 4
        momentum_step(layer.weight, 0 * one, one, lr=1)
        assert layer(one) == 3


def test_a_compiled_step_may_update(path):
    layer, ema, velocity = nn.Linear(1, 1, bias=False), EMA(0.5), torch.zeros(1, 1)
    nn.init.zeros_(layer.weight)

    @torch.compile(backend="aot_eager")
    def step(x, lr):
        momentum_step(layer.weight, velocity, -x, lr=lr, momentum=0)
        ema.apply(layer)
        return layer(x)

    torch.compiler.reset()
    weight, average = 0, 1
    for lr in range(1, 13):
        weight += lr
        average = (average + weight) / 2
        assert step(torch.ones(1, 1), lr) == weight
        assert ema.average("weight") == average


def test_inference_mode_leaves_no_mark(path):
    ema = EMA(0.5)
    with torch.inference_mode():
        x = torch.zeros(2)
        ema.apply(x)
    momentum_step(x, torch.zeros(2), torch.ones(2), lr=4)
    ema.apply(x)
    ema.copy_to(x)
    assert x.tolist() == [-2, -2]
    assert not ema.average(x).is_inference()


def test_memory_may_move_between_calls():
    x, ema = nn.Parameter(torch.zeros(1000)), EMA(0.5)
    ema.apply(x)
    ema.apply(x)
    ema.average(x).share_memory_()
    x.data = torch.full((1000,), 2, dtype=torch.float64)
    ema.apply(x)
    x.share_memory_()
    ema.apply(x)
    assert (ema.average(x) == 1.5).all()


def test_shadows_may_be_sent_to_another_process():
    x, ema = torch.zeros(100_000), EMA(0.5)
    for _ in range(3):
        ema.apply(x)
    ForkingPickler.dumps(ema)  # which moves them to shared memory
    ema.apply(x + 2)
    assert ema.average(0).is_shared()
    assert (ema.average(0) == 1).all()


def test_autograd_sees_an_update_of_a_shadow():
    x, ema = nn.Parameter(torch.ones(3)), EMA(0.5)
    ema.apply(x)
    loss = (x * ema.average(x)).sum()
    ema.apply(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("view", [torch.t, torch.clone, lambda x: x.view(torch.bfloat16)])
def test_a_change_is_seen_after_any_number_of_steady_steps(view):
    x, ema = torch.arange(4, dtype=torch.float16).view(2, 2), EMA(0.5)
    for _ in range(4):
        ema.apply(x)
    before, x.data = x.clone(), view(x)
    x *= 2
    ema.apply(x)
    assert_close(ema.average(x), (before.float() + x.float()) / 2)


def test_arrays_and_tensors_may_be_mixed():
    ema = EMA(0.5, dtype=torch.float64)
    for value in 0.0, 2.0:
        ema.apply([np.full(2, value), torch.full((3,), value)])
    assert (ema.average(0).tolist(), ema.average(1).tolist()) == ([1, 1], [1, 1, 1])


def test_another_device_is_never_read_back():
    """Meta tensors have no values, so anything that would synchronise with a GPU raises."""
    model, ema = network(), EMA(0.9, "auto")
    ema.apply(model)
    model.to("meta", torch.bfloat16)
    ema.apply(model)
    x = list(model.parameters())
    momentum_step(x, [torch.zeros_like(p) for p in x], [torch.ones_like(p) for p in x], lr=0.1)
    with ema.averaged():
        shadow = ema.average(x[0])
    assert (shadow.device.type, shadow.dtype) == ("meta", torch.float32)


def test_device_places_the_shadows():
    x, ema = torch.ones(2), EMA(0.9, device="meta")
    ema.apply(x)
    ema.apply(x)
    assert ema.average(x).is_meta
    with pytest.raises(ValueError, match=r"device .* got 'gpu'"):
        EMA(0.9, device="gpu")
    with pytest.raises(ValueError, match="gradient is on meta"):
        momentum_step(x, torch.zeros(2), x.to("meta"), lr=1)


def freed():
    """A parameter as FSDP leaves it between passes."""
    tensor = torch.ones(2)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.eye(2).to_sparse_csr(),
        lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
        lambda: nn.LazyLinear(2).weight,
        freed,
    ],
)
def test_tensors_that_are_not_dense_are_refused(make):
    with pytest.raises(TypeError, match=r"variables\['odd'\].*sparse, sharded"):
        EMA(0.9).apply({"plain": torch.ones(2), "odd": make()})


def test_handles_are_not_taken_for_addresses(monkeypatch):
    """As on Apple's MPS: `data_ptr` gives a small object's address, plus the tensor's offset."""
    x, velocity, gradient = (torch.empty(1000, device="meta") for _ in range(3))
    handles = {t.untyped_storage(): 4096 + 64 * i for i, t in enumerate((x, velocity, gradient))}

    def data_ptr(tensor):
        return handles.get(tensor.untyped_storage(), 8) + 4 * tensor.storage_offset()

    monkeypatch.setattr(torch.Tensor, "data_ptr", data_ptr)
    momentum_step(x, velocity, gradient, lr=1)
    momentum_step(x[:500], x[500:], gradient[:500], lr=1)
    assert x._version > 0
    with pytest.raises(ValueError, match="share memory"):
        momentum_step(x[:500], x[499:-1], gradient[:500], lr=1)
    ema = EMA(0.5)
    ema.apply([x[16:32], velocity[:16], velocity[:16]])
    assert ema.average(0) is not ema.average(1) is ema.average(2)
