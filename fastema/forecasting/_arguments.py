"""From a method's name and its arguments to a `Method`."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import cast

from fastema import _checks, averages
from fastema._algorithms.decay import Decay
from fastema._describe.definitions import Request
from fastema._describe.parameters import ANY_SWEEP, Choice
from fastema._interfaces.registry import OPERATORS
from fastema._operators.smoothing import NAMES
from fastema.forecasting._methods import Average, Method, Smoothing
from fastema.forecasting._models import croston, holt_winters, simple
from fastema.forecasting._models.seasonal_start import Settings

_AVERAGES = [function.__name__ for function in (averages.sma, averages.wma, averages.ema)]
_REFUSED = ("center", "times", "lag", "out")
_LONGEST_SEASON = 2**60  # more rows than any series has
_LONGEST_HORIZON = 10**7  # each step has a label, as well as a result for each series

_signature = functools.cache(inspect.signature)


def method_of(
    name: str, args: tuple[object, ...], options: dict[str, object]
) -> tuple[Method, Request | None]:
    """Check all arguments. For an average, also return its request, which may have a start."""
    Choice((*_AVERAGES, *_MODELS)).check("method", name)
    _refuse(options)
    if name in _MODELS:
        return _MODELS[name](**_bound(name, _MODELS[name], args, options)), None

    function, definition = OPERATORS[name]
    given = _bound(name, function, (None, *args), options)
    fit = name == "ema" and all(given[smoothing] is None for smoothing in NAMES)
    if fit:
        given["alpha"] = 1.0  # so that the other arguments can be checked
    request = definition.request(False, 0, *(given[key] for key in definition.parameters))
    if request.timed:
        raise ValueError(
            f"{request.name} must be a number of rows in a forecast, got {given[request.name]!r}"
        )
    if not fit:
        return Average(request), request
    p = cast(Decay, request.operators()[0].nodes[0].settings)
    settings = simple.Settings(p.adjust, isinstance(given["init"], str), p.ignore_na, p.min_periods)
    return Smoothing(simple.SIMPLE, settings, {"alpha": (math.nan,)}), request


def horizon_of(horizon: object) -> int:
    rows = _checks.whole("horizon", horizon)
    if rows > _LONGEST_HORIZON:
        raise ValueError(f"horizon must be at most {_LONGEST_HORIZON:,} rows, got {horizon!r}")
    return rows


def _refuse(options: dict[str, object]) -> None:
    """Take out the averages' arguments that make no sense in a forecast."""
    if _checks.flag("center", options.pop("center", False)):
        raise ValueError("center=True looks ahead, which a forecast must not; leave it out")
    if options.pop("times", None) is not None:
        raise ValueError("times cannot be used in a forecast, which steps by rows; leave it out")
    if options.pop("out", None) is not None:
        raise TypeError("out cannot be used in a forecast; leave it out, and read .fitted")
    if _checks.whole("lag", options.pop("lag", 0), -math.inf):
        raise ValueError("lag cannot be used in a forecast; to look further ahead, give horizon=")


def _bound(
    name: str, function: Callable[..., object], args: tuple[object, ...], options: dict[str, object]
) -> dict[str, object]:
    """All of a function's arguments by name."""
    signature = _signature(function)
    try:
        bound = signature.bind(*args, **options)
    except TypeError as error:
        names = [key for key in signature.parameters if key not in ("x", *_REFUSED)]
        raise TypeError(f"forecast by {name!r} takes {', '.join(names)}: {error}") from None
    bound.apply_defaults()
    return bound.arguments


def _rates(name: str, given: object) -> tuple[float, ...]:
    """A parameter's value, or those of its sweep, or NaN if it is to be fitted."""
    if given is None:
        return (math.nan,)
    values = given if isinstance(given, ANY_SWEEP) else [given]
    if not values:
        raise ValueError(f"{name} must have at least one value to sweep, got {given!r}")
    expected = "a number from 0 to 1, or None to fit it"
    return tuple(_checks.real(name, value, lambda v: 0 <= v <= 1, expected) for value in values)


def _trend(beta: object, damped: object, phi: object) -> dict[str, tuple[float, ...]]:
    if _checks.flag("damped", damped):
        return {"beta": _rates("beta", beta), "phi": _rates("phi", phi)}
    if phi is not None:
        raise ValueError(f"phi needs damped=True, got phi={phi!r} without it")
    return {"beta": _rates("beta", beta)}


def _holt(
    *, damped: object = False, alpha: object = None, beta: object = None, phi: object = None
) -> Smoothing:
    values = {"alpha": _rates("alpha", alpha), **_trend(beta, damped, phi)}
    return Smoothing(holt_winters.HOLT_WINTERS, Settings(1, True, False), values)


def _holt_winters(
    season: object,
    *,
    trend: object = True,
    damped: object = False,
    seasonal: object = "add",
    alpha: object = None,
    beta: object = None,
    gamma: object = None,
    phi: object = None,
) -> Smoothing:
    rows = min(_checks.whole("season", season, 2), _LONGEST_SEASON)
    Choice(("add", "mul")).check("seasonal", seasonal)
    values = {"alpha": _rates("alpha", alpha), "gamma": _rates("gamma", gamma)}
    if _checks.flag("trend", trend):
        values |= _trend(beta, damped, phi)
    else:
        damped = _checks.flag("damped", damped) or None
        for name, value in {"damped": damped, "beta": beta, "phi": phi}.items():
            if value is not None:
                raise ValueError(f"{name} needs a trend, got {name}={value!r} with trend=False")
    settings = Settings(rows, bool(trend), seasonal == "mul")
    return Smoothing(holt_winters.HOLT_WINTERS, settings, values, rows)


def _croston(alpha: object = 0.1) -> Smoothing:
    return Smoothing(croston.CROSTON, croston.Settings(), {"alpha": _rates("alpha", alpha)})


_MODELS: dict[str, Callable[..., Smoothing]] = {
    "holt": _holt,
    "holt_winters": _holt_winters,
    "croston": _croston,
}
