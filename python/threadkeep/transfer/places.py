"""Finding out what a path or URL holds, and opening it as one end of a copy."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, NamedTuple

from threadkeep.database import Scope
from threadkeep.errors import InvalidInput, StorageError, WrongFormat
from threadkeep.store import EVERYONE, Store, Tenant, connect, moves, threads
from threadkeep.store.cold.tiered import TieredStore
from threadkeep.store.sqlite.readonly import ReadOnlyDriver, ReadOnlyFile
from threadkeep.store.stock import StockReader, StockWriter
from threadkeep.store.stock.sqlite import SqliteReader, SqliteWriter, is_threadkeep

if TYPE_CHECKING:
    from threadkeep.store.stock.postgres import Server

THREADS_PER_PAGE = 1000


class Native(NamedTuple):
    """A threadkeep database, as one tenant sees it."""

    store: Store
    tenant: Tenant = EVERYONE

    def count_threads(self) -> int:
        return self.store.run(self.tenant, moves.count_threads)

    def threads(self) -> Iterator[str]:
        after = None
        while page := self.store.run(self.tenant, threads.list_threads, after, THREADS_PER_PAGE):
            yield from (row[0] for row in page)
            after = page[-1][0]


class Place:
    """A threadkeep database that is open already or behind a server. `stack` closes whatever gets opened."""

    def __init__(self, location: Scope | str, stack: ExitStack) -> None:
        self._location, self._stack = location, stack

    def source(self, dest: Place, *, to_stock: bool) -> Native | StockReader:
        return self.native()

    def native(self) -> Native:
        if isinstance(self._location, Scope):
            return Native(self._location._engine.store, self._location._tenant)
        return Native(self._stack.enter_context(closing(connect(self._location))))

    def stock(self) -> StockWriter:
        raise InvalidInput("the langgraph format goes to a SQLite path or a PostgreSQL URL")

    def size(self, *, stock: bool) -> int | None:
        return None


class _File(Place):
    def __init__(self, path: str, stack: ExitStack) -> None:
        if not path or path == ":memory:":
            raise InvalidInput(f"{path!r} is not a path to copy from or to")
        self.path = os.path.realpath(os.path.expanduser(path))
        super().__init__(self.path, stack)

    def source(self, dest: Place, *, to_stock: bool) -> Native | StockReader:
        file = self._stack.enter_context(closing(ReadOnlyFile(self.path)))
        if isinstance(dest, _File) and os.path.exists(dest.path) and os.path.samefile(self.path, dest.path):
            raise InvalidInput("the source and the destination are the same file")
        return Native(TieredStore(ReadOnlyDriver(file))) if is_threadkeep(file) else SqliteReader(file)

    def stock(self) -> StockWriter:
        set_up = _stock_set_up("sqlite", "SqliteSaver")
        return self._stack.enter_context(closing(SqliteWriter(self.path, set_up)))

    def size(self, *, stock: bool) -> int:
        return sum(os.path.getsize(path) for path in (self.path, self.path + "-wal") if os.path.exists(path))


class _Postgres(Place):
    def __init__(self, url: str, stack: ExitStack, servers: ExitStack) -> None:
        try:
            from threadkeep.store.stock import postgres
        except ImportError as error:
            raise StorageError("PostgreSQL needs the `postgres` extra: pip install 'threadkeep[postgres]'") from error
        super().__init__(url, stack)
        self._postgres = postgres
        self.server: Server = servers.enter_context(closing(postgres.Server(url)))

    def source(self, dest: Place, *, to_stock: bool) -> Native | StockReader:
        """One database may hold both kinds of tables, above all while it is being switched."""
        server, address = self.server, self.server.address
        is_dest = isinstance(dest, _Postgres) and dest.server.home == server.home
        has_stock = server.has_stock_tables()
        if server.has_threadkeep_tables() and not (is_dest and has_stock and not to_stock):
            if is_dest and not to_stock:
                raise InvalidInput("the source and the destination are the same database")
            native = self.native()
            if to_stock or not has_stock or not server.has_stock_threads():
                return native
            if native.count_threads():
                raise InvalidInput(
                    f"{address} holds threads of both PostgresSaver and threadkeep: choose by adding"
                    " ?schema=public (or wherever the saver's tables are) or ?schema=threadkeep"
                )
        if not has_stock:
            raise WrongFormat(f"{address} has no tables of PostgresSaver or threadkeep; is ?schema=NAME missing?")
        return self._postgres.PostgresReader(server)

    def stock(self) -> StockWriter:
        return self._postgres.PostgresWriter(self.server, _stock_set_up("postgres", "PostgresSaver"))

    def size(self, *, stock: bool) -> int:
        return self.server.size(stock=stock)


def place_of(location: Scope | str | os.PathLike[str], stack: ExitStack, servers: ExitStack) -> Place:
    """`servers` closes the connections that measure sizes, which outlast the copy's own."""
    if isinstance(location, Scope):
        return Place(location, stack)
    text = os.fspath(location)
    scheme, separator, rest = text.partition("://")
    if not separator:
        return _File(text, stack)
    if scheme.lower() == "sqlite" and rest.startswith("/"):
        return _File(rest[1:], stack)
    if scheme.lower().partition("+")[0] in ("postgresql", "postgres"):
        return _Postgres(text, stack, servers)
    return Place(text, stack)


def _stock_set_up(package: str, saver: str) -> Callable[[Any], None]:
    """The stock saver makes its own tables, so that they are the ones that its release expects."""
    try:
        cls = getattr(importlib.import_module(f"langgraph.checkpoint.{package}"), saver)
    except ImportError as error:
        raise StorageError(f"this needs the stock saver: pip install langgraph-checkpoint-{package}") from error
    return lambda connection: cls(connection).setup()
