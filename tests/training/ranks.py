"""What each rank of test_distributed.py runs. The oracle is one process's naive average."""

import contextlib
import datetime
import functools
import pickle
import re
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    FullyShardedDataParallel,
    MixedPrecisionPolicy,
    fully_shard,
    register_fsdp_forward_method,
)
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils._python_dispatch import TorchDispatchMode
from training.networks import Transformer, compiled, naive, sentences, train_step

import fastema as fe
from fastema.training import _plan

DECAY, CUT, STEPS = 0.75, 3, 5
WORDS = sentences(99)
assert_close = functools.partial(torch.testing.assert_close, rtol=1e-9, atol=1e-11)


def run(checks, folder, rank, ranks):
    torch.set_num_threads(1)
    patience = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/{ranks}", patience, ranks, rank)
    for check in checks:
        globals()[check](folder)
        print(check)
    dist.barrier()
    dist.destroy_process_group()


@functools.cache
def alone(steps):
    """The weights and their averages after that many steps in one process."""
    model, averages = Transformer(), None
    for step in range(steps):
        train_step(model, step)
        averages = naive(averages, model, DECAY)
    return model.state_dict(), averages


def mesh():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def sharded(model, **options):
    for part in *model.blocks, model:
        fully_shard(part, mesh=mesh(), **options)
    return model


def whole(state):
    return {name: t.full_tensor() if isinstance(t, DTensor) else t for name, t in state.items()}


class Silence(TorchDispatchMode):
    """Fails on any communication."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert "c10d" not in operation.namespace, operation
        return NotImplemented if DTensor in types else operation(*args, **(kwargs or {}))


def train(model, ema, steps, variables=lambda model: model):
    for step in steps:
        train_step(model, step, dist.get_rank(), dist.get_world_size())
        with Silence():
            ema.apply(variables(model))


@torch.no_grad()
def assert_runs_on(model, weights):
    plain = Transformer().eval()
    plain.load_state_dict(weights)
    assert_close(model.eval()(WORDS), plain(WORDS))


def assert_lends(model, ema, steps):
    weights, averages = alone(steps)
    assert_runs_on(model, weights)  # which leaves the root's whole weights in place
    with ema.averaged():
        assert_runs_on(model, averages)
        state = model.state_dict()
        assert_runs_on(model, averages)
    assert_runs_on(model, weights)
    assert_close(list(whole(state).values()), list(averages.values()))


def data_parallel(folder):
    ema = fe.ExponentialMovingAverage(DECAY)
    model = compiled(nn.parallel.DistributedDataParallel(Transformer()))
    train(model._orig_mod, ema, range(CUT), lambda _: model)
    assert_close(ema.averages(), alone(CUT)[1])
    assert_lends(model._orig_mod, ema, CUT)
    teacher = ema.model()
    train(model._orig_mod, ema, range(CUT, STEPS))
    assert type(teacher) is Transformer
    assert_runs_on(teacher, alone(STEPS)[1])


def fully_sharded(folder):
    for options in {}, {"reshard_after_forward": False}:
        model, ema = Transformer(), fe.ExponentialMovingAverage(DECAY)
        model.blocks[0] = checkpoint_wrapper(model.blocks[0])
        train(sharded(model, **options), ema, range(CUT))
        for name, weight in model.state_dict().items():
            if name != "passes":
                shadow = ema.average(name)
                assert shadow.placements == weight.placements
                assert shadow.to_local().shape == weight.to_local().shape
        assert_lends(model, ema, CUT)
        with contextlib.suppress(ZeroDivisionError), ema.averaged(), torch.no_grad():
            model(WORDS).sum().item() / 0
        if hasattr(model, "reset_iter_state"):  # without it, FSDP cannot go on after a failed pass
            with contextlib.suppress(IndexError), ema.averaged():
                model(WORDS + Transformer.WORDS)
            model.reset_iter_state()
        train(model, ema, range(CUT, STEPS))
        assert_close(ema.averages(), alone(STEPS)[1])
        with pytest.raises(AssertionError, match="all_gather"), Silence():
            ema.averages()
        assert_close(pickle.loads(pickle.dumps(ema)).averages(), alone(STEPS)[1])


def sharded_parameters(folder):
    """They do not say which module keeps their whole weights."""
    for variables in nn.Module.parameters, nn.Module.state_dict:
        model, ema = sharded(Transformer()), fe.ExponentialMovingAverage(DECAY)
        train(model, ema, range(CUT), variables)
        assert_lends(model, ema, CUT)


def shardings(model):
    return [(w.device_mesh, w.placements) for w in model.parameters() if isinstance(w, DTensor)]


def assert_followed(model, ema, variables=lambda model: model):
    """`model()` is sharded like the model, and neither making it nor updating it communicates."""
    for step in range(CUT):
        train(model, ema, [step], variables)
        with Silence():
            teacher = ema.model()
        assert_runs_on(teacher, alone(step + 1)[1])
    assert_runs_on(model, alone(CUT)[0])
    assert_close(whole(teacher.state_dict()), alone(CUT)[1])
    model.state_dict()  # which reshards it
    assert shardings(teacher) == shardings(model)
    assert not any(weight.requires_grad for weight in teacher.parameters())
    return teacher


def sharded_teacher(folder):
    for options in {}, {"reshard_after_forward": False}:
        model, ema = Transformer(), fe.ExponentialMovingAverage(DECAY)
        model.blocks[0] = checkpoint_wrapper(model.blocks[0])
        model.predict = model.forward
        register_fsdp_forward_method(sharded(model, **options), "predict")
        teacher = assert_followed(model, ema, compiled)
        assert teacher.head.weight is teacher.embedding.weight
        assert_close(teacher.predict(WORDS), teacher(WORDS))
        first = ema.state_dict()
        train(model, ema, range(CUT, STEPS))
        assert_runs_on(teacher, alone(STEPS)[1])
        ema.load_state_dict(first)
        assert_runs_on(teacher, alone(CUT)[1])
    second = sharded(Transformer(seed=1))
    with Silence():
        ema.copy_to(second)
    assert_runs_on(second, alone(CUT)[1])


def teacher_of_other_shardings(folder):
    model = Transformer()
    fully_shard(list(model.blocks[0].mlp[::2]), mesh=mesh())
    fully_shard(model.blocks[1], mesh=mesh(), shard_placement_fn=lambda w: Shard(w.ndim - 1))
    assert_followed(fully_shard(model, mesh=mesh()), fe.ExponentialMovingAverage(DECAY))

    model, ema = Transformer(), fe.ExponentialMovingAverage(DECAY)
    ema.apply(model)
    teacher = ema.model()
    ema.apply(sharded(model))  # the teacher is sharded too, and again after a conversion
    assert_runs_on(teacher, Transformer().state_dict())
    ema.apply(model.float())
    assert teacher(WORDS).dtype == torch.float32
    teacher.state_dict()
    assert shardings(teacher) == shardings(model)

    ema, x = fe.ExponentialMovingAverage(DECAY), torch.ones(1, 2, 70)
    ema.apply(model.blocks[0].mlp)  # a part of a unit
    assert_close(ema.model()(x), Transformer().float().blocks[0].mlp(x), rtol=1e-5, atol=1e-6)
    ema = fe.ExponentialMovingAverage(DECAY)
    ema.apply(model.blocks[0].norms)
    with pytest.raises(TypeError, match=r"copy_to\(second\)"):
        ema.model()


def sharded_tensor_parallel(folder):
    model, ema = Transformer(), fe.ExponentialMovingAverage(DECAY)
    grid = init_device_mesh("cpu", (dist.get_world_size() // 2, 2), mesh_dim_names=("data", "part"))
    for block in model.blocks:
        parallelize_module(
            block.mlp, grid["part"], {"0": ColwiseParallel(), "2": RowwiseParallel()}
        )
        fully_shard(block, mesh=grid["data"])
    fully_shard(model, mesh=grid["data"])
    ema.apply(Transformer(seed=1))  # whole shadows are cut up
    with Silence():
        ema.apply(model)
        teacher = ema.model()
    expected = naive(Transformer(seed=1).state_dict(), Transformer(), DECAY)
    assert shardings(teacher) == shardings(model)
    assert_runs_on(teacher, expected)
    assert_close(ema.averages(), expected)


def mixed_precision(folder):
    """The whole weights that a pass leaves behind are rounded, and must not be averaged."""
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    model, ema = sharded(Transformer(), mp_policy=policy), fe.ExponentialMovingAverage(DECAY)
    for _ in range(2):
        with torch.no_grad():
            model.eval()(WORDS)
        ema.apply(model)
    assert_close(ema.averages(), Transformer().state_dict(), rtol=0, atol=0)
    assert_close(ema.model()(WORDS), model(WORDS).detach(), rtol=0, atol=0)


def placements(folder):
    full = torch.arange(35.0).view(5, 7)
    ways = {"rows": Shard(0), "columns": Shard(1), "all": Replicate()}

    def spread(value):
        return {name: distribute_tensor(value, mesh(), [way]) for name, way in ways.items()}

    for kernel_device in "cpu", None:  # the kernels, then the operations that a GPU gets
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_plan, "_KERNEL_DEVICE", kernel_device)
            ema, x = fe.ExponentialMovingAverage(0.5), spread(full.bfloat16())
            ema.apply(dict.fromkeys(ways, 3 * full))  # whole shadows are cut up
            with Silence():
                ema.apply(x)
                ema.apply(x)
        assert [ema.average(name).placements[0] for name in ways] == list(ways.values())
        assert_close(
            whole({name: ema.average(name) for name in ways}), dict.fromkeys(ways, 1.5 * full)
        )

    x = spread(full.clone())
    fe.momentum_step(x, spread(0 * full), spread(2 * full), lr=1)
    assert_close(whole(x), dict.fromkeys(ways, -full))
    with pytest.raises(ValueError, match=r"gradient is sharded as \(Shard\(dim=1\),\)"):
        fe.momentum_step(x["rows"], 0 * x["rows"], x["columns"], lr=1)
    with pytest.raises(ValueError, match=r"\['rows'\] is not sharded, but its shadow is sharded"):
        ema.copy_to(x | {"rows": full})
    with pytest.raises(ValueError, match="reshards"):
        ema.apply(x | {"rows": x["columns"]})
    with pytest.raises(TypeError, match="partial sums"):
        ema.apply(x | {"all": DTensor.from_local(full, mesh(), [Partial()])})


def two_dimensions(folder):
    """A mesh of replicas and shards. The variables are only a part of one sharded module."""
    model, ema = Transformer(), fe.ExponentialMovingAverage(DECAY)
    grid = init_device_mesh("cpu", (1, dist.get_world_size()), mesh_dim_names=("copy", "shard"))
    train(fully_shard(model, mesh=grid), ema, range(CUT), lambda model: model.blocks)
    weights, averages = alone(CUT)
    mixed = weights | {name: averages[name] for name in averages if name.startswith("blocks.")}
    for _ in range(2):
        assert_runs_on(model, weights)
        with ema.averaged():
            assert_runs_on(model, mixed)
    with torch.inference_mode(), ema.averaged():
        got = ema.averages()
    assert_close(got["0.attention.bias"], mixed["blocks.0.attention.bias"])


def tensor_parallel(folder):
    model, ema = Transformer(), fe.ExponentialMovingAverage(DECAY)
    parallelize_module(
        model.blocks[0].mlp, mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()}
    )
    for step in range(CUT):
        train_step(model, step)
        with Silence():
            ema.apply(model)
        assert_runs_on(ema.model(), alone(step + 1)[1])
    assert_lends(model, ema, CUT)
    elsewhere = fe.ExponentialMovingAverage(DECAY, device="meta")
    for _ in range(2):
        elsewhere.apply(model)
    assert elsewhere.average("blocks.0.mlp.0.weight").to_local().is_meta


def older_wrapper(folder):
    for originals in False, True:
        ema, plain = fe.ExponentialMovingAverage(DECAY), Transformer()
        ema.apply(plain)
        model = FullyShardedDataParallel(
            plain, device_id=torch.device("cpu"), use_orig_params=originals
        )
        for variables in model, plain, model.parameters():
            with pytest.raises(TypeError, match="fully_shard"):
                fe.ExponentialMovingAverage(DECAY).apply(variables)
        with pytest.raises(TypeError, match="fully_shard"), ema.averaged():
            pass


def manual(folder):
    """Run the manual's examples that need torch, each on a new model."""
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    eager = functools.partial(torch.compile, backend="eager")
    for code in re.findall(r"```py\n(.*?)```", page, re.DOTALL):
        model, ema = Transformer(), fe.ExponentialMovingAverage(DECAY)
        model.save_pretrained = lambda _: None
        ema.apply(model)
        names = {
            **dict.fromkeys(["model", "student"], model),
            "ema": ema,
            "plain_model": Transformer(),
            "loader": [WORDS] * 2,
            "optimizer": torch.optim.SGD(model.parameters(), 0.1),
            "train_step": lambda model, batch: model(batch).mean().backward(),
            "evaluate": lambda model: model(WORDS),
            "augment": torch.fliplr,
            "distance": nn.functional.mse_loss,
            "resuming": False,
            "DistributedDataParallel": nn.parallel.DistributedDataParallel,
            "fully_shard": functools.partial(fully_shard, mesh=mesh()),
            "safetensors": mock.Mock(),
            "lightning": mock.Mock(Callback=object),
        }
        with contextlib.chdir(folder), mock.patch("torch.compile", eager):
            exec(code, {"fe": fe, "torch": torch, "contextlib": contextlib} | names)


def save(folder):
    model, ema = sharded(Transformer()), fe.ExponentialMovingAverage(DECAY)
    train(model, ema, range(CUT))
    dcp.save({"model": model, "ema": ema}, checkpoint_id=f"{folder}/checkpoint")


def resume(folder):
    model, ema = sharded(Transformer(seed=1)), fe.ExponentialMovingAverage(DECAY)
    with pytest.raises(ValueError, match=r"call apply\(model\) before"):
        dcp.load({"ema": ema}, checkpoint_id=f"{folder}/checkpoint")
    ema.apply(model)
    dcp.load({"model": model, "ema": ema}, checkpoint_id=f"{folder}/checkpoint")
    with ema.averaged():  # the first pass, in which FSDP sets itself up
        assert_runs_on(model, alone(CUT)[1])
    train(model, ema, range(CUT, STEPS))
    assert ema.state_dict()["calls"] == STEPS
    assert_close(ema.averages(), alone(STEPS)[1])
