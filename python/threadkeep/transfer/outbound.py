"""From threads out to a stock saver's tables."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from langgraph.checkpoint.serde.types import _DeltaSnapshot

from threadkeep.errors import Conflict, NotFound, Unserializable
from threadkeep.history import Thread
from threadkeep.history.checkpoints import STRAND_PREFIX, pending_writes
from threadkeep.history.codec import Serializer
from threadkeep.history.entries import ROOT, Checkpoint, Page
from threadkeep.history.thread import NO_NUMBERS, Moved
from threadkeep.langgraph import metadata as stored_metadata
from threadkeep.store import Store, Tenant
from threadkeep.store.stock import CheckpointRow, SplitCheckpoint, StockWriter, Typed, WriteRow
from threadkeep.transfer.inert import translators
from threadkeep.transfer.report import Tally, translating

COMMIT_BYTES = 16 << 20
COMMIT_ROWS = 1000
THREAD_BYTES = 64 << 20  # of memory, before a long thread's cache is started afresh
STUB_METADATA = b'{"step": -2}'  # what LangGraph gives a checkpoint that only holds delta writes


class Outbound:
    def __init__(self, store: Store, tenant: Tenant, dest: StockWriter, serde: Serializer | None, tally: Tally) -> None:
        self._store, self._tenant, self._dest, self._tally = store, tenant, dest, tally
        self._serializer, self._codec = translators(serde)

    def run(self, names: Iterable[str]) -> None:
        for name in names:
            with self._tally.guarding(name):
                self._copy(name)
            self._tally.show()

    def _open(self, name: str) -> Thread:
        thread = Thread(self._store, name, self._codec.seal)
        thread.tenant = self._tenant
        thread.refresh()
        if not thread.version:
            raise NotFound("the source has no such thread")
        return thread

    def _copy(self, name: str) -> None:
        report, has_changed, version = self._tally.report, False, 0
        while True:
            thread = self._open(name)
            is_second_try, version = thread.version == version, thread.version
            try:
                page = thread.everything()
                if not page.checkpoints:
                    report.skipped[name] = "it has no checkpoints, and a stock saver holds nothing else"
                    return None
                rows = self._missing_rows(thread, page)
                del thread  # `rows` lets go of it when it grows heavy
                while some := _take(rows):
                    self._dest.put(name, some)
                    has_changed = True
                    report.checkpoints += sum(row.body is not None for row in some)
                    report.writes += sum(len(row.writes) for row in some)
                    self._tally.show()
                return self._tally.finish(changed=has_changed)
            except Moved:  # a live writer came between, so go on from what the destination has now
                if is_second_try:
                    raise

    def _missing_rows(self, thread: Thread, page: Page) -> Iterator[CheckpointRow]:
        outline = self._dest.outline(thread.name)
        has_checkpoints, has_writes = set(outline.checkpoints), {write[:4]: write[4] for write in outline.writes}
        is_behind = bool(page.checkpoints.keys() - has_checkpoints)
        newest = max([key for key in has_checkpoints if key[0] == ROOT], default=None)
        oldest = min([key for key in page.checkpoints if key[0] == ROOT], default=(ROOT, ""))
        # One that is older than all of ours may only have been pruned here, unless the threads are strangers.
        if newest and newest not in page.checkpoints and (newest > oldest or not _was_pruned(page, oldest)):
            if is_behind:
                raise Conflict("the destination has its own steps in this thread, so nothing was changed")
            return
        versions, weight_limit = _BlobVersions(self._serializer), 0
        for key in sorted(page.checkpoints.keys() | page.writes.keys()):
            if 0 < weight_limit < thread.mirror.weight:
                version, thread, weight_limit = thread.version, self._open(thread.name), 0
                if thread.version != version:
                    raise Moved(f"the thread {thread.name!r} was written to during the copy")
            entry, body = page.checkpoints.get(key), None
            if entry and self._dest.splits and is_behind:
                body = versions.split(entry, self._checkpoint(thread, entry))
            if entry and key in has_checkpoints:
                entry = body = None
            writes = self._writes(thread, key, has_writes)
            if entry:
                metadata = STUB_METADATA if entry.hidden else entry.metadata
                if body is None:
                    whole = self._serializer.dumps_typed(self._checkpoint(thread, entry))
                    yield CheckpointRow(*key, entry.parent, whole, metadata, writes)
                else:
                    yield CheckpointRow(*key, entry.parent, body, _without_nul(metadata), writes)
            elif writes:
                yield CheckpointRow(*key, None, None, b"", writes)
            weight_limit = weight_limit or THREAD_BYTES + 2 * thread.mirror.weight  # one state must fit

    def _writes(self, thread: Thread, key: tuple[str, str], present: dict[Any, bytes | None]) -> list[WriteRow]:
        writes = [w for w in pending_writes(thread, *key) if w.position < 0 or (*key, *w[1:3]) not in present]
        values = self._codec.rebuild(thread, thread.decode([write.value for write in writes]))
        rows = [
            WriteRow(write.task, write.position, write.path, write.channel, *self._serializer.dumps_typed(value))
            for write, value in zip(writes, values, strict=True)
        ]
        return [row for row in rows if present.get((*key, *row[:2])) != row.data]

    def _checkpoint(self, thread: Thread, entry: Checkpoint) -> dict[str, Any]:
        codec = self._codec
        values = dict(
            zip(entry.channels, codec.rebuild(thread, thread.decode([*entry.channels.values()])), strict=True)
        )
        for channel, (name, length) in (entry.strands or {}).items():  # a stock saver can hold only the plain list
            strand = thread.record(entry.ns, STRAND_PREFIX + name)
            numbers = thread.numbers(strand.encoded[0]).part(0, length) if strand else NO_NUMBERS
            values[channel] = codec.rebuild(thread, thread.decode_items(numbers))
        checkpoint = {**codec.loads(*entry.header), "channel_values": values}
        if entry.hidden:  # with versions of its own, or PostgreSQL would give its seeds to its children
            version = f"{0:032}.{int.from_bytes(hashlib.sha256(entry.id.encode()).digest()[:8])}"
            checkpoint |= {"id": entry.id, "channel_versions": dict.fromkeys(values, version), "versions_seen": {}}
        return checkpoint


def _was_pruned(page: Page, oldest: tuple[str, str]) -> bool:
    entry = page.checkpoints.get(oldest)
    return entry is not None and (entry.hidden or json.loads(entry.metadata).get("step", -1) > -1)


def _take(rows: Iterator[CheckpointRow]) -> list[CheckpointRow]:
    """As many as one transaction should hold."""
    taken, size = [], 0
    with translating():
        for row in rows:
            taken.append(row)
            blobs = row.body.blobs.values() if isinstance(row.body, SplitCheckpoint) else [row.body or ("", b"")]
            size += sum(len(data) for _, data in blobs) + sum(len(write.data) for write in row.writes)
            if size >= COMMIT_BYTES or len(taken) >= COMMIT_ROWS:
                break
    return taken


class _BlobVersions:
    """PostgreSQL keeps one value for each version of a channel, yet a node can edit a value in place.

    A value that differs from the first one of its version is therefore given a version of its own.
    """

    def __init__(self, serializer: Serializer) -> None:
        self._serializer = serializer
        self._seen: dict[tuple[str, str, Any], list[Any]] = {}

    def split(self, entry: Checkpoint, checkpoint: dict[str, Any]) -> SplitCheckpoint:
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        inline = {channel: value for channel, value in values.items() if _fits_json(value)}
        if unversioned := values.keys() - inline.keys() - versions.keys():
            raise Unserializable(f"PostgresSaver cannot hold the channel {min(unversioned)!r}, which has no version")
        blobs: dict[str, Typed] = {}
        for channel, version in versions.items():
            is_blob = channel in values and channel not in inline
            content = (entry.channels[channel], (entry.strands or {}).get(channel)) if is_blob else None
            seen = self._seen.setdefault((entry.ns, channel, version), [])
            if content not in seen:
                seen.append(content)
                if is_blob:
                    blobs[channel] = self._serializer.dumps_typed(values[channel])
            if variant := seen.index(content):
                _rename(checkpoint, channel, variant)
            if is_blob and isinstance(values[channel], _DeltaSnapshot):
                inline[channel] = True
        header = {**checkpoint, "channel_values": inline}
        if header.get("pending_sends"):  # PostgresSaver finds them among the parent's writes
            header["pending_sends"] = []
        return SplitCheckpoint(json.loads(json.dumps(header)), blobs)


def _rename(checkpoint: dict[str, Any], channel: str, variant: int) -> None:
    """Gives a channel a version just above its own, which every node that saw the old one has seen."""
    old = checkpoint["channel_versions"][channel]
    if not isinstance(old, str):
        raise Unserializable(f"PostgresSaver cannot hold two values of the channel {channel!r} at version {old}")
    for versions in (checkpoint["channel_versions"], *checkpoint.get("versions_seen", {}).values()):
        if versions.get(channel) == old:
            versions[channel] = f"{old}.{variant}"


def _fits_json(value: Any) -> bool:
    """Whether JSONB gives it back as it was: it has no NUL, no NaN and no negative zero, and spells out exponents."""
    if type(value) is float:
        return math.isfinite(value) and abs(value) < 1e15 and repr(value) != "-0.0"
    return value is None or type(value) in (bool, int) or (type(value) is str and "\0" not in value)


def _without_nul(metadata: bytes) -> bytes:
    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {clean(key): clean(part) for key, part in value.items()}
        if isinstance(value, list):
            return [clean(part) for part in value]
        return value.replace("\0", "") if isinstance(value, str) else value

    return stored_metadata.encode(clean(json.loads(metadata))) if b"\\u0000" in metadata else metadata
