"""`AsyncSession`: a session for async callers. It holds no logic."""

from __future__ import annotations

from collections.abc import Collection
from datetime import date, datetime
from typing import Any, overload

from threadkeep.sessions.appending import Append, append_to_graph
from threadkeep.sessions.context import COMPACT_AT, Request, Summarize
from threadkeep.sessions.incoming import plain_messages
from threadkeep.sessions.session import Session
from threadkeep.sessions.turns import TurnLike
from threadkeep.sessions.units import Counter
from threadkeep.sessions.usage import Usage, add_up
from threadkeep.store.usage import Grouping
from threadkeep.twins import twin


class AsyncSession:
    """A `Session` whose methods are awaited if they reach the database."""

    def __init__(self, session: Session) -> None:
        self._blocking, self._engine = session, session._engine
        self.id = session.id

    def __repr__(self) -> str:
        return f"<AsyncSession {self.id!r}>"

    @property
    def title(self) -> str | None:
        return self._blocking.title

    @property
    def meta(self) -> dict[str, Any]:
        return self._blocking.meta

    @property
    def owner(self) -> str | None:
        return self._blocking.owner

    @property
    def project(self) -> str | None:
        return self._blocking.project

    @property
    def created_at(self) -> datetime:
        return self._blocking.created_at

    @property
    def updated_at(self) -> datetime:
        return self._blocking.updated_at

    @property
    def message_count(self) -> int:
        return self._blocking.message_count

    refresh = twin(Session.refresh)
    update = twin(Session.update)
    annotate = twin(Session.annotate)
    messages = twin(Session.messages)
    record_usage = twin(Session.record_usage)
    turns = twin(Session.turns)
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

    async def fork(self, turn: TurnLike | None = None, *, id: object = None) -> AsyncSession:
        """As `Session.fork`."""
        return AsyncSession(await self._engine.workers.run(self._blocking.fork, turn, id=id))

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
