"""The SQLite driver, on the standard library's `sqlite3`."""

from threadkeep.store.sqlite.driver import SqliteDriver

__all__ = ["SqliteDriver"]
