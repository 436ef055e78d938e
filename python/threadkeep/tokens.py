"""Tokens for a server: limited to one user, to reading, or in time."""

from __future__ import annotations

import hashlib
import secrets
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Self

from threadkeep.errors import InvalidInput, NotFound
from threadkeep.limits import checked_name
from threadkeep.store import Tenant, tokens
from threadkeep.store.sql import Row, now_us
from threadkeep.twins import twin

if TYPE_CHECKING:
    from threadkeep.database import Engine

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
LONGEST_LIFE = timedelta(days=36_500)


@dataclass(frozen=True)
class Token:
    """What a token allows. Only one that has just been created has its `secret`."""

    id: str
    name: str
    user: str | None
    read_only: bool
    created_at: datetime
    expires_at: datetime | None
    secret: str = field(default="", repr=False)

    @classmethod
    def _from_row(cls, row: Row) -> Self:
        id, name, user, read_only, created_at, expires_at = row
        expiry = _EPOCH + expires_at * _MICROSECOND if expires_at else None
        return cls(id, name, user or None, bool(read_only), _EPOCH + created_at * _MICROSECOND, expiry)

    @property
    def has_expired(self) -> bool:
        """Whether its time is up, by this machine's clock."""
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)


def new_secret() -> str:
    return f"tk_{secrets.token_urlsafe(32)}"


def _hash(secret: str) -> str:
    """A fast hash is enough: a secret is 256 random bits."""
    return f"sha256:{hashlib.sha256(secret.encode()).hexdigest()}"


class Tokens:
    """A database's tokens. Every server in front of it accepts them."""

    def __init__(self, engine: Engine, tenant: Tenant) -> None:
        self._engine, self._store, self._tenant = engine, engine.store, tenant

    def create(
        self,
        *,
        user: str | None = None,
        read_only: bool = False,
        expires_in: timedelta | float | None = None,
        name: str = "",
    ) -> Token:
        """A new token, with the only copy of its `secret`. A number for `expires_in` is seconds."""
        if user is not None and not (user := checked_name("user id", user)):
            raise InvalidInput("the user id is empty")
        now, expires_at = now_us(), 0
        if expires_in is not None:
            seconds = expires_in.total_seconds() if isinstance(expires_in, timedelta) else expires_in
            if not 0 < seconds <= LONGEST_LIFE.total_seconds():
                raise InvalidInput(f"a token must expire in the future, and within {LONGEST_LIFE.days:,} days")
            expires_at = now + round(seconds * 1e6)
        secret = new_secret()
        row = (secrets.token_hex(8), checked_name("token's name", name), user or "", bool(read_only), now, expires_at)
        self._store.run(self._tenant, tokens.add_token, _hash(secret), *row)
        return replace(Token._from_row(row), secret=secret)

    def find(self, secret: str) -> Token | None:
        """The token with this secret, unless it has expired or been revoked."""
        row = self._store.run(self._tenant, tokens.find_token, _hash(secret))
        return None if row is None or (token := Token._from_row(row)).has_expired else token

    def list(self) -> list[Token]:
        """Those that are valid, oldest first."""
        stored = map(Token._from_row, self._store.run(self._tenant, tokens.list_tokens))
        return [token for token in stored if not token.has_expired]

    def revoke(self, id: str) -> None:
        """Ends a token, given its id or its secret. Every server refuses it from the next request on."""
        token = self.find(id) or next((token for token in self.list() if token.id == id), None)
        if token is None:
            raise NotFound("there is no such token, or it has ended already")
        self._store.run(self._tenant, tokens.delete_token, token.id)


class AsyncTokens:
    """`Tokens` for async callers."""

    def __init__(self, tokens: Tokens) -> None:
        self._blocking = tokens

    create = twin(Tokens.create)
    find = twin(Tokens.find)
    list = twin(Tokens.list)
    revoke = twin(Tokens.revoke)
