"""The transcript: every message that a conversation has held, once per id, in order of first appearance.

It is a list of *cards*, small items that each name a message. The *context* lists the cards of the
messages that the conversation holds now. Each root checkpoint stores both lists, so neither depends
on ancestors that may be pruned; a thread without checkpoints keeps them in a record.
"""

from typing import NamedTuple

from threadkeep._core import CardLists, Numbers
from threadkeep.history.codec import INERT
from threadkeep.history.draft import Draft
from threadkeep.history.entries import ROOT
from threadkeep.history.messages import MADE_UP_PREFIX, Kind
from threadkeep.history.thread import NO_NUMBERS, Thread
from threadkeep.history.titles import automatic_title
from threadkeep.store.sessions import set_automatic_title
from threadkeep.store.sql import now_us
from threadkeep.store.threads import count_messages

HEAD_RECORD = "transcript"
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
        entries, context = map(thread.numbers, lists)
        self._cards = thread.fetching(CardLists, thread.mirror, INERT, entries, context)

    @classmethod
    def at(cls, thread: Thread, lists: Lists) -> "Transcript":
        """The one last saved is kept, since the next step nearly always goes on from it."""
        cached = thread.derived.get(cls)
        if not (isinstance(cached, cls) and cached._saved == lists):
            cached = thread.derived[cls] = cls(thread, lists)
        return cached

    @property
    def weight(self) -> int:
        return self._cards.weight

    @property
    def context(self) -> Numbers:
        return self._cards.context

    @property
    def shown(self) -> Numbers:
        """The messages of the context's cards."""
        return self._cards.shown

    def message(self, key: int) -> int | None:
        """The item of the message with this key, if the transcript has one."""
        return self._cards.message(key)

    def __contains__(self, key: int) -> bool:
        return self.message(key) is not None

    def save(self) -> Lists:
        if self._saved is None:
            self._saved = Lists(*self._cards.encode())
        return self._saved

    def show(self, messages: Numbers, origin: Origin) -> None:
        """Makes these items the context. What is new joins the transcript, and what has left stays in it."""
        if messages != self._cards.shown:
            self._saved = None
            self._thread.fetching(self._cards.show, messages, origin)

    def merge(self, messages: Numbers, origin: Origin) -> None:
        """Applies a write as `add_messages` would. A saver has no reducer, so this is its best guess."""
        self._saved = None
        self._thread.fetching(self._cards.merge, messages, origin)

    def add(self, messages: Numbers, origin: Origin, *, by_id: bool = True) -> list[int]:
        """Appends to a conversation without a graph, and returns the keys. A known id is edited where it stands."""
        self._saved = None
        return self._thread.fetching(self._cards.add, messages, origin, by_id)

    def arrange(self, context: Numbers) -> None:
        """Makes these of its cards the context."""
        self._saved = None
        self._cards.arrange(context)
