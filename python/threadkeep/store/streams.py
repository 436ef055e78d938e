"""Streams as the database sees them: a row, packs, and a tail of the chunks appended since.

Ids count from 1. Events up to `gone` have been removed, those up to `packed` are in packs, and the
rest are in the tail. The encoder last restarted after `base`, so the tail goes on from the pack
that starts there, if there is one, and the next pack replaces both.

The tail's `newest` chunk grows in the stream's own row until it is worth a row of its own. So an
append writes one page, and appends to many streams share a few.

A write moves the `last` id or replaces the stream's random `version`, so a writer's cached state is
current if it knows both.
"""

from typing import NamedTuple

from threadkeep.store.sql import Must, Procedure, Require, Row, Table, Transaction, operation
from threadkeep.store.threads import NOT_OWNED, ON_DELETE, VISIBLE, marking

MOVED = "stream moved"
READ_BYTES = 1 << 20


def named_key(user: str, name: str) -> str:
    """No two owners' keys can be equal, and none can equal a thread's."""
    return f"s{len(user)}:{user}{name}"


def thread_key(thread: str) -> str:
    return f"t{thread}"


_OWN_PREFIX = "'s' || CAST(length(:user) AS TEXT) || ':' || :user"
OF_THREAD = "substr(s.stream, 1, 1) = 't'"

_ROW = {"stream": "TEXT NOT NULL", "last": "INTEGER NOT NULL", "raw_bytes": "INTEGER NOT NULL"}

STREAMS = Table(
    "streams",
    {
        "stream": "TEXT NOT NULL",
        "owner": "TEXT NOT NULL",
        "project": "TEXT NOT NULL",
        "born": "INTEGER NOT NULL",  # random, so that a stream made again under one name is told apart
        "version": "INTEGER NOT NULL",
        "created_at": "INTEGER NOT NULL",
        "touched_at": "INTEGER NOT NULL",  # the last append, roughly: a busy stream updates it now and then
        "closed_at": "INTEGER NOT NULL DEFAULT 0",
        "reserved": "INTEGER NOT NULL DEFAULT 0",  # the next write belongs to whoever made `version`
        "gone": "INTEGER NOT NULL DEFAULT 0",
        "base": "INTEGER NOT NULL DEFAULT 0",
        "packed": "INTEGER NOT NULL DEFAULT 0",
        "last": "INTEGER NOT NULL DEFAULT 0",
        "newest_raw_bytes": "INTEGER NOT NULL DEFAULT 0",
        "newest_author": "INTEGER NOT NULL DEFAULT 0",
        "newest": "BLOB NOT NULL",
        "origin": "TEXT NOT NULL DEFAULT ''",  # as a thread's
    },
    key="stream",
    indexes=["(touched_at)"],
    small_rows=False,  # in order of creation, so that streams which are live together lie together
)
# Rows say which writer made them, so that one whose reply was lost can tell whether it committed.
TAIL = Table("stream_tail", _ROW | {"author": "INTEGER NOT NULL", "data": "BLOB NOT NULL"}, key="stream, last")
PACKS = Table(
    "stream_packs",
    _ROW | {"touched_at": "INTEGER NOT NULL", "authors": "BLOB NOT NULL", "data": "BLOB NOT NULL"},
    key="stream, last",
    small_rows=False,
)
PRODUCERS = Table(
    "stream_producers",
    {"stream": "TEXT NOT NULL", "producer": "TEXT NOT NULL", "state": "BLOB NOT NULL"},
    key="stream, producer",
)

_HEAD = "stream, born, last, closed_at, gone, base, packed, version, reserved, touched_at, origin"
NO_NEWEST = "newest_raw_bytes = 0, newest_author = 0, newest = CAST('' AS BLOB)"


class Head(NamedTuple):
    """Where a stream stands. The defaults describe one that does not exist."""

    stream: str
    born: int = 0
    last: int = 0
    closed_at: int = 0
    gone: int = 0
    base: int = 0
    packed: int = 0
    version: int = 0
    reserved: int = 0
    touched_at: int = 0
    origin: str = ""


_CURRENT = f"stream = :stream AND version = :version AND {VISIBLE}"
_CREATE = "INSERT INTO tk.streams (stream, owner, project, born, version, created_at, touched_at, newest)"
_NEW = {"born": "INTEGER", "now": "INTEGER"}
_KNOWN = {"stream": "TEXT", "version": "INTEGER"}
_MOVE = _KNOWN | {"after": "INTEGER", "last": "INTEGER", "raw_bytes": "INTEGER"}
_CHUNK = _MOVE | {"author": "INTEGER", "data": "BLOB"}


def _update(changes: str) -> Must:
    return Must(f"UPDATE tk.streams SET {changes} WHERE {_CURRENT} AND last = :after", MOVED)


create_named_stream = Procedure(
    "create_named_stream",
    {"name": "TEXT"} | _NEW,
    f"""{_CREATE} VALUES ({_OWN_PREFIX} || :name, :user, :project, :born, :born, :now, :now, CAST('' AS BLOB))
        ON CONFLICT DO NOTHING""",
)
create_thread_stream = Procedure(
    "create_thread_stream",
    {"thread": "TEXT"} | _NEW,
    Require(f"EXISTS (SELECT 1 FROM tk.threads WHERE thread = :thread AND {VISIBLE} FOR UPDATE)", NOT_OWNED),
    f"""{_CREATE} SELECT 't' || thread, owner, project, :born, :born, :now, :now, CAST('' AS BLOB)
        FROM tk.threads WHERE thread = :thread ON CONFLICT DO NOTHING""",
)
require_clear_thread = Procedure(
    "require_clear_thread",
    {"thread": "TEXT"},
    Require("NOT EXISTS (SELECT 1 FROM tk.threads WHERE thread = :thread AND sealed = 1)", MOVED),
)
put_newest = Procedure(
    "put_newest",
    _CHUNK,
    _update("last = :last, newest_raw_bytes = :raw_bytes, newest_author = :author, newest = :data"),
)
add_tail = Procedure(
    "add_tail",
    _CHUNK,
    _update(f"last = :last, {NO_NEWEST}"),
    """INSERT INTO tk.stream_tail (stream, last, raw_bytes, author, data)
       VALUES (:stream, :last, :raw_bytes, :author, :data)""",
)
claim_stream = Procedure(
    "claim_stream",
    _KNOWN | {"after": "INTEGER", "new_version": "INTEGER", "touched_at": "INTEGER", "closed_at": "INTEGER"},
    _update("version = :new_version, reserved = 0, touched_at = :touched_at, closed_at = :closed_at"),
)
_PACK = _MOVE | {"authors": "BLOB", "data": "BLOB"}
_REPLACE_TAIL = (
    _update(f"last = :last, packed = :last, {NO_NEWEST}"),
    "DELETE FROM tk.stream_tail WHERE stream = :stream",
    """DELETE FROM tk.stream_packs
       WHERE stream = :stream AND last > (SELECT base FROM tk.streams WHERE stream = :stream)""",
    """INSERT INTO tk.stream_packs (stream, last, raw_bytes, touched_at, authors, data) VALUES
       (:stream, :last, :raw_bytes, (SELECT touched_at FROM tk.streams WHERE stream = :stream), :authors, :data)""",
)
put_pack = Procedure("put_pack", _PACK, *_REPLACE_TAIL)
put_pack_and_restart = Procedure(
    "put_pack_and_restart", _PACK, *_REPLACE_TAIL, "UPDATE tk.streams SET base = :last WHERE stream = :stream"
)
put_producer = Procedure(
    "put_producer",
    _KNOWN | {"producer": "TEXT", "state": "BLOB"},
    Require(f"EXISTS (SELECT 1 FROM tk.streams WHERE {_CURRENT} FOR UPDATE)", MOVED),
    """INSERT INTO tk.stream_producers (stream, producer, state) VALUES (:stream, :producer, :state)
       ON CONFLICT (stream, producer) DO UPDATE SET state = excluded.state""",
)
MARK_STREAM = f"{marking('streams', 'stream')} AND {VISIBLE}"
mark_stream_origin = Procedure("mark_stream_origin", {"stream": "TEXT", "origin": "TEXT"}, MARK_STREAM)


def find_stream(tx: Transaction, stream: str, *, lock: bool = False) -> Head:
    """To a user, another's stream does not exist."""
    if lock:
        tx.rows(f"SELECT 1 FROM tk.streams WHERE stream = :stream AND {VISIBLE} FOR UPDATE", stream=stream)
    row = tx.row(f"SELECT {_HEAD} FROM tk.streams WHERE stream = :stream AND {VISIBLE}", stream=stream)
    return Head(*row) if row else Head(stream)


def _between(tx: Transaction, table: Table, columns: str, stream: str, after: int, last: int) -> list[Row]:
    if after >= last:
        return []
    sql = f"SELECT {columns} FROM tk.{table.name} WHERE stream = :stream AND last > :after AND last <= :last"
    return tx.rows(f"{sql} ORDER BY last", stream=stream, after=after, last=last)


def _newest(tx: Transaction, columns: str, head: Head, rows: list[Row]) -> list[Row]:
    """The chunk that follows the tail's `rows`, if there is one."""
    if (rows[-1][0] if rows else head.packed) == head.last:
        return []
    return tx.rows(f"SELECT {columns} FROM tk.streams WHERE stream = :stream", stream=head.stream)


@operation(single=True)
def stream_heads(tx: Transaction, streams: list[str]) -> list[Row]:
    """The `Head` of each that exists."""
    return tx.rows(f"SELECT {_HEAD} FROM tk.streams WHERE stream IN :streams AND {VISIBLE}", streams=streams)


@operation(single=True)
def active_stream_heads(tx: Transaction, since: int) -> list[Row]:
    """The `Head` of each that was touched after `since`. Idle streams cost this nothing."""
    return tx.rows(f"SELECT {_HEAD} FROM tk.streams WHERE touched_at > :since AND {VISIBLE}", since=since)


@operation()
def read_stream(tx: Transaction, stream: str, after: int | None, is_warm: bool) -> tuple[Row, int, list[Row]]:
    """The `Head`, the id that `after` stands for, and `(last, data)` of the next chunks to decode.

    `None` is the start of what is kept, and a negative number counts back from the end.
    A reader that `is_warm` has decoded up to `after`, so needs nothing from before it.
    """
    head = find_stream(tx, stream)
    if after is None or after < 0:
        after = head.gone if after is None else max(head.gone, head.last + after)
    if not head.gone <= after < head.last:
        return tuple(head), after, []
    start = after if is_warm or after < head.packed else head.base
    end, size = head.packed, 0
    if start < head.base:
        sizes = "SELECT last, length(data) FROM tk.stream_packs WHERE stream = :stream AND last > :start"
        for end, length in tx.rows(f"{sizes} ORDER BY last LIMIT 64", stream=stream, start=start):  # noqa: B007
            if (size := size + length) >= READ_BYTES:
                break
    chunks = _between(tx, PACKS, "last, data", stream, start, end)
    if end == head.packed:
        tail = _between(tx, TAIL, "last, data", stream, max(start, head.packed), head.last)
        chunks += tail + _newest(tx, "last, newest", head, tail)
    return tuple(head), after, chunks


@operation()
def load_stream(tx: Transaction, stream: str) -> tuple[Row, list[Row], list[Row], list[Row], bool]:
    """For a writer: the `Head`; the pack, tail rows and newest chunk since the restart; whether it is sealed."""
    head = find_stream(tx, stream)
    packs = _between(tx, PACKS, "raw_bytes, authors, data", stream, head.base, head.packed)
    tail = _between(tx, TAIL, "last, raw_bytes, author, data", stream, head.packed, head.last)
    newest = _newest(tx, "last, newest_raw_bytes, newest_author, newest", head, tail)
    sealed = f"SELECT 1 FROM tk.threads WHERE thread = :thread AND sealed = 1 AND {VISIBLE}"
    is_sealed = stream.startswith(thread_key("")) and bool(tx.row(sealed, thread=stream[1:]))
    return tuple(head), packs, tail, newest, is_sealed


@operation()
def find_author(tx: Transaction, stream: str, event: int) -> int | bytes:
    """The author of the chunk that holds an event, or the authors of its pack, or 0."""
    head = find_stream(tx, stream)
    if not head.gone < event <= head.last:
        return 0
    source = "authors FROM tk.stream_packs" if event <= head.packed else "author FROM tk.stream_tail"
    sql = f"SELECT {source} WHERE stream = :stream AND last >= :event ORDER BY last LIMIT 1"
    rows = tx.rows(sql, stream=stream, event=event) or _newest(tx, "newest_author", head, [])
    return rows[0][0] if rows else 0


@operation(single=True)
def find_producer(tx: Transaction, stream: str, producer: str) -> bytes | None:
    sql = f"""SELECT state FROM tk.stream_producers JOIN tk.streams USING (stream)
              WHERE stream = :stream AND producer = :producer AND {VISIBLE}"""
    row = tx.row(sql, stream=stream, producer=producer)
    return row[0] if row else None


@operation(writes=True)
def reserve_stream(tx: Transaction, stream: str, version: int, overdue: int) -> int:
    """Reserves the next write under `version`, unless it is another's that is not `overdue`. Returns whose it is."""
    head = find_stream(tx, stream, lock=True)
    if head.reserved and head.version != overdue:
        return head.version
    sql = f"UPDATE tk.streams SET version = :version, reserved = 1 WHERE stream = :stream AND {VISIBLE}"
    tx.change(sql, stream=stream, version=version)
    return version


def _total(expression: str, of_newest: str) -> str:
    sums = (f"SELECT coalesce(sum({expression}), 0) FROM tk.{t.name} WHERE stream = s.stream" for t in (PACKS, TAIL))
    return f"CAST({of_newest} + {' + '.join(f'({one})' for one in sums)} AS BIGINT)"


_INFO = f"""SELECT stream, owner, gone, last, closed_at, created_at, touched_at,
            {_total("raw_bytes", "newest_raw_bytes")}, {_total("length(data)", "length(newest)")} FROM tk.streams s"""


@operation(single=True)
def describe_stream(tx: Transaction, stream: str) -> Row | None:
    return tx.row(f"{_INFO} WHERE stream = :stream AND {VISIBLE}", stream=stream)


@operation(single=True)
def list_streams(tx: Transaction, of_everyone: bool, after: str, limit: int) -> list[Row]:
    """Describes named streams in order of key: the tenant's own, or all that it may see."""
    prefix = "s" if of_everyone and not tx.tenant.user else named_key(tx.tenant.user, "")
    return tx.rows(
        f"""{_INFO} WHERE stream > :after AND stream < :beyond AND substr(stream, 1, length(:prefix)) = :prefix
            AND {VISIBLE} AND (:project = '' OR project = :project) ORDER BY stream LIMIT :limit""",
        after=max(after, prefix),
        prefix=prefix,
        beyond=prefix + "\U0010ffff" * 257,  # longer than any name can be
        limit=limit,
    )


def _erase(tx: Transaction, stream: str) -> None:
    if tx.change(f"DELETE FROM tk.streams WHERE stream = :stream AND {VISIBLE}", stream=stream):
        for table in (TAIL, PACKS, PRODUCERS):
            tx.change(f"DELETE FROM tk.{table.name} WHERE stream = :stream", stream=stream)


@operation(erases=True)
def delete_stream(tx: Transaction, stream: str) -> None:
    _erase(tx, stream)


ON_DELETE.append(lambda tx, thread: _erase(tx, thread_key(thread)))
