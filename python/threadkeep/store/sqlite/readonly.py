"""Reading a SQLite file without writing to it or to its folder, whoever else is using it."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from threadkeep.errors import Damaged, Forbidden, NotFound, StorageError, ThreadkeepError, WrongFormat
from threadkeep.store.local import Driver
from threadkeep.store.sql import Call, Operation, Tenant, Transaction
from threadkeep.store.sqlite import file
from threadkeep.store.sqlite.dialect import SqliteTransaction

R = TypeVar("R")

CHANGES_OUTWAITED = 20


class ReadOnlyFile:
    """Even a read-only connection makes a log and an index beside a file that has none.

    So a file with no log, which nobody is writing to, is opened as immutable instead. Each read then
    checks that it did stay so, and is otherwise made again.
    """

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(os.path.expanduser(path))
        if not os.path.isfile(self.path):
            raise NotFound(f"there is no database file {path}")
        self._connection: sqlite3.Connection | None = None
        self._opened_at: tuple[int, ...] | None = None

    def read(self, work: Callable[[sqlite3.Connection], R]) -> R:
        """Runs `work` on one snapshot, perhaps more than once."""
        for _ in range(CHANGES_OUTWAITED):
            try:
                connection = self._connection or self._open()
                connection.execute("BEGIN")
                with connection:
                    result = work(connection)
                if not self._has_changed():
                    return result
            except sqlite3.Error as error:
                if not self._has_changed():
                    raise self._explain(error) from error
            self.close()
        raise StorageError(f"other processes keep opening, changing and closing {self.path}")

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _state_at_rest(self) -> tuple[int, ...] | None:
        if os.access(self.path + "-wal", os.F_OK) or os.access(self.path + "-journal", os.F_OK):
            return None
        status = os.stat(self.path)
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _has_changed(self) -> bool:
        return self._opened_at is not None and self._opened_at != self._state_at_rest()

    def _open(self) -> sqlite3.Connection:
        self._opened_at = self._state_at_rest()
        # A log that was copied without its index, where none can be made, is indexed in memory.
        is_stranded = (
            os.path.exists(self.path + "-wal")
            and not os.path.exists(self.path + "-shm")
            and not os.access(os.path.dirname(self.path), os.W_OK)
        )
        options = "&immutable=1" if self._opened_at else "&vfs=unix-none" if is_stranded else ""
        uri = f"{Path(self.path).as_uri()}?mode=ro{options}"
        self._connection = sqlite3.connect(uri, uri=True, timeout=file.BUSY_TIMEOUT_S, isolation_level=None)
        if is_stranded:
            self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        return self._connection

    def _explain(self, error: sqlite3.Error) -> ThreadkeepError:
        if not hasattr(error, "sqlite_errorcode"):  # from Python, which found text that is not UTF-8
            return Damaged(f"{self.path} is damaged: {error}")
        code = error.sqlite_errorcode & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return WrongFormat(f"{self.path} is not a SQLite database")
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            return StorageError(f"cannot read {self.path}: {error}")
        return file.explain(error, self.path)


class ReadOnlyDriver(Driver):
    """A threadkeep file as the source of a copy, for use by one thread."""

    def __init__(self, source: ReadOnlyFile) -> None:
        self._file = source
        source.read(lambda connection: file.is_set_up(connection, source.path))  # refuses a newer format

    def transact(self, tenant: Tenant, operation: Operation[..., Any], work: Callable[[Transaction], R]) -> R:
        return self._file.read(lambda connection: work(SqliteTransaction(connection, tenant)))

    def call(self, calls: Sequence[Call]) -> None:
        raise Forbidden(f"{self._file.path} is open for reading only")

    def close(self) -> None:
        self._file.close()
