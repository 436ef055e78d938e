"""Sealing a thread that has been stored in the clear: what it has outside its blocks is replaced all at once."""

from typing import NamedTuple

from threadkeep.store.search import unindex
from threadkeep.store.sql import Row, Transaction, operation
from threadkeep.store.streams import MARK_STREAM, PACKS, TAIL, find_stream, thread_key
from threadkeep.store.threads import VISIBLE, find_thread


class Belongings(NamedTuple):
    """What the store cannot seal by itself, and the state of the thread and its stream when that was read."""

    version: int
    stream_version: int
    last_event: int
    details: bytes
    mail: list[tuple[int, bytes]]  # by ticket
    packs: list[tuple[int, bytes]]  # by last id
    tail: list[tuple[int, bytes]]
    newest: bytes


@operation(single=True)
def is_clear(tx: Transaction, thread: str) -> bool:
    """Whether the thread exists and is not sealed."""
    return bool(tx.row(f"SELECT 1 FROM tk.threads WHERE thread = :thread AND sealed = 0 AND {VISIBLE}", thread=thread))


@operation()
def read_belongings(tx: Transaction, thread: str) -> Row | None:
    """The thread's origin and then its `Belongings`, unless it is sealed or gone."""
    if not is_clear.body(tx, thread):
        return None
    head = find_stream(tx, thread_key(thread))
    origin, version, details = _state(tx, thread)
    mail = tx.rows("SELECT ticket, data FROM tk.inbox WHERE thread = :thread", thread=thread)
    chunks = [
        tx.rows(f"SELECT last, data FROM tk.{table.name} WHERE stream = :stream", stream=head.stream)
        for table in (PACKS, TAIL)
    ]
    (newest,) = tx.row("SELECT newest FROM tk.streams WHERE stream = :stream", stream=head.stream) or (b"",)
    return origin, version, head.version, head.last, details or b"", mail, *chunks, newest


@operation(writes=True)
def seal_thread(tx: Transaction, thread: str, clear_details: bytes, sealed: Belongings, origin: str) -> bool:
    """False, and nothing is changed, if the thread has been written since it was read. Run `erase_freed` afterwards."""
    if not (find_thread(tx, thread, lock=True) and is_clear.body(tx, thread)):
        return True
    head = find_stream(tx, thread_key(thread), lock=True)
    _, version, details = _state(tx, thread)
    tickets = {ticket for (ticket,) in tx.rows("SELECT ticket FROM tk.inbox WHERE thread = :thread", thread=thread)}
    is_unchanged = (version, head.version, head.last) == sealed[:3] and (details or b"") == clear_details
    if not (is_unchanged and tickets <= {ticket for ticket, _ in sealed.mail}):
        return False
    unindex.body(tx, [thread])
    tx.change("UPDATE tk.threads SET sealed = 1 WHERE thread = :thread", thread=thread)
    tx.change("UPDATE tk.ledger SET model = '' WHERE thread = :thread", thread=thread)
    relabel = "UPDATE tk.labels SET automatic_title = '', details = :details WHERE thread = :thread"
    tx.change(relabel, thread=thread, details=sealed.details)
    for ticket, data in sealed.mail:
        sql = "UPDATE tk.inbox SET data = :data WHERE thread = :thread AND ticket = :ticket"
        tx.change(sql, thread=thread, ticket=ticket, data=data)
    for table, chunks in ((PACKS, sealed.packs), (TAIL, sealed.tail)):
        for last, data in chunks:
            sql = f"UPDATE tk.{table.name} SET data = :data WHERE stream = :stream AND last = :last"
            tx.change(sql, stream=head.stream, last=last, data=data)
    # With another version its writers look at it again, and find that they need the serializer.
    sql = "UPDATE tk.streams SET version = :version, newest = :newest WHERE stream = :stream"
    tx.change(sql, stream=head.stream, version=head.version ^ 1, newest=sealed.newest)
    if origin:
        tx.change(MARK_STREAM, stream=head.stream, origin=origin)
    return True


def _state(tx: Transaction, thread: str) -> Row:
    sql = "SELECT origin, version, details FROM tk.threads LEFT JOIN tk.labels USING (thread) WHERE thread = :thread"
    return tx.rows(sql, thread=thread)[0]
