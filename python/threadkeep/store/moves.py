"""Moving threads between databases, again and again, without overwriting what was written at the destination."""

import hashlib

import ormsgpack

from threadkeep.errors import Conflict
from threadkeep.store.sql import Procedure, Table, Transaction, operation
from threadkeep.store.threads import VISIBLE, Dump, delete_threads, dump_thread, find_thread, restore_thread

# Digests of the last copy: as it was sent, and as it stood here once it had arrived.
COPIES = Table(
    "copies",
    {"thread": "TEXT NOT NULL", "sent": "BLOB NOT NULL", "arrived": "BLOB NOT NULL"},
    key="thread",
    dumped=False,
)

date_thread = Procedure(
    "date_thread",
    {"thread": "TEXT", "first": "INTEGER", "last": "INTEGER"},
    """UPDATE tk.threads SET updated_at = :last,
           created_at = CASE WHEN created_at < :first THEN created_at ELSE :first END WHERE thread = :thread""",
)


def digest(dump: Dump) -> bytes:
    """It leaves out the origin, which a server stamps on whatever it receives."""
    hashed = hashlib.sha256()
    for table, rows in sorted(dump.items()):
        for row in rows:
            hashed.update(ormsgpack.packb([table, sorted(item for item in row.items() if item[0] != "origin")]))
    return hashed.digest()


@operation(single=True)
def count_threads(tx: Transaction) -> int:
    return int(tx.rows(f"SELECT count(*) FROM tk.threads WHERE {VISIBLE}")[0][0])


@operation()
def send_thread(tx: Transaction, thread: str) -> Dump | None:
    return dump_thread.body(tx, thread)


@operation(writes=True)
def receive_thread(tx: Transaction, thread: str, dump: Dump) -> bool:
    """Makes the thread or brings it up to date, and says whether that changed anything."""
    sent = digest(dump)
    if find_thread(tx, thread, lock=True):
        last = tx.row("SELECT sent, arrived FROM tk.copies WHERE thread = :thread", thread=thread) or (b"", b"")
        if sent == last[0] or sent == (here := digest(send_thread.body(tx, thread) or {})):
            return False
        if here != last[1]:
            raise Conflict("the destination has its own changes to this thread, so nothing was changed")
        delete_threads.body(tx, [thread])
    restore_thread.body(tx, thread, dump)
    tx.insert(COPIES, [(thread, sent, digest(send_thread.body(tx, thread) or {}))])
    return True


@operation(writes=True)
def discard_thread(tx: Transaction, thread: str, version: int) -> None:
    """Deletes a thread that a failed copy left half made, unless somebody has written to it since."""
    if find_thread(tx, thread, lock=True) and tx.row(
        "SELECT 1 FROM tk.threads WHERE thread = :thread AND version = :version", thread=thread, version=version
    ):
        delete_threads.body(tx, [thread])
