"""Threads as a list of sessions shows them, and the titles and metadata of sessions and scopes."""

from threadkeep.store.leases import status_of
from threadkeep.store.sql import Procedure, Require, Row, Table, Transaction, operation
from threadkeep.store.threads import VISIBLE, find_thread

GONE = "gone"
NEWEST_FIRST = "ORDER BY updated_at DESC, thread DESC"
USUAL_LIMITS = (2, 11, 21, 31, 51, 101)  # a page, and one more row to tell whether it is the last

# Apart from `threads`, whose row every step rewrites. `details` is the chosen title and the metadata.
LABELS = Table(
    "labels",
    {"thread": "TEXT NOT NULL", "automatic_title": "TEXT NOT NULL", "details": "BLOB NOT NULL"},
    key="thread",
)
SCOPES = Table(
    "scopes",
    {
        "owner": "TEXT NOT NULL",
        "project": "TEXT NOT NULL",
        "details": "BLOB NOT NULL",
        "origin": "TEXT NOT NULL",  # as a thread's, but of the last writer alone, who replaced all the details
    },
    key="owner, project",
)

set_automatic_title = Procedure(
    "set_automatic_title",
    {"thread": "TEXT", "title": "TEXT", "no_details": "BLOB"},
    """INSERT INTO tk.labels (thread, automatic_title, details) VALUES (:thread, :title, :no_details)
       ON CONFLICT (thread) DO UPDATE SET automatic_title = :title""",
)
require_session = Procedure(
    "require_session",
    {"thread": "TEXT", "created": "INTEGER"},
    Require("EXISTS (SELECT 1 FROM tk.threads WHERE thread = :thread AND created_at = :created)", GONE),
)


def in_scope(tx: Transaction, without_prefix: str = "") -> str:
    """Spelled out for each kind of tenant, so that the planner can take the partial index that fits."""
    conditions = ["owner = :user AND owner <> ''"] if tx.tenant.user else []
    if tx.tenant.project:
        conditions.append("project = :project AND project <> ''")
    if without_prefix:
        conditions.append("substr(thread, 1, length(:prefix)) <> :prefix")
    return " AND ".join(conditions) or "1 = 1"


def select_sessions(tx: Transaction) -> str:
    return f"""SELECT thread, owner, project, created_at, updated_at, messages, sealed, automatic_title, details,
               origin, {status_of(tx, "threads")} FROM tk.threads LEFT JOIN tk.labels USING (thread)"""


@operation(single=True)
def read_session(tx: Transaction, thread: str) -> Row | None:
    sql = f"{select_sessions(tx)} WHERE thread = :thread AND {VISIBLE} AND (:project = '' OR project = :project)"
    return tx.row(sql, thread=thread)


@operation(single=True)
def list_sessions(
    tx: Transaction, below: tuple[int, str] | None, limit: int, offset: int, without_prefix: str
) -> list[Row]:
    """Newest first, from below an `(updated_at, thread)`."""
    time, thread = below or (0, "")
    # PostgreSQL plans a statement on a large table anew each time, unless it can see how few rows are wanted.
    usual = next((length for length in USUAL_LIMITS if limit <= length), None)
    listed = in_scope(tx, without_prefix) + (" AND (updated_at, thread) < (:time, :thread)" if below else "")
    # Rows are skipped in the index alone, before their labels and leases are looked up.
    first = f"SELECT updated_at, thread FROM tk.threads WHERE {listed} {NEWEST_FIRST} LIMIT 1 OFFSET :offset"
    return tx.rows(
        f"""{select_sessions(tx)} WHERE {listed} {f"AND (updated_at, thread) <= ({first})" if offset else ""}
            {NEWEST_FIRST} LIMIT {usual or ":limit"}""",
        time=time,
        thread=thread,
        limit=limit,
        offset=offset,
        prefix=without_prefix,
    )[:limit]


@operation(single=True)
def count_sessions(tx: Transaction, without_prefix: str) -> int:
    sql = f"SELECT count(*) FROM tk.threads WHERE {in_scope(tx, without_prefix)}"
    return int(tx.rows(sql, prefix=without_prefix)[0][0])


@operation(single=True)
def match_sessions(tx: Transaction, prefix: str, limit: int) -> list[str]:
    """The first ids that start with `prefix`."""
    sql = f"SELECT thread FROM tk.threads WHERE thread >= :prefix AND {in_scope(tx)} ORDER BY thread LIMIT :limit"
    return [thread for (thread,) in tx.rows(sql, prefix=prefix, limit=limit) if thread.startswith(prefix)]


@operation(writes=True)
def swap_session_details(tx: Transaction, thread: str, expected: bytes, details: bytes, is_sealed: bool) -> bool:
    """False if they are no longer `expected`, or the thread is gone or has been sealed."""
    if not find_thread(tx, thread, lock=True):
        return False
    if not is_sealed and tx.row("SELECT 1 FROM tk.threads WHERE thread = :thread AND sealed = 1", thread=thread):
        return False
    return bool(
        tx.change(
            """INSERT INTO tk.labels AS old (thread, automatic_title, details) VALUES (:thread, '', :details)
               ON CONFLICT (thread) DO UPDATE SET details = :details WHERE old.details = :expected""",
            thread=thread,
            expected=expected,
            details=details,
        )
    )


@operation(single=True)
def read_scope_details(tx: Transaction) -> Row:
    """The details and their origin."""
    return tx.row("SELECT details, origin FROM tk.scopes WHERE owner = :user AND project = :project") or (b"", "")


@operation(writes=True)
def swap_scope_details(tx: Transaction, expected: bytes, details: bytes, origin: str) -> bool:
    """False if they are no longer `expected`."""
    return bool(
        tx.change(
            """INSERT INTO tk.scopes AS old (owner, project, details, origin)
               VALUES (:user, :project, :details, :origin) ON CONFLICT (owner, project)
               DO UPDATE SET details = :details, origin = :origin WHERE old.details = :expected""",
            origin=origin,
            expected=expected,
            details=details,
        )
    )
