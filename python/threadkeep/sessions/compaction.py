"""Replacing the older part of a context with a summary. The transcript keeps all of it."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

from threadkeep._core import Numbers, cap_carry, fresh
from threadkeep.errors import InvalidInput
from threadkeep.history import Draft
from threadkeep.history.messages import Kind
from threadkeep.history.openai_style import CARRY
from threadkeep.history.readable import as_json, blocks_of, extra, read_message
from threadkeep.history.transcript import Transcript
from threadkeep.sessions import head
from threadkeep.sessions.appending import Append
from threadkeep.sessions.fitting import abridged, longest_fit, question_of
from threadkeep.sessions.incoming import plain_message
from threadkeep.sessions.units import Counter, Sent, Unit
from threadkeep.sessions.view import Window

if TYPE_CHECKING:
    from threadkeep.sessions.session import Session

# Parts of the window. Together they stay far below the point of compaction, so that it comes seldom.
SUMMARY_SHARE = 0.15
TAIL_SHARE = 0.25
CARRY_SHARE = 0.2


class Compaction:
    """Give the summarizer `next_piece()` and `take` its answer while there is a piece, and then `commit`.

    There is one piece, unless what is to be summarised would itself overflow the window.
    """

    def __init__(self, window: Window, size: int, summary_tokens: int | None, count: Counter, *, forced: bool) -> None:
        self._window, self._size, self._count = window, size, count
        self._budget = summary_tokens or max(1, int(SUMMARY_SHARE * size))
        units, self._question = window.units, question_of(window.units)
        self._tail = _start_of_tail(units, int(TAIL_SHARE * (min(size, window.tokens) if forced else size)))
        self._leaving = {
            place: unit
            for place, unit in enumerate(units)
            if unit.kind == Kind.SUMMARY
            or (place < self._tail and unit.kind != Kind.SYSTEM and place != self._question)
        }
        is_worthwhile = any(unit.kind != Kind.SUMMARY and unit.sent for unit in self._leaving.values())
        # The summarizer is shown the question too, if it is to summarise the work done on it.
        is_mid_turn = self._question is not None and any(place > self._question for place in self._leaving)
        shown = sorted({*self._leaving, self._question or 0} if is_mid_turn else self._leaving)
        self._unread = deque(units[place] for place in shown if is_worthwhile)
        self._summary = ""

    def next_piece(self) -> list[Sent]:
        if not self._unread:
            return []
        piece = [{"role": "user", "content": self._summary}] if self._summary else []
        room, taken = self._size - sum(map(self._count, piece)), 0
        while self._unread and (self._unread[0].tokens <= room or not taken):
            unit = self._unread.popleft()
            piece += unit.sent if unit.tokens <= room else self._within(unit.sent, room)
            room, taken = room - unit.tokens, taken + (unit.kind != Kind.SUMMARY and bool(unit.sent))
        return fresh(piece)

    def take(self, answer: Any) -> None:
        text = "" if answer is None else read_message(plain_message(answer)).text
        if not text.strip():
            raise InvalidInput("`summarize` returned no text, so nothing was compacted")
        self._summary = self._within([{"role": "user", "content": text}], self._budget)[0]["content"]

    def commit(self, session: Session) -> None:
        """Does nothing if somebody else has meanwhile changed what was summarised."""
        if not self._summary:
            return
        marks = {"lc_source": "summarization", CARRY: self._carry()}
        append = Append(session, [{"role": "user", "content": self._summary, "additional_kwargs": marks}])
        units, summarised = self._window.units, self._window.context
        staying = [unit for place, unit in enumerate(units) if place not in self._leaving]
        systems = next((place for place, unit in enumerate(staying) if unit.kind != Kind.SYSTEM), len(staying))

        def change(draft: Draft) -> None:
            thread, lists = draft.thread, head.current(draft.thread).lists
            if head.has_graph(thread) or thread.numbers(lists.context).shared(summarised) < len(summarised):
                return
            transcript = Transcript.at(thread, lists)
            arrived = transcript.context.part(len(summarised))
            transcript.add(append.encode(), append.origin)
            summary = transcript.context.part(len(transcript.context) - 1)
            transcript.arrange(_cards(staying[:systems]) + summary + _cards(staying[systems:]) + arrived)
            head.advance(draft, transcript.save())

        session._write(change)

    def _within(self, messages: list[Sent], budget: int) -> list[Sent]:
        def is_too_large(length: int) -> bool:
            return sum(map(self._count, abridged(messages, length))) > budget

        return list(abridged(messages, longest_fit(len(repr(messages)), is_too_large)))

    def _carry(self) -> list[Any]:
        """The calls of the current turn that leave the context."""
        if self._question is None:
            return []
        asked, entries = self._window.units[self._question].members[0].card, []
        for place, unit in self._leaving.items():
            first = unit.members[0]
            if unit.kind == Kind.SUMMARY and first.card > asked:
                entries += blocks_of(extra(first.read.fields, CARRY))
            elif place > self._question:
                entries += [call._asdict() for member in unit.members for call in member.read.calls]
        entries = cap_carry(entries)

        def is_too_large(length: int) -> bool:
            text = as_json(entries[len(entries) - length :])
            return self._count({"role": "user", "content": text}) > CARRY_SHARE * self._size

        return entries[len(entries) - longest_fit(len(entries), is_too_large) :]


def _start_of_tail(units: list[Unit], budget: int) -> int:
    """The newest units that fit, and the last in any case."""
    start = max(0, len(units) - 1)
    budget -= sum(unit.tokens for unit in units[start:])
    while start and (budget := budget - units[start - 1].tokens) >= 0:
        start -= 1
    return start


def _cards(units: list[Unit]) -> Numbers:
    return Numbers([member.card for unit in units for member in unit.members])
