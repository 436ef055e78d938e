"""Parameters in PostgreSQL's binary form.

The store has four types, so packing them here costs a fraction of psycopg's general adaptation.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from threadkeep.errors import InvalidInput
from threadkeep.limits import MAX_STATEMENT_BYTES

_UNKNOWN_OID = 0
_length = struct.Struct("!i").pack
_array_header = struct.Struct("!5i").pack


class Kind(NamedTuple):
    """One of the store's column types."""

    name: str
    oid: int
    array_oid: int
    pack: Callable[[Any], bytes]


KINDS = {
    "TEXT": Kind("text", 25, 1009, str.encode),
    "INTEGER": Kind("bigint", 20, 1016, struct.Struct("!q").pack),
    "REAL": Kind("float8", 701, 1022, struct.Struct("!d").pack),
    "BLOB": Kind("bytea", 17, 1001, lambda value: b"".join((value,))),  # `bytes(7)` would make seven NULs
}
_KIND_OF_TYPE: dict[type, Kind] = {
    str: KINDS["TEXT"],
    int: KINDS["INTEGER"],
    float: KINDS["REAL"],
    bytes: KINDS["BLOB"],
    bytearray: KINDS["BLOB"],
    memoryview: KINDS["BLOB"],
}
_PACKING_ERRORS = (TypeError, UnicodeEncodeError, struct.error)


class Statement(NamedTuple):
    sql: bytes
    values: Sequence[Any] = ()  # bytes, or None for NULL
    oids: tuple[int, ...] = ()


def bind(sql: bytes, arguments: Sequence[Any]) -> Statement:
    """A statement whose parameters are typed by their values."""
    values: list[bytes | None] = []
    oids = []
    for argument in arguments:
        if argument is None:
            values.append(None)
            oids.append(_UNKNOWN_OID)
        elif isinstance(argument, list):
            kind = _kind_of(argument[0] if argument else "")
            values.append(_array(kind, argument))
            oids.append(kind.array_oid)
        else:
            kind = _kind_of(argument)
            try:
                values.append(kind.pack(argument))
            except _PACKING_ERRORS as error:
                raise _unfit(kind, error) from None
            oids.append(kind.oid)
    return _checked(Statement(sql, values, tuple(oids)))


def bind_arrays(sql: bytes, kinds: Sequence[Kind], arrays: Sequence[Sequence[Any]]) -> Statement:
    """A statement whose parameters are arrays of known types, without NULLs."""
    return _checked(Statement(sql, list(map(_array, kinds, arrays)), tuple([kind.array_oid for kind in kinds])))


def _array(kind: Kind, items: Sequence[Any]) -> bytes:
    header = _array_header(1, 0, kind.oid, len(items), 1)
    if not items:
        return header
    parts = [header] * (1 + 2 * len(items))  # then each item's length and its bytes
    try:
        parts[2::2] = packed = [*map(kind.pack, items)]
    except _PACKING_ERRORS as error:
        raise _unfit(kind, error) from None
    parts[1::2] = map(_length, map(len, packed))
    return b"".join(parts)


def _kind_of(value: object) -> Kind:
    for base in type(value).__mro__:
        if base in _KIND_OF_TYPE:
            return _KIND_OF_TYPE[base]
    raise InvalidInput(f"a {type(value).__name__} cannot be a column's value")


def _unfit(kind: Kind, error: Exception) -> InvalidInput:
    return InvalidInput(f"a value does not fit PostgreSQL's {kind.name}: {error}")


def _checked(statement: Statement) -> Statement:
    size = sum(map(len, filter(None, statement.values)))
    if size > MAX_STATEMENT_BYTES:
        raise InvalidInput(f"this write is {size:,} bytes long; the limit is {MAX_STATEMENT_BYTES:,}")
    return statement
