"""Moving threads, streams and scopes' metadata between databases.

Each may be sent again and again, and never overwrites what was written at the destination since.
"""

import hashlib

import ormsgpack

from threadkeep.errors import Conflict, InvalidInput
from threadkeep.limits import checked_name
from threadkeep.store import streams
from threadkeep.store.sql import Procedure, Row, Table, Transaction, operation
from threadkeep.store.threads import (
    VISIBLE,
    Dump,
    delete_threads,
    dump_thread,
    find_thread,
    restore_thread,
    restored_row,
)

_STREAM_TABLES = (streams.STREAMS, streams.PACKS, streams.TAIL, streams.PRODUCERS)
_LOCAL_COLUMNS = ("origin", "is_indexed", "index_stamp")  # a server or a search changes them unasked

# Digests of the last copy: as it was sent, and as it stood here once it had arrived.
COPIES = Table(
    "copies",
    {"thread": "TEXT NOT NULL", "sent": "BLOB NOT NULL", "arrived": "BLOB NOT NULL"},
    key="thread",
    dumped=False,
)
COPIED_SCOPES = Table(
    "copied_scopes",
    {"owner": "TEXT NOT NULL", "project": "TEXT NOT NULL", "sent": "BLOB NOT NULL"},
    key="owner, project",
)

date_thread = Procedure(
    "date_thread",
    {"thread": "TEXT", "first": "INTEGER", "last": "INTEGER"},
    """UPDATE tk.threads SET updated_at = :last,
           created_at = CASE WHEN created_at < :first THEN created_at ELSE :first END WHERE thread = :thread""",
)


def _digest(dump: Dump) -> bytes:
    hashed = hashlib.sha256()
    for table, rows in sorted(dump.items()):
        for row in rows:
            hashed.update(
                ormsgpack.packb([table, sorted(item for item in row.items() if item[0] not in _LOCAL_COLUMNS)])
            )
    return hashed.digest()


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
        last = tx.row("SELECT sent, arrived FROM tk.copies WHERE thread = :thread", thread=thread) or (b"", b"")
        if sent == last[0] or sent == (here := _digest(send_thread.body(tx, thread) or {})):
            return False
        if here != last[1]:
            raise Conflict("the destination has its own changes to this thread, so nothing was changed")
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
    """A copy's version is a digest of the rest of it, so any later write shows."""
    owner = tx.tenant.user or checked_name("user id", owner)
    stream, heads = streams.named_key(owner, checked_name("stream name", name)), dump.get(streams.STREAMS.name, [])
    if len(heads) != 1:
        raise InvalidInput("a dump must hold exactly one stream")
    dump = {table.name: dump.get(table.name, []) for table in _STREAM_TABLES}
    dump[streams.STREAMS.name] = [head := heads[0] | {"owner": owner}]
    head["version"] = _version_of(dump)
    if tx.row("SELECT 1 FROM tk.streams WHERE stream = :stream FOR UPDATE", stream=stream):
        here = _dump_stream(tx, stream)
        (ours,) = here[streams.STREAMS.name]
        is_same_stream, version = ours["born"] == head.get("born"), _version_of(here)
        if head["version"] in (version, ours["version"]):
            return False
        if not is_same_stream or ours["version"] != version:
            raise Conflict("the destination has its own changes to this stream, so nothing was changed")
        streams.delete_stream.body(tx, stream)
    _restore_stream(tx, stream, dump)
    return True


def _version_of(stream: Dump) -> int:
    heads = [head | {"version": 0} for head in stream[streams.STREAMS.name]]
    return int.from_bytes(_digest(stream | {streams.STREAMS.name: heads})[:8]) >> 1 | 1


@operation(single=True)
def send_scopes(tx: Transaction, after: tuple[str, str] | None, limit: int) -> list[Row]:
    """A page of `(owner, project, details)`."""
    owner, project = after or ("", "")
    return tx.rows(
        f"""SELECT owner, project, details FROM tk.scopes
            WHERE (owner, project) {">" if after else ">="} (:owner, :folder) AND {VISIBLE}
            ORDER BY owner, project LIMIT :limit""",
        owner=owner,
        folder=project,
        limit=limit,
    )


@operation(writes=True)
def receive_scope(tx: Transaction, owner: str, folder: str, details: bytes) -> None:
    key = {"owner": tx.tenant.user or checked_name("user id", owner), "folder": checked_name("project folder", folder)}
    where, sent = "WHERE owner = :owner AND project = :folder", hashlib.sha256(details).digest()
    here = tx.row(f"SELECT details FROM tk.scopes {where} FOR UPDATE", **key)
    if here and here[0] != details:
        (last,) = tx.row(f"SELECT sent FROM tk.copied_scopes {where}", **key) or (b"",)
        if sent == last:
            return
        if hashlib.sha256(here[0]).digest() != last:
            raise Conflict("the destination has its own metadata for this scope, so nothing was changed")
    for table, column, value in (("scopes", "details", details), ("copied_scopes", "sent", sent)):
        tx.change(
            f"""INSERT INTO tk.{table} (owner, project, {column}) VALUES (:owner, :folder, :value)
                ON CONFLICT (owner, project) DO UPDATE SET {column} = :value""",
            value=value,
            **key,
        )
