"""Who is running a session. A row lasts from `take_lease` to `release_lease`, so an expired one marks a crash.

Safety rests on the random token alone: each of a holder's writes checks it in its own statement.
The database's clock only decides when another may take over.
"""

from threadkeep.errors import Fenced, NotFound, Refused
from threadkeep.store.sql import Procedure, Require, Row, Table, Transaction, operation
from threadkeep.store.threads import VISIBLE, find_thread

FENCED = "fenced"

LEASES = Table(
    "leases",
    {
        "thread": "TEXT NOT NULL",
        "token": "INTEGER NOT NULL",
        "expires_at": "INTEGER NOT NULL",
        "machine": "INTEGER NOT NULL",  # with `process`, lets a neighbour see that the holder has died
        "process": "INTEGER NOT NULL",
        "stopping": "INTEGER NOT NULL DEFAULT 0",
    },
    key="thread",
    dumped=False,
)

LOCK_THREAD = "SELECT 1 FROM tk.threads WHERE thread = :thread FOR UPDATE"
"""A procedure's step. A lease changes hands under the same lock."""

_MINE = f"EXISTS (SELECT 1 FROM tk.threads t WHERE t.thread = leases.thread AND {VISIBLE})"

hold_lease = Procedure(
    "hold_lease",
    {"thread": "TEXT", "token": "INTEGER"},
    LOCK_THREAD,
    Require("EXISTS (SELECT 1 FROM tk.leases WHERE thread = :thread AND token = :token)", FENCED),
)
pause_thread = Procedure(
    "pause_thread",
    {"thread": "TEXT", "place": "TEXT"},
    "UPDATE tk.threads SET paused = :place WHERE thread = :thread AND paused <> :place",
)
unpause_thread = Procedure(
    "unpause_thread",
    {"thread": "TEXT", "place": "TEXT"},
    "UPDATE tk.threads SET paused = '' WHERE thread = :thread AND paused < :place",
)


def fenced(thread: str) -> Fenced:
    return Fenced(f"this run has lost the session {thread!r}: its lease ran out, or the session was deleted")


def explained(error: Exception, thread: str) -> Exception:
    """What a caller is told of a write that failed."""
    return fenced(thread) if isinstance(error, Refused) and error.reason == FENCED else error


def clock(tx: Transaction) -> str:
    """SQL for the database's time in microseconds, so that its clients' clocks need not agree."""
    if tx.dialect == "sqlite":
        return "CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)"
    return "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS INTEGER)"


def status_of(tx: Transaction, row: str) -> str:
    """SQL for the status of the row of `threads` that goes by the name `row`."""
    lease = f"SELECT 1 FROM tk.leases l WHERE l.thread = {row}.thread"
    return f"""CASE WHEN EXISTS ({lease} AND l.expires_at > {clock(tx)}) THEN 'running'
                    WHEN {row}.paused <> '' THEN 'paused'
                    WHEN EXISTS ({lease}) THEN 'interrupted' ELSE 'idle' END"""


def lock_session(tx: Transaction, thread: str) -> None:
    if not find_thread(tx, thread, lock=True):
        raise NotFound(f"there is no session {thread!r}")


@operation(writes=True)
def take_lease(
    tx: Transaction, thread: str, holder: tuple[int, int, int], lasting_us: int, resume: bool, dead: int
) -> tuple[str, list[int], int]:
    """Gives the lease to `holder`, a token, machine and process, unless it is live and its token is not `dead`.

    Returns "taken", "running" or "paused", who held it before, and the ticket of the oldest mail or 0.
    """
    lock_session(tx, thread)
    token, machine, process = holder
    held = f"SELECT token, machine, process, expires_at > {clock(tx)} FROM tk.leases WHERE thread = :thread FOR UPDATE"
    *before, is_live = tx.row(held, thread=thread) or [False]
    if is_live and before[0] not in (token, dead):
        return "running", before, 0
    oldest = "SELECT min(ticket) FROM tk.inbox WHERE thread = :thread"
    ((paused, ticket),) = tx.rows(f"SELECT paused, ({oldest}) FROM tk.threads WHERE thread = :thread", thread=thread)
    if paused and not resume:
        return "paused", before, 0
    tx.change(
        f"""INSERT INTO tk.leases (thread, token, expires_at, machine, process)
            VALUES (:thread, :token, {clock(tx)} + :lasting_us, :machine, :process)
            ON CONFLICT (thread) DO UPDATE SET token = excluded.token, expires_at = excluded.expires_at,
                machine = excluded.machine, process = excluded.process, stopping = 0""",
        thread=thread,
        token=token,
        lasting_us=lasting_us,
        machine=machine,
        process=process,
    )
    return "taken", [] if before[:1] == [token] else before, ticket or 0


@operation(writes=True)
def renew_leases(tx: Transaction, leases: list[tuple[str, int, int]]) -> None:
    """Each is a thread, a token and how many microseconds it is to last."""
    renewal = f"UPDATE tk.leases SET expires_at = {clock(tx)} + :lasting_us WHERE thread = :thread AND token = :token"
    for thread, token, lasting_us in sorted(leases):
        tx.change(f"{renewal} AND {_MINE}", thread=thread, token=token, lasting_us=lasting_us)


@operation(single=True)
def read_leases(tx: Transaction, threads: list[str]) -> list[Row]:
    """`(token, stopping)` for each of the threads that has a lease."""
    return tx.rows(f"SELECT token, stopping FROM tk.leases WHERE thread IN :threads AND {_MINE}", threads=threads)


@operation(writes=True)
def request_stop(tx: Transaction, thread: str) -> int:
    """Returns the token of the run that was asked to stop, or 0 if none is live."""
    lock_session(tx, thread)
    tx.change("UPDATE tk.leases SET stopping = 1 WHERE thread = :thread", thread=thread)
    row = tx.row(f"SELECT token FROM tk.leases WHERE thread = :thread AND expires_at > {clock(tx)}", thread=thread)
    return row[0] if row else 0


@operation(single=True)
def read_outcome(tx: Transaction, thread: str, ticket: int) -> tuple[bool, bool]:
    """Whether the thread is paused, and whether the mail with that ticket is still waiting."""
    waiting = "EXISTS (SELECT 1 FROM tk.inbox WHERE thread = :thread AND ticket = :ticket)"
    sql = f"SELECT paused, {waiting} FROM tk.threads WHERE thread = :thread AND {VISIBLE}"
    paused, is_waiting = tx.row(sql, thread=thread, ticket=ticket) or ("", False)
    return bool(paused), bool(is_waiting)


@operation(writes=True)
def release_lease(tx: Transaction, thread: str, token: int) -> None:
    release = "DELETE FROM tk.leases WHERE thread = :thread AND token = :token"
    if find_thread(tx, thread, lock=True) and tx.change(release, thread=thread, token=token):
        tx.change("UPDATE tk.inbox SET taken = 0 WHERE thread = :thread AND taken = 1", thread=thread)
