"""The ledger: a row for each model call, keyed by its thread and the id of the message that it made."""

from typing import Literal, NamedTuple

from threadkeep.limits import MAX_CALL_TOKENS
from threadkeep.store.sessions import in_scope
from threadkeep.store.sql import Procedure, Row, Table, Transaction, now_us, operation
from threadkeep.store.threads import CREATE_THREAD, find_thread

UNKNOWN = -1
"""For one count of one call, so that no sum overflows."""

DAY_S = 86_400
END_OF_TIME_S = 253_402_300_799

Grouping = Literal["session", "model", "day"]

_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
_GROUPS = {None: "0", "session": "thread", "model": "model", "day": f"time_s / {DAY_S}"}


class Charge(NamedTuple):
    """One call. A count that was not reported is `UNKNOWN`, and a model that was not named is empty."""

    call_key: int
    time_s: int
    model: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int


LEDGER = Table(
    "ledger",
    {"thread": "TEXT NOT NULL", "call_key": "INTEGER NOT NULL", "time_s": "INTEGER NOT NULL", "model": "TEXT NOT NULL"}
    | dict.fromkeys(_COUNTS, "INTEGER NOT NULL"),
    key="thread, call_key",
)

# A second report of a call only fills in what the first left unknown.
_CHARGE = f"""
    INSERT INTO tk.ledger ({", ".join(LEDGER.columns)}) VALUES (:{", :".join(LEDGER.columns)})
    ON CONFLICT (thread, call_key) DO UPDATE
    SET model = CASE WHEN ledger.model = '' THEN excluded.model ELSE ledger.model END,
        {", ".join(f"{c} = CASE WHEN ledger.{c} < 0 THEN excluded.{c} ELSE ledger.{c} END" for c in _COUNTS)}"""
_SUMS = ", ".join(f"CAST(sum(CASE WHEN {c} BETWEEN 0 AND {MAX_CALL_TOKENS} THEN {c} END) AS INTEGER)" for c in _COUNTS)

charge = Procedure("charge", {name: kind.split()[0] for name, kind in LEDGER.columns.items()}, _CHARGE)


@operation(writes=True)
def record_charges(tx: Transaction, session: str, charges: list[Charge], new_owner: str | None) -> bool:
    """False if there is no such thread, unless `new_owner` says for whom to make it."""
    if new_owner is not None:
        tx.change(CREATE_THREAD, thread=session, owner=new_owner, now=now_us())
    if not find_thread(tx, session, lock=True):
        return False
    ((is_sealed,),) = tx.rows("SELECT sealed FROM tk.threads WHERE thread = :thread", thread=session)
    for one in charges:
        tx.change(_CHARGE, thread=session, **one._replace(model="" if is_sealed else one.model)._asdict())
    return True


@operation(single=True)
def sum_usage(tx: Transaction, thread: str | None, by: Grouping | None, since_s: int, until_s: int) -> list[Row]:
    """For each group: its key, its calls, those without counts, and the four sums."""
    return tx.rows(
        f"""SELECT {_GROUPS[by]}, count(*), count(CASE WHEN input_tokens < 0 AND output_tokens < 0 THEN 1 END),
                   {_SUMS}
            FROM tk.threads JOIN tk.ledger USING (thread)
            WHERE {in_scope(tx)} {"" if thread is None else "AND thread = :thread"}
                AND time_s >= :since AND time_s < :until
            {"GROUP BY 1 ORDER BY 1" if by else ""}""",
        thread=thread or "",
        since=since_s,
        until=until_s,
    )
