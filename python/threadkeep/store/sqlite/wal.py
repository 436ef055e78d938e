"""Keeping the write-ahead log short, and emptying it of deleted bytes."""

import os
import sqlite3

SIZE_LIMIT_BYTES = 8 << 20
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
