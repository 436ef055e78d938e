"""Lists of sessions, newest first."""

from __future__ import annotations

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Generic, TypeVar

from threadkeep.errors import InvalidInput, NotFound
from threadkeep.limits import checked_count, checked_name
from threadkeep.sessions.rows import SessionRow, checked_id, no_such_session
from threadkeep.sessions.session import Session
from threadkeep.store import sessions

if TYPE_CHECKING:
    from collections.abc import Awaitable

    from threadkeep.database import Scope
    from threadkeep.sessions.aio import AsyncSession

S = TypeVar("S")
T = TypeVar("T")

LATEST = "last"


class Page(list[S], Generic[S, T]):
    """Some sessions. `cursor` leads to the next page, and is `None` on the last."""

    def __init__(self, found: Iterable[S], cursor: str | None, total: Callable[[], T]) -> None:
        super().__init__(found)
        self.cursor, self._total = cursor, total

    @property
    def total(self) -> T:
        """How many there are on all pages, counted when first wanted. Async callers await it."""
        return self._total()


def page(scope: Scope, limit: int, cursor: str | None, offset: int, exclude_prefix: str) -> Page[Session, int]:
    store, tenant, prefix = scope._engine.store, scope._tenant, checked_name("prefix", exclude_prefix or "")
    below, offset = _parse(cursor) if cursor else None, checked_count("offset", offset)
    found = store.run(tenant, sessions.list_sessions, below, checked_count("limit", limit) + 1, offset, prefix)
    rows = [SessionRow(*row) for row in found[:limit]]
    following = _cursor(rows[-1]) if rows and len(found) > limit else None
    total = cache(lambda: store.run(tenant, sessions.count_sessions, prefix))
    return Page((Session(scope, row) for row in rows), following, total)


def for_async(scope: Scope, found: Page[Session, int]) -> Page[AsyncSession, Awaitable[int]]:
    from threadkeep.sessions.aio import AsyncSession

    return Page(map(AsyncSession, found), found.cursor, partial(scope._engine.workers.run, found._total))


def resolve(scope: Scope, name: str) -> Session:
    """The session that a person means by an id, the start of only one id, or `last`."""
    ids = scope._engine.store.run(scope._tenant, sessions.match_sessions, checked_id(name), 2)
    if name == LATEST and name not in ids:
        if latest := scope.sessions(limit=1):
            return latest[0]
        raise NotFound("there are no sessions yet")
    if not ids:
        raise no_such_session(name)
    if len(ids) > 1 and ids[0] != name:
        raise InvalidInput(f"more than one session starts with {name!r}, such as {ids[0]!r} and {ids[1]!r}")
    return scope.session(ids[0])


def _cursor(row: SessionRow) -> str:
    return urlsafe_b64encode(f"{row.updated_us} {row.id}".encode()).decode().rstrip("=")


def _parse(cursor: str) -> tuple[int, str]:
    try:
        time, id = urlsafe_b64decode(cursor + "==").decode().split(" ", 1)
        int(time).to_bytes(8, signed=True)  # any that a row can hold
        return int(time), checked_name("session id", id)
    except (ValueError, TypeError, OverflowError):
        raise InvalidInput(f"{cursor!r} is not the cursor of a page of sessions") from None
