"""Scopes for async callers. They hold no logic: each method forwards to its blocking twin."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Mapping
from datetime import date, timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from threadkeep.limits import ARCHIVE_LIMIT, DEFAULT_FILE_BYTES, DEFAULT_KEPT_TURNS, GRACE
from threadkeep.sessions import details, listing
from threadkeep.sessions.aio import AsyncSession
from threadkeep.sessions.exchange.json_values import Source
from threadkeep.sessions.listing import Page
from threadkeep.sessions.search import Hit, Hits
from threadkeep.sessions.usage import Usage, add_up
from threadkeep.store.usage import Grouping
from threadkeep.tokens import AsyncTokens
from threadkeep.upkeep.reports import CheckReport, Stats, UpkeepReport

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

    from threadkeep.database import Database, Scope
    from threadkeep.langgraph import ThreadkeepSaver
    from threadkeep.langgraph.meter import Meter
    from threadkeep.langgraph.middleware import InboxMiddleware
    from threadkeep.streams import AsyncStream

B = TypeVar("B")


class AsyncScope:
    """A `Scope` whose methods are awaited if they reach the database. It belongs to no event loop."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._engine = scope, scope._engine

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
        return self._scope.saver(serde=serde, keep=keep, transcript=transcript, trust=trust, carry_limit=carry_limit)

    def meter(self) -> Meter:
        """As `Scope.meter`."""
        return self._scope.meter()

    def middleware(self) -> InboxMiddleware:
        """As `Scope.middleware`."""
        return self._scope.middleware()

    def backend(
        self, backend: B, *, max_file_bytes: int = DEFAULT_FILE_BYTES, keep_turns: int = DEFAULT_KEPT_TURNS
    ) -> B:
        """As `Scope.backend`."""
        return self._scope.backend(backend, max_file_bytes=max_file_bytes, keep_turns=keep_turns)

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

    async def prune(
        self, older_than: timedelta | None = None, *, keep_checkpoints: int | None = None, dry_run: bool = False
    ) -> UpkeepReport:
        """As `Scope.prune`."""
        run = self._engine.workers.run
        return await run(self._scope.prune, older_than, keep_checkpoints=keep_checkpoints, dry_run=dry_run)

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

    _scope: Database

    async def archive(
        self, idle: timedelta, *, limit: int | None = ARCHIVE_LIMIT, dry_run: bool = False
    ) -> UpkeepReport:
        """As `Database.archive`."""
        return await self._engine.workers.run(self._scope.archive, idle, limit=limit, dry_run=dry_run)

    async def maintain(
        self,
        *,
        delete_sessions: timedelta | None = None,
        prune_checkpoints: timedelta | None = None,
        keep_checkpoints: int | None = None,
        expire_streams: timedelta | None = None,
        close_streams: timedelta | None = None,
        archive: timedelta | None = None,
        grace: timedelta = GRACE,
        budget: timedelta | None = None,
        dry_run: bool = False,
    ) -> UpkeepReport:
        """As `Database.maintain`."""
        return await self._engine.workers.run(
            self._scope.maintain,
            delete_sessions=delete_sessions,
            prune_checkpoints=prune_checkpoints,
            keep_checkpoints=keep_checkpoints,
            expire_streams=expire_streams,
            close_streams=close_streams,
            archive=archive,
            grace=grace,
            budget=budget,
            dry_run=dry_run,
        )

    async def adopt(self) -> str:
        """As `Database.adopt`."""
        return await self._engine.workers.run(self._scope.adopt)

    async def backup(self, dest: str | os.PathLike[str]) -> None:
        """As `Database.backup`."""
        await self._engine.workers.run(self._scope.backup, dest)

    async def check(self) -> CheckReport:
        """As `Database.check`."""
        return await self._engine.workers.run(self._scope.check)

    async def stats(self) -> Stats:
        """As `Database.stats`."""
        return await self._engine.workers.run(self._scope.stats)

    @property
    def tokens(self) -> AsyncTokens:
        """As `Database.tokens`."""
        return AsyncTokens(self._scope.tokens)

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
