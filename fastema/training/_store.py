"""The shadows themselves: their dtype and device, and their saved form."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from fastema.training import _copying
from fastema.training._kernels import KINDS
from fastema.training._memory import Array, Device, Dtype, Layout, torch_class
from fastema.training._names import CHECKPOINTED, COMPILED, PARALLEL, without
from fastema.training._schedule import Decay
from fastema.training._variables import Given, Schema, gather

_FLOAT32_DECAY = 0.999  # beyond it, float32 shadows stall too far from their variables

# A state's dict of shadows has an attribute with `Store.plain`, and each shadow's `dtype` and
# `copied`. Keys for them would keep torch.distributed.checkpoint from loading earlier checkpoints.
_NOTES = "_variables"
_NO_NOTES: tuple[bool | None, dict[Hashable, tuple[str, bool]]] = None, {}


class Placement(NamedTuple):
    """The settings that say where a shadow is kept, and in which dtype."""

    dtype: str | None
    device: str | None
    decay: Decay

    def default_dtype(self, variable: Layout) -> str:
        narrow = not callable(self.decay) and self.decay <= _FLOAT32_DECAY
        return "float32" if narrow and variable.itemsize <= 4 else "float64"

    def new(self, value: Array, dtype: str, like: Array, layout: Layout, copied: bool) -> Array:
        """Return a copy of `value` to shadow `like`, in `dtype` unless the user chose another."""
        device = self.device or layout.device
        if not copied:
            lacking = dtype == "float64" and device.startswith("mps")
            dtype = self.dtype or ("float32" if lacking else dtype)
        if not layout.tensor and (dtype == "bfloat16" or device != "cpu"):
            setting = f"dtype={dtype!r}" if device == "cpu" else f"device={device!r}"
            raise ValueError(f"{setting} needs torch tensors, got a NumPy array; leave it out")
        return _copying.clone(value, dtype, device, like)


class Shadow(NamedTuple):
    array: Array  # tied variables have the same object
    dtype: str  # the variable's
    copied: bool  # whether it is only a copy of the variable


class Store(NamedTuple):
    """All shadows. `plain` says whether their names are a plain module's, if that is known."""

    shadows: dict[Hashable, Shadow]
    plain: bool | None = None

    @property
    def arrays(self) -> dict[Hashable, Array]:
        return {name: shadow.array for name, shadow in self.shadows.items()}

    def schema(self) -> Schema:
        return gather("shadows", self.arrays).schema

    def spelling(self, name: Hashable) -> Hashable:
        """Return what a name is here, which in an old state may have been through wrappers."""
        if self.plain is not None:
            return name
        parts = COMPILED, CHECKPOINTED, PARALLEL
        alike = [ours for ours in self.shadows if without(ours, *parts) == without(name, *parts)]
        return alike[0] if len(alike) == 1 else name

    def saved(self, copy: bool) -> OrderedDict[Hashable, Array]:
        """Return the shadows, or copies of them, as a state holds them."""
        arrays = OrderedDict(self.arrays)
        if copy:
            unique = {id(array): array for array in arrays.values()}
            copies = {key: _copying.clone(array) for key, array in unique.items()}
            arrays.update({name: copies[id(array)] for name, array in arrays.items()})
        notes = {name: (shadow.dtype, shadow.copied) for name, shadow in self.shadows.items()}
        setattr(arrays, _NOTES, (self.plain, notes))
        return arrays

    @classmethod
    def load(cls, saved: Given, placement: Placement | None) -> "Store":
        """Return the store for a state's shadows: copies, or with no `placement` those arrays."""
        plain, notes = getattr(saved, _NOTES, _NO_NOTES)
        given = gather("state['shadows']", saved)
        names, layouts = given.schema.naming.names, given.schema.layouts()
        arrays: dict[Hashable, Array] = {}
        shadows = {}
        for i, (name, array, layout) in enumerate(zip(names, given.arrays, layouts, strict=True)):
            dtype, copied = notes.get(name, (layout.dtype, layout.holds == "integers"))
            if placement:
                if (key := given.identity(i)) not in arrays:
                    arrays[key] = placement.new(array, layout.dtype, array, layout, copied)
                array = arrays[key]
            shadows[name] = Shadow(array, dtype, copied)
        return cls(shadows, plain if set(names) <= set(notes) else None)


def dtype_name(dtype: Dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in KINDS and not isinstance(dtype, torch_class("dtype")):
        try:
            name = np.dtype(dtype).name
        except TypeError:
            raise TypeError(f"dtype must be one of {', '.join(KINDS)}, got {dtype!r}") from None
    if name not in KINDS:
        raise ValueError(f"dtype must be one of {', '.join(KINDS)}, got {dtype!r}")
    return name


def device_name(device: Device) -> str:
    if str(device) == "cpu":
        return "cpu"
    import torch

    try:
        return str(torch.empty(0, device=device).device)  # "cuda" becomes "cuda:0"
    except (TypeError, RuntimeError, AssertionError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            f'device must be one that torch can use, such as "cpu", got {device!r}'
        ) from error
