"""The only code that speaks SQL.

A store offers named *operations* and *procedures* (see `sql.py`) on bytes and plain values. Each
is written once; a driver holds what differs between databases.
"""

import os

from threadkeep.errors import InvalidInput, StorageError
from threadkeep.store.base import Store, Write
from threadkeep.store.cold.tiered import TieredStore
from threadkeep.store.sql import EVERYONE, Call, Tenant

__all__ = ["EVERYONE", "Call", "Store", "Tenant", "Write", "connect", "sqlite_path"]


def connect(url: str | os.PathLike[str] | None, token: str | None = None) -> Store:
    """The store at `url`, else at `THREADKEEP_URL`, else in the user's data folder."""
    location = os.fspath(url) if url is not None else os.environ.get("THREADKEEP_URL") or _default_file()
    if location.lower().startswith(("http://", "https://")):
        from threadkeep.store.remote import RemoteStore

        return RemoteStore(location, token)
    if token is not None:  # ignoring it would give the caller more than the token allows
        raise InvalidInput("a token is for an http:// or https:// URL")
    if (path := sqlite_path(location)) is None:
        return _connect_postgres(location)
    from threadkeep.store.sqlite import SqliteDriver

    return TieredStore(SqliteDriver(path))


def sqlite_path(location: str) -> str | None:
    """The file that a location names. `None` if it is a server's."""
    scheme, separator, rest = location.partition("://")
    if separator:
        if scheme.lower() in ("http", "https") or scheme.lower().partition("+")[0] in ("postgresql", "postgres"):
            return None
        if scheme.lower() != "sqlite" or not rest.startswith("/"):
            raise InvalidInput(
                f"cannot open this {scheme}:// URL: give a path, sqlite:///path, postgresql:// or http://"
            )
        location = rest[1:]
    if not location:
        raise InvalidInput("the database's path is empty")
    return location


def _connect_postgres(url: str) -> Store:
    try:
        from threadkeep.store.postgres import PostgresDriver
    except ImportError as error:
        raise StorageError("PostgreSQL needs the `postgres` extra: pip install 'threadkeep[postgres]'") from error
    return TieredStore(PostgresDriver(url))


def _default_file() -> str:
    from pathlib import Path

    import platformdirs

    folder = Path(platformdirs.user_data_dir("threadkeep", appauthor=False))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return str(folder / "history.db")
