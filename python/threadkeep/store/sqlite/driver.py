"""One process's connections to one SQLite database: a writer, and readers that never wait for it."""

import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from threadkeep.errors import Closed, Damaged, DiskFull, ThreadkeepError
from threadkeep.forks import ForkAware
from threadkeep.store.local import Driver
from threadkeep.store.sql import PROCEDURES, Call, Operation, R, Tenant, Transaction
from threadkeep.store.sqlite import file, reserve, wal
from threadkeep.store.sqlite.dialect import (
    CALLS_PER_STATEMENT,
    SqliteTransaction,
    call_statement,
    create_calls_view,
    create_own_view,
    create_procedure,
    own_view_statement,
)

READERS = 4
CHECKPOINT_AFTER_BYTES = 1 << 20  # soon, since syncing a log that is overwritten is quicker than one that grows
COMMIT_BYTES = 16 << 10  # what a commit adds to the log besides its data: about four pages
FREEING_BYTES = 256 << 10  # the same for one that deletes, which writes zeros
ERASE_RETRY_S = 0.2


class _Slot:
    """A connection that opens on first use, and the lock that whoever uses it holds."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = threading.Lock()
        self.connection: sqlite3.Connection | None = None
        self.has_calls_view = False
        self.procedures: set[str] = set()  # each is made when it is first called
        self.own_views: set[str] = set()

    def open(self) -> sqlite3.Connection:
        if self.connection is None:
            self.connection, self.has_calls_view = file.connect(self.path), False
            self.procedures.clear()
            self.own_views.clear()
        return self.connection

    def close(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None


class SqliteDriver(Driver, ForkAware):
    def __init__(self, path: str) -> None:
        self.in_memory = path == file.MEMORY
        self.path = path if self.in_memory else os.path.realpath(os.path.expanduser(path))
        self._writer, self._checkpointer = _Slot(self.path), _Slot(self.path)
        self._readers = [self._writer] if self.in_memory else [_Slot(self.path) for _ in range(READERS)]
        self._slots = list(dict.fromkeys([self._writer, self._checkpointer, *self._readers]))
        self._closed = self._has_written = False
        self._logged_bytes, self._checkpoint_after_bytes = 0, CHECKPOINT_AFTER_BYTES
        self._erase_timer: threading.Timer | None = None
        self.watch_forks()
        if not self.in_memory:
            file.create_private(self.path)
            file.OPEN_PATHS[id(self)] = self.path
        try:
            self._read(lambda connection: file.prepare(connection, self.path))
            self._keep_reserve()
            if self._read(wal.erasure_request):
                self._erase()
        except BaseException:
            self.close()
            raise

    def transact(self, tenant: Tenant, operation: Operation[..., Any], work: Callable[[Transaction], R]) -> R:
        def run(connection: sqlite3.Connection) -> R:
            if operation.single:
                return work(SqliteTransaction(connection, tenant))
            connection.execute("BEGIN IMMEDIATE" if operation.writes else "BEGIN")
            with connection:
                result = work(SqliteTransaction(connection, tenant))
                if operation.erases and not self.in_memory:
                    wal.request_erasure(connection)
                return result

        if not operation.writes:
            return self._read(run)
        result = self._free(run, FREEING_BYTES) if operation.frees else self._write(run, 4 * COMMIT_BYTES)
        if operation.erases:
            self._erase()
        return result

    def call(self, calls: Sequence[Call]) -> None:
        def run(connection: sqlite3.Connection) -> None:
            if not self._writer.has_calls_view:
                connection.executescript(f"PRAGMA journal_size_limit = {wal.SIZE_LIMIT_BYTES};{create_calls_view()}")
                self._writer.has_calls_view = True
            if len(calls) == 1:
                if (name := calls[0][0]) not in self._writer.own_views:
                    connection.executescript(create_own_view(name))
                    self._writer.own_views.add(name)
                connection.execute(own_view_statement(name), calls[0])
                return
            for call in calls:
                if call[0] not in self._writer.procedures:
                    connection.execute(create_procedure(call[0]))
                    self._writer.procedures.add(call[0])
            if len(calls) <= CALLS_PER_STATEMENT:
                connection.execute(*call_statement(calls))
                return
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                for start in range(0, len(calls), CALLS_PER_STATEMENT):
                    connection.execute(*call_statement(calls[start : start + CALLS_PER_STATEMENT]))

        log_bytes = COMMIT_BYTES
        for call in calls:
            for position in PROCEDURES[call[0]].blobs:
                log_bytes += len(call[position])
        try:
            self._write(run, log_bytes)
        except DiskFull:
            if not any(PROCEDURES[call[0]].frees for call in calls):
                raise
            self._write_in_reserve(run)

    def give_back(self, most_bytes: int) -> int:
        return self._free(lambda writer: wal.vacuum(writer, most_bytes), most_bytes)

    def outside_writes(self) -> int:
        with self._writer.lock:
            return int(self._use(self._writer, lambda writer: writer.execute("PRAGMA data_version").fetchone()[0]))

    def back_up(self, path: str) -> None:
        """Copies one snapshot into a new file. Writers go on meanwhile."""
        file.create_private(path)
        self._read(lambda connection: file.copy(connection, path))

    def reads_at_once(self) -> bool:
        first = self._readers[0]
        return not self.in_memory and first.connection is not None and not first.lock.locked()

    def close(self) -> None:
        if self._has_written and not self.in_memory:
            with suppress(ThreadkeepError):  # tidying must not make a full disk fail the close
                self._write(lambda connection: connection.executescript("PRAGMA incremental_vacuum"), 0)
        self._closed = True
        if self._erase_timer is not None:
            self._erase_timer.cancel()
        for slot in self._slots:
            with slot.lock:
                slot.close()
        file.OPEN_PATHS.pop(id(self), None)

    def _read(self, work: Callable[[sqlite3.Connection], R]) -> R:
        for slot in self._readers:
            if slot.lock.acquire(blocking=False):
                break
        else:
            slot.lock.acquire()
        try:
            return self._use(slot, work)
        finally:
            slot.lock.release()

    def _write(self, work: Callable[[sqlite3.Connection], R], log_bytes: int) -> R:
        with self._writer.lock:
            result = self._use(self._writer, work)
            self._has_written = True
            self._logged_bytes += log_bytes
            if self._logged_bytes > self._checkpoint_after_bytes and not self.in_memory:
                self._logged_bytes = 0
                with suppress(ThreadkeepError):  # the write stands, and a later checkpoint catches up
                    self._use(self._writer, lambda writer: wal.checkpoint(writer, self._checkpointer.open()))
                self._keep_reserve()
            return result

    def _free(self, work: Callable[[sqlite3.Connection], R], log_bytes: int) -> R:
        try:
            return self._write(work, log_bytes)
        except DiskFull:
            return self._write_in_reserve(work)

    def _write_in_reserve(self, work: Callable[[sqlite3.Connection], R]) -> R:
        with self._writer.lock:
            reserve.release(self.path)
            try:
                return self._use(
                    self._writer, lambda writer: wal.squeeze(writer, self._checkpointer.open(), self.path, work)
                )
            finally:
                self._keep_reserve()

    def _keep_reserve(self) -> None:
        if not self.in_memory:
            # What is in the log has yet to find room in the file, so on a low disk the log is kept short.
            aim = reserve.keep(self.path)
            self._checkpoint_after_bytes = min(aim // 8, CHECKPOINT_AFTER_BYTES) if aim else CHECKPOINT_AFTER_BYTES

    def _use(self, slot: _Slot, work: Callable[[sqlite3.Connection], R]) -> R:
        if self._closed:
            raise Closed(f"{self.path} has been closed")
        try:
            return work(slot.open())
        except sqlite3.Error as error:
            if file.lacks_room_to_open(error) and reserve.spare(self.path):
                return self._use(slot, work)
            raise file.explain(error, self.path) from error
        except UnicodeDecodeError as error:  # SQLite's own error, which quotes the damaged part
            raise Damaged(f"{self.path} is damaged: {error.object.decode(errors='replace')!r:.200}") from error

    def _erase(self) -> None:
        """Erases now, or keeps trying in the background for as long as something is in the way."""
        if self.in_memory:
            return
        with suppress(ThreadkeepError):
            if self._free(lambda writer: wal.erase(writer, self._checkpointer.open(), self.path), 0):
                self._keep_reserve()
                return
        if self._erase_timer is not None:
            self._erase_timer.cancel()
        if not self._closed:
            self._erase_timer = threading.Timer(ERASE_RETRY_S, self._erase)
            self._erase_timer.daemon = True
            self._erase_timer.start()

    def before_fork(self) -> None:
        # While a connection is open across a fork, even the child's new ones lose commits.
        for slot in self._slots:
            slot.lock.acquire()
            if not self.in_memory:
                slot.close()

    def after_fork_in_parent(self) -> None:
        for slot in self._slots:
            slot.lock.release()

    after_fork_in_child = after_fork_in_parent
