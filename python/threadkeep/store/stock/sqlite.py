"""A `SqliteSaver` file."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from threadkeep.errors import WrongFormat
from threadkeep.store.sqlite import file
from threadkeep.store.sqlite.readonly import ReadOnlyFile
from threadkeep.store.stock.rows import (
    THREADS_PER_PAGE,
    CheckpointRow,
    Key,
    Outline,
    StockReader,
    StockWriter,
    WriteRow,
)

PAGE_BYTES = 1 << 20

_OF_KEY = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"


def is_threadkeep(source: ReadOnlyFile) -> bool:
    (application,) = source.read(lambda connection: connection.execute("PRAGMA application_id").fetchone())
    return bool(application == file.APPLICATION_ID)


def _columns(connection: sqlite3.Connection, table: str) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def _check_schema(connection: sqlite3.Connection, path: str) -> None:
    columns = _columns(connection, "checkpoints")
    if "thread_ts" in columns:
        raise WrongFormat(f"{path} has the `thread_ts` tables of LangGraph 0.1, which no current saver reads")
    if not columns >= {"checkpoint_ns", "checkpoint_id", "checkpoint"} or not _columns(connection, "writes"):
        raise WrongFormat(f"{path} has no SqliteSaver tables")


def _outline(connection: sqlite3.Connection, thread: str) -> Outline:
    checkpoints = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?"
    writes = """SELECT checkpoint_ns, checkpoint_id, task_id, idx, CASE WHEN idx < 0 THEN CAST(value AS BLOB) END
                FROM writes WHERE thread_id = ?"""
    return Outline(*(connection.execute(sql, (thread,)).fetchall() for sql in (checkpoints, writes)))


class SqliteReader(StockReader):
    def __init__(self, source: ReadOnlyFile) -> None:
        self._file = source
        source.read(partial(_check_schema, path=source.path))
        path = "task_path" if "task_path" in source.read(partial(_columns, table="writes")) else "''"
        self._writes = f"SELECT task_id, idx, {path}, channel, type, coalesce(value, x'') FROM writes {_OF_KEY}"

    def count_threads(self) -> int:
        sql = "SELECT count(DISTINCT thread_id) FROM checkpoints"
        return int(self._file.read(lambda connection: connection.execute(sql).fetchone()[0]))

    def threads_from(self, first: str) -> list[str]:
        sql = f"SELECT DISTINCT thread_id FROM checkpoints WHERE thread_id >= ? ORDER BY 1 LIMIT {THREADS_PER_PAGE}"
        return self._file.read(lambda connection: [name for (name,) in connection.execute(sql, (first,))])

    def outline(self, thread: str) -> Outline:
        return self._file.read(partial(_outline, thread=thread))

    def rows(self, thread: str, keys: Sequence[Key]) -> Iterator[CheckpointRow]:
        start = 0
        while start < len(keys):
            page = self._file.read(partial(self._page, thread, keys, start))
            start += len(page)
            yield from page

    def _page(
        self, thread: str, keys: Sequence[Key], start: int, connection: sqlite3.Connection
    ) -> list[CheckpointRow]:
        sql = f"SELECT parent_checkpoint_id, type, checkpoint, CAST(metadata AS BLOB) FROM checkpoints {_OF_KEY}"
        page, size, execute = [], 0, connection.cursor().execute
        for position in range(start, len(keys)):
            ns, id = keys[position]
            writes = [*map(WriteRow._make, execute(self._writes, (thread, ns, id)))]
            if found := execute(sql, (thread, ns, id)).fetchall():
                parent, tag, data, metadata = found[0]
                page.append(CheckpointRow(ns, id, parent or None, (tag, data), metadata or b"{}", writes))
                size += len(data or b"")
            else:
                page.append(CheckpointRow(ns, id, None, None, b"", writes))
            size += sum([len(write.data) for write in writes])
            if size >= PAGE_BYTES:
                break
        return page

    def close(self) -> None:
        self._file.close()


class SqliteWriter(StockWriter):
    splits = False

    def __init__(self, path: str, set_up: Callable[[sqlite3.Connection], None]) -> None:
        """`set_up` makes or migrates the tables."""
        self._path = path
        file.create_private(path)
        with self._explaining():
            self._connection = sqlite3.connect(path, timeout=file.BUSY_TIMEOUT_S)
        try:
            with self._explaining():
                if self._connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'checkpoints'").fetchone():
                    _check_schema(self._connection, path)
                if self._connection.execute("PRAGMA application_id").fetchone() == (file.APPLICATION_ID,):
                    raise WrongFormat(f"{path} is a threadkeep database, which cannot take the langgraph format")
                set_up(self._connection)
        except BaseException:
            self.close()
            raise

    def outline(self, thread: str) -> Outline:
        with self._explaining():
            return _outline(self._connection, thread)

    def put(self, thread: str, rows: Sequence[CheckpointRow]) -> None:
        with self._explaining(), self._connection as connection:
            connection.executemany(
                """INSERT INTO checkpoints
                       (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata)
                   VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
                [(thread, row.ns, row.id, row.parent, *row.body, row.metadata) for row in rows if row.body],
            )
            connection.executemany(
                """INSERT INTO writes
                       (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, task_path, channel, type, value)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
                   ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)
                   DO UPDATE SET type = excluded.type, value = excluded.value WHERE idx < 0""",
                [(thread, row.ns, row.id, *write) for row in rows for write in row.writes],
            )

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise WrongFormat(f"{self._path} is not a SQLite database") from error
            raise file.explain(error, self._path) from error
