"""The transcript as records for readers."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from threadkeep._core import Numbers, Snapshot
from threadkeep.history import Thread
from threadkeep.history.codec import INERT
from threadkeep.history.messages import Kind
from threadkeep.history.readable import Load, ToolCall, read_message
from threadkeep.history.transcript import Card, head_lists, message_id, read_cards

_EPOCH = datetime.fromtimestamp(0, UTC)


class Message(NamedTuple):
    id: str
    role: str
    text: str
    created_at: datetime
    kind: Literal["message", "summary"]
    in_context: bool
    position: int  # in the transcript, from 0
    meta: dict[str, Any]
    thinking: str
    tool_calls: list[ToolCall]
    tool_call_id: str | None
    original: dict[str, Any]


class Messages(list[Message]):
    """Part of a transcript, oldest first.

    Give `cursor` to `messages(after=)` for what came since. If `reset` is then true, something
    earlier has changed, and the page replaces all that was read before.
    """

    def __init__(self, messages: Iterable[Message] = (), cursor: str = "", reset: bool = False) -> None:
        super().__init__(messages)
        self.cursor, self.reset = cursor, reset


def moment(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)


class Excerpt(NamedTuple):
    """Entries of a transcript, decoded while the thread is locked and made into records afterwards."""

    positions: Iterable[int]
    cards: list[Card]
    in_context: list[bool]
    stored: Snapshot

    def records(self, load: Load | None) -> list[Message]:
        records = []
        parts = zip(self.positions, self.cards, self.in_context, self.stored.rebuild(INERT), strict=True)
        for position, card, in_context, stored in parts:
            read = read_message(stored, load)
            records.append(
                Message(
                    message_id(card.key, read.id),
                    read.role,
                    read.text,
                    moment(1000 * card.time_ms),
                    "summary" if card.kind == Kind.SUMMARY else "message",
                    in_context,
                    position,
                    {},
                    read.thinking,
                    read.calls,
                    read.answers[0] if read.answers else None,
                    read.fields,
                )
            )
        return records


def excerpt(thread: Thread, numbers: Numbers, positions: Iterable[int]) -> Excerpt:
    """Of the cards `numbers`, which stand at `positions` in the transcript."""
    cards = read_cards(thread, numbers)
    left = set((numbers - thread.numbers(head_lists(thread).context)).tolist())
    stored = thread.decode_items(Numbers([card.message for card in cards]))
    return Excerpt(positions, cards, [number not in left for number in numbers.tolist()], stored)


def window(thread: Thread, last: int | None) -> Excerpt:
    entries = thread.numbers(head_lists(thread).transcript)
    start = 0 if last is None else max(0, len(entries) - last)
    return excerpt(thread, entries.part(start), range(start, len(entries)))
