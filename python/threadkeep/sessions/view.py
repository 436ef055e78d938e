"""The context as a model is sent it, cached beside the thread so that each message is converted once."""

from bisect import bisect_left
from typing import NamedTuple

from threadkeep._core import Numbers, fresh, refreshed
from threadkeep.history import Thread
from threadkeep.history.codec import INERT
from threadkeep.history.messages import Kind
from threadkeep.history.readable import Load, read_message
from threadkeep.history.thread import NO_NUMBERS
from threadkeep.history.transcript import head_lists, read_cards
from threadkeep.sessions.cutoff import encoded_event, find_cutoff
from threadkeep.sessions.units import Counter, Member, Sent, Unit, grouped

MESSAGE_BYTES = 2500


class Window(NamedTuple):
    """The context at one moment."""

    context: Numbers
    units: list[Unit]
    tokens: int
    pinned: list[int]  # the places of the system messages and summaries, which are never left out


class View:
    def __init__(self, load: Load | None, event: bytes | None) -> None:
        self._load, self._event = load, event
        self._context = NO_NUMBERS
        self._units: list[Unit] = []
        self._pinned: list[int] = []
        self._sent: list[Sent] = []
        self._spares: list[list[Sent]] = [[], []]  # two, since a caller often still holds the last answer
        self.tokens = 0
        self._summary = 0  # its card; those of earlier messages have lower numbers
        self.tally = Tally()

    @classmethod
    def of(cls, thread: Thread, load: Load | None) -> "View":
        event, view = encoded_event(thread), thread.derived.get(cls)
        if not (isinstance(view, cls) and view._event == event and view._load == load):
            view = thread.derived[cls] = cls(load, event)
        return view

    @property
    def weight(self) -> int:
        return MESSAGE_BYTES * len(self._context)

    def follow(self, thread: Thread) -> None:
        context = thread.numbers(head_lists(thread).context)
        if context != self._context:
            self._catch_up(thread, context)

    def whole(self) -> list[Sent]:
        self._spares.reverse()
        return refreshed(self._sent, self._spares[0])

    def window(self) -> Window:
        return Window(self._context, self._units[:], self.tokens, self._pinned[:])

    def _catch_up(self, thread: Thread, context: Numbers) -> None:
        """Converts only what follows the part that is unchanged. Nothing is touched until all has been fetched."""
        shared = context.shared(self._context)
        arrived = self._members(thread, context.part(shared))
        summary_left = self._summary and context.position(self._summary) is None
        if shared and (summary_left or any(member.kind == Kind.SUMMARY for member in arrived)):
            shared, arrived = 0, self._members(thread, context)
        if self._event and (not shared or shared < len(self._context)):
            shared, arrived = 0, self._after_cutoff(thread, self._members(thread, context))
        reopened = self._reopen(shared)
        if not shared:
            self._summary = max((member.card for member in arrived if member.kind == Kind.SUMMARY), default=0)
        arrived = [member._replace(is_signed=False) if member.card < self._summary else member for member in arrived]
        for unit in grouped(reopened + arrived):
            if unit.kind in (Kind.SYSTEM, Kind.SUMMARY):
                self._pinned.append(len(self._units))
            self._units.append(unit)
            self._sent += unit.sent
            self.tokens += unit.tokens
        self._context = context

    def _reopen(self, shared: int) -> list[Member]:
        """Takes off the units that may change, and returns those of their members that stay."""
        members: list[Member] = []
        leaving = len(self._context) - shared
        while self._units and (len(members) <= leaving or not shared):
            unit = self._units.pop()
            del self._sent[len(self._sent) - len(unit.sent) :]
            self.tokens -= unit.tokens
            members += reversed(unit.members)
        del self._pinned[bisect_left(self._pinned, len(self._units)) :]
        return members[leaving:][::-1] if shared else []

    def _members(self, thread: Thread, numbers: Numbers) -> list[Member]:
        cards = read_cards(thread, numbers)
        stored = thread.decode_items(Numbers([card.message for card in cards])).rebuild(INERT)
        return [
            Member(number, card.kind, read_message(message, self._load), True)
            for number, card, message in zip(numbers.tolist(), cards, stored, strict=True)
        ]

    def _after_cutoff(self, thread: Thread, members: list[Member]) -> list[Member]:
        if (cutoff := find_cutoff(thread, self._load)) is None:
            return members
        return [Member(0, Kind.SUMMARY, read_message(cutoff.summary, self._load), True), *members[cutoff.length :]]


class Tally:
    """What the user's own counter last said, so that it is asked about each unit once."""

    def __init__(self) -> None:
        self._last: tuple[Counter | None, list[Unit], list[Unit], int] = (None, [], [], 0)

    def recount(self, window: Window, count: Counter) -> Window:
        counter, units, counted, tokens = self._last
        same = min(len(units), len(window.units)) if counter == count else 0
        while same and units[same - 1] is not window.units[same - 1]:  # units are only replaced from the end
            same -= 1
        added = [unit.counted(lambda sent: count(fresh(sent))) for unit in window.units[same:]]
        tokens += sum(unit.tokens for unit in added) - sum(unit.tokens for unit in counted[same:])
        counted = counted[:same] + added
        self._last = (count, window.units, counted, tokens)
        return window._replace(units=counted, tokens=tokens)
