"""The transcript: every message that a conversation has held, once per id, in order of first appearance.

It is a list of *cards*, small items that each name a message. The *context* lists the cards of the
messages that the conversation holds now. Each root checkpoint stores both lists, so neither depends
on ancestors that may be pruned; a thread without checkpoints keeps them in a record.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from threadkeep._core import Numbers
from threadkeep.history.codec import INERT
from threadkeep.history.draft import Draft
from threadkeep.history.entries import ROOT, key_of
from threadkeep.history.messages import MADE_UP_PREFIX, REMOVE_ALL, Kind, fields_of, identify
from threadkeep.history.thread import NO_NUMBERS, Thread
from threadkeep.history.titles import automatic_title
from threadkeep.store.sessions import set_automatic_title
from threadkeep.store.sql import now_us
from threadkeep.store.threads import count_messages

HEAD_RECORD = "transcript"
CARD_BYTES = 350
TITLE_WITHIN_MESSAGES = 64


class Card(NamedTuple):
    message: int  # its item
    key: int  # of its id; negative if it came without one
    kind: int
    time_ms: int  # when its id first appeared
    run: int  # the key of the run that added it, or 0


class Lists(NamedTuple):
    """A transcript and its context, encoded."""

    transcript: bytes = b""
    context: bytes = b""


class Origin(NamedTuple):
    """Where new messages come from. `name` is unique to the write, and seeds keys for messages without ids."""

    name: str
    time_ms: int
    run: int = 0


def head_lists(thread: Thread) -> Lists:
    """The thread's transcript as it stands."""
    if latest := thread.latest(ROOT):
        return Lists(latest.transcript, latest.context)
    record = thread.record(ROOT, HEAD_RECORD)
    return Lists(*record.encoded) if record else Lists()


def read_cards(thread: Thread, numbers: Numbers) -> list[Card]:
    return list(map(Card._make, thread.fetching(thread.mirror.read_cards, numbers)))


def message_id(key: int, id: object) -> str:
    """A message's own id, or the one made up from its card's key if it came without."""
    return f"{MADE_UP_PREFIX}{key & (1 << 64) - 1:016x}" if key < 0 or id is None else str(id)


class Opening(NamedTuple):
    """The start of a transcript, up to the user's first message, which gives it its title."""

    cards: Numbers
    message: Numbers  # that message's item, if there is one

    @property
    def weight(self) -> int:
        return 0


def opening(thread: Thread, entries: Numbers) -> Opening:
    start = entries.part(0, TITLE_WITHIN_MESSAGES)
    for length, card in enumerate(read_cards(thread, start), 1):
        if card.kind == Kind.USER:
            return Opening(start.part(0, length), Numbers([card.message]))
    return Opening(start, NO_NUMBERS)


def announce(draft: Draft, before: Lists, after: Lists) -> None:
    """Tells the list of sessions that the thread's transcript has changed, if it has."""
    if after.transcript == before.transcript:
        return
    thread = draft.thread
    old, new = thread.numbers(before.transcript), thread.numbers(after.transcript)
    draft.calls.append(count_messages(thread.name, len(new), now_us()))
    shared, known = old.shared(new), thread.derived.get(Opening)
    if shared >= TITLE_WITHIN_MESSAGES or draft.is_sealed:
        return
    if isinstance(known, Opening) and known.message and min(shared, new.shared(known.cards)) == len(known.cards):
        return
    known = thread.derived[Opening] = opening(thread, new)
    if shared < len(known.cards if known.message else old):
        retitle(draft, known)


def retitle(draft: Draft, start: Opening) -> None:
    first = draft.thread.decode_items(start.message).rebuild(INERT)
    title = automatic_title(first[0]) if first and not draft.is_sealed else ""
    draft.calls.append(set_automatic_title(draft.thread.name, title, b""))


class Transcript:
    """Both lists, open for changes that cost what they change. End them with `save`."""

    def __init__(self, thread: Thread, lists: Lists) -> None:
        self._thread = thread
        self._saved: Lists | None = lists
        self.entries, self.context = thread.numbers(lists.transcript), thread.numbers(lists.context)
        numbers = self.entries + (self.context - self.entries)
        self.cards = dict(zip(numbers.tolist(), read_cards(thread, numbers), strict=True))
        self._listed = self.entries.tolist()
        self.positions = {self.cards[number].key: position for position, number in enumerate(self._listed)}
        self.shown = Numbers([self.cards[number].message for number in self.context.tolist()])

    @classmethod
    def at(cls, thread: Thread, lists: Lists) -> "Transcript":
        """The one last saved is kept, since the next step nearly always goes on from it."""
        cached = thread.derived.get(cls)
        if not (isinstance(cached, cls) and cached._saved == lists):
            cached = thread.derived[cls] = cls(thread, lists)
        return cached

    @property
    def weight(self) -> int:
        return CARD_BYTES * len(self.cards)

    def save(self) -> Lists:
        if self._saved is None:
            write = self._thread.mirror.write_numbers
            transcript = write(self.entries)
            self._saved = Lists(transcript, transcript if self.context == self.entries else write(self.context))
        return self._saved

    def show(self, messages: Numbers, origin: Origin) -> None:
        """Makes these items the context. What is new joins the transcript, and what has left stays in it."""
        if messages == self.shown:
            return
        self._saved = None
        shared = self.shown.shared(messages)
        if shared == len(self.shown):
            added = messages.part(shared)
            if self._are_new(identities := self._identify(added)):
                self._extend(added, identities, origin)
                return
        leaving: defaultdict[int, deque[int]] = defaultdict(deque)
        for number in self.context.part(shared).tolist():
            leaving[self.cards[number].message].append(number)
        tail = messages.part(shared).tolist()
        context = [leaving[message].popleft() if leaving.get(message) else None for message in tail]
        arriving = [message for message, card in zip(tail, context, strict=True) if card is None]
        admitted = iter(self.admit(arriving, origin, [card for cards in leaving.values() for card in cards]))
        self.context = self.context.part(0, shared) + Numbers([card or next(admitted) for card in context])
        self.shown = messages

    def merge(self, messages: Numbers, origin: Origin) -> None:
        """Applies a write as `add_messages` would. A saver has no reducer, so this is its best guess."""
        identities = self._identify(messages)
        if self._are_new(identities):
            return self._extend(messages, identities, origin)
        cards = [self.cards[number] for number in self.context.tolist()]
        shown: dict[object, int] = {card.key: card.message for card in cards}
        for message, (key, kind) in zip(messages.tolist(), identities, strict=True):
            if kind != Kind.REMOVAL:
                shown[key or object()] = message
            elif key == REMOVE_ALL:
                shown.clear()
            else:
                shown.pop(key, None)
        return self.show(Numbers(list(shown.values())), origin)

    def _identify(self, messages: Numbers) -> list[tuple[int, int]]:
        return [*map(identify, self._thread.decode_items(messages).rebuild(INERT))]

    def _are_new(self, identities: list[tuple[int, int]]) -> bool:
        keys = [key for key, _ in identities if key]
        is_new = len(set(keys)) == len(keys) and self.positions.keys().isdisjoint(keys)
        return is_new and Kind.REMOVAL not in [kind for _, kind in identities]

    def _extend(self, messages: Numbers, identities: list[tuple[int, int]], origin: Origin) -> None:
        """The usual step, in which every message is new and none leaves."""
        listed, length = self._listed, len(self._listed)
        for message, (key, kind) in zip(messages.tolist(), identities, strict=True):
            card = Card(message, key or -key_of(f"{origin.name}/{len(listed)}"), kind, origin.time_ms, origin.run)
            number = self._thread.mirror.add_card(card)
            self.cards[number], self.positions[card.key] = card, len(listed)
            listed.append(number)
        added, self._saved = Numbers(listed[length:]), None
        self.entries, self.context, self.shown = self.entries + added, self.context + added, self.shown + messages

    def add(self, messages: Numbers, origin: Origin, *, by_id: bool = True) -> list[int]:
        """Appends to a conversation without a graph, and returns the keys. A known id is edited where it stands."""
        identities = [
            (key if key and by_id else -key_of(f"{origin.name}/{place}"), kind)
            for place, (key, kind) in enumerate(self._identify(messages))
        ]
        keys = [key for key, _ in identities]
        if keys and self._are_new(identities):
            self._extend(messages, identities, origin)
            return keys
        for message, (key, kind) in zip(messages.tolist(), identities, strict=True):
            if kind == Kind.REMOVAL:
                kept = [number for number in self.context.tolist() if key not in (self.cards[number].key, REMOVE_ALL)]
                self.arrange(Numbers(kept))
            elif key in self.positions:
                self._edit(self.positions[key], message, kind)
            else:
                self._extend(Numbers([message]), [(key, kind)], origin)
        return keys

    def arrange(self, context: Numbers) -> None:
        """Makes these of its cards the context."""
        self.context, self._saved = context, None
        self.shown = Numbers([self.cards[number].message for number in context.tolist()])

    def _edit(self, position: int, message: int, kind: int) -> None:
        old = self._listed[position]
        if self.cards[old].message != message:
            card = self.cards[old]._replace(message=message, kind=kind)
            self._listed[position] = new = self._thread.mirror.add_card(card)
            self.cards[new], self.entries = card, Numbers(self._listed)
            self.arrange(Numbers([new if number == old else number for number in self.context.tolist()]))

    def admit(self, messages: list[int], origin: Origin, left: Iterable[int] = ()) -> list[int]:
        """Enters these items in the transcript, each in the place of its id if it has one. Returns their cards."""
        self._saved = None
        nameless = self._nameless(left)
        listed, length, is_edited, cards = self._listed, len(self._listed), False, []
        plains = self._thread.decode_items(Numbers(messages)).rebuild(INERT)
        for message, plain in zip(messages, plains, strict=True):
            key, kind = identify(plain)
            position = self.positions.get(key)
            if position is None and key and nameless:
                position = nameless.pop((kind, repr(fields_of(plain).get("content"))), None)
            if position is None:
                key, position = key or -key_of(f"{origin.name}/{len(listed)}"), len(listed)
                card = Card(message, key, kind, origin.time_ms, origin.run)
                listed.append(0)
            else:
                card = self.cards[listed[position]]._replace(message=message, key=key, kind=kind)
            number = self._thread.mirror.add_card(card)
            is_edited = is_edited or (position < length and listed[position] != number)
            self.cards[number], self.positions[key], listed[position] = card, position, number
            cards.append(number)
        self.entries = Numbers(listed) if is_edited else self.entries + Numbers(listed[length:])
        return cards

    def _nameless(self, left: Iterable[int]) -> dict[tuple[int, str], int]:
        """Where the messages that left without an id stand, since a reducer may have given them one."""
        cards = [card for number in left if (card := self.cards[number]).key < 0 and card.key in self.positions]
        if not cards:
            return {}
        plains = self._thread.decode_items(Numbers([card.message for card in cards])).rebuild(INERT)
        return {
            (card.kind, repr(fields["content"])): self.positions[card.key]
            for card, fields in zip(cards, map(fields_of, plains), strict=True)
            if "content" in fields
        }
