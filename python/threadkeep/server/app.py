"""Puts the server's routes together."""

import os

from starlette.applications import Starlette

from threadkeep.database import Database
from threadkeep.errors import InvalidInput, ThreadkeepError
from threadkeep.limits import MAX_REQUEST_BYTES
from threadkeep.server import failures, viewer
from threadkeep.server.access import Access
from threadkeep.server.api import Api
from threadkeep.server.backend import Backend
from threadkeep.server.events import Events
from threadkeep.store.local import LocalStore


def create_app(db: Database, *, token: str | None = None, max_request_bytes: int = MAX_REQUEST_BYTES) -> Starlette:
    """An ASGI app that serves `db`, alone or mounted in another. The caller closes `db`.

    `token`, else `THREADKEEP_TOKEN`, allows everything. With neither, only `db.tokens` are accepted.
    """
    if not isinstance(db, Database) or not isinstance(db._engine.store, LocalStore):
        raise InvalidInput("a server needs a whole SQLite or PostgreSQL database, as `threadkeep.open` returns it")
    access = Access(db, os.environ.get("THREADKEEP_TOKEN") or None if token is None else token)
    routes = [
        *Backend(db, access, max_request_bytes).routes(),
        *Api(db, access, max_request_bytes).routes(),
        *Events(db, access).routes(),
        *viewer.routes(),
    ]
    return Starlette(routes=routes, exception_handlers={ThreadkeepError: failures.as_response})
