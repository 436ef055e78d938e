"""`Session`: one conversation. Its methods only delegate."""

from __future__ import annotations

from collections.abc import Callable, Collection
from datetime import date, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from threadkeep.errors import Refused
from threadkeep.history import Draft, Thread
from threadkeep.history.readable import Load
from threadkeep.sessions import reading
from threadkeep.sessions.appending import Append, append_to_graph
from threadkeep.sessions.incoming import plain_messages
from threadkeep.sessions.reading import Messages
from threadkeep.sessions.rows import SessionRow, find_row, no_such_session
from threadkeep.sessions.usage import Usage, add_up, record_usage
from threadkeep.store.sessions import GONE, require_session
from threadkeep.store.usage import Grouping

if TYPE_CHECKING:
    from threadkeep.database import Scope
    from threadkeep.sessions.aio import AsyncSession

R = TypeVar("R")


class Session:
    """A conversation. Its methods read the database; its attributes are as of when it was fetched or refreshed."""

    def __init__(self, scope: Scope, row: SessionRow) -> None:
        self._scope, self._engine, self._tenant, self._row = scope, scope._engine, scope._tenant, row
        self.id = row.id

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    @property
    def aio(self) -> AsyncSession:
        """The same session for async callers."""
        from threadkeep.sessions.aio import AsyncSession

        return AsyncSession(self)

    @property
    def owner(self) -> str | None:
        return self._row.owner or None

    @property
    def project(self) -> str | None:
        return self._row.project or None

    @property
    def created_at(self) -> datetime:
        return reading.moment(self._row.created_us)

    @property
    def updated_at(self) -> datetime:
        """When the transcript last changed."""
        return reading.moment(self._row.updated_us)

    @property
    def message_count(self) -> int:
        return self._row.messages

    def refresh(self) -> None:
        """Brings the attributes up to date."""
        self._row = find_row(self._scope, self.id)

    def messages(self, *, last: int | None = None) -> Messages:
        """The transcript, oldest first."""
        return Messages(self._read(partial(reading.window, last=last)).records(self._load))

    def append(
        self,
        *messages: Any,
        usage: Any = None,
        note: str | None = None,
        thinking: str | None = None,
        keep_kwargs: Collection[str] | None = None,
    ) -> list[str]:
        """Adds dicts, LangChain messages or SDK objects in one commit, and returns their ids.

        `note` reaches the model but not readers, and `thinking` readers but not the model.
        `keep_kwargs` names the only `additional_kwargs` to store.
        """
        append = Append(
            self, plain_messages(messages, note=note, thinking=thinking, keep_kwargs=keep_kwargs), usage=usage
        )
        ids = self._write(append.store)
        return append_to_graph(append) if ids is None else ids

    @overload
    def usage(self, by: None = None, *, since: date | None = None, until: date | None = None) -> Usage: ...

    @overload
    def usage(self, by: Grouping, *, since: date | None = None, until: date | None = None) -> dict[Any, Usage]: ...

    def usage(
        self, by: Grouping | None = None, *, since: date | None = None, until: date | None = None
    ) -> Usage | dict[Any, Usage]:
        """The tokens that its model calls have used, in all or by "model" or "day"."""
        return add_up(self._scope, self.id, by, since, until)

    def record_usage(self, usage: object, *, id: object = None, model: str | None = None) -> None:
        """Counts a call that leaves no message, such as a summary's. The same `id` never counts twice."""
        record_usage(self, usage, id, model)

    # What the modules behind these methods build on

    def _thread(self) -> Thread:
        return self._engine.history.thread(self.id, self._engine.seal)

    @property
    def _load(self) -> Load | None:
        """What `read_message` opens a sealed thread's messages with."""
        codec = self._engine.codec
        return codec.load if codec.hides_values else None

    def _read(self, look: Callable[[Thread], R]) -> R:
        thread = self._thread()
        found = self._engine.history.read(self._tenant, thread, look)
        if not thread.version:  # it is empty, or has been deleted
            self.refresh()
        return found

    def _write(self, change: Callable[[Draft], R]) -> R:
        try:
            return self._engine.history.write(self._tenant, self._thread(), partial(self._guarded, change))
        except Refused as refusal:
            raise self._explained(refusal) from None

    async def _awrite(self, change: Callable[[Draft], R]) -> R:
        try:
            return await self._engine.history.awrite(self._tenant, self._thread(), partial(self._guarded, change))
        except Refused as refusal:
            raise self._explained(refusal) from None

    def _guarded(self, change: Callable[[Draft], R], draft: Draft) -> R:
        """Runs a change with the checks that every write of a session needs."""
        draft.is_sealed |= self._engine.codec.hides_values
        if not draft.thread.version:  # a write would make a deleted thread again
            draft.calls.append(require_session(self.id, self._row.created_us))
        return change(draft)

    def _explained(self, refusal: Refused) -> Exception:
        return no_such_session(self.id) if refusal.reason == GONE else refusal
