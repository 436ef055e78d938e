"""Who is asking, and what they may do. Every route starts with `await access.grant(request)`."""

import hmac
from typing import NamedTuple

from starlette.requests import HTTPConnection

from threadkeep.database import Database, Scope
from threadkeep.errors import Forbidden
from threadkeep.store.remote.address import checked_token

OWN_TOKEN = "server"
"""The id of the token that a server is started with."""


class Unauthorized(Forbidden):
    """The request has no valid token."""


class Grant(NamedTuple):
    """What one request's token allows."""

    token_id: str
    scope: Scope  # all that it may see
    read_only: bool

    @property
    def user(self) -> str:
        return self.scope._tenant.user

    def check_writing(self) -> None:
        if self.read_only:
            raise Forbidden("this token is read-only")


class Access:
    def __init__(self, db: Database, own_token: str | None) -> None:
        self._db, self._tokens = db, db.aio.tokens
        self._own_token = None if own_token is None else checked_token(own_token).encode()

    async def grant(self, request: HTTPConnection) -> Grant:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("a token is required: send `Authorization: Bearer TOKEN`")
        return await self.grant_for(secret.strip())

    async def grant_for(self, secret: str) -> Grant:
        """Nothing is remembered, so a revocation holds at once."""
        if self._own_token is not None and hmac.compare_digest(secret.encode(), self._own_token):
            return Grant(OWN_TOKEN, self._db, read_only=False)
        token = await self._tokens.find(secret)
        if token is None:
            raise Unauthorized("the token is wrong, has expired or has been revoked")
        return Grant(token.id, self._db.for_user(token.user) if token.user else self._db, token.read_only)
