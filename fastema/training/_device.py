"""The kernels' rules in torch's fused operations, for tensors that are not on the CPU.

Nothing here reads a value back, so nothing waits for the device.
"""

from collections.abc import Iterator, Sequence

import torch

from fastema.training._kernels import BLEND, NESTEROV
from fastema.training._memory import local

_BATCH = 1 << 24  # elements of temporary tensors at a time

Tensors = Sequence[torch.Tensor]


def update(rule: int, columns: Sequence[Tensors], decay: float, gain: float) -> None:
    """Apply a rule to columns that each have one dtype."""
    with torch.inference_mode():
        if rule != BLEND:
            velocity, x, gradient = (list(map(local, column)) for column in columns)
            _momentum(velocity, x, gradient, decay, gain, rule == NESTEROV)
            return
        for trained, blend in (True, torch._foreach_lerp_), (False, _lerp_with_infinities):
            pairs = [
                (shadow, local(variable))
                for shadow, variable in zip(*columns, strict=True)
                if variable.requires_grad == trained
            ]
            for shadows, variables in _batches(pairs):
                blend(shadows, _cast(variables, shadows), gain)


def _momentum(
    velocity: Tensors, x: Tensors, gradient: Tensors, momentum: float, lr: float, nesterov: bool
) -> None:
    torch._foreach_mul_(velocity, momentum)
    torch._foreach_add_(velocity, gradient, alpha=lr)
    torch._foreach_sub_(x, velocity, alpha=momentum if nesterov else 1)
    if nesterov:
        torch._foreach_sub_(x, gradient, alpha=lr)


def _lerp_with_infinities(shadows: Tensors, variables: Tensors, gain: float) -> None:
    """A buffer may hold infinities, as attention masks do, and `lerp` would make them NaN."""
    largest = torch.finfo(shadows[0].dtype).max
    excess = torch._foreach_clamp_max(shadows, largest)
    torch._foreach_clamp_min_(excess, -largest)
    torch._foreach_sub_(excess, variables)
    torch._foreach_sub_(shadows, excess, alpha=gain)


def _cast(variables: Tensors, shadows: Tensors) -> Tensors:
    if all(
        v.dtype == s.dtype and v.device == s.device for v, s in zip(variables, shadows, strict=True)
    ):
        return variables
    casts = [torch.empty_like(shadow) for shadow in shadows]
    torch._foreach_copy_(casts, variables)
    return casts


def _batches(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> Iterator[tuple[Tensors, Tensors]]:
    """Yield shadows and their variables, at most `_BATCH` elements at a time."""
    shadows: list[torch.Tensor] = []
    variables: list[torch.Tensor] = []
    size = 0
    while pairs:
        shadow, variable = pairs.pop()
        if shadow.numel() > _BATCH:
            axis = max(range(shadow.ndim), key=lambda a: (shadow.size(a) > 1, shadow.stride(a)))
            pairs += zip(shadow.chunk(2, axis), variable.chunk(2, axis), strict=True)
            continue
        if size + shadow.numel() > _BATCH:
            yield shadows, variables
            shadows, variables, size = [], [], 0
        shadows.append(shadow)
        variables.append(variable)
        size += shadow.numel()
    if shadows:
        yield shadows, variables
