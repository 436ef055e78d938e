"""What retention, checking and statistics ask of the database."""

from collections.abc import Iterator
from typing import Literal

from threadkeep import _core
from threadkeep.errors import Damaged
from threadkeep.store.inbox import INBOX
from threadkeep.store.leases import status_of
from threadkeep.store.sessions import LABELS, SCOPES
from threadkeep.store.sql import TABLES, Row, Table, Transaction, local_operation, operation
from threadkeep.store.threads import VISIBLE, delete_threads

Task = Literal["sessions", "checkpoints", "archive"]

SMALL_ROWS_PER_PAGE = 2000
LARGE_ROWS_PER_PAGE = 200
RECEIPT_SLOTS = 61

_CHECKSUMMED = [
    (LABELS, "details", "the title or metadata of {thread!r}"),
    (SCOPES, "details", "the metadata of user {owner!r} and project {project!r}"),
    (INBOX, "data", "a message in the inbox of {thread!r}"),
]
_IN_SCOPE = f"{VISIBLE} AND (:project = '' OR project = :project)"
_IDLE = "updated_at <= :cutoff AND written_at <= :cutoff"
_HOT = "cold = '' AND version <> 0"


@local_operation(single=True)
def read_settings(tx: Transaction, names: list[str]) -> list[str]:
    """Empty for one that is not set."""
    rows = tx.rows("SELECT name, value FROM tk.settings WHERE name IN :names", names=names)
    found = {row[0]: row[1] for row in rows}
    return [found.get(name, "") for name in names]


@local_operation(frees=True)
def write_settings(tx: Transaction, values: dict[str, str]) -> None:
    sql = "INSERT INTO tk.settings VALUES (:name, :value) ON CONFLICT (name) DO UPDATE SET value = :value"
    for name, value in sorted(values.items()):
        tx.change(sql, name=name, value=value)


@operation(single=True, admin=True)
def read_place(tx: Transaction) -> str:
    """The thread after which the pruning of checkpoints goes on."""
    return read_settings.body(tx, ["pruned_through"])[0]


@operation(frees=True, admin=True)
def keep_place(tx: Transaction, after: str) -> None:
    write_settings.body(tx, {"pruned_through": after})


def pages_of(tx: Transaction, table: Table) -> Iterator[list[Row]]:
    columns, key = list(table.columns), table.key.split(", ")
    limit = SMALL_ROWS_PER_PAGE if table.small_rows else LARGE_ROWS_PER_PAGE
    beyond = f"WHERE ({table.key}) > ({', '.join(f':last_{column}' for column in key)})"
    last: dict[str, object] = {}
    while page := tx.rows(
        f"SELECT {', '.join(columns)} FROM tk.{table.name} {beyond if last else ''} ORDER BY {table.key} LIMIT {limit}",
        **last,
    ):
        yield page
        last = {f"last_{column}": page[-1][columns.index(column)] for column in key}


def _is_due(tx: Transaction, task: Task) -> str:
    at_rest = f"{_IN_SCOPE} AND {status_of(tx, 't')} <> 'running'"
    if task == "sessions":
        return f"{_IDLE} AND {at_rest} AND NOT EXISTS (SELECT 1 FROM tk.inbox i WHERE i.thread = t.thread)"
    return f"{_HOT} AND {at_rest} AND " + (_IDLE if task == "archive" else "newest <> ''")


@operation(single=True)
def threads_due(tx: Transaction, task: Task, cutoff: int, after: str | None, limit: int) -> list[Row]:
    """A page of `(thread, is sealed)` for a task. `cutoff` is the last moment at which they may have been written."""
    return tx.rows(
        f"""SELECT thread, sealed FROM tk.threads t
            WHERE thread {">=" if after is None else ">"} :after AND {_is_due(tx, task)}
            ORDER BY thread LIMIT :limit""",
        cutoff=cutoff,
        after=after or "",
        limit=limit,
    )


@operation(frees=True)
def delete_idle_threads(tx: Transaction, threads: list[str], cutoff: int, token: int) -> list[str]:
    """Deletes those that are still due, and returns them. Run `erase_freed` afterwards.

    A receipt under the caller's random `token` says which they were, in case the reply is lost.
    """
    among = f"SELECT thread FROM tk.threads t WHERE thread IN :threads AND {VISIBLE}"
    tx.rows(f"{among} ORDER BY thread FOR UPDATE", threads=threads)
    slot = f"deleted {token % RECEIPT_SLOTS}"
    holder, _, marks = read_settings.body(tx, [slot])[0].partition(" ")
    if holder == str(token):
        return [name for name, mark in zip(threads, marks, strict=False) if mark == "x"]
    due = {name for (name,) in tx.rows(f"{among} AND {_is_due(tx, 'sessions')}", threads=threads, cutoff=cutoff)}
    delete_threads.body(tx, [*due])
    if due:
        write_settings.body(tx, {slot: f"{token} " + "".join("x" if name in due else "-" for name in threads)})
    return sorted(due)


@operation(single=True, admin=True)
def has_index(tx: Transaction) -> bool:
    """The search index is made by the first search. A database that is never searched is spared its size."""
    return read_settings.body(tx, ["search"]) != [""]


@operation(admin=True)
def find_damaged_values(tx: Transaction) -> list[tuple[str, str | None]]:
    """What each is, and its thread, for the checksummed values that are kept outside threads' blocks."""
    damaged = []
    for table, column, what in _CHECKSUMMED:
        for page in pages_of(tx, table):
            for row in (dict(zip(table.columns, row, strict=True)) for row in page):
                try:
                    if row[column]:
                        _core.unpack_block(row[column])
                except Damaged:
                    damaged.append((what.format(**row), row.get("thread")))
    return damaged


@operation(admin=True)
def find_strays(tx: Transaction) -> list[Row]:
    """`(table, thread)` for rows whose thread does not exist."""
    return [
        (table.name, thread)
        for table in TABLES.values()
        if table.of_thread
        for (thread,) in tx.rows(
            f"""SELECT DISTINCT thread FROM tk.{table.name} r
                WHERE NOT EXISTS (SELECT 1 FROM tk.threads t WHERE t.thread = r.thread) ORDER BY thread LIMIT 100"""
        )
    ]


@operation(admin=True)
def check_pages(tx: Transaction) -> list[str]:
    """What SQLite finds wrong with its file. A PostgreSQL server looks after its own."""
    if tx.dialect != "sqlite":
        return []
    return [fault for (fault,) in tx.rows("SELECT * FROM pragma_integrity_check") if fault != "ok"]


def _row_bytes(tx: Transaction, table: Table) -> str:
    text = "length(CAST({} AS BLOB))" if tx.dialect == "sqlite" else "octet_length({})"
    sizes: dict[type, str] = {str: text, bytes: "length({})"}
    return " + ".join(sizes.get(kind, "8").format(column) for column, kind in table.types.items())


@operation(admin=True)
def measure_tables(tx: Transaction) -> list[Row]:
    """`(table, rows, bytes of their values)`."""
    sums = "SELECT count(*), CAST(coalesce(sum({}), 0) AS INTEGER) FROM tk.{}"
    return [(name, *tx.rows(sums.format(_row_bytes(tx, table), name))[0]) for name, table in TABLES.items()]


@operation(admin=True)
def measure_space(tx: Transaction) -> Row:
    """The bytes that the database takes on its disk, and how many of them are known to be free."""
    if tx.dialect == "sqlite":
        sql = """SELECT page_count * page_size, freelist_count * page_size
                 FROM pragma_page_count, pragma_page_size, pragma_freelist_count"""
        return tx.rows(sql)[0]
    ours = " UNION ALL ".join(f"(SELECT tableoid FROM tk.{name} LIMIT 1)" for name in TABLES)
    return tx.rows(
        f"""SELECT CAST(coalesce(sum(pg_total_relation_size(oid)), 0) AS INTEGER), 0 FROM pg_class
            WHERE relkind = 'r' AND relnamespace IN (SELECT relnamespace FROM pg_class WHERE oid IN ({ours}))"""
    )[0]


@operation(admin=True)
def measure_threads(tx: Transaction, largest: int) -> tuple[Row, list[Row]]:
    """The number of threads, of messages and of archived threads, and those threads' bytes; then
    `(thread, bytes)` for the ones whose blocks take most of the database."""
    totals = tx.rows(
        """SELECT count(*), CAST(coalesce(sum(messages), 0) AS INTEGER), count(CASE WHEN cold <> '' THEN 1 END),
               CAST(coalesce(sum(cold_bytes), 0) AS INTEGER) FROM tk.threads"""
    )
    sql = """SELECT thread, CAST(sum(length(data)) AS INTEGER) FROM tk.blocks
             GROUP BY thread ORDER BY 2 DESC, thread LIMIT :largest"""
    return totals[0], tx.rows(sql, largest=largest)
