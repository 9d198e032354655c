"""Copies of NumPy arrays and torch tensors. torch is imported only once a tensor turns up."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from fastema.training._memory import Array, Device, is_lazy, is_sharded, local

if TYPE_CHECKING:
    import torch


def clone(
    source: Array,
    dtype: str | None = None,
    device: "Device | None" = None,
    like: "Array | None" = None,
) -> Array:
    """Return a plain copy of `source`, with the memory order and sharding of `like`, or its own."""
    like = source if like is None else like
    if isinstance(source, np.ndarray):
        target = np.empty_like(like, dtype or source.dtype, subok=False)
    else:
        import torch

        with torch.inference_mode(False):  # or it could not be used outside that mode
            target = torch.empty_like(
                cast("torch.Tensor", like).detach(),
                dtype=getattr(torch, dtype) if dtype else source.dtype,
                device=device or source.device,
            )
    copy([target], [source])
    return target


def clone_as(source: Array, other: "torch.Tensor") -> "torch.Tensor":
    """Return a copy of a tensor with the dtype and device of another."""
    return clone(source, str(other.dtype).removeprefix("torch."), other.device)


def exported(source: Array, dtype: str | None = None) -> Array:
    """Return a whole, C-ordered copy in memory of its own, as safetensors needs it."""
    if isinstance(source, np.ndarray):
        return source.astype(dtype or source.dtype, order="C")
    if is_lazy(source):  # it has no values yet
        return type(source)(False, source.device, source.dtype)
    import torch

    with torch.inference_mode(False), torch.no_grad():
        if is_sharded(source):  # a model is sharded because one device cannot hold it
            source = source.to(source.device_mesh.device_type).full_tensor().cpu()
        order = torch.contiguous_format if source.layout == torch.strided else None
        typed = source.detach().to(getattr(torch, dtype) if dtype else source.dtype)
        return typed.clone(memory_format=order)


def copy(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    """Write each source into its target, where autograd and autocast see it."""
    pairs = [_parts(target, source) for target, source in zip(targets, sources, strict=True)]
    for group in alike(pairs):
        copy_alike(*zip(*(pairs[i] for i in group), strict=True))
    announce([target for target in targets if is_sharded(target)])  # a shard has its own version


def alike(pairs: Sequence[tuple[Array, Array]]) -> list[list[int]]:
    """Return the positions of targets and sources, in groups that one fused call can copy."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for i, (target, source) in enumerate(pairs):
        groups[target.device, target.dtype, source.dtype].append(i)
    return list(groups.values())


def copy_alike(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    """`copy`, for one group of arrays that are neither sharded nor expanded."""
    if isinstance(targets[0], np.ndarray):
        for target, source in zip(targets, sources, strict=True):
            np.copyto(target, source, casting="unsafe")
        return
    import torch

    with torch.inference_mode():  # which may write to any tensor
        torch._foreach_copy_(targets, sources)
    torch.clear_autocast_cache()


def _parts(target: "torch.Tensor", source: "torch.Tensor") -> tuple[Array, Array]:
    """Return the memory that this rank has to write, and what goes there."""
    if isinstance(target, np.ndarray):
        return target, source
    import torch

    if is_sharded(target):
        from torch.distributed.tensor import DTensor, Replicate

        if not is_sharded(source):  # each rank cuts out its own shard
            mesh = target.device_mesh
            whole = DTensor.from_local(source.detach(), mesh, [Replicate()] * mesh.ndim)
            source = whole.redistribute(mesh, target.placements)
        target, source = local(target), local(source)
    if target.layout != torch.strided or 0 not in target.stride():
        return target, source
    # torch refuses to write to an expanded tensor, so write the one row that it repeats.
    once = tuple(slice(None if stride else 1) for stride in target.stride())
    return target.detach()[once], source.detach()[once]


def can_hold(target: Array, values: Array) -> bool:
    """Tell whether an array that cannot be written element by element can have these values."""
    if isinstance(target, np.ndarray):  # it is left as it is
        return np.array_equal(target, exported(values, str(target.dtype)), equal_nan=True)
    target, values = cast("tuple[torch.Tensor, torch.Tensor]", (local(target), local(values)))
    trial = values.new_empty_strided(target.shape, target.stride())
    copy([trial], [values])
    return bool(((trial == values) | values.isnan()).all())


def overwrite(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    """`copy`, after giving new memory to any tensor that has another shape, as a cache may."""
    for target, source in zip(targets, sources, strict=True):
        if not isinstance(target, np.ndarray) and target.shape != source.shape:
            target.data = clone_as(source, target)
    copy(targets, sources)


def announce(arrays: Sequence[Array]) -> None:
    """Tell autograd and autocast that any tensors here were written to behind their backs."""
    if tensors := [array for array in arrays if not isinstance(array, np.ndarray)]:
        import torch

        torch.autograd.graph.increment_version(tensors)
        torch.clear_autocast_cache()
