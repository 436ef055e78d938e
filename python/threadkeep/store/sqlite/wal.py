"""Keeping the write-ahead log short, and emptying it of deleted bytes."""

import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

R = TypeVar("R")

SIZE_LIMIT_BYTES = 8 << 20
SQUEEZE_STEP_BYTES = 64 << 10
_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24


def checkpoint(writer: sqlite3.Connection, helper: sqlite3.Connection) -> tuple[int, int]:
    """Copies the log into the file; returns its length in frames, and how many are copied.

    Before 3.51.3 a commit that races a checkpoint can make SQLite skip pages. Holding the write
    lock on another connection rules that out, which no checkpoint mode promises by itself.
    """
    writer.execute("BEGIN IMMEDIATE")
    try:
        busy, frames, copied = helper.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    finally:
        writer.rollback()
    return (1, 0) if busy else (frames, copied)


def vacuum(writer: sqlite3.Connection, most_bytes: int) -> int:
    """Gives free pages back, and returns their size. The file shrinks at the next checkpoint."""
    free, page_bytes = writer.execute("SELECT * FROM pragma_freelist_count, pragma_page_size").fetchall()[0]
    if pages := min(free, most_bytes // page_bytes):
        writer.executescript(f"PRAGMA incremental_vacuum({pages})")
    return int(pages * page_bytes)


def squeeze(
    writer: sqlite3.Connection, helper: sqlite3.Connection, path: str, work: Callable[[sqlite3.Connection], R]
) -> R:
    """Runs work that deletes where there is very little room, and then gives back what it freed.

    Zeroing the freed pages would need as much log as they are large. Giving them back erases them as well.
    """

    def checkpoint_if_it_fits() -> None:  # one that fails keeps the room that it took
        ((size,),) = writer.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        if 2 * (size - os.path.getsize(path)) < shutil.disk_usage(path).free:
            checkpoint(writer, helper)

    checkpoint_if_it_fits()
    writer.execute("PRAGMA secure_delete = FAST")
    try:
        result = work(writer)
        with suppress(sqlite3.Error):  # the work stands, and the next erasure goes on from here
            checkpoint_if_it_fits()
            while vacuum(writer, SQUEEZE_STEP_BYTES):
                checkpoint_if_it_fits()
    finally:
        writer.execute("PRAGMA secure_delete = ON")
    return result


def request_erasure(connection: sqlite3.Connection) -> None:
    """Part of the deleting transaction, so the request outlives a crash."""
    connection.execute("INSERT OR REPLACE INTO settings VALUES ('erase', hex(randomblob(8)))")


def erasure_request(connection: sqlite3.Connection) -> str | None:
    rows = connection.execute("SELECT value FROM settings WHERE name = 'erase'").fetchall()
    return rows[0][0] if rows else None


def erase(writer: sqlite3.Connection, helper: sqlite3.Connection, path: str) -> bool:
    """Gives free pages back and starts the log afresh. False if a reader was in the way."""
    request = erasure_request(writer)
    if request is None:
        return True
    writer.executescript("PRAGMA incremental_vacuum")  # `execute` would free a single page
    frames_before, copied = checkpoint(writer, helper)
    if copied < frames_before:
        return False
    # The next commit restarts a log that is wholly copied, and cuts its file to the limit.
    writer.execute("PRAGMA journal_size_limit = 0")
    try:
        writer.execute("INSERT OR REPLACE INTO settings VALUES ('erased', hex(randomblob(8)))")
    finally:
        writer.execute(f"PRAGMA journal_size_limit = {SIZE_LIMIT_BYTES}")
    frames, _ = checkpoint(writer, helper)
    (page_bytes,) = writer.execute("PRAGMA page_size").fetchone()
    live_bytes = _HEADER_BYTES + frames * (_FRAME_HEADER_BYTES + page_bytes)
    if frames > max(frames_before, 1) or os.stat(f"{path}-wal").st_size > live_bytes:
        return False
    writer.execute("DELETE FROM settings WHERE name = 'erase' AND value = ?", (request,))
    return True
