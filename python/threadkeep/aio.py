"""Scopes for async callers. They hold no logic: each method forwards to its blocking twin."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Mapping
from datetime import date
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, overload

from threadkeep.sessions import details, listing
from threadkeep.sessions.aio import AsyncSession
from threadkeep.sessions.exchange.json_values import Source
from threadkeep.sessions.listing import Page
from threadkeep.sessions.search import Hit, Hits
from threadkeep.sessions.usage import Usage, add_up
from threadkeep.store.usage import Grouping

if TYPE_CHECKING:
    from threadkeep.database import Scope
    from threadkeep.streams import AsyncStream


class AsyncScope:
    """A `Scope` whose methods are awaited if they reach the database. It belongs to no event loop."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._engine = scope, scope._engine

    async def session(self, id: object = None, create: bool = False) -> AsyncSession:
        """As `Scope.session`."""
        return AsyncSession(await self._engine.workers.run(self._scope.session, id, create))

    async def search(self, text: str, *, limit: int | None = 20, session: object = None) -> Hits[AsyncSession]:
        """As `Scope.search`."""
        hits = await self._engine.workers.run(self._scope.search, text, limit=limit, session=session)
        return Hits([Hit(hit.session.aio, hit.message, hit.snippet) for hit in hits], hits.skipped)

    @overload
    async def usage(self, by: None = None, *, since: date | None = None, until: date | None = None) -> Usage: ...

    @overload
    async def usage(
        self, by: Grouping, *, since: date | None = None, until: date | None = None
    ) -> dict[Any, Usage]: ...

    async def usage(
        self, by: Grouping | None = None, *, since: date | None = None, until: date | None = None
    ) -> Usage | dict[Any, Usage]:
        """As `Scope.usage`."""
        return await self._engine.workers.run(add_up, self._scope, None, by, since, until)

    async def sessions(
        self, limit: int = 50, *, cursor: str | None = None, offset: int = 0, exclude_prefix: str = ""
    ) -> Page[AsyncSession, Awaitable[int]]:
        """As `Scope.sessions`. The page's `total` is awaited."""
        found = await self._engine.workers.run(listing.page, self._scope, limit, cursor, offset, exclude_prefix)
        return listing.for_async(self._scope, found)

    async def import_(self, source: Source) -> list[AsyncSession]:
        """As `Scope.import_`."""
        return [*map(AsyncSession, await self._engine.workers.run(self._scope.import_, source))]

    @property
    def meta(self) -> Awaitable[dict[str, Any]]:
        """As `Scope.meta`, awaited."""
        return self._engine.workers.run(details.scope_meta, self._scope)

    async def update(self, *, meta: Mapping[str, Any]) -> None:
        """As `Scope.update`."""
        await self._engine.workers.run(self._scope.update, meta=meta)

    def for_user(self, user: str) -> AsyncScope:
        """The scope of one user, to whom everybody else's threads are `NotFound`."""
        return self._scope.for_user(user).aio

    def for_project(self, folder: str | os.PathLike[str]) -> AsyncScope:
        """The scope of the sessions that work in one folder."""
        return self._scope.for_project(folder).aio

    def stream(self, name: str) -> AsyncStream:
        """The event stream of that name. Each user has names of their own, and so has the database."""
        return self._scope.stream(name).aio

    async def streams(self) -> list[AsyncStream]:
        """The streams that `stream` can name, in order. A project lists those that were made in it."""
        return [stream.aio for stream in await self._engine.workers.run(self._scope.streams)]


class AsyncDatabase(AsyncScope):
    """An open database, for async callers."""

    async def close(self) -> None:
        """Finishes the writes under way and lets go of the database. Closing again does nothing."""
        import asyncio

        await asyncio.to_thread(self._engine.close)  # not on a worker, since it waits for them all

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self.close()
