"""Erasing one message's content from all that a thread has stored."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from threadkeep._core import Each, Numbers, Opaque
from threadkeep.errors import NotFound, Sealed
from threadkeep.history import Draft, Thread
from threadkeep.history.codec import INERT, Codec
from threadkeep.history.entries import Checkpoint, Entry, Record
from threadkeep.history.manifest import CARD_LANE
from threadkeep.history.messages import Kind, identify, key_of_id
from threadkeep.history.readable import opened, read_message
from threadkeep.history.transcript import Card, head_lists, opening, read_cards, retitle
from threadkeep.sessions import annotations as message_meta
from threadkeep.sessions import head
from threadkeep.sessions.redacted_events import redacted
from threadkeep.sessions.redaction import TELLING_LENGTH, Redactor
from threadkeep.sessions.rewriting import SHAPED, lists_only, message_items, with_values
from threadkeep.store import search, threads
from threadkeep.streams.editing import edit_events
from threadkeep.streams.events import Address

if TYPE_CHECKING:
    from threadkeep.sessions.session import Session


def forget(session: Session, message_id: str) -> None:
    session._fetch_row()
    session._check_seal()
    engine, tenant = session._engine, session._tenant
    if session._lease and session._lease.emitter:
        session._lease.emitter.flush()
    # The events come first: once the message has gone, nothing could find its copies.
    found = session._read(lambda thread: _Found(thread, session._codec, message_id))
    edit = partial(redacted, redactor=found.redactor, made_ms=found.made_ms)
    edit_events(engine.streams, Address.thread(tenant, session.id), edit)
    session._write(lambda draft: _Forgetting(draft, _Found(draft.thread, session._codec, message_id)).erase())
    engine.store.run(tenant, search.unindex, [session.id])  # and what was freed leaves the files
    session.refresh()


class _Found:
    """A message's versions, and the summaries that were made of it."""

    def __init__(self, thread: Thread, codec: Codec, message_id: str) -> None:
        self.key, load, numbers = key_of_id(message_id), codec.opener, thread.lane(CARD_LANE)
        self.cards = cards = dict(zip(numbers.tolist(), read_cards(thread, numbers), strict=True))
        self.items = message_items(thread)
        plain = dict(zip(self.items.tolist(), thread.decode_items(self.items).rebuild(INERT), strict=True))
        transcript, context = (thread.numbers(value).tolist() for value in head_lists(thread))
        self.keys = {self.key, *_summaries_of(self.key, cards, transcript, context)}
        own = [card for card in cards.values() if card.key in self.keys]
        self.versions = {card.message for card in own}
        self.versions |= {item for item, message in plain.items() if identify(message)[0] in self.keys}
        if not self.versions:
            raise NotFound(f"the session {thread.name!r} has no message {message_id!r}")
        if any(type(plain[item]) is Opaque and not opened(plain[item], load) for item in self.versions):
            raise Sealed(f"the message {message_id!r} cannot be read here, so its copies cannot be found")
        # Words that another message has too stay with it. An unlisted card without an id is an earlier form.
        listed = set(transcript)
        self.others = {c.message for n, c in cards.items() if c.key not in self.keys and (c.key > 0 or n in listed)}
        self.redactor = Redactor(
            codec,
            self.keys,
            [read_message(plain[item], load) for item in self.versions],
            {read_message(plain[item], load).text for item in self.others},
            next((place for place, number in enumerate(context) if cards[number].key == self.key), 0),
        )
        # A subagent's message has no card, and so no time.
        self.made_ms = {card.time_ms for card in own if card.kind not in (Kind.USER, Kind.SYSTEM)} if own else None


def _summaries_of(key: int, cards: dict[int, Card], transcript: list[int], context: list[int]) -> Iterator[int]:
    """A summarizer is shown what leaves the context, with the question that it answers and the last summary."""
    shown, has_come, was_shown = {cards[number].key for number in context}, False, False
    for card in map(cards.__getitem__, transcript):
        has_come = has_come or card.key == key
        if card.kind == Kind.SUMMARY and was_shown:
            yield card.key
        was_shown = was_shown or (has_come and card.key not in shown and (card.kind != Kind.SUMMARY or card.key == key))
    listed = {cards[number].key for number in transcript}
    first = min((number for number, card in cards.items() if card.key == key), default=math.inf)
    yield from (c.key for n, c in cards.items() if c.kind == Kind.SUMMARY and c.key not in listed and n > first)


class _Forgetting:
    def __init__(self, draft: Draft, found: _Found) -> None:
        self._draft, self._thread, self._found, self._redactor = draft, draft.thread, found, found.redactor
        self._swapped_cards: dict[int, int] = {}
        self._value, self._list = cache(self._scrubbed_value), cache(self._swapped_list)

    def erase(self) -> None:
        self._draft.note_removal(erases=True)
        draft, thread = self._draft, self._thread
        self._replace_messages()
        message_meta.keep(draft, lambda key: key != self._found.key)
        draft.rewrite([self._entry(entry) for entry in thread.everything()])
        draft.sweep()
        draft.calls.append(threads.mark_unindexed(thread.name))  # in case the process dies before `unindex`
        retitle(draft, opening(thread, thread.numbers(head_lists(thread).transcript)))

    def _replace_messages(self) -> None:
        """Gives the items other content, and the transcript other cards, which tells its readers to start over."""
        thread, redactor = self._thread, self._redactor
        blanks: dict[int, tuple[int, bytes]] = {}
        for item, old in zip(
            self._found.items.tolist(), thread.decode_items(self._found.items).rebuild(SHAPED), strict=True
        ):
            new = redactor.blank(old) if item in self._found.versions else redactor.scrub(old, 1)
            if new is not old:
                listed, value = thread.mirror.capture(SHAPED, [Each([new]), new]).encode()
                (number,) = thread.numbers(listed).tolist()
                if number != item:
                    blanks[item] = (number, value)
        # Equal messages without ids are one item. Only without a graph do the cards alone tell them apart.
        shared = set() if head.has_graph(thread) else self._found.versions & self._found.others
        for number, card in self._found.cards.items():
            if card.message in blanks and (card.key in self._found.keys or card.message not in shared):
                self._swapped_cards[number] = thread.mirror.add_card(card._replace(message=blanks[card.message][0]))
        for item in blanks.keys() - shared:
            self._draft.replace_item(item, blanks[item][1])

    def _entry(self, entry: Entry) -> Entry:
        if isinstance(entry, Record):
            return entry._replace(encoded=[*map(self._list, entry.encoded)])
        if isinstance(entry, Checkpoint):
            transcript, context = self._list(entry.transcript), self._list(entry.context)
            entry = entry._replace(metadata=self._metadata(entry.metadata), transcript=transcript, context=context)
        return with_values(entry, self._value)

    def _scrubbed_value(self, value: bytes, is_input: bool) -> bytes:
        thread = self._thread
        if lists_only(thread, value, self._found.items):
            return value
        (old,) = thread.decode([value]).rebuild(SHAPED)
        new = self._redactor.scrub(old, 1 if is_input else TELLING_LENGTH, quotes=not is_input)
        return value if new is old else thread.mirror.capture(SHAPED, [new]).encode()[0]

    def _metadata(self, encoded: bytes) -> bytes:
        old: Any = json.loads(encoded)
        new = self._redactor.scrub(old, TELLING_LENGTH, quotes=True)
        return encoded if new is old else json.dumps(new).encode()

    def _swapped_list(self, value: bytes) -> bytes:
        numbers = original = self._thread.numbers(value)
        for old, new in self._swapped_cards.items():
            while (position := numbers.position(old)) is not None:
                numbers = numbers.part(0, position) + Numbers([new]) + numbers.part(position + 1)
        return value if numbers == original else self._thread.mirror.write_numbers(numbers)
