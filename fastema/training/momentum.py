"""Gradient descent with momentum."""

import functools
from collections.abc import Hashable

import numpy as np

from fastema import _checks
from fastema.training import _copying, _memory
from fastema.training._eager import eager
from fastema.training._kernels import MOMENTUM, NESTEROV
from fastema.training._memory import Array
from fastema.training._plan import Plan
from fastema.training._variables import Given, Schema, Variables, gather, sharding_text, unwritable

_Pairs = tuple[tuple[int, int], ...]

_UNUSED, _STORAGE = 1 << 60, 1 << 40  # beyond any true address; bytes beyond any storage's


@eager
def momentum_step(
    x: Given,
    velocity: Given,
    gradient: Given,
    *,
    lr: float,
    momentum: float = 0.9,
    nesterov: bool = False,
) -> None:
    """Take one step of gradient descent with momentum, in place and in one pass.

    ``velocity = momentum * velocity + lr * gradient``, then ``x -= velocity``.

    Parameters
    ----------
    x, velocity : array or tensor of floats, or a list or dict of them
        Both are updated. Start `velocity` at zero.
    gradient : array or tensor, or a list or dict of them
        With the names and shapes of `x`.
    lr : float
        The learning rate, at least 0. It is part of the velocity, so a new rate takes effect
        gradually; in ``torch.optim.SGD`` it takes effect at once.
    momentum : float
        The velocity's decay: 0 <= momentum < 1.
    nesterov : bool
        Look ahead: ``x -= momentum * velocity + lr * gradient``, with the new velocity.

    Examples
    --------
    >>> x, velocity = np.array([1.0]), np.zeros(1)
    >>> for _ in range(2):
    ...     fe.momentum_step(x, velocity, np.array([0.1]), lr=2, momentum=0.9)
    ...     print(x)
    [0.8]
    [0.42]
    """
    lr = _checks.real("lr", lr, lambda v: v >= 0, "a number of at least 0")
    momentum = _checks.real("momentum", momentum, lambda v: 0 <= v < 1, "a number in [0, 1)")
    rule = NESTEROV if _checks.flag("nesterov", nesterov) else MOMENTUM
    xs = gather("x", x)
    velocities = gather("velocity", velocity, xs.schema)
    gradients = gather("gradient", gradient, xs.schema)

    schemas = velocities.schema, xs.schema, gradients.schema
    plan, spans, unaddressed = _prepare(rule, schemas)
    addresses = np.array([velocities.addresses, xs.addresses, gradients.addresses])
    if unaddressed:
        _make_up(addresses, [velocities.arrays, xs.arrays, gradients.arrays], unaddressed)
    bounds = addresses + spans
    starts, ends = np.sort(bounds.reshape(2, -1))
    if np.count_nonzero(starts[1:] < ends[:-1]):  # some of the arrays may share memory
        repeats = _repeats(schemas[:2], tuple(addresses[:2].ravel().tolist()))
        for repeat, first in repeats:
            if gradients.identity(repeat) != gradients.identity(first):
                raise _shared(xs.schema.naming.label(first), xs.schema.naming.label(repeat))
        gradients = _set_apart(gradients, bounds)
        plan = _prepare(rule, (*schemas[:2], gradients.schema), repeats)[0]
        addresses[-1] = gradients.addresses
    plan.run([velocities.arrays, xs.arrays, gradients.arrays], addresses, momentum, lr)
    _copying.announce([*velocities.arrays, *xs.arrays])


@functools.lru_cache(maxsize=256)
def _prepare(
    rule: int, schemas: tuple[Schema, Schema, Schema], repeats: _Pairs = ()
) -> tuple[Plan, np.ndarray, list[int]]:
    """Check the arguments.

    Return their plan, `spans[start or end, column, item]`, and the items with no true addresses.
    """
    velocity, x, gradient = schemas
    xs = x.layouts()
    columns = [velocity.layouts(x), xs, gradient.layouts(x)]
    for schema, layouts in zip(schemas, columns, strict=True):
        for i, layout in enumerate(layouts):
            label, partner = schema.naming.label(i), x.naming.label(i)
            if not layout.writable and schema is not gradient:
                raise unwritable(label)
            if layout.holds != "floats" and schema is not gradient:
                raise TypeError(f"{label} must hold floats, got {layout.dtype}")
            if layout.device != xs[i].device:
                raise ValueError(
                    f"{label} is on {layout.device}, but must be with {partner}, on {xs[i].device}"
                )
            if layout.sharding != xs[i].sharding:
                raise ValueError(
                    f"{label} is {sharding_text(layout)}, "
                    f"but must be like {partner}, which is {sharding_text(xs[i])}"
                )
    items = sorted(set(range(len(xs))).difference(repeat for repeat, _ in repeats))
    spans = np.array([[layout.span for layout in layouts] for layouts in columns])
    unaddressed = [i for i, layout in enumerate(xs) if layout.size and not layout.addressed]
    return Plan(rule, columns, items), np.moveaxis(spans, -1, 0).copy(), unaddressed


def _make_up(addresses: np.ndarray, columns: list[list[Array]], items: list[int]) -> None:
    """Give these items addresses at which they overlap only if they do so in one storage."""
    numbers: dict[Hashable, int] = {}
    for row, arrays in zip(addresses, columns, strict=True):
        for i in items:
            storage, offset = _memory.in_storage(arrays[i])
            row[i] = _UNUSED + _STORAGE * numbers.setdefault(storage, len(numbers)) + offset


@functools.lru_cache(maxsize=16)
def _repeats(schemas: tuple[Schema, Schema], addresses: tuple[int, ...]) -> _Pairs:
    """Pair each item that repeats an earlier velocity and x with it. Refuse other overlaps."""
    count = len(addresses) // 2
    places = list(zip(addresses, schemas[0].layouts() + schemas[1].layouts(), strict=True))
    seen: dict[Hashable, int] = {}
    keys = [(places[i], places[count + i]) if addresses[i] else i for i in range(count)]
    firsts = [seen.setdefault(key, i) for i, key in enumerate(keys)]
    once = [k for k in range(2 * count) if firsts[k % count] == k % count]
    if pair := _memory.overlap({k: places[k] for k in once}):
        raise _shared(*(schemas[k // count].naming.label(k % count) for k in sorted(pair)))
    return tuple((i, first) for i, first in enumerate(firsts) if i != first)


def _shared(one: str, other: str) -> ValueError:
    return ValueError(
        f"{one} and {other} share memory, so it would be updated twice; "
        "give x and velocity their own, and list a tied array once"
    )


def _set_apart(gradients: Variables, bounds: np.ndarray) -> Variables:
    """Copy the gradients that the step might overwrite before it has read them."""
    starts, ends = np.sort(bounds[:, :2].reshape(2, -1))
    at_risk = starts.searchsorted(bounds[1, 2]) > ends.searchsorted(bounds[0, 2], "right")
    arrays = [_copying.clone(g) if at_risk[i] else g for i, g in enumerate(gradients.arrays)]
    return gather("gradient", dict(zip(gradients.schema.naming.names, arrays, strict=True)))
