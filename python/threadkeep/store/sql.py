"""The vocabulary in which the store is written, once for both databases.

SQL names a table as `tk.threads` and a parameter as `:thread`. `IN :numbers` takes a list, and
`FOR UPDATE` is dropped where one writer runs at a time. Columns are TEXT, INTEGER (64 bits), REAL
or BLOB. `:user` and `:project` are always the caller's tenant, which a server takes from the
token and never from the request.

Importing a module that declares tables, procedures and operations registers them.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

Row = Sequence[Any]
Call = tuple[Any, ...]
"""A procedure's name, then its arguments."""

FORMAT_VERSION = 1

COLUMN_TYPES: dict[str, type] = {"TEXT": str, "INTEGER": int, "REAL": float, "BLOB": bytes}

TABLES: dict[str, "Table"] = {}
PROCEDURES: dict[str, "Procedure"] = {}
OPERATIONS: dict[str, "Operation[..., Any]"] = {}


class Tenant(NamedTuple):
    """Whom a call is made for. An empty user may reach every thread."""

    user: str = ""
    project: str = ""


EVERYONE = Tenant()


def now_us() -> int:
    """The time as it is stored: microseconds since the epoch."""
    return time.time_ns() // 1000


class Table:
    """A table. One with a `thread` column is deleted with its thread and, if `dumped`, copied with it."""

    def __init__(
        self,
        name: str,
        columns: dict[str, str],
        *,
        key: str,
        indexes: Sequence[str] = (),
        small_rows: bool = True,
        dumped: bool = True,
    ) -> None:
        self.name, self.columns, self.key = name, columns, key
        self.types = {column: COLUMN_TYPES[kind.split()[0]] for column, kind in columns.items()}
        self.indexes = indexes  # each is "(columns)", with or without a WHERE clause
        self.small_rows = small_rows  # so SQLite may keep them in the key's own tree
        self.of_thread = "thread" in columns
        self.dumped = dumped and self.of_thread
        TABLES[name] = self

    def definition(self) -> str:
        columns = ", ".join(f"{name} {kind}" for name, kind in self.columns.items())
        return f"({columns}, PRIMARY KEY ({self.key}))"


class Must(NamedTuple):
    """An INSERT, UPDATE or DELETE that refuses the whole write if it changes no row."""

    sql: str
    otherwise: str


class Require(NamedTuple):
    """A condition that refuses the whole write unless it holds."""

    condition: str
    otherwise: str


class Procedure:
    """Statements that return nothing and run inside the database.

    Any number of calls, to any procedures, travel as one statement: one round trip to PostgreSQL,
    and one release of the GIL on SQLite. If the first parameter is `thread`, the store checks that
    the thread is the tenant's; any other procedure must confine itself with `:user`. A write with
    one that `frees` may use the room that is held back for a full disk.
    """

    def __init__(
        self, name: str, parameters: dict[str, str], *steps: str | Must | Require, frees: bool = False
    ) -> None:
        self.name, self.steps, self.frees = name, steps, frees
        self.on_thread = next(iter(parameters)) == "thread"
        text = " ".join(step if isinstance(step, str) else step[0] for step in steps)
        self.takes_tenant = ":user" in text or ":project" in text
        self.arity = len(parameters)
        self.blobs = [position for position, kind in enumerate(parameters.values(), 1) if kind == "BLOB"]
        self.parameters = parameters | ({"user": "TEXT", "project": "TEXT"} if self.takes_tenant else {})
        PROCEDURES[name] = self

    def __call__(self, *arguments: Any) -> Call:
        return (self.name, *arguments)


class Transaction(ABC):
    """What an operation runs in. Its reads see one snapshot, or on a write, the rows that it has locked."""

    tenant: Tenant
    dialect: str
    objects: Mapping[str, dict[int, bytes]] = {}
    """The blocks in those objects of the cold tier that have been fetched for it."""

    @abstractmethod
    def rows(self, sql: str, **parameters: Any) -> list[Row]: ...

    @abstractmethod
    def change(self, sql: str, **parameters: Any) -> int:
        """Returns how many rows it changed."""

    @abstractmethod
    def insert(self, table: Table, rows: Iterable[Row]) -> None:
        """Each row has all of the table's columns, in order."""

    def row(self, sql: str, **parameters: Any) -> Row | None:
        return next(iter(self.rows(sql, **parameters)), None)


@dataclass(frozen=True)
class Operation(Generic[P, R]):
    """One transaction, safe to run again. Arguments and results are what MessagePack can carry."""

    name: str
    body: Callable[Concatenate[Transaction, P], R]
    writes: bool
    single: bool
    admin: bool
    erases: bool
    frees: bool = False


def operation(
    *, writes: bool = False, single: bool = False, admin: bool = False, erases: bool = False, frees: bool = False
) -> Callable[[Callable[Concatenate[Transaction, P], R]], Operation[P, R]]:
    """Registers an operation, which must confine itself to `tx.tenant`.

    `single`: it runs one statement, so it needs no BEGIN. `admin`: it is refused to a user's scope.
    `erases`: what it deletes must leave the files too. `frees`: like one that erases, it leads to more
    room, and so may use what is held back for a full disk.
    """

    def register(body: Callable[Concatenate[Transaction, P], R]) -> Operation[P, R]:
        made = Operation(body.__name__, body, writes or erases or frees, single, admin, erases, erases or frees)
        OPERATIONS[made.name] = made
        return made

    return register


def local_operation(
    *, writes: bool = False, single: bool = False, frees: bool = False
) -> Callable[[Callable[Concatenate[Transaction, P], R]], Operation[P, R]]:
    """An operation that no server offers, and so may take and return anything."""
    return lambda body: Operation(body.__name__, body, writes or frees, single, False, False, frees)


SETTINGS = Table("settings", {"name": "TEXT NOT NULL", "value": "TEXT NOT NULL"}, key="name")
