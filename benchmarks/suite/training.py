"""The work of a training step: shadows of weights, and momentum."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

import fastema as fe

from . import loops
from .peers import Call, Peers
from .workloads import MILLION, Work, reading

if TYPE_CHECKING:
    from torch import Tensor

_WEIGHTS, _LAYERS, _DECAY = 25 * MILLION, 50, 0.99


def _model(seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    return [rng.random(_WEIGHTS // _LAYERS, np.float32) for _ in range(_LAYERS)]


def _shadows(
    average: fe.ExponentialMovingAverage,
    variables: object,
    arrays: "list[np.ndarray] | list[Tensor]",
    rivals: Peers,
) -> Work:
    """`arrays` are those of `variables`, and `average` has had its first `apply`."""
    call = reading(partial(average.apply, variables), lambda _: average.average(arrays[0]))
    size = sum(array.nbytes for array in arrays) // arrays[0].itemsize
    return Work(call, rivals, partial(loops.updating, size, arrays[0].itemsize, 1))


def numpy_shadows() -> Work:
    average, variables = fe.ExponentialMovingAverage(_DECAY), _model(1)
    average.apply(_model(0))

    def in_place(shadows: list[np.ndarray]) -> np.ndarray:
        for shadow, variable in zip(shadows, variables, strict=True):
            shadow -= variable
            shadow *= _DECAY
            shadow += variable
        return shadows[0]

    rivals = {"NumPy": lambda _: partial(in_place, _model(0))}
    return _shadows(average, variables, variables, rivals)


def _lerps(start: list["Tensor"], variables: list["Tensor"]) -> Peers:
    """torch's updates, of float32 shadows: bfloat16 ones would not move."""
    import torch

    narrow = variables[0].dtype != torch.float32

    def fused(shadows: list["Tensor"]) -> "Tensor":
        wide = [variable.float() for variable in variables] if narrow else variables
        torch._foreach_lerp_(shadows, wide, 1 - _DECAY)
        return shadows[0]

    def in_turn(shadows: list["Tensor"]) -> "Tensor":
        for shadow, variable in zip(shadows, variables, strict=True):
            shadow.lerp_(variable.float(), 1 - _DECAY)
        return shadows[0]

    def prepared(step: Call, _: object) -> Call:
        return partial(step, [layer.to(torch.float32, copy=True) for layer in start])

    return {"torch foreach": partial(prepared, fused), "torch loop": partial(prepared, in_turn)}


def torch_shadows(dtype: str) -> Work:
    import torch

    start, variables = (
        [torch.from_numpy(layer).to(getattr(torch, dtype)) for layer in _model(seed)]
        for seed in range(2)
    )
    average = fe.ExponentialMovingAverage(_DECAY)
    average.apply(start)
    return _shadows(average, variables, variables, _lerps(start, variables))


def module_shadows(width: int) -> Work:
    """150 square weights and their biases. The peers get their list of tensors for nothing."""
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(150)))
    variables = list(model.state_dict().values())
    average, start = fe.ExponentialMovingAverage(_DECAY), [layer.clone() for layer in variables]
    average.apply(model)
    for layer in variables:
        layer.uniform_()
    return _shadows(average, model, variables, _lerps(start, variables))


def momentum() -> Work:
    ours, gradients = _model(0), _model(2)

    def in_place(xs: list[np.ndarray], velocities: list[np.ndarray]) -> np.ndarray:
        for x, velocity, gradient in zip(xs, velocities, gradients, strict=True):
            velocity *= 0.9
            velocity += 0.01 * gradient
            x -= velocity
        return xs[0]

    return Work(
        reading(partial(fe.momentum_step, ours, _model(1), gradients, lr=0.01), lambda _: ours[0]),
        {"NumPy": lambda _: partial(in_place, _model(0), _model(1))},
        partial(loops.updating, _WEIGHTS, 4, 2),
    )
