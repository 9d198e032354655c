"""An operator's definition, and the request that a call of it makes."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from typing import Annotated, NamedTuple, get_args, get_origin

import numpy as np

from fastema._data.arrays import Array
from fastema._data.durations import is_duration
from fastema._data.times import Clock
from fastema._describe import basic
from fastema._describe.frozen import frozen, thawed
from fastema._describe.operators import Operator
from fastema._describe.parameters import (
    ANY_SWEEP,
    Duration,
    OrDuration,
    Parameter,
    PerSeries,
    Whole,
)
from fastema._describe.stages import Signal
from fastema._jit.compile import jitable

LAG = Whole(-np.inf)
USUAL_ROWS = 16**5  # the length of series that an operator is traced for, unless they are longer


class Stack(dict[str, Signal]):
    """Signals by name, which come back as one result, laid out as a sweep is."""


class Definition:
    """An operator: a function from signals and checked arguments to signals.

    Its annotations say which parameters are inputs (`Signal`), how the others are checked (a
    `Parameter`), and whether it returns one signal or a named tuple of them. See `operator`.
    """

    def __init__(
        self,
        compute: Callable[..., object],
        one_of: tuple[str, ...],
        skips_gaps: bool,
        usual: Callable[..., dict[str, object]],
        fused: tuple[object, ...] = (),
    ) -> None:
        self.compute, self.one_of, self.skips_gaps, self.usual = compute, one_of, skips_gaps, usual
        self.name, self.fused = compute.__name__, fused
        hints = inspect.get_annotations(compute)
        result = hints.pop("return")
        self.stacks = result is Stack
        self.outputs: type | None = None if result in (Signal, Stack) else result
        self.inputs = tuple(name for name, hint in hints.items() if hint is Signal)
        notes = {name: get_args(h)[1:] for name, h in hints.items() if get_origin(h) is Annotated}
        self.parameters: dict[str, Parameter] = {name: note[0] for name, note in notes.items()}
        self.duration = next((name for name, note in notes.items() if OrDuration in note), None)
        self._remembered = functools.lru_cache(1024, typed=True)(self._if_immutable)
        DEFINED[compute.__module__, self.name] = self

    def __reduce__(self) -> tuple[object, ...]:
        return _find, (self.compute.__module__, self.name)

    def request(self, *arguments: object) -> "Request":
        """Check whether there are times, the lag, and a value for each parameter in turn."""
        try:
            return self._remembered(*arguments)
        except (TypeError, ValueError):
            pass  # a true error comes again below, with no trace of these attempts
        timed, lag, *values = arguments
        with contextlib.suppress(TypeError, ValueError):
            return self._remembered(timed, lag, *map(frozen, values))
        return self._checked(bool(timed), lag, *values)

    def _if_immutable(self, timed: bool, lag: object, *values: object) -> "Request":
        return self._checked(timed, thawed(lag), *map(thawed, values))

    def _checked(self, timed: bool, lag: object, *values: object) -> "Request":
        given = dict(zip(self.parameters, values, strict=True))
        name = self.leading([name for name, value in given.items() if value is not None])
        swept, sweep = _swept(name, self.parameters[name], given[name])
        if timed and name != self.duration:
            raise self._no_times(name, given[name])
        timed = timed or (name == self.duration and any(map(is_duration, swept)))

        checked = {k: self._check(k, value) for k, value in given.items() if k != name}
        starts = None
        for key, value in checked.items():
            if isinstance(value, PerSeries):
                starts, checked[key] = Starts(key, value.values, given[key]), value.stand_in
        members = []
        for value in swept:
            checked[name] = Duration.of(name, value) if timed else self._check(name, value)
            members.append(tuple(checked[key] for key in self.parameters))
        lag = LAG.check("lag", lag)
        assert isinstance(lag, int)
        request = Request(self, name, swept, tuple(members), sweep, timed, lag, starts)
        operator = request.samples[0]  # which checks its arguments against each other
        if not self.stacks:
            return request
        if sweep:
            raise TypeError(f"{name} must be one value for several statistics, got {list(swept)}")
        return replace(request, stacked=operator.names)

    def leading(self, given: list[str]) -> str:
        """The parameter that may be swept, among those that are given."""
        chosen = [name for name in self.one_of if name in given]
        if self.one_of and len(chosen) != 1:
            *others, last = self.one_of
            got = " and ".join(chosen) or "none"
            raise TypeError(f"give exactly one of {', '.join(others)} and {last}, got {got}")
        return chosen[0] if chosen else next(iter(self.parameters))

    def _check(self, name: str, value: object) -> object:
        parameter = self.parameters[name]
        return None if value is None and parameter.optional else parameter.check(name, value)

    def _no_times(self, name: str, value: object) -> Exception:
        if self.duration is None:
            return TypeError(f"times cannot be used with {self.name}, whose window is rows")
        example = f"{self.duration}='30min'"
        return ValueError(f"times needs a {self.duration}, such as {example}, got {name}={value!r}")


def operator(
    one_of: tuple[str, ...] = (),
    skips_gaps: bool = False,
    usual: Callable[..., dict[str, object]] = lambda **_: {},
    fused: tuple[object, ...] = (),
) -> Callable[[Callable[..., object]], Definition]:
    """Make a function, which Numba must be able to compile, a `Definition`.

    Parameters
    ----------
    one_of
        Parameters of which exactly one must be given.
    skips_gaps
        Leave out the rows where `x`, the only input, is missing, and repeat the last result there.
    usual
        Given the arguments, what those that are None stand for. A stream then loads a state
        whichever way they were written.
    fused
        Any arguments that it takes, if its stages are to run as one loop where they can. They
        must all have a `steady` step, and be the same stages for all arguments.
    """
    return lambda compute: Definition(jitable(compute), one_of, skips_gaps, usual, fused)


DEFINED: dict[tuple[str, str], Definition] = {}


def _find(module: str, name: str) -> Definition:
    importlib.import_module(module)
    return DEFINED[module, name]


def _swept(name: str, parameter: Parameter, given: object) -> tuple[tuple[object, ...], bool]:
    """The values to try, and whether they came as a sweep."""
    if not parameter.sweeps:
        return (given,), False
    if isinstance(given, np.ndarray) and given.ndim == 0:
        given = given[()]
    if isinstance(given, ANY_SWEEP) and isinstance(given, parameter.sweeps):
        if not given:
            raise ValueError(f"{name} must have at least one value to sweep, got {given!r}")
        return tuple(given), True
    if isinstance(given, ANY_SWEEP) or np.ndim(np.asarray(given, object)):
        raise TypeError(f"{name} cannot be {parameter.ambiguous.format(name=name)}")
    return (given,), False


@dataclass(frozen=True, eq=False)
class Starts:
    """A start value for each series."""

    name: str  # of the argument
    values: Array  # in the shape of one row of the data
    given: object  # the object that they came from, which may have labels


Route = Callable[[tuple[Array, ...]], object]  # from the inputs to the result


class Routes:
    """The engine's ways to compute one request."""

    def __init__(self) -> None:
        self.known: dict[object, tuple[Route, Route | None]] = {}  # by layout: usual and express
        self.latest: Route = lambda _: None  # an express one, which gives None for other layouts


class LastAxis(NamedTuple):
    name: str | None  # of the argument that is swept
    labels: tuple[object, ...]


@dataclass(frozen=True, eq=False)
class Request:
    """What a caller asked for: one operator, or a sweep of them. It can be pickled."""

    definition: Definition
    name: str  # of the argument that may be swept, such as "window"
    values: tuple[object, ...]  # of that argument, as given
    members: tuple[tuple[Hashable, ...], ...]  # for each value, all the checked arguments
    sweep: bool = False
    timed: bool = False
    lag: int = 0
    starts: Starts | None = None
    output: int | None = None  # the only one of several outputs that is wanted
    stacked: tuple[str, ...] = ()  # the names of outputs that come back as one result

    def __reduce__(self) -> tuple[object, ...]:
        return Request, tuple(getattr(self, field.name) for field in fields(self))

    def operators(self, clock: Clock | None = None, rows: int = 0) -> tuple[Operator, ...]:
        """The operators for times on this clock, and series of at most this many rows."""
        longest = max(16 ** -(-rows.bit_length() // 4), USUAL_ROWS)  # few sizes, so few tracings
        settled = self.definition, self.lag, self.output, clock, longest
        return tuple(_traced(*settled, member) for member in self.members)

    @functools.cached_property
    def last_axis(self) -> LastAxis | None:
        """The axis that its results have beyond those of `x`, if any."""
        if self.stacked:
            return LastAxis(None, self.stacked)
        return LastAxis(self.name, self.values) if self.sweep else None

    @functools.cached_property
    def routes(self) -> Routes:
        return Routes()

    @functools.cached_property
    def samples(self) -> tuple[Operator, ...]:
        """The operators, on some clock that suits them if they need one."""
        seconds = Fraction(1) if is_duration(self.values[0]) else None
        return self.operators(Clock(seconds, True) if self.timed else None)

    def starting(self, values: Array) -> "Request":
        """The same request, with its starts in another order or shape."""
        assert self.starts is not None
        return replace(self, starts=Starts(self.starts.name, values, None))

    @functools.cached_property
    def output_names(self) -> tuple[str, ...]:
        """The names of its outputs, if there are several."""
        return getattr(self.definition.outputs, "_fields", ()) if self.output is None else ()

    def named(self, outputs: Sequence[object]) -> object:
        """The only output, or the named tuple of all."""
        kind = self.definition.outputs
        return kind(*outputs) if kind and self.output is None else outputs[0]


@functools.lru_cache(1024)
def _traced(
    definition: Definition,
    lag: int,
    output: int | None,
    clock: Clock | None,
    longest: int,
    arguments: tuple[Hashable, ...],
) -> Operator:
    def settled(value: Hashable) -> object:
        if isinstance(value, Duration) and clock:
            return value.on(clock)
        return np.frombuffer(value) if isinstance(value, bytes) else value

    inputs = [Signal(None, k, longest) for k in range(len(definition.inputs))]
    results = definition.compute(*inputs, *map(settled, arguments))
    names = tuple(results) if isinstance(results, Stack) else ()
    results = tuple(results.values()) if isinstance(results, Stack) else results
    outputs = results if isinstance(results, tuple) else (results,)
    if definition.skips_gaps:
        outputs = tuple(basic.hold(inputs[0], signal) for signal in outputs)
    chosen = outputs if output is None else (outputs[output],)
    fused = bool(definition.fused) and output is None
    return Operator(len(inputs), chosen, lag, definition.skips_gaps, names, fused)
