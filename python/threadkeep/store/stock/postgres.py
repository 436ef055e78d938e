"""A `PostgresSaver`'s tables, in the schema that the URL names or else on the role's search path."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, LiteralString

import psycopg
from psycopg.sql import SQL, Identifier

from threadkeep.errors import WrongFormat
from threadkeep.store.postgres.address import Address
from threadkeep.store.postgres.dialect import identifier
from threadkeep.store.postgres.failures import explain
from threadkeep.store.postgres.schema import MARKER
from threadkeep.store.stock.rows import (
    THREADS_PER_PAGE,
    CheckpointRow,
    Key,
    Outline,
    SplitCheckpoint,
    StockReader,
    StockWriter,
    Typed,
    WriteRow,
)

PAGE_CHECKPOINTS = 32

_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
# OFFSET 0 keeps each key a look-up by index, whatever the planner thinks of the thread's size.
_FOR_EACH_KEY = """SELECT k.ns, k.id, found.* FROM unnest(%s::text[], %s::text[]) AS k (ns, id), LATERAL (SELECT {}
                   WHERE thread_id = %s AND checkpoint_ns = k.ns AND checkpoint_id = k.id OFFSET 0) AS found"""


class Server:
    """A connection to a database that may hold a stock saver's tables, threadkeep's, both or neither."""

    def __init__(self, url: str) -> None:
        self.address = address = Address(url)
        self._prefix = [address.schema] if address.names_schema else []
        with self.explaining():
            self.connection = psycopg.connect(autocommit=True, prepare_threshold=None, **address.parameters)
        # One server has many addresses, but only one moment at which it started.
        self.home = (*self.query("SELECT pg_postmaster_start_time(), current_database()::text")[0], address.schema)

    def query(self, sql: LiteralString, *parameters: Any) -> list[Any]:
        with self.explaining():
            return self.connection.execute(self.qualified(sql), parameters, binary=True).fetchall()

    def qualified(self, sql: LiteralString) -> Any:
        return SQL(sql).format(**{table: Identifier(*self._prefix, table) for table in _TABLES})

    def columns(self, table: str) -> set[str]:
        name = ".".join(map(identifier, [*self._prefix, table]))
        sql = "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attnum > 0"
        return {column for (column,) in self.query(sql, name)}

    def has_stock_tables(self) -> bool:
        return all(map(self.columns, _TABLES))

    def has_threadkeep_tables(self) -> bool:
        return bool(self.query("SELECT to_regclass(%s)::text", f"{identifier(self.address.schema)}.{MARKER}")[0][0])

    def has_stock_threads(self) -> bool:
        return bool(self.query("SELECT 1 FROM {checkpoints} LIMIT 1"))

    def refuse_shallow(self) -> None:
        if self.has_stock_tables() and "checkpoint_id" not in self.columns("checkpoints"):
            raise WrongFormat(f"{self.address} has the tables of ShallowPostgresSaver, which keep no history to copy")

    def size(self, *, stock: bool) -> int:
        """The bytes that the stock tables take, or threadkeep's."""
        if stock:
            names = [".".join(map(identifier, [*self._prefix, table])) for table in _TABLES]
            sql = "SELECT sum(pg_total_relation_size(to_regclass(name))) FROM unnest(%s::text[]) AS name"
            return int(self.query(sql, names)[0][0] or 0)
        sql = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
                 WHERE relkind = 'r' AND relnamespace = to_regnamespace(%s)"""
        return int(self.query(sql, identifier(self.address.schema))[0][0] or 0)

    def outline(self, thread: str) -> Outline:
        return Outline(
            self.query("SELECT checkpoint_ns, checkpoint_id FROM {checkpoints} WHERE thread_id = %s", thread),
            self.query(
                """SELECT checkpoint_ns, checkpoint_id, task_id, idx, CASE WHEN idx < 0 THEN blob END
                   FROM {checkpoint_writes} WHERE thread_id = %s""",
                thread,
            ),
        )

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise explain(error, self.address) from error


class PostgresReader(StockReader):
    def __init__(self, server: Server) -> None:
        server.refuse_shallow()
        self._server = server
        path = "task_path" if "task_path" in server.columns("checkpoint_writes") else "''::text"
        self._writes = _FOR_EACH_KEY.format(f"task_id, idx, {path}, channel, type, blob FROM {{checkpoint_writes}}")

    def count_threads(self) -> int:
        return int(self._server.query("SELECT count(DISTINCT thread_id) FROM {checkpoints}")[0][0])

    def threads_from(self, first: str) -> list[str]:
        sql = "SELECT DISTINCT thread_id FROM {checkpoints} WHERE thread_id >= %s ORDER BY 1 LIMIT %s"
        return [name for (name,) in self._server.query(sql, first, THREADS_PER_PAGE)]

    def outline(self, thread: str) -> Outline:
        return self._server.outline(thread)

    def rows(self, thread: str, keys: Sequence[Key]) -> Iterator[CheckpointRow]:
        sql = _FOR_EACH_KEY.format("parent_checkpoint_id, checkpoint::text, metadata::text FROM {checkpoints}")
        blobs: dict[tuple[str, str, str], Typed | None] = {}
        for start in range(0, len(keys), PAGE_CHECKPOINTS):
            page = keys[start : start + PAGE_CHECKPOINTS]
            wanted = ([ns for ns, _ in page], [id for _, id in page], thread)
            found = {row[:2]: row[2:] for row in self._server.query(sql, *wanted)}
            writes: defaultdict[Key, list[WriteRow]] = defaultdict(list)
            for row in self._server.query(self._writes, *wanted):
                writes[row[:2]].append(WriteRow._make(row[2:]))
            for ns, id in page:
                if (ns, id) not in found:
                    yield CheckpointRow(ns, id, None, None, b"", writes[ns, id])
                    continue
                parent, text, metadata = found[ns, id]
                header = json.loads(text)
                blobs = self._blobs(thread, ns, header["channel_versions"], blobs)
                body = SplitCheckpoint(header, {channel: blob for (_, channel, _), blob in blobs.items() if blob})
                yield CheckpointRow(ns, id, parent or None, body, metadata.encode(), writes[ns, id])

    def _blobs(
        self, thread: str, ns: str, versions: dict[str, Any], previous: dict[tuple[str, str, str], Typed | None]
    ) -> dict[tuple[str, str, str], Typed | None]:
        """Fetches only those that the previous checkpoint did not have."""
        keys = [(ns, channel, str(version)) for channel, version in versions.items()]
        blobs = {key: previous.get(key) for key in keys}
        if new := [key for key in keys if key not in previous]:
            for channel, version, tag, data in self._server.query(
                """SELECT k.*, found.* FROM unnest(%s::text[], %s::text[]) AS k (name, number), LATERAL (
                       SELECT type, blob FROM {checkpoint_blobs} WHERE thread_id = %s AND checkpoint_ns = %s
                           AND channel = k.name AND version = k.number AND type <> 'empty' OFFSET 0) AS found""",
                [key[1] for key in new],
                [key[2] for key in new],
                thread,
                ns,
            ):
                blobs[ns, channel, version] = (tag, data or b"")
        return blobs

    def close(self) -> None:
        self._server.close()


class PostgresWriter(StockWriter):
    splits = True

    def __init__(self, server: Server, set_up: Callable[[Any], None]) -> None:
        """`set_up` makes or migrates the tables on the connection's search path."""
        self._server, address = server, server.address
        server.refuse_shallow()
        if address.names_schema and server.has_threadkeep_tables():
            raise WrongFormat(f"the schema {address.schema!r} is threadkeep's, and cannot take the langgraph format")
        with server.explaining():
            if address.names_schema:
                if not server.has_stock_tables():
                    server.connection.execute(SQL("CREATE SCHEMA IF NOT EXISTS {}").format(Identifier(address.schema)))
                server.connection.execute(SQL("SET search_path = {}").format(Identifier(address.schema)))
            set_up(server.connection)

    def outline(self, thread: str) -> Outline:
        return self._server.outline(thread)

    def put(self, thread: str, rows: Sequence[CheckpointRow]) -> None:
        server = self._server
        bodies = [(row, row.body) for row in rows if isinstance(row.body, SplitCheckpoint)]
        with server.explaining(), server.connection.transaction(), server.connection.cursor() as cursor:
            cursor.executemany(
                server.qualified(
                    """INSERT INTO {checkpoint_blobs} (thread_id, checkpoint_ns, channel, version, type, blob)
                       VALUES (%s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING"""
                ),
                [
                    (thread, row.ns, channel, str(body.header["channel_versions"][channel]), *blob)
                    for row, body in bodies
                    for channel, blob in body.blobs.items()
                ],
            )
            cursor.executemany(
                server.qualified(
                    """INSERT INTO {checkpoints}
                           (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint, metadata)
                       VALUES (%s, %s, %s, %s, %s::jsonb, %s::jsonb) ON CONFLICT DO NOTHING"""
                ),
                [
                    (thread, row.ns, row.id, row.parent, json.dumps(body.header), row.metadata.decode())
                    for row, body in bodies
                ],
            )
            cursor.executemany(
                server.qualified(
                    """INSERT INTO {checkpoint_writes} AS w
                           (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, task_path, channel, type, blob)
                       VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s)
                       ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)
                       DO UPDATE SET type = excluded.type, blob = excluded.blob WHERE w.idx < 0"""
                ),
                [(thread, row.ns, row.id, *write) for row in rows for write in row.writes],
            )

    def close(self) -> None:
        self._server.close()
