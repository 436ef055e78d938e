"""Mail that waits for a session's run, and a receipt for each id that was ever sent to it.

Mail goes by its `ticket`, which is given under the thread's lock and so rises in order of commit.
It rises by chance amounts from a chance start, so a ticket in a checkpoint that is copied, restored
or replayed never names other mail.
"""

from threadkeep.errors import NotFound
from threadkeep.store.leases import LOCK_THREAD, clock, lock_session
from threadkeep.store.sql import Must, Procedure, Require, Row, Table, Transaction, operation
from threadkeep.store.threads import NOT_OWNED, VISIBLE

SEALED = "sealed"
WITHDRAWN = "withdrawn"
IN_USE = "in use"

INBOX = Table(
    "inbox",
    {
        "thread": "TEXT NOT NULL",
        "ticket": "INTEGER NOT NULL",
        "name": "INTEGER NOT NULL",  # the key of its id
        "taken": "INTEGER NOT NULL DEFAULT 0",  # a run has it in hand, so it is too late to withdraw it
        "data": "BLOB NOT NULL",
    },
    key="thread, ticket",
)
RECEIPTS = Table("receipts", {"thread": "TEXT NOT NULL", "name": "INTEGER NOT NULL"}, key="thread, name")

post_mail = Procedure(
    "post_mail",
    {"thread": "TEXT", "name": "INTEGER", "chance": "INTEGER", "data": "BLOB", "is_sealed": "INTEGER"},
    LOCK_THREAD,
    Require(f"EXISTS (SELECT 1 FROM tk.threads WHERE thread = :thread AND {VISIBLE})", NOT_OWNED),
    Require("EXISTS (SELECT 1 FROM tk.threads WHERE thread = :thread AND sealed = :is_sealed)", SEALED),
    """INSERT INTO tk.inbox (thread, name, data, ticket) SELECT :thread, :name, :data,
           coalesce((SELECT max(ticket) + 1 + (:chance & 4294967295) FROM tk.inbox WHERE thread = :thread), :chance)
       WHERE NOT EXISTS (SELECT 1 FROM tk.receipts WHERE thread = :thread AND name = :name)""",
    "INSERT INTO tk.receipts (thread, name) VALUES (:thread, :name) ON CONFLICT DO NOTHING",
)

_REMOVE = "DELETE FROM tk.inbox WHERE thread = :thread AND ticket = :ticket"

acknowledge_mail = Procedure("acknowledge_mail", {"thread": "TEXT", "ticket": "INTEGER"}, _REMOVE)
claim_mail = Procedure("claim_mail", {"thread": "TEXT", "ticket": "INTEGER"}, Must(_REMOVE, WITHDRAWN))
require_quiet = Procedure(
    "require_quiet",
    {"thread": "TEXT"},
    LOCK_THREAD,
    Require("NOT EXISTS (SELECT 1 FROM tk.leases WHERE thread = :thread)", IN_USE),
)
require_clear = Procedure(
    "require_clear",
    {"thread": "TEXT"},
    Require("NOT EXISTS (SELECT 1 FROM tk.threads WHERE thread = :thread AND sealed = 1)", SEALED),
)


@operation(single=True)
def read_inbox(tx: Transaction, thread: str) -> tuple[int, bool, str, list[Row]]:
    """The lease's token or 0, whether its run is to stop, the thread's origin, and the mail's `(ticket, data)`."""
    rows = tx.rows(
        f"""SELECT l.token, l.stopping, t.origin, i.ticket, i.data FROM tk.threads t
            LEFT JOIN tk.leases l ON l.thread = :thread LEFT JOIN tk.inbox i ON i.thread = :thread
            WHERE t.thread = :thread AND {VISIBLE} ORDER BY i.ticket""",
        thread=thread,
    )
    if not rows:
        raise NotFound(f"there is no session {thread!r}")
    token, stopping, origin, first, _ = rows[0]
    return token or 0, bool(stopping), origin, [] if first is None else [row[3:] for row in rows]


@operation(writes=True)
def take_mail(tx: Transaction, thread: str, tickets: list[int]) -> list[int]:
    """Keeps this mail from being withdrawn. Returns the tickets of what has not been already."""
    lock_session(tx, thread)
    taking = "UPDATE tk.inbox SET taken = 1 WHERE thread = :thread AND ticket IN :tickets RETURNING ticket"
    return [ticket for (ticket,) in tx.rows(taking, thread=thread, tickets=tickets)]


@operation(single=True)
def find_ticket(tx: Transaction, thread: str, name: int) -> int:
    """0 if no such mail waits."""
    ticket = "SELECT max(ticket) FROM tk.inbox WHERE thread = :thread AND name = :name"
    row = tx.row(f"SELECT ({ticket}) FROM tk.threads WHERE thread = :thread AND {VISIBLE}", thread=thread, name=name)
    if row is None:
        raise NotFound(f"there is no session {thread!r}")
    return row[0] or 0


@operation(erases=True)
def withdraw_mail(tx: Transaction, thread: str, name: int, ticket: int) -> bool:
    """Frees its id too. False if it has been delivered, or is in a run's hands."""
    lock_session(tx, thread)
    mail = "FROM tk.inbox WHERE thread = :thread AND name = :name AND ticket = :ticket"
    receipt = "FROM tk.receipts WHERE thread = :thread AND name = :name"
    row = tx.row(f"SELECT taken {mail}", thread=thread, name=name, ticket=ticket)
    if row is None:  # delivery leaves the receipt, and an attempt whose reply was lost does not
        return tx.row(f"SELECT 1 {receipt}", thread=thread, name=name) is None
    # A run that has expired may yet wake, so it is fenced before its mail is taken from it.
    revoke = f"UPDATE tk.leases SET token = 0 WHERE thread = :thread AND expires_at <= {clock(tx)}"
    if row[0] and not tx.change(revoke, thread=thread):
        return False
    tx.change(f"DELETE {mail}", thread=thread, name=name, ticket=ticket)
    tx.change(f"DELETE {receipt}", thread=thread, name=name)
    return True
