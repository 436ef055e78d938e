"""Erasing one message's content from all that a thread has stored."""

from __future__ import annotations

import json
from functools import cache
from typing import TYPE_CHECKING, Any

from threadkeep._core import Each, Numbers, Opaque
from threadkeep.errors import NotFound, Sealed
from threadkeep.history import Draft
from threadkeep.history.codec import INERT, Codec
from threadkeep.history.entries import Checkpoint, Entry, Record
from threadkeep.history.manifest import CARD_LANE
from threadkeep.history.messages import identify, key_of_id
from threadkeep.history.readable import opened, read_message
from threadkeep.history.transcript import head_lists, opening, read_cards, retitle
from threadkeep.sessions import annotations as message_meta
from threadkeep.sessions import head
from threadkeep.sessions.redaction import TELLING_LENGTH, Redactor, texts_of
from threadkeep.sessions.rewriting import SHAPED, lists_only, message_items, with_values
from threadkeep.store import search, threads
from threadkeep.streams.upkeep import erase_events

if TYPE_CHECKING:
    from threadkeep.sessions.session import Session


def forget(session: Session, message_id: str) -> None:
    session._fetch_row()
    session._write(lambda draft: _Forgetting(draft, session._codec, message_id).erase())
    if session._lease and session._lease.emitter:
        session._lease.emitter.flush()
    erase_events(session._engine.streams, session._tenant, session.id)  # any may hold a piece of the message
    session._engine.store.run(session._tenant, search.unindex, [session.id])  # and what was freed leaves the files
    session.refresh()


class _Forgetting:
    def __init__(self, draft: Draft, codec: Codec, message_id: str) -> None:
        self._draft, self._thread, self._key = draft, draft.thread, key_of_id(message_id)
        thread, load = self._thread, codec.opener
        numbers = thread.lane(CARD_LANE)
        self._cards = dict(zip(numbers.tolist(), read_cards(thread, numbers), strict=True))
        self._items = message_items(thread)
        items = self._items.tolist()
        plain = dict(zip(items, thread.decode_items(self._items).rebuild(INERT), strict=True))
        self._versions = {card.message for card in self._cards.values() if card.key == self._key}
        self._versions |= {item for item, message in plain.items() if identify(message)[0] == self._key}
        if not self._versions:
            raise NotFound(f"the session {thread.name!r} has no message {message_id!r}")
        if any(type(plain[item]) is Opaque and not opened(plain[item], load) for item in self._versions):
            raise Sealed(f"the message {message_id!r} cannot be read here, so its copies cannot be found")
        # Words that another message has too stay with it. An unlisted card without an id is an earlier form.
        listed = set(thread.numbers(head_lists(thread).transcript).tolist())
        self._others = {c.message for n, c in self._cards.items() if c.key != self._key and (c.key > 0 or n in listed)}
        versions = [read_message(plain[item], load) for item in self._versions]
        texts = {text for version in versions for text in texts_of(version)}
        texts -= {read_message(plain[item], load).text for item in self._others}
        self._redactor = Redactor(codec, self._key, texts, {call.id for version in versions for call in version.calls})
        self._swapped_cards: dict[int, int] = {}
        self._value, self._list = cache(self._scrubbed_value), cache(self._swapped_list)

    def erase(self) -> None:
        self._draft.note_removal(erases=True)
        draft, thread = self._draft, self._thread
        self._replace_messages()
        message_meta.keep(draft, lambda key: key != self._key)
        draft.rewrite([self._entry(entry) for entry in thread.everything()])
        draft.sweep()
        draft.calls.append(threads.mark_unindexed(thread.name))  # in case the process dies before `unindex`
        retitle(draft, opening(thread, thread.numbers(head_lists(thread).transcript)))

    def _replace_messages(self) -> None:
        """Gives the items other content, and the transcript other cards, which tells its readers to start over."""
        thread, redactor = self._thread, self._redactor
        blanks: dict[int, tuple[int, bytes]] = {}
        for item, old in zip(self._items.tolist(), thread.decode_items(self._items).rebuild(SHAPED), strict=True):
            new = redactor.blank(old) if item in self._versions else redactor.scrub(old, 1)
            if new is not old:
                listed, value = thread.mirror.capture(SHAPED, [Each([new]), new]).encode()
                (number,) = thread.numbers(listed).tolist()
                if number != item:
                    blanks[item] = (number, value)
        # Equal messages without ids are one item. Only without a graph do the cards alone tell them apart.
        shared = set() if head.has_graph(thread) else self._versions & self._others
        for number, card in self._cards.items():
            if card.message in blanks and (card.key == self._key or card.message not in shared):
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
        if lists_only(thread, value, self._items):
            return value
        (old,) = thread.decode([value]).rebuild(SHAPED)
        new = self._redactor.scrub(old, 1 if is_input else TELLING_LENGTH)
        return value if new is old else thread.mirror.capture(SHAPED, [new]).encode()[0]

    def _metadata(self, encoded: bytes) -> bytes:
        old: Any = json.loads(encoded)
        new = self._redactor.scrub(old, TELLING_LENGTH)
        return encoded if new is old else json.dumps(new).encode()

    def _swapped_list(self, value: bytes) -> bytes:
        numbers = original = self._thread.numbers(value)
        for old, new in self._swapped_cards.items():
            while (position := numbers.position(old)) is not None:
                numbers = numbers.part(0, position) + Numbers([new]) + numbers.part(position + 1)
        return value if numbers == original else self._thread.mirror.write_numbers(numbers)
