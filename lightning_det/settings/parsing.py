"""From plain values to the types that annotations name, with one clear message for a value that doesn't fit."""

import collections.abc
import dataclasses
import math
import types
import typing
from typing import Annotated, Any, Literal

from lightning_det.errors import UserError, suggestion

_SWITCHES = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}
_LISTS = (list, collections.abc.Sequence, collections.abc.Collection)
_MAPPINGS = (dict, collections.abc.Mapping)
_PLAIN_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "null"}


@dataclasses.dataclass(frozen=True)
class Range:
    """A number's limits, both included: `Annotated[float, Range(0, 1)]`."""

    low: float
    high: float = math.inf

    def __str__(self) -> str:
        return f"of at least {self.low:g}" if self.high == math.inf else f"from {self.low:.10g} to {self.high:.10g}"


Count = Annotated[int, Range(1)]
Whole = Annotated[int, Range(0)]
Amount = Annotated[float, Range(0)]
Fraction = Annotated[float, Range(0, 1)]
# An object to build: a `_target_` and its arguments, which are checked against its signature when it is built.
Component = dict[str, Any]


class _MismatchError(Exception):
    pass


def _wording(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return f"{_wording(arguments[0])} {arguments[1]}"
    if origin is Literal:
        return str(arguments[0]) if len(arguments) == 1 else f"one of {', '.join(map(str, arguments))}"
    if origin is types.UnionType:
        return ", or ".join(map(_wording, arguments))
    if origin in _LISTS:
        return f"a list in square brackets, each item {_wording(arguments[0])}"
    if origin is collections.abc.Callable:
        return "a section with a _target_"
    return _PLAIN_NAMES.get(annotation, "a section with settings of its own")


def _number(annotation: type, value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise _MismatchError
    if annotation is float:
        return value
    if not float(value).is_integer():
        raise _MismatchError
    return int(value)


def _plain(annotation: type, value: Any) -> Any:
    if annotation in (int, float):
        return _number(annotation, value)
    if annotation is bool and str(value).lower() in _SWITCHES:
        return _SWITCHES[str(value).lower()]
    # A run or a folder may be named 2024.
    if annotation is str and type(value) in (str, int, float):
        return str(value)
    if annotation is type(None) and value is None:
        return None
    raise _MismatchError


def _one_of(options: tuple[Any, ...], value: Any, key: str) -> Any:
    # The value's own type comes first, so that 2 stays a number where text would do too.
    for option in sorted(options, key=lambda option: option is not type(value)):
        try:
            return _converted(option, value, key)
        except _MismatchError:
            continue
    raise _MismatchError


def _list(item: Any, value: Any, key: str) -> list[Any]:
    # Where names are listed, a single one needs no brackets.
    holds_names = item is str or typing.get_origin(item) is Literal or str in typing.get_args(item)
    if holds_names and type(value) in (str, int):
        value = [value]
    if not isinstance(value, list | tuple):
        raise _MismatchError
    return [parse(item, entry, f"Each of {key}") for entry in value]


def _section(annotation: Any, value: dict[Any, Any], key: str) -> Any:
    hints = typing.get_type_hints(annotation, include_extras=True)
    prefix = f"{key}." if key else ""
    for name in value:
        if name not in hints:
            known = [prefix + hint for hint in hints]
            raise UserError(f"There is no setting '{prefix}{name}'.{suggestion(f'{prefix}{name}', known)}")
    for field in dataclasses.fields(annotation):
        if field.name not in value and field.default is field.default_factory is dataclasses.MISSING:
            raise UserError(f"The setting '{prefix}{field.name}' is missing.")
    return annotation(**{name: parse(hints[name], item, prefix + name) for name, item in value.items()})


def _converted(annotation: Any, value: Any, key: str) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated and isinstance(limits := arguments[1], Range):
        number = _converted(arguments[0], value, key)
        if not limits.low <= number <= limits.high:
            raise _MismatchError
        return number
    if origin is Literal:
        if value not in arguments:
            raise _MismatchError
        return value
    if origin is types.UnionType:
        return _one_of(arguments, value, key)
    if origin in _LISTS and arguments:
        return _list(arguments[0], value, key)
    if annotation in _PLAIN_NAMES:
        return _plain(annotation, value)
    if origin in _MAPPINGS or origin is collections.abc.Callable or dataclasses.is_dataclass(annotation):
        if not isinstance(value, dict) or (origin is collections.abc.Callable and "_target_" not in value):
            raise _MismatchError
        if dataclasses.is_dataclass(annotation) and "_target_" not in value:
            return _section(annotation, value, key)
        if origin in _MAPPINGS and arguments:
            return {name: parse(arguments[1], item, f"{key}.{name}") for name, item in value.items()}
    # What plain values can't spell, such as a class of the user's, is for its receiver to judge.
    return value


def parse[Section](annotation: type[Section] | Any, value: Any, key: str = "") -> Section:
    """`value` as the annotated type. `key` is its dotted name, for messages."""
    try:
        return _converted(annotation, value, key)
    except _MismatchError:
        choices = typing.get_args(annotation) if typing.get_origin(annotation) is Literal else ()
        hint = suggestion(str(value), map(str, choices))
        shown = "null" if value is None else f"'{value}'"
        raise UserError(f"{key} must be {_wording(annotation)}, not {shown}.{hint}") from None
