"""`AsyncSession`: a session for async callers. It holds no logic."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Collection
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, overload

from threadkeep.limits import COMPACT_AT, DEFAULT_FILE_BYTES, DEFAULT_KEPT_TURNS, LEASE_SECONDS
from threadkeep.sessions.appending import Append, append_to_graph
from threadkeep.sessions.context import Request, Summarize
from threadkeep.sessions.inbox import Inbox
from threadkeep.sessions.incoming import plain_messages
from threadkeep.sessions.rows import Status
from threadkeep.sessions.run import AsyncRun
from threadkeep.sessions.session import Session
from threadkeep.sessions.turns import TurnLike
from threadkeep.sessions.units import Counter
from threadkeep.sessions.usage import Usage, add_up
from threadkeep.store.usage import Grouping
from threadkeep.streams import Event
from threadkeep.twins import twin

if TYPE_CHECKING:
    from agents import SessionSettings

    from threadkeep.files.tracking import AsyncTracking, Pathlike
    from threadkeep.openai_agents.session import AgentsSession


class AsyncSession:
    """A `Session` whose methods are awaited if they reach the database."""

    def __init__(self, session: Session) -> None:
        self._blocking, self._engine = session, session._engine
        self.id = session.id

    def __repr__(self) -> str:
        return f"<AsyncSession {self.id!r}>"

    @property
    def title(self) -> str | None:
        """As `Session.title`."""
        return self._blocking.title

    @property
    def meta(self) -> dict[str, Any]:
        """As `Session.meta`."""
        return self._blocking.meta

    @property
    def owner(self) -> str | None:
        """As `Session.owner`."""
        return self._blocking.owner

    @property
    def project(self) -> str | None:
        """As `Session.project`."""
        return self._blocking.project

    @property
    def created_at(self) -> datetime:
        """As `Session.created_at`."""
        return self._blocking.created_at

    @property
    def updated_at(self) -> datetime:
        """As `Session.updated_at`."""
        return self._blocking.updated_at

    @property
    def message_count(self) -> int:
        """As `Session.message_count`."""
        return self._blocking.message_count

    @property
    def status(self) -> Status:
        """As `Session.status`."""
        return self._blocking.status

    refresh = twin(Session.refresh)
    unsend = twin(Session.unsend)
    inbox = twin(Session.inbox)
    stop = twin(Session.stop)
    events = twin(Session.events)
    update = twin(Session.update)
    annotate = twin(Session.annotate)
    messages = twin(Session.messages)
    record_usage = twin(Session.record_usage)
    turns = twin(Session.turns)
    forget = twin(Session.forget)
    export = twin(Session.export)
    diff = twin(Session.diff)
    rewind = twin(Session.rewind)
    redo = twin(Session.redo)
    delete = twin(Session.delete)

    async def context(
        self,
        max_tokens: int | None = None,
        summarize: Summarize | None = None,
        *,
        compact_at: float = COMPACT_AT,
        force: bool = False,
        summary_tokens: int | None = None,
        count_tokens: Counter | None = None,
    ) -> list[dict[str, Any]]:
        """As `Session.context`. `summarize` may be async."""
        request = Request(self._blocking, max_tokens, summarize, compact_at, force, summary_tokens, count_tokens)
        return await request.async_answer()

    def track(
        self, *paths: Pathlike, max_file_bytes: int = DEFAULT_FILE_BYTES, keep_turns: int = DEFAULT_KEPT_TURNS
    ) -> AsyncTracking:
        """As `Session.track`, for `async with`."""
        from threadkeep.files.tracking import AsyncTracking

        return AsyncTracking(self._blocking.track(*paths, max_file_bytes=max_file_bytes, keep_turns=keep_turns))

    async def fork(self, turn: TurnLike | None = None, *, id: object = None) -> AsyncSession:
        """As `Session.fork`."""
        return AsyncSession(await self._engine.workers.run(self._blocking.fork, turn, id=id))

    async def send(self, message: Any, *, id: object = None) -> str:
        """As `Session.send`. The message is captured before the first await."""
        inbox = Inbox.of(self._blocking)
        name, posting = inbox.letter(message, id)
        await self._engine.workers.run(inbox.post, [posting])
        return name

    def run(self, *, resume: bool = False, lease_seconds: float = LEASE_SECONDS) -> AsyncRun:
        """As `Session.run`, for `async with`."""
        return AsyncRun(self._blocking.run(resume=resume, lease_seconds=lease_seconds))

    def follow(self, after: int | str | None = None) -> AsyncGenerator[Event, None]:
        """As `Session.follow`. While it waits, it holds no thread."""
        return self._blocking._stream().aio.follow(after)

    def openai(self, settings: SessionSettings | None = None) -> AgentsSession:
        """As `Session.openai`. A session that a graph owns is refused at its first use."""
        from threadkeep.openai_agents.session import AgentsSession

        return AgentsSession(self._blocking, settings)

    async def append(
        self,
        *messages: Any,
        usage: Any = None,
        note: str | None = None,
        thinking: str | None = None,
        keep_kwargs: Collection[str] | None = None,
    ) -> list[str]:
        """As `Session.append`. The messages are captured before the first await."""
        plain = plain_messages(messages, note=note, thinking=thinking, keep_kwargs=keep_kwargs)
        append = Append(self._blocking, plain, usage=usage)
        ids = await self._blocking._awrite(append.store)
        return await self._engine.workers.run(append_to_graph, append) if ids is None else ids

    @overload
    async def usage(self, by: None = None, *, since: date | None = None, until: date | None = None) -> Usage: ...

    @overload
    async def usage(
        self, by: Grouping, *, since: date | None = None, until: date | None = None
    ) -> dict[Any, Usage]: ...

    async def usage(
        self, by: Grouping | None = None, *, since: date | None = None, until: date | None = None
    ) -> Usage | dict[Any, Usage]:
        """As `Session.usage`."""
        return await self._engine.workers.run(add_up, self._blocking._scope, self.id, by, since, until)
