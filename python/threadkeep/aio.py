"""Scopes for async callers. They hold no logic: each method forwards to its blocking twin."""

from __future__ import annotations

import os
from collections.abc import Awaitable
from datetime import date
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from threadkeep.database import Database, Scope
from threadkeep.limits import DEFAULT_FILE_BYTES, DEFAULT_KEPT_TURNS
from threadkeep.sessions import details, listing
from threadkeep.sessions.aio import AsyncSession
from threadkeep.sessions.exchange.json_values import Source
from threadkeep.sessions.listing import Page
from threadkeep.sessions.search import Hit, Hits
from threadkeep.sessions.usage import Usage, add_up
from threadkeep.store.usage import Grouping
from threadkeep.tokens import AsyncTokens
from threadkeep.twins import twin

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

    from threadkeep.langgraph import ThreadkeepSaver
    from threadkeep.langgraph.meter import Meter
    from threadkeep.langgraph.middleware import InboxMiddleware
    from threadkeep.streams import AsyncStream

B = TypeVar("B")


class AsyncScope:
    """A `Scope` whose methods are awaited if they reach the database. It belongs to no event loop."""

    def __init__(self, scope: Scope) -> None:
        self._blocking, self._engine = scope, scope._engine

    def saver(
        self,
        *,
        serde: SerializerProtocol | None = None,
        keep: int | None = None,
        transcript: bool = True,
        trust: bool = False,
        carry_limit: int | None = None,
    ) -> ThreadkeepSaver:
        """As `Scope.saver`. One saver serves both kinds of caller."""
        return self._blocking.saver(serde=serde, keep=keep, transcript=transcript, trust=trust, carry_limit=carry_limit)

    def meter(self) -> Meter:
        """As `Scope.meter`."""
        return self._blocking.meter()

    def middleware(self) -> InboxMiddleware:
        """As `Scope.middleware`."""
        return self._blocking.middleware()

    def backend(
        self, backend: B, *, max_file_bytes: int = DEFAULT_FILE_BYTES, keep_turns: int = DEFAULT_KEPT_TURNS
    ) -> B:
        """As `Scope.backend`."""
        return self._blocking.backend(backend, max_file_bytes=max_file_bytes, keep_turns=keep_turns)

    async def session(self, id: object = None, create: bool = False) -> AsyncSession:
        """As `Scope.session`."""
        return AsyncSession(await self._engine.workers.run(self._blocking.session, id, create))

    async def search(self, text: str, *, limit: int | None = 20, session: object = None) -> Hits[AsyncSession]:
        """As `Scope.search`."""
        hits = await self._engine.workers.run(self._blocking.search, text, limit=limit, session=session)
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
        return await self._engine.workers.run(add_up, self._blocking, None, by, since, until)

    async def sessions(
        self, limit: int = 50, *, cursor: str | None = None, offset: int = 0, exclude_prefix: str = ""
    ) -> Page[AsyncSession, Awaitable[int]]:
        """As `Scope.sessions`. The page's `total` is awaited."""
        found = await self._engine.workers.run(listing.page, self._blocking, limit, cursor, offset, exclude_prefix)
        return listing.for_async(self._blocking, found)

    async def import_(self, source: Source) -> list[AsyncSession]:
        """As `Scope.import_`."""
        return [*map(AsyncSession, await self._engine.workers.run(self._blocking.import_, source))]

    @property
    def meta(self) -> Awaitable[dict[str, Any]]:
        """As `Scope.meta`, awaited."""
        return self._engine.workers.run(details.scope_meta, self._blocking)

    update = twin(Scope.update)
    prune = twin(Scope.prune)

    def for_user(self, user: str) -> AsyncScope:
        """The scope of one user, to whom everybody else's threads are `NotFound`."""
        return self._blocking.for_user(user).aio

    def for_project(self, folder: str | os.PathLike[str]) -> AsyncScope:
        """The scope of the sessions that work in one folder."""
        return self._blocking.for_project(folder).aio

    def stream(self, name: str) -> AsyncStream:
        """The event stream of that name. Each user has names of their own, and so has the database."""
        return self._blocking.stream(name).aio

    async def streams(self) -> list[AsyncStream]:
        """The streams that `stream` can name, in order. A project lists those that were made in it."""
        return [stream.aio for stream in await self._engine.workers.run(self._blocking.streams)]


class AsyncDatabase(AsyncScope):
    """An open database, for async callers."""

    _blocking: Database

    archive = twin(Database.archive)
    maintain = twin(Database.maintain)
    adopt = twin(Database.adopt)
    backup = twin(Database.backup)
    check = twin(Database.check)
    stats = twin(Database.stats)

    @property
    def tokens(self) -> AsyncTokens:
        """As `Database.tokens`."""
        return AsyncTokens(self._blocking.tokens)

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
