"""A session's steps: each tracked edit, rewind and redo, in the order that they began."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import ormsgpack

from threadkeep._core import Numbers
from threadkeep.errors import Damaged
from threadkeep.files.contents import SECRET_BYTES, Contents
from threadkeep.files.states import Change, forbidden
from threadkeep.history import Thread
from threadkeep.history.entries import ROOT
from threadkeep.history.messages import Kind
from threadkeep.history.transcript import Card, head_lists, read_cards
from threadkeep.sessions.restarts import Restarts
from threadkeep.store.files import DONE, EXPIRED, NO_TURN, OPEN, read_file_steps
from threadkeep.store.sql import Row, now_us

CARDS_PER_LOOK = 32


class Action(IntEnum):
    EDIT = 0
    REWIND = 1
    REDO = 2


class Anchor(NamedTuple):
    """Where the conversation stood when a step began."""

    length: int  # of the transcript
    last_ms: int  # its last message's time, which tells it from what may take its place
    at_ms: int
    checkpoint: str = ""  # the one that a graph was running from, if it had not stored it yet

    def pack(self) -> bytes:
        return ormsgpack.packb(tuple(self))


def anchor_at(thread: Thread, checkpoint: str) -> tuple[Anchor, int]:
    """The anchor of a step that begins now, and where its turn starts."""
    entries, latest = _entries(thread), thread.latest(ROOT)
    last_ms = read_cards(thread, entries.part(len(entries) - 1))[0].time_ms if entries else 0
    anchor = Anchor(len(entries), last_ms, now_us() // 1000, "" if latest and latest.id >= checkpoint else checkpoint)
    for end in range(len(entries), 0, -CARDS_PER_LOOK):
        for back, card in enumerate(reversed(read_cards(thread, entries.part(max(0, end - CARDS_PER_LOOK), end))), 1):
            if card.kind == Kind.USER:
                return anchor, end - back
    return anchor, NO_TURN


def anchor_at_end(thread: Thread, anchor: Anchor) -> Anchor:
    """A step that was put around a whole turn belongs to that, and not to the one before."""
    for length, card in enumerate(read_cards(thread, _entries(thread).part(anchor.length)), anchor.length + 1):
        if card.kind == Kind.USER and not anchor.checkpoint:
            return Anchor(length, card.time_ms, now_us() // 1000)
    return anchor


def _entries(thread: Thread) -> Numbers:
    return thread.numbers(head_lists(thread).transcript)


class Timeline:
    """The transcript as it stands, in which steps are placed."""

    def __init__(self, thread: Thread) -> None:
        self._cards = read_cards(thread, _entries(thread))
        self.turns = [position for position, card in enumerate(self._cards) if card.kind == Kind.USER]
        self.restarts = Restarts(thread) if thread.latest(ROOT) else None

    def turn_of(self, anchor: Anchor) -> int:
        """Where the step's turn starts, or `NO_TURN`."""
        cards, position = self._cards, anchor.length - 1
        if anchor.checkpoint and self.restarts and (length := self.restarts.length_at(anchor.checkpoint)) is not None:
            position = length - 1
        elif position >= len(cards) or (position >= 0 and cards[position].time_ms != anchor.last_ms):
            # Its messages have been taken back, but not its edits: they join the turn that was the last.
            position = bisect_right(cards, anchor.at_ms, hi=min(len(cards), position), key=_time) - 1
        elif anchor.checkpoint:  # which is gone, so it goes with the first reply that was stored afterwards
            position += 1
            while position < len(cards) and cards[position].kind not in (Kind.ASSISTANT, Kind.TOOL):
                position += 1
        index = bisect_right(self.turns, position)
        return self.turns[index - 1] if index else NO_TURN

    def mark(self, end: int) -> list[int]:
        """What another turn would change, of the transcript up to `end`."""
        turns = self.turns[: bisect_right(self.turns, end - 1)]
        return [len(turns), self._cards[turns[-1]].time_ms if turns else 0]

    def __len__(self) -> int:
        return len(self._cards)


def _time(card: Card) -> int:
    return card.time_ms


class Body(NamedTuple):
    """The part of a step that is sealed."""

    action: Action = Action.EDIT
    changes: Sequence[Change] = ()
    largest_file: int = 0
    paths: Sequence[bytes] = ()  # what an open edit covers,
    top: bytes = b""  # and its snapshot of them
    undoes: Sequence[int] = ()  # the ids of the edits that a rewind took back, or of the rewind that a redo did
    mark: Sequence[int] = ()  # of the transcript that a rewind left
    with_messages: bool = False
    started_us: int = 0  # from before an edit's first snapshot
    ended_us: int = 0  # to after its second

    def pack(self, contents: Contents) -> bytes:
        return contents.pack((contents.secret, self.action, [change.plain() for change in self.changes], *self[2:]))

    def needs(self) -> list[bytes]:
        """The contents that it keeps. What a rewind or a redo restores is kept by the steps that it takes back."""
        afters = [change.after for change in self.changes] if self.action == Action.EDIT else []
        return [state.hash for state in (*afters, *(change.before for change in self.changes)) if state.hash]


class Step(NamedTuple):
    number: int
    id: int
    status: int
    anchor: Anchor
    body: Body


def new_step_id() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


class Journal:
    def __init__(self, contents: Contents) -> None:
        try:
            self.steps = [_parse(contents, row) for row in contents.run(read_file_steps, contents.thread)]
        except (ValueError, TypeError, OverflowError) as error:
            raise Damaged(f"the session {contents.thread!r} has a malformed record of its files: {error}") from error
        finished = [step for step in self.steps if step.status == DONE]
        redone = {id for step in finished if step.body.action == Action.REDO for id in step.body.undoes}
        self.rewinds = [step for step in finished if step.body.action == Action.REWIND and step.id not in redone]
        """Those that are in effect."""
        undone = {id for rewind in self.rewinds for id in rewind.body.undoes}
        self.edits = [step for step in self.steps if step.body.action == Action.EDIT and step.id not in undone]
        """Those that are in effect, the marker of the expired ones included."""
        self.broken_off = [step for step in self.steps if step.status == OPEN and step.body.action != Action.EDIT]
        self.largest_file = max((step.body.largest_file for step in self.steps), default=0)


def _parse(contents: Contents, row: Row) -> Step:
    number, id, status, anchor, data = row
    length, last_ms, at_ms, checkpoint = ormsgpack.unpackb(anchor) if anchor else Anchor(0, 0, 0)
    body = Body() if status == EXPIRED else _parse_body(contents, *contents.unpack(data))
    return Step(number, id, status, Anchor(max(0, int(length)), int(last_ms), int(at_ms), str(checkpoint)), body)


def _parse_body(contents: Contents, *stored: Any) -> Body:
    secret, action, changes, largest_file, paths, top, undoes, mark, with_messages, started, ended = stored
    if not all(type(value) is bytes for value in (top, *paths)) or len(top) not in (0, 16):
        raise ValueError("a snapshot is misnamed")
    if secret is not None and (type(secret) is not bytes or len(secret) != SECRET_BYTES):
        raise ValueError("a secret is malformed")
    contents.other_secrets.add(secret)
    return Body(
        Action(action),
        [*map(Change.of, changes)],
        int(largest_file),
        [path for path in paths if not (path and forbidden(path))],
        top,
        [*map(int, undoes)],
        [*map(int, mark)],
        bool(with_messages),
        int(started),
        int(ended),
    )
