"""Finding and making sessions' rows."""

from __future__ import annotations

import os
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Literal, NamedTuple

from threadkeep.errors import InvalidInput, NotFound, Sealed
from threadkeep.limits import checked_name
from threadkeep.store import Write, sessions, threads
from threadkeep.store.sql import now_us

if TYPE_CHECKING:
    from threadkeep.database import Scope

Status = Literal["idle", "running", "paused", "interrupted"]

_EPOCH = datetime.fromtimestamp(0, UTC)
_FIRST_US, _LAST_US = -62_000_000_000 * 10**6, 253_000_000_000 * 10**6  # in the years 5 and 9987


class SessionRow(NamedTuple):
    id: str
    owner: str
    project: str
    created_us: int
    updated_us: int
    messages: int
    sealed: int
    automatic_title: str | None
    details: bytes | None
    origin: str
    status: Status


def moment(time_us: int) -> datetime:
    """A client chooses the times that it stores, so they may lie outside the calendar."""
    return _EPOCH + timedelta(microseconds=min(max(time_us, _FIRST_US), _LAST_US))


def no_such_session(id: str) -> NotFound:
    return NotFound(f"there is no session {id!r}")


def sealed(id: str) -> Sealed:
    return Sealed(f"the session {id!r} is sealed: pass its serializer to `open` as `serde=`")


def new_id() -> str:
    return os.urandom(16).hex()


def checked_id(id: object) -> str:
    if not (name := checked_name("session id", id)):
        raise InvalidInput("the session id is empty")
    return name


def find_row(scope: Scope, id: str) -> SessionRow:
    row = scope._engine.store.run(scope._tenant, sessions.read_session, id)
    if row is None:
        raise no_such_session(id)
    return SessionRow(*row)


def open_row(scope: Scope, id: object, create: bool) -> SessionRow:
    store, tenant = scope._engine.store, scope._tenant
    if id is None:
        name = new_id()
        if not create and (latest := store.run(tenant, sessions.list_sessions, None, 1, 0, "")):
            return SessionRow(*latest[0])
    else:
        name = checked_id(id)
        if row := store.run(tenant, sessions.read_session, name):
            return SessionRow(*row)
        if not create:
            raise no_such_session(name)
    calls = [threads.create_thread(name, "", now_us())]
    (error,) = store.commit([Write(tenant, calls)])
    if error is not None and not isinstance(error, NotFound):
        raise error
    return find_row(scope, name)
