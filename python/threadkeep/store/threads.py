"""Threads as the database sees them: a row, and numbered blocks of bytes.

Blocks from `base` on are the thread's log, which every reader needs; earlier ones are fetched when
wanted. `version` is a random token that each write replaces, and 0 before the first.

`origin` says whose bytes a reader would be trusting. It is empty while only holders of the database
have written the thread. A server sets it to the id of the token that writes. It is `UNTRUSTED` once
a second token has, or if the thread was imported from a file. Copies keep it, and nothing clears it.
`history_origin` says the same of the blocks alone, so that mail or a new title from somebody else
does not change how the thread's values load.

`cold` names the object that holds the blocks of an archived thread: see `cold/records.py`.
"""

from collections.abc import Callable
from typing import Any

from threadkeep.errors import Conflict, InvalidInput, NotFound, StorageError
from threadkeep.store.sql import TABLES, Must, Procedure, Require, Row, Table, Transaction, now_us, operation

STALE = "stale"
NOT_OWNED = "not owned"
UNTRUSTED = "untrusted"
"""The origin that nobody trusts. An import marks its thread with it."""
ORIGINS = ("origin", "history_origin")

VISIBLE = "(:user = '' OR owner = :user)"
"""The condition under which the tenant may reach a row of `threads`."""

ON_DELETE: list[Callable[[Transaction, str], None]] = []
"""Each erases what a thread has in tables without a `thread` column."""

BEFORE_DELETE: list[Callable[[Transaction, list[str]], None]] = []
"""The same for what can be found only through the threads' rows, and is cheaper to erase all at once."""

Dump = dict[str, list[dict[str, Any]]]
"""A whole thread without its id: rows by table, each by column."""

AFTER_DUMP: list[Callable[[Transaction, str, Dump], None]] = []
"""Each adds to a dump what its thread shares with others."""

THREADS = Table(
    "threads",
    {
        "thread": "TEXT NOT NULL",
        "owner": "TEXT NOT NULL",
        "project": "TEXT NOT NULL",
        "created_at": "INTEGER NOT NULL",
        "updated_at": "INTEGER NOT NULL",  # when the transcript last changed
        "version": "INTEGER NOT NULL DEFAULT 0",
        "base": "INTEGER NOT NULL DEFAULT 0",
        "newest": "TEXT NOT NULL DEFAULT ''",  # no checkpoint has a greater id
        "messages": "INTEGER NOT NULL DEFAULT 0",
        "sealed": "INTEGER NOT NULL DEFAULT 0",
        "paused": "TEXT NOT NULL DEFAULT ''",  # where it waits for approval, if it does
        "origin": "TEXT NOT NULL DEFAULT ''",
        "history_origin": "TEXT NOT NULL DEFAULT ''",
        "is_indexed": "INTEGER NOT NULL DEFAULT 0",
        "index_stamp": "INTEGER NOT NULL DEFAULT 0",
        "written_at": "INTEGER NOT NULL DEFAULT 0",  # when anything was last added, message or not
        "cold": "TEXT NOT NULL DEFAULT ''",
        "cold_bytes": "INTEGER NOT NULL DEFAULT 0",
    },
    key="thread",
    indexes=[  # most steps rewrite each of these that holds their thread
        "(updated_at, thread)",
        "(owner, updated_at, thread) WHERE owner <> ''",
        "(project, updated_at, thread) WHERE project <> ''",
        "(sealed, owner, thread) WHERE is_indexed = 0",
    ],
)
_LOCAL_COLUMNS = ("is_indexed", "index_stamp", "cold", "cold_bytes")
"""They speak of this database's search index and cold tier, so no dump has them."""

BLOCKS = Table(
    "blocks",
    {"thread": "TEXT NOT NULL", "number": "INTEGER NOT NULL", "data": "BLOB NOT NULL"},
    key="thread, number",
    small_rows=False,
)
RUNS = Table("runs", {"thread": "TEXT NOT NULL", "run": "INTEGER NOT NULL"}, key="thread, run", indexes=["(run)"])

check_owner = Procedure(
    "check_owner",
    {"thread": "TEXT"},
    Require("EXISTS (SELECT 1 FROM tk.threads WHERE thread = :thread AND owner = :user)", NOT_OWNED),
)
CREATE_THREAD = """INSERT INTO tk.threads (thread, owner, project, created_at, updated_at)
                   VALUES (:thread, CASE WHEN :user = '' THEN :owner ELSE :user END, :project, :now, :now)
                   ON CONFLICT DO NOTHING"""
create_thread = Procedure("create_thread", {"thread": "TEXT", "owner": "TEXT", "now": "INTEGER"}, CREATE_THREAD)
append_block = Procedure(
    "append_block",
    {
        "thread": "TEXT",
        "expected": "INTEGER",
        "version": "INTEGER",
        "base": "INTEGER",
        "newest": "TEXT",
        "number": "INTEGER",
        "data": "BLOB",
        "now": "INTEGER",  # 0 for a write that only tidies
    },
    Must(
        """UPDATE tk.threads SET version = :version, base = :base, newest = :newest,
               written_at = CASE WHEN :now > written_at THEN :now ELSE written_at END
           WHERE thread = :thread AND version = :expected AND cold = ''""",
        STALE,
    ),
    "INSERT INTO tk.blocks (thread, number, data) VALUES (:thread, :number, :data)",
)
add_block = Procedure(
    "add_block",
    {"thread": "TEXT", "number": "INTEGER", "data": "BLOB"},
    "INSERT INTO tk.blocks (thread, number, data) VALUES (:thread, :number, :data)",
)
drop_blocks = Procedure(
    "drop_blocks",
    {"thread": "TEXT", "first": "INTEGER", "last": "INTEGER"},
    "DELETE FROM tk.blocks WHERE thread = :thread AND number BETWEEN :first AND :last",
)
mark_sealed = Procedure("mark_sealed", {"thread": "TEXT"}, "UPDATE tk.threads SET sealed = 1 WHERE thread = :thread")


def marking(table: str, key: str, column: str = "origin") -> str:
    """SQL that notes a write by `:origin` in one row."""
    return f"""UPDATE tk.{table} SET {column} = CASE WHEN {column} = '' THEN :origin ELSE '{UNTRUSTED}' END
               WHERE {key} = :{key} AND {column} <> :origin AND {column} <> '{UNTRUSTED}'"""


_MARKS = [marking("threads", "thread", column) for column in ORIGINS]
mark_origin = Procedure("mark_origin", {"thread": "TEXT", "origin": "TEXT"}, *_MARKS)
mark_side_origin = Procedure("mark_side_origin", {"thread": "TEXT", "origin": "TEXT"}, _MARKS[0])
_MARK_UNINDEXED = "UPDATE tk.threads SET is_indexed = 0 WHERE thread = :thread AND is_indexed = 1"
mark_unindexed = Procedure("mark_unindexed", {"thread": "TEXT"}, _MARK_UNINDEXED)
count_messages = Procedure(
    "count_messages",
    {"thread": "TEXT", "messages": "INTEGER", "now": "INTEGER"},
    "UPDATE tk.threads SET messages = :messages, updated_at = :now WHERE thread = :thread",
    _MARK_UNINDEXED,  # apart, so that SQLite writes to the flag's index only when the flag changes
)
note_run = Procedure(
    "note_run",
    {"thread": "TEXT", "run": "INTEGER"},
    "INSERT INTO tk.runs (thread, run) VALUES (:thread, :run) ON CONFLICT DO NOTHING",
)
drop_run = Procedure(
    "drop_run",
    {"thread": "TEXT", "run": "INTEGER"},
    "DELETE FROM tk.runs WHERE thread = :thread AND run = :run",
)


class Archived(StorageError):
    """An operation needs an object that has not been fetched. The tiered store fetches it, and runs it again."""

    def __init__(self, thread: str, name: str) -> None:
        super().__init__(f"the thread {thread!r} is in the cold tier")
        self.thread, self.name = thread, name


def _archived_blocks(tx: Transaction, thread: str, name: str) -> dict[int, bytes]:
    """In order of number."""
    if name not in tx.objects:
        raise Archived(thread, name)
    return tx.objects[name]


def find_thread(tx: Transaction, thread: str, *, lock: bool = False) -> bool:
    """Whether the thread exists. Another user's raises `NotFound`. A write locks it before all else."""
    row = tx.row(f"SELECT owner FROM tk.threads WHERE thread = :thread{' FOR UPDATE' * lock}", thread=thread)
    if row is not None:
        _check_owner(tx, thread, row[0])
    return row is not None


def note_origin(tx: Transaction, thread: str, origin: str, *, of_history: bool) -> None:
    """`mark_origin` or `mark_side_origin`, inside an operation."""
    for mark in _MARKS if of_history else _MARKS[:1]:
        tx.change(f"{mark} AND {VISIBLE}", thread=thread, origin=origin)


def _check_owner(tx: Transaction, thread: str, owner: str) -> None:
    if tx.tenant.user and tx.tenant.user != owner:
        raise NotFound(f"there is no thread {thread!r}")


@operation(single=True)
def any_foreign(tx: Transaction, threads: list[str]) -> bool:
    """Whether any of these is another user's. Ids are unique across users, so that much cannot be hidden."""
    return bool(tx.row(f"SELECT 1 FROM tk.threads WHERE thread IN :threads AND NOT {VISIBLE}", threads=threads))


@operation(single=True)
def read_log(tx: Transaction, thread: str, since: int) -> tuple[int, int, str, list[Row], str]:
    """The version, base and owner, the log's `(number, data)` from block `since` on, and its origin."""
    rows = tx.rows(
        """SELECT t.version, t.base, t.owner, t.history_origin, t.cold, b.number, b.data FROM tk.threads t
           LEFT JOIN tk.blocks b ON b.thread = :thread
               AND b.number >= CASE WHEN t.base > :since THEN t.base ELSE :since END
           WHERE t.thread = :thread""",
        thread=thread,
        since=since,
    )
    if not rows:
        return 0, 0, "", [], ""
    version, base, owner, origin, cold, first, _ = rows[0]
    _check_owner(tx, thread, owner)
    if cold:
        blocks = _archived_blocks(tx, thread, cold).items()
        return version, base, owner, [block for block in blocks if block[0] >= max(base, since)], origin
    log = [] if first is None else sorted((row[5:] for row in rows), key=lambda row: row[0])
    return version, base, owner, log, origin


@operation(single=True)
def read_blocks(tx: Transaction, thread: str, numbers: list[int]) -> list[Row]:
    """`(number, data)` for those of the blocks that still exist."""
    rows = tx.rows(
        f"""SELECT b.number, b.data, t.cold FROM tk.threads t
            LEFT JOIN tk.blocks b ON b.thread = :thread AND b.number IN :numbers
            WHERE t.thread = :thread AND {VISIBLE}""",
        thread=thread,
        numbers=numbers,
    )
    if rows and (cold := rows[0][2]):
        blocks = _archived_blocks(tx, thread, cold)
        return [(number, blocks[number]) for number in dict.fromkeys(numbers) if number in blocks]
    return [row[:2] for row in rows if row[0] is not None]


@operation(single=True)
def list_threads(tx: Transaction, after: str | None, limit: int) -> list[Row]:
    """A page of `(thread, newest checkpoint id)` in order of thread."""
    return tx.rows(
        f"""SELECT thread, newest FROM tk.threads
            WHERE thread {">=" if after is None else ">"} :after AND {VISIBLE} ORDER BY thread LIMIT :limit""",
        after=after or "",
        limit=limit,
    )


@operation(single=True)
def find_runs(tx: Transaction, runs: list[int]) -> list[str]:
    """The threads in which any of these runs stored something."""
    sql = f"SELECT DISTINCT thread FROM tk.runs JOIN tk.threads USING (thread) WHERE run IN :runs AND {VISIBLE}"
    return [thread for (thread,) in tx.rows(sql, runs=runs)]


@operation(erases=True)
def delete_threads(tx: Transaction, threads: list[str]) -> None:
    found = [thread for thread in sorted(threads) if find_thread(tx, thread, lock=True)]
    for erase in BEFORE_DELETE:
        erase(tx, found)
    for table in TABLES.values():
        if table.of_thread:
            tx.change(f"DELETE FROM tk.{table.name} WHERE thread IN :threads", threads=found)
    for thread in found:
        for erase_rest in ON_DELETE:
            erase_rest(tx, thread)


@operation(erases=True)
def erase_freed(tx: Transaction) -> None:
    """Has the bytes that earlier writes deleted leave the files."""


@operation()
def dump_thread(tx: Transaction, thread: str) -> Dump | None:
    if not find_thread(tx, thread):
        return None
    dump: Dump = {}
    for table in TABLES.values():
        if table.dumped:
            columns = [column for column in table.columns if column not in ("thread", *_LOCAL_COLUMNS)]
            sql = f"SELECT {', '.join(columns)} FROM tk.{table.name} WHERE thread = :thread ORDER BY {table.key}"
            dump[table.name] = [dict(zip(columns, row, strict=True)) for row in tx.rows(sql, thread=thread)]
    if cold := tx.rows("SELECT cold FROM tk.threads WHERE thread = :thread", thread=thread)[0][0]:
        blocks = _archived_blocks(tx, thread, cold).items()
        dump[BLOCKS.name] = [{"number": number, "data": data} for number, data in blocks]
    for complete in AFTER_DUMP:
        complete(tx, thread, dump)
    return dump


@operation(writes=True)
def restore_thread(tx: Transaction, thread: str, dump: Dump) -> None:
    """Makes `thread` from a dump. One that exists already is a `Conflict`, unless it is that very state."""
    rows = {
        table: [restored_row(tx, table, thread, row) for row in dump.get(table.name, ())]
        for table in TABLES.values()
        if table.dumped
    }
    if len(heads := rows.pop(THREADS)) != 1:
        raise InvalidInput("a dump must hold exactly one thread")
    head = dict(zip(THREADS.columns, heads[0], strict=True))
    if not tx.change(
        f"""INSERT INTO tk.threads ({", ".join(THREADS.columns)})
            VALUES ({", ".join(f":new_{column}" for column in THREADS.columns)}) ON CONFLICT DO NOTHING""",
        **{f"new_{column}": head[column] for column in THREADS.columns},
    ):
        same = f"SELECT 1 FROM tk.threads WHERE thread = :thread AND version = :version AND {VISIBLE}"
        if tx.row(same, thread=thread, version=head["version"]):
            return
        raise Conflict(f"the thread {thread!r} exists already")
    for table, of_table in rows.items():
        tx.insert(table, of_table)


def restored_row(tx: Transaction, table: Table, thread: str, dumped: dict[str, Any]) -> Row:
    """A dump may come from anywhere, so it chooses neither its owner nor the types of its values."""
    row = dumped | {"thread": thread} | ({"owner": tx.tenant.user} if tx.tenant.user else {})
    if table is THREADS:
        row |= {"is_indexed": 0, "index_stamp": now_us(), "cold": "", "cold_bytes": 0}
    for column, kind in table.types.items():
        value = row.get(column)
        if not isinstance(value, kind) or (isinstance(value, int) and value.bit_length() > 63):
            raise InvalidInput(f"the dump has no valid {table.name}.{column}")
    return [row[column] for column in table.columns]
