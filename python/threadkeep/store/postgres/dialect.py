"""The store's SQL as PostgreSQL wants it."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from threadkeep.store.postgres.values import KINDS, Kind, Statement, bind
from threadkeep.store.sql import Table

LOCK_TIMEOUT = "60s"

DURABLE = """CASE current_setting('synchronous_commit') WHEN 'off'
    THEN set_config('synchronous_commit', 'on', true) END"""
"""Makes this transaction's commit wait for the disk, and leaves any other choice of the server's alone."""

_TOKEN = re.compile(
    r"""'[^']*'
    | (?P<table>\btk\.)
    | \b(?P<kind>TEXT|INTEGER|REAL|BLOB)\b
    | (?P<test>\b(?:NOT\s+)?IN\s+)?(?<!:):(?P<parameter>\w+)""",
    re.VERBOSE,
)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def translate(sql: str, schema: str, parameter: Callable[[str], str]) -> str:
    """`parameter` gives the SQL for a parameter's name."""

    def replace(token: re.Match[str]) -> str:
        if token["table"]:
            return f"{identifier(schema)}."
        if token["kind"]:
            return KINDS[token["kind"]].name
        if token["test"]:
            return f"{'<> ALL' if token['test'].startswith('NOT') else '= ANY'}({parameter(token['parameter'])})"
        return parameter(token["parameter"]) if token["parameter"] else token[0]

    return _TOKEN.sub(replace, sql)


def statement(sql: str, schema: str, parameters: dict[str, Any]) -> Statement:
    empty_lists = tuple([name for name, value in parameters.items() if isinstance(value, list) and not value])
    text, names = _numbered(sql, schema, empty_lists)
    return bind(text, [parameters[name] for name in names])


@lru_cache(maxsize=1024)
def _numbered(sql: str, schema: str, empty_lists: tuple[str, ...]) -> tuple[bytes, list[str]]:
    numbers: dict[str, int] = {}

    def parameter(name: str) -> str:
        # An empty list has no type to send, but the server infers a literal's.
        return "'{}'" if name in empty_lists else f"${numbers.setdefault(name, len(numbers) + 1)}"

    return translate(sql, schema, parameter).encode(), list(numbers)


def column_kinds(table: Table) -> list[Kind]:
    return [KINDS[definition.split()[0]] for definition in table.columns.values()]


def insert_arrays(table: Table, schema: str) -> bytes:
    """An INSERT that takes one array per column, so that its text suits any number of rows."""
    arrays = ", ".join(f"${number}" for number in range(1, len(table.columns) + 1))
    return f"INSERT INTO {identifier(schema)}.{table.name} SELECT * FROM unnest({arrays})".encode()


def create_table(table: Table, schema: str) -> Iterator[str]:
    name = f"{identifier(schema)}.{table.name}"
    # Keys must sort by their bytes, as on SQLite, whatever the database's locale.
    definition = re.sub(r"\bTEXT\b", 'text COLLATE "C"', table.definition())
    yield f"CREATE TABLE {name} {translate(definition, schema, str)}"
    for column, kind in zip(table.columns, column_kinds(table), strict=True):
        if kind is KINDS["BLOB"]:  # compressed already
            yield f"ALTER TABLE {name} ALTER {column} SET STORAGE EXTERNAL"
    for number, index in enumerate(table.indexes):
        yield f"CREATE INDEX {table.name}_{number} ON {name} {index}"
