"""The transcript as records for readers."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple

from threadkeep._core import Numbers
from threadkeep.errors import InvalidInput
from threadkeep.history import Thread
from threadkeep.history.codec import INERT, Codec
from threadkeep.history.entries import key_of
from threadkeep.history.messages import Kind
from threadkeep.history.readable import Load, ToolCall, read_message
from threadkeep.history.transcript import Card, head_lists, message_id, read_cards
from threadkeep.sessions import annotations as message_meta
from threadkeep.sessions.cutoff import sent_cards
from threadkeep.sessions.rows import moment

_CURSOR = re.compile("[0-9]{1,12}-[0-9a-f]{1,16}")


class Message(NamedTuple):
    """One entry of a transcript. `original` holds all that was stored."""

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


class Excerpt(NamedTuple):
    """Entries of a transcript, decoded while the thread is locked and made into records afterwards."""

    positions: Iterable[int]
    cards: list[Card]
    in_context: list[bool]
    stored: Callable[[], list[Any]]
    patches: dict[int, list[str]]

    def records(self, codec: Codec) -> list[Message]:
        load = codec.opener
        records = []
        parts = zip(self.positions, self.cards, self.in_context, self.stored(), strict=True)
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
                    message_meta.merged(codec, self.patches[card.key]) if card.key in self.patches else {},
                    read.thinking,
                    read.calls,
                    read.answers[0] if read.answers else None,
                    read.fields,
                )
            )
        return records


def excerpt(thread: Thread, numbers: Numbers, positions: Iterable[int], load: Load | None = None) -> Excerpt:
    """Of the cards `numbers`, which stand at `positions` in the transcript."""
    cards = read_cards(thread, numbers)
    left = set((numbers - sent_cards(thread, load)).tolist())
    stored = thread.decode_items(Numbers([card.message for card in cards]))
    in_context = [number not in left for number in numbers.tolist()]
    patches = message_meta.patches_of(thread, (card.key for card in cards))
    return Excerpt(positions, cards, in_context, partial(stored.rebuild, INERT), patches)


def window(
    thread: Thread, last: int | None, after: str | None, before: int | None, load: Load | None = None
) -> tuple[Excerpt, str, bool]:
    """The entries that `Session.messages` was asked for, the cursor at their end, and whether `after` was void."""
    entries, context = thread.numbers(head_lists(thread).transcript), sent_cards(thread, load)
    start, stop = 0, len(entries) if before is None else min(before, len(entries))
    reset = False
    if after:
        if not _CURSOR.fullmatch(str(after)):
            raise InvalidInput(f"{after!r} is not the cursor of a page of messages")
        seen = int(after.partition("-")[0])
        reset = seen > len(entries) or after != _cursor(thread, entries, context, seen)
        start = 0 if reset else min(seen, stop)
    if last is not None:
        reset = reset or (bool(after) and stop - last > start)  # the page would leave a gap
        start = max(start, stop - last)
    return (
        excerpt(thread, entries.part(start, stop), range(start, stop), load),
        _cursor(thread, entries, context, stop),
        reset,
    )


def _cursor(thread: Thread, entries: Numbers, context: Numbers, length: int) -> str:
    """Stands for the first `length` entries, and for which of them are in the context."""
    seen = entries.part(0, length)
    newest = read_cards(thread, seen.part(max(0, length - 1)))  # tells a thread from an earlier one of its name
    state = (seen.runs(), (seen - context).runs(), [(card.key, card.time_ms) for card in newest])
    return f"{length}-{key_of(state):x}"
