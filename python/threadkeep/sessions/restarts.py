"""Where a graph stood when each turn came: what a rewind and a fork go back to."""

from bisect import bisect_left, bisect_right
from operator import attrgetter
from typing import NamedTuple

from threadkeep._core import Numbers
from threadkeep.errors import NotFound
from threadkeep.history import Thread
from threadkeep.history.entries import ROOT, Checkpoint
from threadkeep.history.messages import Kind
from threadkeep.history.thread import NO_NUMBERS
from threadkeep.history.transcript import head_lists, read_cards
from threadkeep.sessions import head

INPUT = "__start__"
SEED_PREFIX = "00000000-0000-6000-8000-"
"""Of the id of a checkpoint that holds what was said before the graph came. It sorts before all others."""


class Restart(NamedTuple):
    """Where a graph stood when a turn came."""

    before: Checkpoint | None  # `None` if it had not begun
    first: Checkpoint  # the oldest one that holds the turn's message
    companions: Numbers  # the cards of the earlier turns that came in the same step, which `before` lacks


class Restarts:
    """A graph's checkpoints on the way to its latest, oldest first."""

    def __init__(self, thread: Thread) -> None:
        self._line = [checkpoint for checkpoint in ancestry(thread, thread.latest(ROOT))[::-1] if not checkpoint.hidden]
        self._lengths = [len(thread.numbers(checkpoint.transcript)) for checkpoint in self._line]
        oldest = self._line[0]
        is_opening = INPUT in oldest.channels and self._lengths[0] <= len(thread.numbers(head.current(thread).lists[0]))
        # A graph that stores only the end of each run has no first checkpoint either, but has freed nothing.
        self._is_whole = is_opening or oldest.id.startswith(SEED_PREFIX) or not thread.manifest.swept_bytes

    def length_at(self, checkpoint: str) -> int | None:
        """Of the transcript at this checkpoint, or at the next that was stored. `None` if that has been pruned."""
        index = min(bisect_left(self._line, checkpoint, key=attrgetter("id")), len(self._line) - 1)
        return self._lengths[index] if self._is_whole or self._line[0].id <= checkpoint else None

    def of(self, position: int) -> tuple[Checkpoint | None, Checkpoint] | None:
        """`before` and `first` for the turn that starts there. `None` if its checkpoint has been pruned."""
        end = first = min(bisect_right(self._lengths, position), len(self._line) - 1)
        for index in range(first - 1, -1, -1):
            if self._lengths[index] != self._lengths[first - 1]:
                break
            if INPUT in self._line[index].channels:  # the run's input, which holds the turn's message or fetched it
                end = index
                break
        if not (end or self._is_whole):
            return None
        return self._line[end - 1] if end else None, self._line[first]


def ancestry(thread: Thread, checkpoint: Checkpoint | None) -> list[Checkpoint]:
    """The root checkpoint and its ancestors, newest first."""
    found: dict[str, Checkpoint] = {}
    while checkpoint and checkpoint.id not in found:
        found[checkpoint.id] = checkpoint
        checkpoint = thread.checkpoint(ROOT, checkpoint.parent) if checkpoint.parent else None
    return list(found.values())


def restart_at(thread: Thread, position: int) -> Restart:
    found = Restarts(thread).of(position)
    if found is None:
        raise NotFound(
            f"the checkpoint from before that turn of the session {thread.name!r} has been pruned,"
            " so its messages cannot be rewound or forked"
        )
    return Restart(*found, turns_since(thread, found[0], position))


def turns_since(thread: Thread, checkpoint: Checkpoint | None, position: int) -> Numbers:
    """The cards up to `position` that came after the checkpoint, or after the graph began, if one starts a turn."""
    held = thread.numbers(checkpoint.transcript if checkpoint else head.current(thread).lists.transcript)
    between = thread.numbers(head_lists(thread).transcript).part(min(len(held), position), position)
    return between if any(card.kind == Kind.USER for card in read_cards(thread, between)) else NO_NUMBERS
