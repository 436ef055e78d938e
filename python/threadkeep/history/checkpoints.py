"""Adding checkpoints to a thread, and working out what their writes and ancestors amount to."""

import json
from collections.abc import Container, Iterable
from typing import NamedTuple

from threadkeep._core import Numbers
from threadkeep.history import pauses
from threadkeep.history.draft import Draft
from threadkeep.history.entries import ROOT, Checkpoint, Listed, Writes
from threadkeep.history.messages import MESSAGES
from threadkeep.history.thread import Thread
from threadkeep.history.transcript import Lists, Origin, Transcript, announce, head_lists
from threadkeep.store.threads import note_run

STRAND_PREFIX = "strand/"
"""Of the records that hold transcript channels: each has its messages, then their ids."""


class Pending(NamedTuple):
    """One pending write. They sort in the order that a graph applies them."""

    path: str
    task: str
    position: int
    channel: str
    value: bytes
    listed: Listed | None


class DeltaHistory(NamedTuple):
    seed: Checkpoint | None  # the nearest ancestor that has a value
    writes: list[Pending]  # since then, oldest first


def pending_writes(thread: Thread, ns: str, id: str) -> list[Pending]:
    return _standing(thread.writes(ns, id))


def _standing(calls: list[Writes], channels: Container[str] | None = None) -> list[Pending]:
    """The rows that no other took the place of, of these channels or of all."""
    standing: dict[tuple[str, int], Pending | None] = {}
    for writes in calls:
        for row in writes.rows:
            if writes.replaces or (writes.task, row[0]) not in standing:
                is_wanted = channels is None or row[1] in channels
                standing[writes.task, row[0]] = Pending(writes.path, writes.task, *row) if is_wanted else None
    return sorted(filter(None, standing.values()))


def delta_histories(thread: Thread, ns: str, start: str | None, channels: Iterable[str]) -> dict[str, DeltaHistory]:
    """Follows parents from the checkpoint `start`, itself included, until each channel has a value."""
    writes: dict[str, list[Pending]] = {channel: [] for channel in channels}
    seeds: dict[str, Checkpoint] = {}
    unseeded = set(writes)
    for checkpoint, calls in thread.ancestry(ns, start):
        for write in reversed(_standing(calls, unseeded)):
            writes[write.channel].append(write)
        if not unseeded.isdisjoint(checkpoint.channels):
            seeds |= dict.fromkeys(unseeded.intersection(checkpoint.channels), checkpoint)
            unseeded.difference_update(seeds)
        if not unseeded:
            break
    return {channel: DeltaHistory(seeds.get(channel), found[::-1]) for channel, found in writes.items()}


def prime(thread: Thread, ns: str) -> None:
    """Fetches the items that a write is likely to repeat, so that a cold cache does not store them again."""
    if prime not in thread.noted:
        if len(thread.loaded) < len(thread.manifest.segments):
            latest = [checkpoint for space in {ROOT, ns} if (checkpoint := thread.latest(space))]
            values = [value for checkpoint in latest for value in (*checkpoint.channels.values(), checkpoint.context)]
            thread.fetching(thread.mirror.require, values)
        thread.noted.add(prime)


def add_writes(draft: Draft, writes: Writes) -> None:
    if writes.run:
        draft.call_once(note_run(draft.thread.name, writes.run))
    if writes.replaces:
        pauses.note_writes(draft, writes)
    draft.add(writes)


def add_checkpoint(draft: Draft, checkpoint: Checkpoint, time_ms: int, *, transcribe: bool = True) -> None:
    """Adds it, and at the root its transcript: its parent's, with what it brings."""
    thread = draft.thread
    if checkpoint.run:
        draft.call_once(note_run(thread.name, checkpoint.run))
    if checkpoint.ns != ROOT:
        return draft.add(checkpoint)
    latest, head = thread.latest(ROOT), head_lists(thread)
    parent = thread.checkpoint(ROOT, checkpoint.parent) if checkpoint.parent else None
    if latest and (parent is None or parent.hidden):
        parent = _original_of(thread, checkpoint) or parent
    if parent is not None:
        lists = Lists(parent.transcript, parent.context)
    else:
        lists = head if checkpoint.parent else Lists(b"" if latest else head.transcript)
    if transcribe:
        lists = _transcribe(thread, lists, checkpoint, Origin(checkpoint.id, time_ms, checkpoint.run))
    draft.add(Checkpoint(*checkpoint[:-3], *lists))
    if latest is None or checkpoint.id >= latest.id:
        announce(draft, head, lists)
        if latest is not None:
            pauses.note_checkpoint(draft, latest, checkpoint.id)
    return None


def _original_of(thread: Thread, checkpoint: Checkpoint) -> Checkpoint | None:
    """LangGraph's `__copy__` makes a sibling. Once their parent has been pruned, only the original has a transcript."""
    if json.loads(checkpoint.metadata).get("source") != "fork":
        return None
    return next((other for other in thread.newest_first(ROOT) if other.parent == checkpoint.parent), None)


def _transcribe(thread: Thread, lists: Lists, checkpoint: Checkpoint, origin: Origin) -> Lists:
    messages = messages_of(thread, checkpoint)
    if messages is not None:
        transcript = Transcript.at(thread, lists)
        transcript.show(messages, origin)
        return transcript.save()
    if MESSAGES in checkpoint.deltas and MESSAGES not in checkpoint.channels and checkpoint.parent:
        for write in pending_writes(thread, ROOT, checkpoint.parent):
            if write.listed:
                transcript, (listed, overwrites) = Transcript.at(thread, lists), write.listed
                (transcript.show if overwrites else transcript.merge)(thread.numbers(listed), origin)
                lists = transcript.save()
    return lists


def messages_of(thread: Thread, checkpoint: Checkpoint) -> Numbers | None:
    """The items in its `messages` channel, if it holds them all."""
    if checkpoint.strands and MESSAGES in checkpoint.strands:
        name, length = checkpoint.strands[MESSAGES]
        strand = thread.record(checkpoint.ns, STRAND_PREFIX + name)
        return thread.numbers(strand.encoded[0]).part(0, length) if strand else None
    value = checkpoint.channels.get(MESSAGES)
    return thread.fetching(thread.mirror.read_numbers, value) if value else None
