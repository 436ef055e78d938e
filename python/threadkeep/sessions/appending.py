"""Adding messages to a session."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from threadkeep._core import Numbers, random_number
from threadkeep.history import Draft
from threadkeep.history.transcript import Origin, Transcript, message_id
from threadkeep.sessions import head
from threadkeep.sessions.incoming import capture_messages
from threadkeep.sessions.usage import AppendedCharges
from threadkeep.store import Call
from threadkeep.store.sql import now_us

if TYPE_CHECKING:
    from threadkeep.sessions.session import Session


class Append:
    """Plain messages as they were at the call. With `by_id=False` their ids are not looked at: all are new."""

    def __init__(
        self, session: Session, messages: list[dict[str, Any]], *, usage: Any = None, by_id: bool = True
    ) -> None:
        self.session, self.messages, self.usage = session, messages, usage
        self.thread = session._thread()
        self.calls: list[Call] = []  # procedures that commit with the messages
        self.origin = Origin(hex(random_number()), now_us() // 1000)
        self.charges = AppendedCharges(session, messages if by_id else [], usage, self.origin.time_ms)
        self.calls += self.charges.calls
        self._by_id, self._ids = by_id, [message.get("id") for message in messages]
        self._snapshot = capture_messages(session._engine.codec, self.thread, messages)

    def charge_as(self, messages: list[dict[str, Any]]) -> None:
        """Keys the charges by the ids that the messages have been given since, by which a saver will know them."""
        others = [call for call in self.calls if call not in self.charges.calls]
        self.charges = AppendedCharges(self.session, messages, self.usage, self.origin.time_ms)
        self.calls = others + self.charges.calls

    def encode(self) -> Numbers:
        """The messages' items. Call it inside a change."""
        return self.thread.numbers(self._snapshot.encode()[0])

    def store(self, draft: Draft) -> list[str] | None:
        """The change. It returns the ids, or changes nothing and returns `None` if a graph owns the thread."""
        thread = self.thread
        if head.has_graph(thread):
            return None
        transcript = Transcript.at(thread, head.current(thread).lists)
        self.charges.store(draft)
        keys = transcript.add(self.encode(), self.origin, by_id=self._by_id)
        head.advance(draft, transcript.save())
        ids = [*map(message_id, keys, self._ids)]
        draft.calls += self.calls
        return ids


def append_to_graph(append: Append) -> list[str]:
    from threadkeep.langgraph import appending

    return appending.append_to_graph(append)
