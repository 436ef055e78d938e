"""`Session.context`: what to send the model now."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from threadkeep._core import estimate_tokens, fresh
from threadkeep.errors import Conflict, InvalidInput
from threadkeep.history import Thread
from threadkeep.limits import checked_count
from threadkeep.sessions import head
from threadkeep.sessions.compaction import Compaction
from threadkeep.sessions.fitting import fitted
from threadkeep.sessions.units import Counter, Sent
from threadkeep.sessions.view import Tally, View, Window

if TYPE_CHECKING:
    from threadkeep.sessions.session import Session

UNBOUNDED = 1 << 60

Summarize = Callable[[list[Sent]], Any]


class Request(NamedTuple):
    session: Session
    max_tokens: int | None
    summarize: Summarize | None
    compact_at: float
    force: bool
    summary_tokens: int | None
    count_tokens: Counter | None

    def answer(self) -> list[Sent]:
        found = self._prepare()
        if isinstance(found, list):
            return found
        assert self.summarize is not None
        while piece := found.next_piece():
            found.take(self.summarize(piece))
        return self._finish(found)

    async def async_answer(self) -> list[Sent]:
        """A summary takes seconds, so no worker of the database waits for it."""
        import asyncio

        run = self.session._engine.workers.run
        found = await run(self._prepare)
        if isinstance(found, list):
            return found
        assert self.summarize is not None
        while piece := await run(found.next_piece):
            summary = await asyncio.to_thread(self.summarize, piece)
            await run(found.take, await summary if isinstance(summary, Awaitable) else summary)
        return await run(self._finish, found)

    def _prepare(self) -> list[Sent] | Compaction:
        self._check()
        size = self.max_tokens or UNBOUNDED
        if self.summarize is None:
            return self._fitted()
        found = self._within(-1 if self.force else self.compact_at * size)
        if isinstance(found, list):
            return found
        return Compaction(found, size, self.summary_tokens, self._count, forced=self.force)

    def _finish(self, compaction: Compaction) -> list[Sent]:
        compaction.commit(self.session)
        return self._fitted()

    def _check(self) -> None:
        for name, tokens in (("max_tokens", self.max_tokens), ("summary_tokens", self.summary_tokens)):
            if tokens is not None and not checked_count(name, tokens):
                raise InvalidInput(f"{name} must be more than 0")
        if not 0 < self.compact_at <= 1:
            raise InvalidInput(f"compact_at is a part of max_tokens, above 0 and up to 1, not {self.compact_at!r}")
        if self.force and self.summarize is None:
            raise InvalidInput("force=True needs a `summarize` function")

    def _fitted(self) -> list[Sent]:
        size = self.max_tokens or UNBOUNDED
        found = self._within(size)
        return found if isinstance(found, list) else fresh(fitted(found, size, self._count))

    def _within(self, tokens: float) -> list[Sent] | Window:
        """The whole context if it has no more than these tokens, or else its units."""

        def look(thread: Thread) -> list[Sent] | tuple[Window, Tally]:
            if self.summarize is not None and head.has_graph(thread):
                raise Conflict(f"a graph owns the session {thread.name!r}, so only its middleware may summarise it")
            view = View.of(thread, self.session._load)
            view.follow(thread)
            return view.whole() if view.tokens <= tokens and not self.count_tokens else (view.window(), view.tally)

        found = self.session._read(look)
        if isinstance(found, list):
            return found
        window, tally = found
        window = tally.recount(window, self.count_tokens) if self.count_tokens else window
        return window if window.tokens > tokens else fresh([sent for unit in window.units for sent in unit.sent])

    def _count(self, sent: Sent) -> int:
        return self.count_tokens(fresh(sent)) if self.count_tokens else estimate_tokens(sent)
