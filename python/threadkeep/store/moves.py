"""Moving threads, streams and scopes' metadata between databases.

Each may be sent again and again, and never overwrites what was written at the destination since.
"""

from collections.abc import Callable

import ormsgpack

from threadkeep.errors import Conflict, InvalidInput
from threadkeep.limits import checked_name
from threadkeep.store import streams
from threadkeep.store.sql import Procedure, Row, Table, Transaction, operation
from threadkeep.store.threads import (
    ORIGINS,
    VISIBLE,
    Dump,
    delete_threads,
    dump_thread,
    find_thread,
    restore_thread,
    restored_row,
)

_STREAM_TABLES = (streams.STREAMS, streams.PACKS, streams.TAIL, streams.PRODUCERS)

# Digests of the last copy: as it was sent, and as it stood here once it had arrived.
_DIGESTS = {"sent": "BLOB NOT NULL", "arrived": "BLOB NOT NULL"}
COPIES = Table("copies", {"thread": "TEXT NOT NULL"} | _DIGESTS, key="thread", dumped=False)
# The same for streams and scopes. The key is a digest too, since the row outlives them.
OTHER_COPIES = Table("other_copies", {"subject": "BLOB NOT NULL"} | _DIGESTS, key="subject")

date_thread = Procedure(
    "date_thread",
    {"thread": "TEXT", "first": "INTEGER", "last": "INTEGER"},
    """UPDATE tk.threads SET updated_at = :last, written_at = :last,
           created_at = CASE WHEN created_at < :first THEN created_at ELSE :first END WHERE thread = :thread""",
)


def _hash(value: object) -> bytes:
    import hashlib

    return hashlib.sha256(ormsgpack.packb(value)).digest()


def _digest(dump: Dump) -> bytes:
    """It leaves out the origin, which a server stamps on whatever it receives."""
    import hashlib

    hashed = hashlib.sha256()
    for table, rows in sorted(dump.items()):
        for row in rows:
            hashed.update(ormsgpack.packb([table, sorted(item for item in row.items() if item[0] not in ORIGINS)]))
    return hashed.digest()


def _replaces(kind: str, sent: bytes, last: Row | None, digest_here: Callable[[], bytes]) -> bool:
    """False if what was sent brings nothing new. It is a `Conflict` if both ends have changed."""
    if (last and sent == last[0]) or sent == (here := digest_here()):
        return False
    if not last or here != last[1]:
        raise Conflict(f"the destination has its own changes to this {kind}, so nothing was changed")
    return True


def _last_copy(tx: Transaction, subject: bytes) -> Row | None:
    return tx.row("SELECT sent, arrived FROM tk.other_copies WHERE subject = :subject", subject=subject)


def _note_copy(tx: Transaction, subject: bytes, sent: bytes, arrived: bytes) -> None:
    tx.change("DELETE FROM tk.other_copies WHERE subject = :subject", subject=subject)
    tx.insert(OTHER_COPIES, [(subject, sent, arrived)])


@operation(single=True)
def count_threads(tx: Transaction) -> int:
    return int(tx.rows(f"SELECT count(*) FROM tk.threads WHERE {VISIBLE}")[0][0])


@operation()
def send_thread(tx: Transaction, thread: str) -> Dump | None:
    """Its dump, with its stream."""
    dump = dump_thread.body(tx, thread)
    return dump and dump | _dump_stream(tx, streams.thread_key(thread))


@operation(writes=True)
def receive_thread(tx: Transaction, thread: str, dump: Dump) -> bool:
    """Makes the thread or brings it up to date, and says whether that changed anything."""
    sent = _digest(dump)
    if find_thread(tx, thread, lock=True):
        last = tx.row("SELECT sent, arrived FROM tk.copies WHERE thread = :thread", thread=thread)
        if not _replaces("thread", sent, last, lambda: _digest(send_thread.body(tx, thread) or {})):
            return False
        delete_threads.body(tx, [thread])
    restore_thread.body(tx, thread, dump)
    _restore_stream(tx, streams.thread_key(thread), dump)
    tx.insert(COPIES, [(thread, sent, _digest(send_thread.body(tx, thread) or {}))])
    return True


@operation(writes=True)
def discard_thread(tx: Transaction, thread: str, version: int) -> None:
    """Deletes a thread that a failed copy left half made, unless somebody has written to it since."""
    if find_thread(tx, thread, lock=True) and tx.row(
        "SELECT 1 FROM tk.threads WHERE thread = :thread AND version = :version", thread=thread, version=version
    ):
        delete_threads.body(tx, [thread])


def _dump_stream(tx: Transaction, stream: str) -> Dump:
    dump: Dump = {}
    for table in _STREAM_TABLES:
        columns = [column for column in table.columns if column != "stream"]
        sql = f"SELECT {', '.join(columns)} FROM tk.{table.name} WHERE stream = :stream ORDER BY {table.key}"
        dump[table.name] = [dict(zip(columns, row, strict=True)) for row in tx.rows(sql, stream=stream)]
    return dump


def _restore_stream(tx: Transaction, stream: str, dump: Dump) -> None:
    if dump.get(streams.STREAMS.name):
        for table in _STREAM_TABLES:
            tx.insert(
                table, [restored_row(tx, table, "", row | {"stream": stream}) for row in dump.get(table.name, ())]
            )


@operation(single=True)
def list_named_streams(tx: Transaction, after: str, limit: int) -> list[Row]:
    """A page of `(key, owner)` for the streams that belong to no thread."""
    return tx.rows(
        f"""SELECT stream, owner FROM tk.streams s WHERE stream > :after AND NOT {streams.OF_THREAD} AND {VISIBLE}
            ORDER BY stream LIMIT :limit""",
        after=after,
        limit=limit,
    )


@operation()
def send_stream(tx: Transaction, owner: str, name: str) -> Dump:
    return _dump_stream(tx, streams.named_key(tx.tenant.user or owner, name))


@operation(writes=True)
def receive_stream(tx: Transaction, owner: str, name: str, dump: Dump) -> bool:
    owner = tx.tenant.user or checked_name("user id", owner)
    stream, heads = streams.named_key(owner, checked_name("stream name", name)), dump.get(streams.STREAMS.name, [])
    if len(heads) != 1:
        raise InvalidInput("a dump must hold exactly one stream")
    sent = _digest(dump)
    if here := tx.row("SELECT born FROM tk.streams WHERE stream = :stream FOR UPDATE", stream=stream):
        last = _last_copy(tx, _hash([stream, here[0]]))
        if not _replaces("stream", sent, last, lambda: _digest(_dump_stream(tx, stream))):
            return False
        streams.delete_stream.body(tx, stream)
    _restore_stream(tx, stream, dump | {streams.STREAMS.name: [heads[0] | {"owner": owner}]})
    _note_copy(tx, _hash([stream, heads[0]["born"]]), sent, _digest(_dump_stream(tx, stream)))
    return True


@operation(single=True)
def send_scopes(tx: Transaction, after: tuple[str, str] | None, limit: int) -> list[Row]:
    """A page of `(owner, project, details, origin)`."""
    owner, project = after or ("", "")
    return tx.rows(
        f"""SELECT owner, project, details, origin FROM tk.scopes
            WHERE (owner, project) {">" if after else ">="} (:owner, :folder) AND {VISIBLE}
            ORDER BY owner, project LIMIT :limit""",
        owner=owner,
        folder=project,
        limit=limit,
    )


@operation(writes=True)
def receive_scope(tx: Transaction, owner: str, folder: str, details: bytes, origin: str) -> None:
    key = {"owner": tx.tenant.user or checked_name("user id", owner), "folder": checked_name("project folder", folder)}
    subject, sent = _hash(key), _hash(details)
    here = tx.row("SELECT details FROM tk.scopes WHERE owner = :owner AND project = :folder FOR UPDATE", **key)
    if here is None or _replaces("metadata", sent, _last_copy(tx, subject), lambda: _hash(here[0])):
        tx.change(
            """INSERT INTO tk.scopes (owner, project, details, origin) VALUES (:owner, :folder, :details, :origin)
               ON CONFLICT (owner, project) DO UPDATE SET details = :details, origin = :origin""",
            origin=origin,
            details=details,
            **key,
        )
        _note_copy(tx, subject, sent, sent)
