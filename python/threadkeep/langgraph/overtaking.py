"""A run without the lease looks at rest until it stores a step, so it may overtake messages that were appended.

When its checkpoint arrives, those messages join that checkpoint's transcript and are *owed* to the
graph. They are appended again in the commit of the first checkpoint that leaves it at rest.
"""

import json
from itertools import takewhile

from threadkeep._core import Numbers
from threadkeep.history import Draft, Thread, pauses
from threadkeep.history.checkpoints import messages_of
from threadkeep.history.entries import ROOT, Checkpoint, Record, Writes
from threadkeep.history.messages import MESSAGES
from threadkeep.history.thread import NO_NUMBERS
from threadkeep.history.transcript import Lists, announce, head_lists, read_cards
from threadkeep.langgraph import seeds
from threadkeep.langgraph.appending import OWED, add_child, is_at_rest
from threadkeep.langgraph.metadata import APPENDED
from threadkeep.langgraph.trust import Codecs
from threadkeep.sessions import head


def make_way(draft: Draft, parent: str | None, codecs: Codecs, time_ms: int, *, travels: bool) -> Numbers:
    """Before a root checkpoint whose parent is not the latest. Returns the cards that it overtakes.

    One that `travels` in time is meant to leave the rest behind.
    """
    thread, latest = draft.thread, draft.thread.latest(ROOT)
    length, cards = seeds.length_in(parent), NO_NUMBERS
    if latest is None and (length or parent is None):
        cards = thread.numbers(head.current(thread).lists.context) - seeds.context_at(thread, length or 0)
    if parent and length and thread.checkpoint(ROOT, parent) is None:
        seeds.store(draft, parent, length, codecs, time_ms)
    if travels:
        return NO_NUMBERS
    return _overtake(draft, latest, parent) if latest and thread.record(ROOT, OWED) else cards


def settle(draft: Draft, id: str, overtaken: Numbers, codecs: Codecs, time_ms: int) -> None:
    """After every root checkpoint."""
    thread = draft.thread
    owed = _owed(thread)
    if not (owed or overtaken) or (latest := thread.latest(ROOT)) is None or latest.id != id:
        return
    if overtaken:
        latest = _with_cards(draft, latest, overtaken)
        draft.add(Record(ROOT, OWED, [thread.mirror.write_numbers(owed := (owed - overtaken) + overtaken)]))
        if pauses.is_paused(thread):  # its interrupt came first, and was taken for one of the past
            pauses.restate(draft)
    has_messages = MESSAGES in latest.deltas or messages_of(thread, latest) is not None
    if has_messages and is_at_rest(thread, codecs):
        draft.add(Record(ROOT, OWED, ()))
        lacking = _among(thread, owed, latest.transcript) - _among(thread, owed, latest.context)
        if plain := seeds.plain_messages(thread, lacking, codecs):
            add_child(draft, codecs, plain, time_ms)


def _overtake(draft: Draft, latest: Checkpoint, parent: str | None) -> Numbers:
    """The appends that nothing has built on are removed, since their ids may be the greater."""
    thread, abandoned = draft.thread, _abandoned(draft.thread, latest, parent)
    owed, cards = _among(thread, _owed(thread), latest.transcript), NO_NUMBERS
    for checkpoint in reversed(abandoned):
        context = thread.numbers(checkpoint.context)
        cards += context.part(max(0, len(context) - _appended_by(checkpoint)))
    cards = owed + _among(thread, cards, latest.context)
    if unused := {checkpoint.id for checkpoint in takewhile(_appended_by, abandoned)}:
        before = head_lists(thread)
        draft.rewrite([e for e in thread.everything() if (e.task if isinstance(e, Writes) else e.id) not in unused])
        announce(draft, before, head_lists(thread))
    return cards


def _abandoned(thread: Thread, latest: Checkpoint, parent: str | None) -> list[Checkpoint]:
    """The latest checkpoint and those of its ancestors that are not also `parent`'s, newest first."""

    def older(checkpoint: Checkpoint) -> Checkpoint | None:
        found = thread.checkpoint(ROOT, checkpoint.parent) if checkpoint.parent else None
        return found if found and found.id < checkpoint.id else None

    ours = thread.checkpoint(ROOT, parent) if parent else None
    theirs, abandoned = None if parent and ours is None else latest, []
    while theirs and not (ours and ours.id == theirs.id):
        if ours and ours.id > theirs.id:
            ours = older(ours)
        else:
            abandoned.append(theirs)
            theirs = older(theirs)
    return abandoned


def _appended_by(checkpoint: Checkpoint) -> int:
    count = APPENDED.encode() in checkpoint.metadata and json.loads(checkpoint.metadata).get(APPENDED)
    return count if type(count) is int else 0


def _owed(thread: Thread) -> Numbers:
    record = thread.record(ROOT, OWED)
    return thread.numbers(record.encoded[0]) if record and record.encoded else NO_NUMBERS


def _among(thread: Thread, cards: Numbers, listed: bytes) -> Numbers:
    """Those of the cards whose messages, in whichever version, are in the list."""
    keys = {card.key for card in read_cards(thread, thread.numbers(listed))} if cards else ()
    return Numbers([n for n, card in zip(cards.tolist(), read_cards(thread, cards), strict=True) if card.key in keys])


def _with_cards(draft: Draft, latest: Checkpoint, cards: Numbers) -> Checkpoint:
    thread = draft.thread
    transcript = thread.numbers(latest.transcript) + (cards - _among(thread, cards, latest.transcript))
    changed = latest._replace(transcript=thread.mirror.write_numbers(transcript))
    draft.add(changed)
    announce(draft, Lists(latest.transcript, latest.context), head_lists(thread))
    return changed
