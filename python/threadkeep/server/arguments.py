"""Holds what a client sent to the types that operations and procedures declare.

SQLite stores a value of any type in any column, so one wrong argument could break other people's reads.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from threadkeep.errors import InvalidInput, WrongFormat
from threadkeep.limits import checked_name
from threadkeep.store.cold import chores  # noqa: F401 - registers its operations
from threadkeep.store.sql import COLUMN_TYPES, OPERATIONS, PROCEDURES, Call, Operation

Check = Callable[[Any], Any]
"""Returns the value as its annotation wants it, or raises `TypeError`."""

THREAD_PARAMETERS = ("thread", "target")
"""The names by which an operation takes a thread that it may write."""


def checked(check: Check, value: object, what: str) -> Any:
    try:
        return check(value)
    except TypeError as error:
        raise InvalidInput(f"{what} is malformed: {error}") from None


def checked_call(call: list[Any]) -> Call:
    name = call[0] if call else None
    if type(name) is not str or name not in PROCEDURES:
        raise _unknown("procedure", name)
    filled: Call = checked(_procedure_check(name), call, f"a call of {name}")
    if PROCEDURES[name].on_thread:
        checked_name("thread id", filled[1])
    return filled


def checked_operation(name: str, args: list[Any], kwargs: dict[str, Any]) -> tuple[Operation[..., Any], dict[str, Any]]:
    """The operation, and its arguments by name."""
    if name not in OPERATIONS:
        raise _unknown("operation", name)
    checks, required = operation_checks(name)
    given = dict(zip(checks, args, strict=False)) | kwargs
    if len(given) != len(args) + len(kwargs) or not required <= given.keys() <= checks.keys():
        raise InvalidInput(f"{name} takes the arguments ({', '.join(checks)})")
    arguments = {key: checked(checks[key], value, f"the argument `{key}` of {name}") for key, value in given.items()}
    for thread in threads_in(arguments):
        checked_name("thread id", thread)
    return OPERATIONS[name], arguments


def threads_in(arguments: dict[str, Any]) -> list[str]:
    return [arguments[key] for key in THREAD_PARAMETERS if type(arguments.get(key)) is str]


def _unknown(kind: str, name: object) -> WrongFormat:
    return WrongFormat(f"the server has no {kind} {name!r:.80}: install the same release of threadkeep on both sides")


@cache
def _procedure_check(name: str) -> Check:
    procedure = PROCEDURES[name]
    kinds = list(procedure.parameters.values())[: procedure.arity]
    return _fixed([check_for(str), *(check_for(COLUMN_TYPES[kind]) for kind in kinds)], tuple)


@cache
def operation_checks(name: str) -> tuple[dict[str, Check], set[str]]:
    """A check for each parameter, and the names of those without a default."""
    body = OPERATIONS[name].body
    hints, (_, *parameters) = get_type_hints(body), inspect.signature(body).parameters.values()
    required = {parameter.name for parameter in parameters if parameter.default is parameter.empty}
    return {parameter.name: check_for(hints[parameter.name]) for parameter in parameters}, required


def check_for(annotation: Any) -> Check:
    origin, parts = get_origin(annotation), get_args(annotation)
    if annotation in (Any, object):
        return lambda value: value
    if annotation is int:
        return _integer
    if annotation is float:
        return _any_of([_exactly(float), lambda value: float(_integer(value))])
    if annotation in (str, bytes, bool, NoneType):
        return _exactly(annotation)
    if origin in (Union, UnionType):
        return _any_of([check_for(part) for part in parts])
    if origin is Literal:
        return _one_of(parts)
    if origin in (list, Sequence):
        return _each(check_for(parts[0]), list)
    if origin is tuple:
        return _each(check_for(parts[0]), tuple) if parts[-1] is ... else _fixed([*map(check_for, parts)], tuple)
    if origin in (dict, Mapping):
        return _entries(*map(check_for, parts))
    if hasattr(annotation, "_fields"):
        return _fixed([*map(check_for, get_type_hints(annotation).values())], annotation._make)
    raise NotImplementedError(f"an operation cannot take a {annotation} over HTTP")


def _exactly(kind: type) -> Check:
    def check(value: Any) -> Any:
        if type(value) is not kind:
            raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
        return value

    return check


_list, _dict = _exactly(list), _exactly(dict)


def _integer(value: Any) -> int:
    if not isinstance(value, int):
        raise TypeError(f"expected int, not {type(value).__name__}")
    if value >= 1 << 63:
        raise TypeError("a number does not fit in 64 bits")
    return value


def _one_of(choices: tuple[Any, ...]) -> Check:
    def check(value: Any) -> Any:
        if value not in choices:
            raise TypeError(f"expected one of {choices}")
        return value

    return check


def _any_of(checks: list[Check]) -> Check:
    def check(value: Any) -> Any:
        complaints = []
        for alternative in checks:
            try:
                return alternative(value)
            except TypeError as error:
                complaints.append(str(error))
        raise TypeError(complaints[0])

    return check


def _each(item: Check, make: Callable[[Any], Any]) -> Check:
    return lambda value: make(map(item, _list(value)))


def _fixed(checks: list[Check], make: Callable[[Any], Any]) -> Check:
    def check(value: Any) -> Any:
        if len(_list(value)) != len(checks):
            raise TypeError(f"expected {len(checks)} values, not {len(value)}")
        return make([part(item) for part, item in zip(checks, value, strict=True)])

    return check


def _entries(key: Check, item: Check) -> Check:
    return lambda value: {key(name): item(part) for name, part in _dict(value).items()}
