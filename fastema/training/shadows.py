"""Moving averages of a model's weights."""

import contextlib
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypedDict, cast

import numpy as np

from fastema.training import _exporting, _lending, _names, _pairing
from fastema.training._binding import Binding
from fastema.training._eager import eager
from fastema.training._follower import Follower
from fastema.training._memory import Array, Device, Dtype, is_tensor
from fastema.training._modules import plain_name
from fastema.training._pairing import Pairing
from fastema.training._schedule import Counter, Progress, Schedule
from fastema.training._store import Placement, Store, device_name, dtype_name
from fastema.training._tracking import Tracker
from fastema.training._variables import Found, Given

if TYPE_CHECKING:
    import torch

_FORMAT = 1


class State(TypedDict):
    """What `state_dict` returns."""

    format: int
    calls: int
    waiting: int
    product: float
    weight: float
    shadows: dict[Hashable, Array]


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
    exclude : str or list of str
        Patterns, as in `fnmatch`, for the names of variables that get no shadow.
    copy : str or list of str
        Patterns for variables that are copied, as integers and the vectors of spectral norm are.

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
        exclude: str | Iterable[str] = (),
        copy: str | Iterable[str] = (),
    ) -> None:
        self._schedule = Schedule(decay, num_updates, debias, every)
        self._dtype = None if dtype is None else dtype_name(dtype)
        self._device = None if device is None else device_name(device)
        self._exclude = _names.patterns("exclude", exclude)
        self._copy = _names.patterns("copy", copy)
        self._progress = Progress()
        self._store = Store({})
        self._tracker = Tracker()

    @eager
    def apply(self, variables: Given, num_updates: Counter = None) -> None:
        """Update the shadows. Call it after each training step; it never changes a variable.

        Parameters
        ----------
        variables : array, tensor, list or dict of them, or torch.nn.Module
            Known by position or name. A module gives the tensors of its `state_dict`, under the
            names that they have without `torch.compile`, DDP or another of torch's wrappers.
        num_updates : int, optional
            The warm-up's count for this call, in place of the constructor's.
        """
        tracker, first = self._tracker, not self._store.shadows
        if tracker.lent:
            raise RuntimeError("apply cannot run inside averaged(): the variables hold averages")
        found = tracker.find(variables)
        progress, decay, gain = self._schedule.advance(self._progress, num_updates)
        binding = tracker.binding
        if not (binding and binding.take(found)):
            binding = self._bind(found)
        if gain and not first:
            binding.update(decay, gain, tracker.exposed)
        self._progress = progress
        tracker.remember(variables, found)
        if tracker.follower:
            tracker.follower.follow(self._store, found, moved=bool(gain) or first)

    def average(self, variable_or_name: "Array | Hashable") -> Array:
        """Return a variable's shadow: the live array, so copy it to keep its present value.

        Parameters
        ----------
        variable_or_name : array, tensor, name or position
            A variable of the last `apply`, or its key in that list, dict or module.
        """
        self._check_started("average")
        name, shadows, last = variable_or_name, self._store.shadows, self._tracker.last
        if is_tensor(name) or isinstance(name, np.ndarray):
            name = self._tracker.name_of(name)
        elif not isinstance(name, Hashable):
            raise TypeError(
                "variable_or_name must be one array, tensor, name or position, "
                f"got {type(name).__name__}"
            )
        if name not in shadows and last and last.tree and isinstance(name, str):
            name = plain_name(last.tree.module, name)
        if name not in shadows:
            name = self._store.spelling(name)
        if name in shadows:
            self._tracker.expose([shadows[name].array])
            return shadows[name].array
        if last and name in last.naming.names:
            raise ValueError(f"{name!r} is excluded, so it has no shadow")
        known = ", ".join(map(repr, list(shadows)[:6]))
        raise ValueError(f"no variable is named {name!r}; the first names are {known}")

    def averages(self, variables: "Given | None" = None) -> dict[Hashable, Array]:
        """Return a new dict of the averages, for a plain model's `load_state_dict` or safetensors.

        Each has its variable's dtype, and C-ordered memory of its own. Excluded variables have
        their live values. Sharded ones are gathered onto the CPU, so every rank must call this.

        Parameters
        ----------
        variables : optional
            As in `apply`. By default, those of the last `apply`, if there has been one.

        Examples
        --------
        >>> ema = fe.ExponentialMovingAverage(0.5, exclude="scale")
        >>> for value in 0, 4:
        ...     ema.apply({"w": np.full(2, value, "float16"), "scale": np.array(value + 1.0)})
        >>> ema.averages()
        {'w': array([2., 2.], dtype=float16), 'scale': array(5.)}
        """
        self._check_started("averages")
        if variables is None and self._tracker.source is None and not self._exclude:
            return _exporting.of_store(self._store)
        found, pairing = self._pair("averages", variables)
        return _exporting.of_variables(found, pairing, self._device)

    def model(self, variables: "torch.nn.Module | None" = None) -> "torch.nn.Module":
        """Return a copy of the module that follows the averages after each `apply`.

        It is in eval mode, needs no gradients, and has no wrapper but `fully_shard`, if the module
        has that. Every call returns the same one.

        Parameters
        ----------
        variables : torch.nn.Module, optional
            The module to copy. By default, that of the last `apply`.
        """
        tracker = self._tracker
        if variables is not None or not tracker.follower:
            found, pairing = self._pair("model", variables)
            if not found.tree:
                raise TypeError("model() copies a torch.nn.Module: give one to apply, or to model")
            follower = tracker.follower or Follower(found.tree, pairing.store, self)
            follower.follow(pairing.store, found)
            if not self._store.plain:  # it follows the shadows by their plain names
                self._store, tracker.roster, tracker.binding = pairing.store, pairing.roster, None
            tracker.follower = follower
        return tracker.follower.module

    @contextlib.contextmanager
    def averaged(self, variables: "Given | None" = None) -> Iterator[None]:
        """Let the variables hold their averages inside a ``with`` block.

        They are restored bit for bit when it ends, also after an exception. A `state_dict` that
        is taken from the module inside it keeps the averages.

        Parameters
        ----------
        variables : optional
            As in `apply`. By default, those of the last `apply`.
        """
        found, pairing = self._pair("averaged", variables)
        with _lending.lend(*pairing.writable(), found.tree, self._device):
            self._tracker.lent += 1
            try:
                yield
            finally:
                self._tracker.lent -= 1

    def copy_to(self, variables: Given) -> None:
        """Write the averages into `variables`, which have the names and shapes of `apply`'s."""
        found, pairing = self._pair("copy_to", variables)
        _lending.write(*pairing.writable(), found.tree)

    def state_dict(self) -> State:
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
        shadows = self._store.saved(copy=True)
        return cast(State, {"format": _FORMAT, **self._progress._asdict(), "shadows": shadows})

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Take the shadows and counts from a `state_dict`. The settings stay the constructor's."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be a dict from state_dict(), got {type(state).__name__}")
        missing = [key for key in State.__annotations__ if key not in state]
        if missing or state["format"] != _FORMAT:
            fault = f"without {missing}" if missing else f"of format {state['format']!r}"
            raise ValueError(f"state must be from state_dict(), format {_FORMAT}; got one {fault}")
        progress, store, tracker = Progress.load(state), Store({}), self._tracker
        if progress.calls:
            if isinstance(state["shadows"], Mapping) and not state["shadows"]:
                raise ValueError(
                    "state has counts but no shadows. torch.distributed.checkpoint loads only "
                    "into shadows that exist, so call apply(model) before it"
                )
            store = Store.load(state["shadows"], self._placement)
        if store.shadows and self._store.shadows:
            store = _pairing.replacing(store, self._store, tracker.roster)
        else:
            tracker.roster = None
        self._progress, self._store, tracker.binding = progress, store, None
        if tracker.follower and store.shadows:
            source = tracker.follower.original if tracker.source is None else tracker.source
            tracker.follower.follow(store, tracker.find(source))

    def __getstate__(self) -> dict[str, object]:
        """Leave the variables and every private class out of pickles and deep copies."""
        self._tracker.expose(self._store.arrays.values())  # multiprocessing moves what it pickles
        state = vars(self).copy()
        del state["_store"], state["_tracker"]
        return state | {
            "_schedule": self._schedule.arguments,
            "_progress": tuple(self._progress),
            "_shadows": self._store.saved(copy=False),
        }

    def __setstate__(self, state: dict[str, object]) -> None:
        if isinstance(schedule := state["_schedule"], Schedule):  # a pickle of version 0.1.0
            unused = "_binding", "_source", "_last", "_names", "_lent"
            state = {key: value for key, value in state.items() if key not in unused}
            state |= {"_schedule": schedule.arguments, "_exclude": (), "_copy": ()}
        vars(self).update(state)
        self._schedule = Schedule(*vars(self)["_schedule"])
        self._progress = Progress(*self._progress)
        shadows = vars(self).pop("_shadows")
        self._store = Store.load(shadows, None) if shadows else Store({})
        self._tracker = Tracker()
        self._tracker.expose(self._store.arrays.values())  # a shallow copy shares them

    @property
    def _placement(self) -> Placement:
        return Placement(self._dtype, self._device, self._schedule.decay)

    def _bind(self, found: Found) -> Binding:
        tracker = self._tracker
        pairing = _pairing.pair(found, self._store, self._exclude)
        if tracker.last is None:
            _warn_of_unused("exclude", self._exclude, found)
            _warn_of_unused("copy", self._copy, found)
        binding = Binding(found, pairing, self._placement, self._copy, tracker.binding is None)
        self._store, tracker.binding, tracker.roster = binding.store, binding, pairing.roster
        return binding

    def _check_started(self, method: str) -> None:
        if not self._store.shadows:
            raise RuntimeError(f"{method} needs shadows: call apply or load_state_dict first")

    def _pair(self, method: str, variables: "Given | None") -> tuple[Found, Pairing]:
        """Return these variables or else the last ones, and how they go with the shadows."""
        self._check_started(method)
        variables = self._tracker.source if variables is None else variables
        if variables is None:
            raise RuntimeError(f"there has been no apply since loading: call {method}(variables)")
        found = self._tracker.find(variables)
        return found, _pairing.pair(found, self._store, self._exclude)


def _warn_of_unused(argument: str, patterns: _names.Patterns, found: Found) -> None:
    names = (*found.naming.names, *(found.tree.hidden if found.tree else ()))
    for pattern in patterns:
        if not _names.matching(names, (pattern,)):
            first = ", ".join(map(repr, names[:3]))
            message = f"{argument}={pattern!r} matches no variable; the first names are {first}"
            warnings.warn(message, stacklevel=5)
