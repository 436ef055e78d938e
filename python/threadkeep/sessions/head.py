"""The conversation of a session without a graph, and how it stood before each turn.

While messages are only added, every earlier state is a prefix of the present one. So a state is
kept only when something else (a summary, an edit, a removal) ends such a stretch.
"""

import os
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from threadkeep.errors import Damaged
from threadkeep.history import Draft, Thread
from threadkeep.history.entries import ROOT, Record
from threadkeep.history.messages import Kind
from threadkeep.history.transcript import HEAD_RECORD, Lists, announce, read_cards

STRETCH_PREFIX = "stretch/"


class Head(NamedTuple):
    """To keep one in a record of your own, put `lists` in its `encoded` and the rest in its `data`."""

    lists: Lists = Lists()
    start: int = 0  # how long the transcript was when this stretch began
    earlier: str = ""  # the record that holds the end of the stretch before


def has_graph(thread: Thread) -> bool:
    return thread.latest(ROOT) is not None


def current(thread: Thread) -> Head:
    record = thread.record(ROOT, HEAD_RECORD)
    return _head_in(record) if record else Head()


def advance(draft: Draft, lists: Lists) -> None:
    """Goes on to these lists."""
    thread, head = draft.thread, current(draft.thread)
    if lists == head.lists:
        return None
    (old, old_context), (new, new_context) = map(thread.numbers, head.lists), map(thread.numbers, lists)
    added = new.part(len(old))
    if new == old + added and new_context == old_context + added:
        return restore(draft, Head(lists, head.start, head.earlier))
    earlier = head.earlier
    if any(card.kind == Kind.USER for card in read_cards(thread, old.part(head.start))):
        earlier = STRETCH_PREFIX + os.urandom(8).hex()
        draft.add(as_record(head, earlier))
    return restore(draft, Head(lists, len(new), earlier))


def restore(draft: Draft, head: Head) -> None:
    """Makes `head`, which `current` or `before` gave, the conversation."""
    lists = current(draft.thread).lists
    draft.add(as_record(head))
    announce(draft, lists, head.lists)


def before(draft: Draft, position: int) -> Head:
    """The conversation just before the turn that starts at this position of the transcript."""
    thread, head = draft.thread, current(draft.thread)
    earlier = _earlier(thread, head)
    while head.start > position and head.earlier:
        head = next(earlier)
    entries, context = map(thread.numbers, head.lists)
    kept = (entries.part(0, position), context - entries.part(position))
    return Head(Lists(*map(thread.mirror.write_numbers, kept)), min(head.start, position), head.earlier)


def stretches(thread: Thread, head: Head) -> Iterator[str]:
    """The names of the records that hold the states before `head`."""
    return (state.earlier for state in chain([head], _earlier(thread, head)) if state.earlier)


def _earlier(thread: Thread, head: Head) -> Iterator[Head]:
    passed = set()
    while head.earlier:
        record = thread.record(ROOT, head.earlier)
        if record is None or head.earlier in passed:
            raise Damaged(f"the thread {thread.name!r} has lost an earlier state of its conversation")
        passed.add(head.earlier)
        yield (head := _head_in(record))


def as_record(head: Head, name: str = HEAD_RECORD) -> Record:
    return Record(ROOT, name, tuple(head.lists), (head.start, head.earlier) if head.start or head.earlier else None)


def _head_in(record: Record) -> Head:
    return Head(Lists(*record.encoded), *record.data or ())
