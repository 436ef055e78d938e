"""Copying all that a database held at one moment, while its writers go on."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from threadkeep.errors import Conflict, InvalidInput, StorageError
from threadkeep.store import Store, connect, sqlite_path
from threadkeep.store.cold.objects import sync_folder
from threadkeep.store.local import LocalStore
from threadkeep.store.sql import EVERYONE, SETTINGS, TABLES, Transaction, local_operation
from threadkeep.store.sqlite import SqliteDriver, file
from threadkeep.store.upkeep import pages_of, write_settings


def back_up(source: Store, dest: str | os.PathLike[str]) -> None:
    """`dest` is a new file or an empty PostgreSQL schema. It gets everything or nothing."""
    location = os.fspath(dest)
    if not isinstance(source, LocalStore) or location.lower().startswith(("http://", "https://")):
        raise InvalidInput("a backup is made on the database itself, not through a server")
    if (path := sqlite_path(location)) is None:
        with closing(connect(location)) as store:
            _copy_rows(source, store)
    elif path == file.MEMORY:
        raise InvalidInput("a backup cannot be kept in memory")
    else:
        try:
            _to_file(source, Path(path).expanduser().absolute())
        except OSError as error:
            raise StorageError(f"cannot write the backup {path}: {error.strerror}") from error


def _to_file(source: LocalStore, path: Path) -> None:
    _require_new(path)
    with tempfile.TemporaryDirectory(".partial", f".{path.name}.", path.parent) as folder:
        partial = os.path.join(folder, path.name)
        if isinstance(source.driver, SqliteDriver):
            source.driver.back_up(partial)
        with closing(LocalStore(SqliteDriver(partial))) as store:
            if isinstance(source.driver, SqliteDriver):
                store.run(EVERYONE, _disown)
            else:
                _copy_rows(source, store)
        if os.path.exists(f"{partial}-wal"):  # closing has not moved all of the log into the file
            raise StorageError(f"cannot write the backup {path}: there is not enough room")
        _require_new(path)
        os.replace(partial, path)
    sync_folder(path.parent)


def _require_new(path: Path) -> None:
    for name in (str(path), f"{path}-wal"):  # another database's log would be replayed into it
        if os.path.lexists(name):
            raise Conflict(f"{name} exists already, and a backup overwrites nothing")


def _copy_rows(source: Store, dest: Store) -> None:
    @local_operation(writes=True)
    def fill(into: Transaction) -> None:
        if any(into.row(f"SELECT 1 FROM tk.{name} LIMIT 1") for name in TABLES if name != SETTINGS.name):
            raise Conflict("the destination is not empty, and a backup overwrites nothing")

        @local_operation()
        def pour(tx: Transaction) -> None:
            for table in TABLES.values():
                into.change(f"DELETE FROM tk.{table.name}")  # what an attempt that lost its connection left
                for page in pages_of(tx, table):
                    into.insert(table, page)

        source.run(EVERYONE, pour)
        _disown.body(into)

    dest.run(EVERYONE, fill)


@local_operation(writes=True)
def _disown(tx: Transaction) -> None:
    """Even in the original's very place, a backup must be adopted before it changes the cold tier."""
    write_settings.body(tx, {"cold_home": "a backup"})
