"""The tokens that a server accepts besides its own. Only their hashes are stored."""

from threadkeep.store.sql import Row, Table, Transaction, operation

TOKENS = Table(
    "tokens",
    {
        "hash": "TEXT NOT NULL",
        "id": "TEXT NOT NULL",
        "name": "TEXT NOT NULL",
        "holder": "TEXT NOT NULL",  # the user that it is limited to, if any
        "read_only": "INTEGER NOT NULL",
        "created_at": "INTEGER NOT NULL",
        "expires_at": "INTEGER NOT NULL",  # 0 for never
    },
    key="hash",
    indexes=["(id)", "(expires_at)"],
)

_SELECT = "SELECT id, name, holder, read_only, created_at, expires_at FROM tk.tokens"


@operation(writes=True, admin=True)
def add_token(
    tx: Transaction, hash: str, id: str, name: str, holder: str, read_only: bool, now: int, expires_at: int
) -> None:
    """Also forgets the tokens that have expired, so that one for each run does not pile up."""
    tx.change("DELETE FROM tk.tokens WHERE expires_at BETWEEN 1 AND :now", now=now)
    tx.change(
        """INSERT INTO tk.tokens (hash, id, name, holder, read_only, created_at, expires_at)
           VALUES (:hash, :id, :name, :holder, :read_only, :now, :expires_at) ON CONFLICT DO NOTHING""",
        hash=hash,
        id=id,
        name=name,
        holder=holder,
        read_only=int(read_only),
        now=now,
        expires_at=expires_at,
    )


@operation(single=True, admin=True)
def find_token(tx: Transaction, hash: str) -> Row | None:
    return tx.row(f"{_SELECT} WHERE hash = :hash", hash=hash)


@operation(single=True, admin=True)
def list_tokens(tx: Transaction) -> list[Row]:
    return tx.rows(f"{_SELECT} ORDER BY created_at, id")


@operation(single=True, admin=True)
def valid_tokens(tx: Transaction, ids: list[str], now: int) -> list[str]:
    """Those of `ids` that have neither expired nor been revoked."""
    sql = "SELECT id FROM tk.tokens WHERE id IN :ids AND (expires_at = 0 OR expires_at > :now)"
    return [id for (id,) in tx.rows(sql, ids=ids, now=now)]


@operation(writes=True, single=True, admin=True)
def delete_token(tx: Transaction, id: str) -> None:
    tx.change("DELETE FROM tk.tokens WHERE id = :id", id=id)
