"""What a `TranscriptChannel` stores. LangGraph calls each a transcript; here it is a *strand*.

A strand's record lists all of its messages, those shared with the strand it forked from included,
so it reads without its ancestors. The rules are those of LangGraph's `_TranscriptWrite`.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from langgraph.checkpoint.base import TranscriptConflictError
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from threadkeep._core import Each, Numbers, Snapshot
from threadkeep.errors import Conflict, InvalidInput
from threadkeep.history import Draft, Thread
from threadkeep.history.checkpoints import STRAND_PREFIX
from threadkeep.history.codec import INERT, Codec
from threadkeep.history.entries import ROOT, Checkpoint, Record
from threadkeep.history.thread import NO_NUMBERS


class StrandConflict(Conflict, TranscriptConflictError):
    """LangGraph answers this by forking the strand."""


class Strand(NamedTuple):
    messages: Numbers
    ids: Numbers
    fork: list[Any] | None  # the parent's id, and how many messages are the parent's


class StrandWrite(NamedTuple):
    """A channel's write, as it was at the call."""

    name: str
    base: int
    head: int
    fork: list[Any] | None
    seqs: list[int]
    ids: list[str]
    messages: Snapshot

    def invalid(self, problem: str) -> InvalidInput:
        return InvalidInput(f"transcript {self.name}: {problem}")


def capture(codec: Codec, thread: Thread, value: _TranscriptWrite | _TranscriptRef) -> StrandWrite:
    given = (
        _TranscriptWrite(value.transcript_id, value.head, value.head) if isinstance(value, _TranscriptRef) else value
    )
    fork = [given.parent_transcript_id, given.fork_seq]
    write = StrandWrite(
        given.transcript_id,
        given.base,
        given.head,
        None if fork == [None, None] else fork,
        [entry.seq for entry in given.entries],
        [entry.message_id for entry in given.entries],
        codec.capture(thread, [Each([entry.value for entry in given.entries])]),
    )
    if write.fork and None in write.fork:
        raise write.invalid("parent_transcript_id and fork_seq go together")
    if not all(isinstance(id, str) and id for id in write.ids):
        raise write.invalid("every entry needs a non-empty message_id")
    return write


def _find(thread: Thread, ns: str, name: str) -> Strand | None:
    record = thread.record(ns, STRAND_PREFIX + name)
    return record and Strand(thread.numbers(record.encoded[0]), thread.numbers(record.encoded[1]), record.data)


def store(draft: Draft, checkpoint: Checkpoint, writes: dict[str, StrandWrite], versioned: Collection[str]) -> None:
    """Stores the entries that a checkpoint adds, if they break no rule."""
    thread, ns = draft.thread, checkpoint.ns
    if stored := thread.checkpoint(ns, checkpoint.id):
        for channel, write in writes.items():
            _check_replay(thread, stored, channel, write)
        return
    if len({write.name for write in writes.values()}) < len(writes):
        raise InvalidInput("a transcript is written twice in one put")
    parent = thread.checkpoint(ns, checkpoint.parent) if checkpoint.parent else None
    pointers = (parent and parent.strands) or {}
    heads = {name: head for channel, (name, head) in pointers.items() if channel in writes}
    starts = [_start(thread, ns, write, heads, channel in versioned) for channel, write in writes.items()]
    for write, start in zip(writes.values(), starts, strict=True):
        if start is not None:
            (messages,) = write.messages.encode(in_subgraph=ns != ROOT)
            if len(thread.numbers(messages)) != len(write.ids):
                raise write.invalid("an entry is cyclic or nested too deeply")
            ids = [thread.mirror.add_text(id) for id in write.ids]
            lists = (start.messages + thread.numbers(messages), start.ids + Numbers(ids))
            draft.add(Record(ns, STRAND_PREFIX + write.name, [*map(thread.mirror.write_numbers, lists)], start.fork))


def _check_replay(thread: Thread, stored: Checkpoint, channel: str, write: StrandWrite) -> None:
    strand = _find(thread, stored.ns, write.name)
    if strand is None or tuple((stored.strands or {}).get(channel, ())) != (write.name, write.head):
        raise write.invalid(f"a replay of checkpoint {stored.id} changes the pointer on {channel}")
    own = strand.fork[1] if strand.fork else 0
    ids = dict(enumerate(thread.decode_items(strand.ids.part(own)).rebuild(INERT), own + 1))
    if any(ids.get(seq) != id for seq, id in zip(write.seqs, write.ids, strict=True)):
        raise StrandConflict(f"a replay of checkpoint {stored.id} changes an entry of transcript {write.name}")


def _start(thread: Thread, ns: str, write: StrandWrite, heads: dict[str, int], is_versioned: bool) -> Strand | None:
    """What the write's entries go after; `None` if there is nothing to store."""
    strand = _find(thread, ns, write.name)
    if strand and write.fork not in (None, strand.fork):
        raise write.invalid("the fork point differs from its own")
    if not is_versioned:
        if write.seqs:
            raise write.invalid("entries on an unversioned channel")
        if strand is None or not 0 <= write.base == write.head <= len(strand.messages):
            raise write.invalid(f"a carried pointer must name stored entries, got head {write.head}")
        return None
    if strand and heads.get(write.name) != write.base:
        raise write.invalid(f"the parent checkpoint does not point at it with head {write.base}")
    start = strand or _new_strand(thread, ns, write, heads)
    if write.head < write.base or write.seqs != list(range(write.base + 1, write.head + 1)):
        raise write.invalid(f"entries must be seqs {write.base + 1}..{write.head}, got {write.seqs}")
    if write.seqs and len(start.messages) > write.base:
        raise StrandConflict(f"transcript {write.name} already holds an entry in {write.base + 1}..{write.head}")
    return start if write.seqs or strand is None else None


def _new_strand(thread: Thread, ns: str, write: StrandWrite, heads: dict[str, int]) -> Strand:
    start = Strand(NO_NUMBERS, NO_NUMBERS, None)
    if write.fork:
        name, length = write.fork
        parent = _find(thread, ns, name)
        if parent is None or not 0 <= length <= min(len(parent.messages), heads.get(name, -1)):
            raise write.invalid(f"the parent checkpoint does not point at {name} through fork_seq {length}")
        start = Strand(parent.messages.part(0, length), parent.ids.part(0, length), write.fork)
    if write.base != len(start.messages):
        raise write.invalid(f"the base of a new transcript must be its fork_seq or 0, got {write.base}")
    return start


class LoadedStrand(NamedTuple):
    name: str
    messages: Snapshot
    ids: Snapshot
    has_later_entries: bool

    def rebuild(self, codec: Codec, thread: Thread) -> _Transcript:
        pairs = zip(self.ids.rebuild(INERT), codec.rebuild(thread, self.messages), strict=True)
        entries = [_TranscriptEntry(seq, id, message) for seq, (id, message) in enumerate(pairs, 1)]
        return _Transcript(self.name, entries, self.has_later_entries)


def load(thread: Thread, ns: str, ref: _TranscriptRef) -> LoadedStrand:
    strand = _find(thread, ns, ref.transcript_id) or Strand(NO_NUMBERS, NO_NUMBERS, None)
    length = len(strand.messages)
    if not 0 <= ref.head <= length:
        raise InvalidInput(f"transcript {ref.transcript_id}: {length} entries through head {ref.head}")
    return LoadedStrand(
        ref.transcript_id,
        thread.decode_items(strand.messages.part(0, ref.head)),
        thread.decode_items(strand.ids.part(0, ref.head)),
        length > max(ref.head, strand.fork[1] if strand.fork else 0),
    )
