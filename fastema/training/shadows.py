"""Moving averages of a model's weights."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastema.training import _memory
from fastema.training._kernels import BLEND, KINDS
from fastema.training._memory import Array, Device, Dtype, Layout, is_torch
from fastema.training._plan import Plan
from fastema.training._schedule import Counter, Progress, Schedule
from fastema.training._variables import Given, Schema, Variables, gather

_FORMAT = 1
_FLOAT32_DECAY = 0.999  # beyond it, float32 shadows stall too far from their variables


class _Binding(NamedTuple):
    """How variables of one schema update the shadows."""

    schema: Schema
    known: Schema | None  # the shadows' schema
    shadows: list[Array]  # private views, whose forms nobody else can change
    tensors: bool  # whether all of them are
    plan: Plan
    own: list[int]  # the variables that are first with their shadow
    integers: list[int]
    ties: list[tuple[int, int]]  # each other variable, and that first one

    def addresses(self) -> np.ndarray:
        """Return where the shadows are now: `share_memory_` moves a tensor and its views."""
        if self.tensors:
            return _memory.pointers(self.shadows)
        return _memory.survey(self.shadows)[1]

    def fits(self, given: Variables) -> bool:
        return given.schema == self.schema and all(
            given.identity(i) == given.identity(first) for i, first in self.ties
        )


class ExponentialMovingAverage:
    """Keep a shadow of each variable: its exponential moving average over the training steps.

    The first `apply` makes each shadow a copy. Each later one does
    ``shadow = d * shadow + (1 - d) * variable``. Integers and booleans are copied instead.

    Parameters
    ----------
    decay : float or callable
        `d`, with 0 <= decay < 1, or a function of the count of earlier `apply` calls that gives it.
    num_updates : "auto", callable, or 0-d array or tensor, optional
        A count `n`, read at each `apply`, for TensorFlow's warm-up:
        ``d = min(decay, (1 + n) / (10 + n))``. "auto" counts the earlier `apply` calls.
    debias : bool
        Start from zero, count the first `apply` as an update, and divide by ``1 - prod(d)``.
    every : int
        Do the work only on updates `every`, 2 * `every`, ..., with the product of their decays.
    dtype : str, NumPy or torch dtype, optional
        Of the shadows. By default float32 for variables of float32 or less when `decay` is a
        number up to 0.999, and otherwise float64.
    device : str or torch.device, optional
        Where the shadows of tensors are kept. By default, with their variables.

    Examples
    --------
    >>> ema = fe.ExponentialMovingAverage(0.25)
    >>> weights = np.array([10.0, 11.0])
    >>> ema.apply(weights)
    >>> weights[:] = 1, 2
    >>> ema.apply(weights)
    >>> ema.average(weights)
    array([3.25, 4.25])
    >>> with ema.averaged():
    ...     print(weights)
    [3.25 4.25]
    >>> weights
    array([1., 2.])
    """

    def __init__(
        self,
        decay: float | Callable[[int], float],
        num_updates: Counter = None,
        *,
        debias: bool = False,
        every: int = 1,
        dtype: "Dtype | None" = None,
        device: "Device | None" = None,
    ) -> None:
        self._schedule = Schedule(decay, num_updates, debias, every)
        self._dtype = None if dtype is None else _dtype_name(dtype)
        self._device = None if device is None else _device_name(device)
        self._progress = Progress()
        self._shadows: dict[Hashable, Array] = {}  # tied variables have the same object
        self._binding: _Binding | None = None
        self._source: Given | None = None  # what the last `apply` was given
        self._last: Variables | None = None  # and the arrays that it held then
        self._names: dict[int, Hashable] = {}  # their names by id, filled when first needed
        self._lent = 0  # `averaged` blocks now open

    def apply(self, variables: Given, num_updates: Counter = None) -> None:
        """Update the shadows. Call it after each training step; it never changes a variable.

        Parameters
        ----------
        variables : array, tensor, list or dict of them, or torch.nn.Module
            Known by position or name. A module gives its parameters and buffers.
        num_updates : int, optional
            The warm-up's count for this call, in place of the constructor's.
        """
        if self._lent:
            raise RuntimeError("apply cannot run inside averaged(): the variables hold averages")
        binding, first = self._binding, not self._shadows
        given = gather("variables", variables, binding.known if binding else self._schema())
        progress, decay, gain = self._schedule.advance(self._progress, num_updates)
        if not (binding and binding.fits(given)):
            binding = self._bind(given)
        if gain and not first:
            shadows = binding.shadows
            if decay:
                addresses = np.array([binding.addresses(), given.addresses])
                binding.plan.run([shadows, given.arrays], addresses, decay, gain)
            copied = binding.integers if decay else binding.own
            _memory.copy([shadows[i] for i in copied], [given.arrays[i] for i in copied])
        self._progress, self._last, self._names = progress, given, {}
        self._source = given.arrays if isinstance(variables, Iterator) else variables

    def average(self, variable_or_name: "Array | Hashable") -> Array:
        """Return a variable's shadow: the live array, so copy it to keep its present value.

        Parameters
        ----------
        variable_or_name : array, tensor, name or position
            A variable of the last `apply`, or its key in that list, dict or module.
        """
        self._check_started("average")
        name = variable_or_name
        if is_torch(name) or isinstance(name, np.ndarray):
            name = self._name_of(name)
        elif not isinstance(name, Hashable):
            raise TypeError(
                "variable_or_name must be one array, tensor, name or position, "
                f"got {type(name).__name__}"
            )
        if name not in self._shadows:
            known = ", ".join(map(repr, list(self._shadows)[:6]))
            raise ValueError(f"no variable is named {name!r}; the first names are {known}")
        return self._shadows[name]

    @contextlib.contextmanager
    def averaged(self, variables: "Given | None" = None) -> Iterator[None]:
        """Let the variables hold their averages inside a ``with`` block.

        They are restored bit for bit when it ends, also after an exception.

        Parameters
        ----------
        variables : optional
            As in `apply`. By default, those of the last `apply`.
        """
        targets, shadows = self._targets("averaged", variables)
        saved = [_memory.clone(target, device=self._device) for target in targets]
        self._lent += 1
        try:
            _memory.copy(targets, shadows)
            yield
        finally:
            self._lent -= 1
            _memory.copy(targets, saved)

    def copy_to(self, variables: Given) -> None:
        """Write the averages into `variables`, which have the names and shapes of `apply`'s."""
        _memory.copy(*self._targets("copy_to", variables))

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the shadows and the counts, from which training resumes bit for bit.

        Examples
        --------
        >>> ema = fe.ExponentialMovingAverage(0.9, "auto")
        >>> ema.apply({"w": np.ones(2)})
        >>> resumed = fe.ExponentialMovingAverage(0.9, "auto")
        >>> resumed.load_state_dict(ema.state_dict())
        >>> resumed.average("w")
        array([1., 1.])
        """
        unique = {id(shadow): shadow for shadow in self._shadows.values()}
        copies = {key: _memory.clone(shadow) for key, shadow in unique.items()}
        shadows = {name: copies[id(shadow)] for name, shadow in self._shadows.items()}
        return {"format": _FORMAT, **self._progress._asdict(), "shadows": shadows}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the shadows and counts from a `state_dict`. The settings stay the constructor's."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be a dict from state_dict(), got {type(state).__name__}")
        missing = [key for key in ("format", *Progress._fields, "shadows") if key not in state]
        if missing or state["format"] != _FORMAT:
            fault = f"without {missing}" if missing else f"of format {state['format']!r}"
            raise ValueError(f"state must be from state_dict(), format {_FORMAT}; got one {fault}")
        progress, shadows = Progress.load(state), {}
        if progress.calls:
            schema = self._schema()
            saved = gather("state['shadows']", state["shadows"], schema)
            layouts = _match(saved.schema, schema)
            copies: dict[Hashable, Array] = {}
            for i, name in enumerate(saved.schema.names):
                if (key := saved.identity(i)) not in copies:
                    array, layout = saved.arrays[i], layouts[i]
                    copies[key] = self._shadow(array, layout.dtype, array, layout)
                shadows[name] = copies[key]
        self._progress, self._shadows, self._binding = progress, shadows, None

    def __getstate__(self) -> dict[str, object]:
        """Leave the variables out of pickles and deep copies."""
        unbound = dict.fromkeys(("_binding", "_source", "_last"))
        return self.__dict__ | unbound | {"_names": {}, "_lent": 0}

    def _schema(self) -> Schema | None:
        return gather("shadows", self._shadows).schema if self._shadows else None

    def _bind(self, given: Variables) -> _Binding:
        """Give each variable a shadow on the right device, shared only while it is tied."""
        layouts, names = _match(given.schema, self._schema()), given.schema.names
        shadows: list[Array] = []
        firsts: dict[Hashable, int] = {}
        taken: set[int] = set()
        ties = []
        for i, (variable, layout) in enumerate(zip(given.arrays, layouts, strict=True)):
            shadow = self._shadows.get(names[i])
            first = firsts.setdefault((id(shadow), given.identity(i)), i)
            if first != i:
                ties.append((i, first))
                shadow = shadows[first]
            elif shadow is None:
                shadow = self._shadow(variable, self._default_dtype(layout), variable, layout)
            else:
                ours = _memory.layout_of(shadow)
                dtype = ours.dtype if ours.holds == "floats" else layout.dtype
                order = ours.order if self._binding else layout.order  # once loaded, it may differ
                wanted = self._device or layout.device, dtype, order
                if id(shadow) in taken or (ours.device, ours.dtype, ours.order) != wanted:
                    shadow = self._shadow(shadow, dtype, variable, layout)
                taken.add(id(shadow))
            shadows.append(shadow)
        own = list(firsts.values())
        floats = [i for i in own if layouts[i].holds == "floats"]
        plan = Plan(BLEND, [list(map(_memory.layout_of, shadows)), layouts], floats)
        views = [s.detach() if is_torch(s) else s.view() for s in shadows]
        integers = [i for i in own if layouts[i].holds == "integers"]
        self._shadows = dict(zip(names, shadows, strict=True))
        tensors = all(layout.tensor for layout in layouts)
        self._binding = _Binding(
            given.schema, self._schema(), views, tensors, plan, own, integers, ties
        )
        return self._binding

    def _default_dtype(self, layout: Layout) -> str:
        if layout.holds == "integers":
            return layout.dtype
        decay = self._schedule.decay
        narrow = layout.itemsize <= 4 and not callable(decay) and decay <= _FLOAT32_DECAY
        return "float32" if narrow else "float64"

    def _shadow(self, value: Array, dtype: str, like: Array, layout: Layout) -> Array:
        """Return a copy of `value` to shadow `like`, in `dtype` unless the user chose another."""
        device = self._device or layout.device
        if layout.holds == "floats":
            lacking = dtype == "float64" and device.startswith("mps")
            dtype = self._dtype or ("float32" if lacking else dtype)
        if not layout.tensor and (dtype == "bfloat16" or device != "cpu"):
            setting = f"dtype={dtype!r}" if device == "cpu" else f"device={device!r}"
            raise ValueError(f"{setting} needs torch tensors, got a NumPy array; leave it out")
        return _memory.clone(value, dtype, device, like)

    def _check_started(self, method: str) -> None:
        if not self._shadows:
            raise RuntimeError(f"{method} needs shadows: call apply or load_state_dict first")

    def _targets(self, method: str, variables: "Given | None") -> tuple[list[Array], list[Array]]:
        """Return checked variables to write to, and their shadows."""
        self._check_started(method)
        if variables is None and self._source is None:
            raise RuntimeError(f"there has been no apply since loading: call {method}(variables)")
        schema = self._schema()
        given = gather("variables", self._source if variables is None else variables, schema)
        _match(given.schema, schema, written=True)
        return given.arrays, list(self._shadows.values())

    def _name_of(self, variable: Array) -> Hashable:
        if last := self._last:
            names = last.schema.names
            self._names = self._names or dict(zip(map(id, last.arrays), names, strict=True))
            if id(variable) in self._names:
                return self._names[id(variable)]
            # A view of all of a variable, such as its `.data`, is that variable too.
            wanted, now = gather("variable", variable).identity(0), gather("variables", last.arrays)
            for i, name in enumerate(names):
                if now.identity(i) == wanted:
                    return name
        raise ValueError(
            f"this array of shape {tuple(variable.shape)} was not in the last apply; "
            "give one that was, or its name or position"
        )


def _match(given: Schema, shadows: Schema | None, written: bool = False) -> list[Layout]:
    """Return the layouts of `given`, if they go with the shadows."""
    layouts = given.layouts(shadows, written)
    for i, theirs in enumerate(shadows.layouts() if shadows else ()):
        if (ours := _sort(layouts[i])) != _sort(theirs):
            raise TypeError(f"{given.label(i)} must be {_sort(theirs)} like its shadow, got {ours}")
    return layouts


def _sort(layout: Layout) -> str:
    return f"a {'tensor' if layout.tensor else 'NumPy array'} of {layout.holds}"


def _dtype_name(dtype: Dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in KINDS and not is_torch(dtype, "dtype"):
        try:
            name = np.dtype(dtype).name
        except TypeError:
            raise TypeError(f"dtype must be one of {', '.join(KINDS)}, got {dtype!r}") from None
    if name not in KINDS:
        raise ValueError(f"dtype must be one of {', '.join(KINDS)}, got {dtype!r}")
    return name


def _device_name(device: Device) -> str:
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
