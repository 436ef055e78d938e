"""Opening a SQLite file: making it, recognising it, and naming what goes wrong with it."""

import os
import sqlite3
import threading
import time
from contextlib import closing, suppress

from threadkeep.errors import (
    Damaged,
    DiskFull,
    InvalidInput,
    Refused,
    StorageError,
    ThreadkeepError,
    WrongFormat,
)
from threadkeep.store.sql import FORMAT_VERSION
from threadkeep.store.sqlite import reserve
from threadkeep.store.sqlite.dialect import create_tables

MEMORY = ":memory:"
APPLICATION_ID = int.from_bytes(b"thkp")
BUSY_TIMEOUT_S = 60

_creating = threading.Lock()

OPEN_PATHS: dict[int, str] = {}
"""Of this process's open databases, by the id of their driver."""


def database_files() -> list[tuple[int, int]]:
    """The device and inode of each of the open databases' files, which nothing but SQLite may open."""
    found = []
    for path in [
        path + suffix for path in list(OPEN_PATHS.values()) for suffix in ("", "-wal", "-shm", reserve.SUFFIX)
    ]:
        with suppress(OSError):
            status = os.stat(path)
            found.append((status.st_dev, status.st_ino))
    return found


def create_private(path: str) -> None:
    """Makes a missing file readable by its owner alone; SQLite gives the WAL the same mode.

    Closing a descriptor drops the process's locks on its file, so one that exists is never opened.
    """
    try:
        with _creating, suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except OSError as error:
        raise StorageError(f"cannot create {path}: {error.strerror}") from error


def connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, cached_statements=256
    )
    try:
        # Automatic checkpoints can corrupt a file before SQLite 3.51.3; `wal.py` runs safe ones.
        connection.executescript(
            """PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
               PRAGMA wal_autocheckpoint = 0; PRAGMA temp_store = MEMORY"""
        )
    except BaseException:
        connection.close()
        raise
    return connection


def prepare(connection: sqlite3.Connection, path: str) -> None:
    """Sets up an empty database. Anything else must be ours, and is not touched."""
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while not is_set_up(connection, path):
        try:
            # In this order: auto_vacuum is silently ignored after the switch to WAL.
            connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            # The switch does not wait for the timeout when another process is making it too.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
            continue
        with connection:
            if not is_set_up(connection, path):
                for statement in create_tables():
                    connection.execute(statement)
                connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def is_set_up(connection: sqlite3.Connection, path: str) -> bool:
    application, version, tables, stock_tables = connection.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master),
               (SELECT count(*) FROM sqlite_master WHERE name IN ('checkpoints', 'writes'))
           FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    if application == APPLICATION_ID:
        if version > FORMAT_VERSION:
            raise WrongFormat(
                f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade threadkeep"
            )
        return True
    if stock_tables == 2:
        raise WrongFormat(
            f"{path} belongs to LangGraph's SqliteSaver: bring its threads over with `threadkeep copy {path} NEW.db`"
        )
    if application or tables:
        raise WrongFormat(f"{path} is a SQLite database of another program")
    return False


def copy(source: sqlite3.Connection, path: str) -> None:
    try:
        with closing(connect(path)) as dest:
            source.backup(dest)  # in one step, since a write between two would start it over
    except sqlite3.Error as error:
        raise explain(error, path) from error


def lacks_room_to_open(error: sqlite3.Error) -> bool:
    """Even a reader needs the log's index, which the last connection to close has removed."""
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_IOERR_SHMSIZE


def explain(error: sqlite3.Error, path: str) -> ThreadkeepError:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
    if code == sqlite3.SQLITE_CONSTRAINT_TRIGGER:
        return Refused(str(error))
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE):
        return DiskFull(f"cannot write to {path}: the disk is full or a quota is reached ({error})")
    match code & 0xFF:
        case sqlite3.SQLITE_NOTADB:
            return WrongFormat(f"{path} is not a threadkeep database")
        case sqlite3.SQLITE_CORRUPT:
            return Damaged(f"{path} is damaged: {error}")
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN:
            return StorageError(f"cannot use {path}: it must be a writable file in a writable folder ({error})")
        case sqlite3.SQLITE_BUSY:
            return StorageError(f"another process kept {path} locked for {BUSY_TIMEOUT_S} s")
        case sqlite3.SQLITE_TOOBIG | sqlite3.SQLITE_CONSTRAINT:
            return InvalidInput(f"the database cannot hold this: {error}")
    return StorageError(f"{path}: {error}")
