"""The work of a training step: shadows of weights, and momentum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fastema as fe

from . import loops
from .peers import Call, Peers
from .workloads import MILLION, Work, reading

_WEIGHTS, _LAYERS, _DECAY = 25 * MILLION, 50, 0.99


def _model(seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    return [rng.random(_WEIGHTS // _LAYERS, np.float32) for _ in range(_LAYERS)]


def _shadows(start: list[Any], variables: list[Any], rivals: Peers) -> Work:
    average = fe.ExponentialMovingAverage(_DECAY)
    average.apply(start)
    call = reading(partial(average.apply, variables), lambda _: average.average(0))
    floor = partial(loops.updating, _WEIGHTS, variables[0].itemsize, 1)
    return Work(call, rivals, floor)


def numpy_shadows() -> Work:
    start, variables = _model(0), _model(1)

    def in_place(shadows: list[np.ndarray]) -> np.ndarray:
        for shadow, variable in zip(shadows, variables, strict=True):
            shadow -= variable
            shadow *= _DECAY
            shadow += variable
        return shadows[0]

    return _shadows(start, variables, {"NumPy": lambda _: partial(in_place, _model(0))})


def torch_shadows(dtype: str) -> Work:
    import torch

    start, variables = (
        [torch.from_numpy(layer).to(getattr(torch, dtype)) for layer in _model(seed)]
        for seed in range(2)
    )

    def fused(shadows: list[Any]) -> Any:
        torch._foreach_lerp_(shadows, [variable.float() for variable in variables], 1 - _DECAY)
        return shadows[0]

    def in_turn(shadows: list[Any]) -> Any:
        for shadow, variable in zip(shadows, variables, strict=True):
            shadow.lerp_(variable.float(), 1 - _DECAY)
        return shadows[0]

    def prepared(step: Callable[..., Any], _: Any) -> Call:  # bfloat16 shadows would not move
        return partial(step, [layer.to(torch.float32, copy=True) for layer in start])

    rivals = {"torch foreach": partial(prepared, fused), "torch loop": partial(prepared, in_turn)}
    return _shadows(start, variables, rivals)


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
