"""A saver's reads: decoded while the thread is locked, and rebuilt into fresh objects afterwards."""

import heapq
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, takewhile
from typing import Any, NamedTuple, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory
from langgraph.checkpoint.serde.types import _TranscriptRef

from threadkeep._core import Snapshot
from threadkeep.errors import Damaged, Forbidden, Sealed
from threadkeep.history import Thread
from threadkeep.history.checkpoints import DeltaHistory, Pending, delta_histories, pending_writes
from threadkeep.history.codec import Codec
from threadkeep.history.entries import Checkpoint


def config_of(thread: object, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": ns, "checkpoint_id": id}}


def find(thread: Thread, ns: str, id: str | None) -> Checkpoint | None:
    return thread.checkpoint(ns, str(id)) if id else thread.latest(ns)


class Loaded(NamedTuple):
    thread: Thread
    entry: Checkpoint
    writes: list[Pending]
    values: Snapshot  # the channels', then the writes'
    is_trusted: bool

    @property
    def order(self) -> tuple[str, str]:
        return self.entry.id, self.entry.ns

    def rebuild(self, codec: Codec) -> CheckpointTuple:
        thread, entry = self.thread, self.entry
        values = iter(codec.rebuild(thread, self.values))
        checkpoint = codec.loads(*entry.header)
        if not isinstance(checkpoint, dict):
            raise Damaged(f"checkpoint {entry.id!r} of the thread {thread.name!r} is malformed")
        checkpoint["channel_values"] = channels = dict(zip(entry.channels, values, strict=False))
        if entry.strands:
            channels.update((channel, _TranscriptRef(*pointer)) for channel, pointer in entry.strands.items())
        if entry.hidden:
            checkpoint["id"] = entry.id
        return CheckpointTuple(
            config_of(thread.name, entry.ns, entry.id),
            cast(Any, checkpoint),
            json.loads(entry.metadata.decode()),
            config_of(thread.name, entry.ns, entry.parent) if entry.parent else None,
            [(write.task, write.channel, value) for write, value in zip(self.writes, values, strict=True)],
        )


def load(thread: Thread, entry: Checkpoint) -> Loaded:
    writes = pending_writes(thread, entry.ns, entry.id)
    values = thread.decode([*entry.channels.values(), *[write.value for write in writes]])
    return Loaded(thread, entry, writes, values, thread.is_trusted)


class Query(NamedTuple):
    """Which of a thread's checkpoints to list."""

    ns: str | None
    id: str | None
    matches: Callable[[bytes], bool]

    def page(self, thread: Thread, below: tuple[str, str] | None, length: int) -> list[Loaded]:
        entries: Iterable[Checkpoint]
        if self.id is None:
            entries = thread.newest_first(self.ns, below)
        else:
            just_above = (self.id + "\0", "")
            entries = thread.newest_first(self.ns, min(below or just_above, just_above))
            entries = takewhile(lambda entry: entry.id == self.id, entries)
        return [load(thread, entry) for entry in islice((e for e in entries if self.matches(e.metadata)), length)]


def everybodys(
    threads: Iterable[tuple[str, str]],
    opener: Callable[[str], Thread],
    listing: Callable[[Thread], Iterator[Loaded]],
    rebuilt: Callable[[Loaded], CheckpointTuple],
) -> Iterator[CheckpointTuple]:
    """All threads' checkpoints. One that cannot be read is left out with a warning, and does not stop the rest."""

    def readable(name: str) -> Iterator[Loaded]:
        with _passing_over(thread := opener(name)):
            yield from listing(thread)

    for loaded in _merged(threads, readable):
        found = []
        with _passing_over(loaded.thread):
            found.append(rebuilt(loaded))
        yield from found


@contextmanager
def _passing_over(thread: Thread) -> Iterator[None]:
    try:
        yield
    except (Damaged, Forbidden, Sealed) as error:
        if thread.is_trusted and not isinstance(error, Damaged):  # it is the caller who lacks a key or a right
            raise
        logging.getLogger("threadkeep").warning("the listing leaves out the thread %r: %s", thread.name, error)


def _merged(threads: Iterable[tuple[str, str]], listing: Callable[[str], Iterator[Loaded]]) -> Iterator[Loaded]:
    """Many threads' checkpoints, newest first. A thread is opened only once its newest id is reached."""
    unopened = sorted(threads, key=lambda thread: thread[1])
    heads: list[_Head] = []
    while heads or unopened:
        if unopened and (not heads or unopened[-1][1] >= heads[0].loaded.entry.id):
            rest = listing(unopened.pop()[0])
        else:
            loaded, rest = heapq.heappop(heads)
            yield loaded
        if following := next(rest, None):
            heapq.heappush(heads, _Head(following, rest))


class _Head(NamedTuple):
    loaded: Loaded
    rest: Iterator[Loaded]

    def __lt__(self, other: Any) -> bool:
        return bool(self.loaded.order > other.loaded.order)


class LoadedDeltas(NamedTuple):
    histories: dict[str, DeltaHistory]
    values: Snapshot  # for each channel, its seed if it has one, then its writes

    def rebuild(self, codec: Codec, thread: Thread) -> dict[str, DeltaChannelHistory]:
        values = iter(codec.rebuild(thread, self.values))
        rebuilt: dict[str, DeltaChannelHistory] = {}
        for channel, (seed, writes) in self.histories.items():
            value = next(values) if seed else None
            rebuilt[channel] = {"writes": [(write.task, channel, next(values)) for write in writes]}
            if seed:
                pointer = (seed.strands or {}).get(channel)
                rebuilt[channel]["seed"] = _TranscriptRef(*pointer) if pointer else value
        return rebuilt


def load_deltas(thread: Thread, ns: str, id: str | None, channels: Sequence[str]) -> LoadedDeltas:
    target = find(thread, ns, id)
    histories = delta_histories(thread, ns, target.parent if target else None, channels)
    values: list[bytes] = []
    for channel, (seed, writes) in histories.items():
        values += [seed.channels[channel]] if seed else []
        values += [write.value for write in writes]
    return LoadedDeltas(histories, thread.decode(values))
