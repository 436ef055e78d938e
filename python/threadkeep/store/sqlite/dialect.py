"""The store's SQL as SQLite wants it."""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

from threadkeep.store.sql import (
    PROCEDURES,
    TABLES,
    Call,
    Must,
    Procedure,
    Require,
    Row,
    Table,
    Tenant,
    Transaction,
)

CALLS_PER_STATEMENT = 500


@lru_cache(maxsize=512)
def translate(sql: str) -> str:
    sql = re.sub(r"\btk\.| FOR UPDATE(?: SKIP LOCKED)?", "", sql)
    return re.sub(r"\bIN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)


class SqliteTransaction(Transaction):
    dialect = "sqlite"

    def __init__(self, connection: sqlite3.Connection, tenant: Tenant) -> None:
        self.connection, self.tenant = connection, tenant

    def rows(self, sql: str, **parameters: Any) -> list[Row]:
        return self._execute(sql, parameters).fetchall()

    def change(self, sql: str, **parameters: Any) -> int:
        return self._execute(sql, parameters).rowcount

    def insert(self, table: Table, rows: Iterable[Row]) -> None:
        self.connection.executemany(f"INSERT INTO {table.name} VALUES ({_marks(len(table.columns))})", rows)

    def _execute(self, sql: str, parameters: dict[str, Any]) -> sqlite3.Cursor:
        for name, value in parameters.items():
            if isinstance(value, list):
                parameters[name] = json.dumps(value)
        parameters["user"], parameters["project"] = self.tenant
        return self.connection.execute(translate(sql), parameters)


def create_tables() -> Iterator[str]:
    for table in TABLES.values():
        yield f"CREATE TABLE {table.name} {table.definition()}{' WITHOUT ROWID' * table.small_rows}"
        for number, index in enumerate(table.indexes):
            yield f"CREATE INDEX {table.name}_{number} ON {table.name} {index}"


def create_calls_view() -> str:
    """SQLite has no procedures, so each is a trigger on one view, and a call is a row inserted into it.

    They are temporary: they belong to the connection, and the file's format does not depend on them.
    """
    return _view("calls", _width())


def create_procedure(name: str) -> str:
    return _trigger("calls", PROCEDURES[name])


def create_own_view(name: str) -> str:
    """Every trigger on a view costs each statement time, so a procedure that is called alone gets its own."""
    return _view(f"only_{name}", 1 + len(PROCEDURES[name].parameters)) + _trigger(f"only_{name}", PROCEDURES[name])


@cache
def own_view_statement(name: str) -> str:
    return f"INSERT INTO only_{name} VALUES ({_marks(1 + len(PROCEDURES[name].parameters))})"


def _view(view: str, width: int) -> str:
    columns = ", ".join(f"NULL AS a{position}" for position in range(width))
    return f"CREATE TEMP VIEW {view} AS SELECT {columns};"


def call_statement(calls: Sequence[Call]) -> tuple[str, list[Any]]:
    """Rows are padded to one width, so the text depends only on their number and stays prepared."""
    width = _width()
    arguments: list[Any] = [0] * (width * len(calls))  # binding None is several times slower
    for row, call in enumerate(calls):
        arguments[row * width : row * width + len(call)] = call
    return _insert_calls(len(calls)), arguments


@cache
def _width() -> int:
    return 1 + max(len(procedure.parameters) for procedure in PROCEDURES.values())


@cache
def _insert_calls(count: int) -> str:
    return "INSERT INTO calls VALUES " + ", ".join([f"({_marks(_width())})"] * count)


def _marks(count: int) -> str:
    return ", ".join("?" * count)


def _trigger(view: str, procedure: Procedure) -> str:
    body = ""
    for step in procedure.steps:
        match step:
            case Must(sql, reason):
                body += f"{sql}; SELECT RAISE(ABORT, '{reason}') WHERE changes() = 0;"
            case Require(condition, reason):
                body += f"SELECT RAISE(ABORT, '{reason}') WHERE ({condition}) IS NOT TRUE;"
            case _:
                body += f"{step};"
    positions = {name: position for position, name in enumerate(procedure.parameters, 1)}
    body = re.sub(r":(\w+)", lambda name: f"NEW.a{positions[name[1]]}", translate(body))
    return (
        f"CREATE TEMP TRIGGER {view}_{procedure.name} INSTEAD OF INSERT ON {view}"
        f" WHEN NEW.a0 = '{procedure.name}' BEGIN {body} END;"
    )
