"""From a stock saver's tables into threads."""

import gc
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.types import TASKS

from threadkeep.errors import Conflict, Damaged, NotFound
from threadkeep.history import Draft, History, Thread, queue
from threadkeep.history.checkpoints import pending_writes
from threadkeep.history.codec import Serializer
from threadkeep.history.entries import ROOT, Key, Record
from threadkeep.history.serializers import codec_for
from threadkeep.history.transcript import head_lists
from threadkeep.langgraph.metadata import encode, is_credential
from threadkeep.langgraph.writing import CapturedCheckpoint, CapturedWrites
from threadkeep.limits import checked_name
from threadkeep.sessions.sealing import seal
from threadkeep.store import Store, Tenant, moves, sealing, threads
from threadkeep.store.sql import now_us
from threadkeep.store.stock import CheckpointRow, Outline, SplitCheckpoint, StockReader, Typed, WriteRow
from threadkeep.transfer.inert import translators
from threadkeep.transfer.report import OF_ONE_THREAD, Tally, translating
from threadkeep.workers import Job

COPIED_RECORD = "copied"
"""Its data is the source's newest id, and a digest of its outline, as of the last finished copy."""

COMMIT_BYTES = 16 << 20  # of the source's rows
COMMIT_ENTRIES = 2000
SHORT_METADATA_BYTES = 256
YOUNG_OBJECTS = 50 * COMMIT_ENTRIES
THREAD_BYTES = 64 << 20  # of memory, before a long thread's cache is started afresh


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """What a batch holds is freed once it commits, and searching it for cycles meanwhile takes a tenth of the time."""
    thresholds = gc.get_threshold()
    if not 0 < thresholds[0] < YOUNG_OBJECTS:  # the program's own choice, or another copy's
        yield
        return
    gc.set_threshold(YOUNG_OBJECTS, *thresholds[1:])
    try:
        yield
    finally:
        if gc.get_threshold() == (YOUNG_OBJECTS, *thresholds[1:]):  # unless the program has made a choice meanwhile
            gc.set_threshold(*thresholds)


class Inbound:
    """Commits many checkpoints at a time, of one thread or of several. Each commit leaves them readable."""

    def __init__(
        self, source: StockReader, store: Store, tenant: Tenant, serde: Serializer | None, tally: Tally
    ) -> None:
        self.source, self.store, self.tenant, self.tally = source, store, tenant, tally
        self._serde = serde
        self.serializer, self.codec = translators(serde)
        self._read_short_metadata = lru_cache(512)(_read_metadata)
        self.was_empty = not store.run(tenant, threads.list_threads, None, 1)
        self._waiting: list[_Import] = []
        self._bytes = self._entries = 0

    @_collecting_seldom()
    def run(self, names: Iterable[str]) -> None:
        for name in names:
            with self.tally.guarding(name):
                self._copy(name)
            if self._is_full():
                self._commit()
            self.tally.show()
        self._commit()

    def read_metadata(self, data: bytes) -> tuple[dict[str, Any], bytes]:
        """It is often just a source and a step, and so the same in every thread. It must not be edited."""
        return self._read_short_metadata(data) if len(data) <= SHORT_METADATA_BYTES else _read_metadata(data)

    def _copy(self, name: str) -> None:
        job = _Import(self, checked_name("thread id", name))
        with translating():
            keys = job.plan()
        if not keys:
            return self.tally.finish(changed=False)
        if self.codec.seals and job.thread.version and self.store.run(self.tenant, sealing.is_clear, name):
            seal(History(self.store, 0), self.tenant, name, codec_for(self._serde))
            return self._copy(name)
        self._waiting.append(job)
        try:
            steps = job.steps(keys)
            while self._fill(steps):
                self._commit()
                self.tally.show()
                if name in self.tally.report.failed:
                    return None
                self._waiting.append(job)
        except OF_ONE_THREAD:
            self._waiting.remove(job)
            job.abandon()
            raise
        return None

    def _fill(self, steps: Iterator[tuple[int, int]]) -> bool:
        """False once the thread has no more."""
        with translating():
            for size, entries in steps:
                self._bytes, self._entries = self._bytes + size, self._entries + entries
                if self._is_full():
                    return True
        return False

    def _is_full(self) -> bool:
        return self._bytes >= COMMIT_BYTES or self._entries >= COMMIT_ENTRIES

    def _commit(self) -> None:
        waiting, self._waiting, self._bytes, self._entries = self._waiting, [], 0, 0
        requests = [Job(queue.Request(self.tenant, job.thread, job.change)) for job in waiting]
        queue.commit(self.store, requests, lambda thread: None)
        for job, request in zip(waiting, requests, strict=True):
            with self.tally.guarding(job.thread.name), translating():
                if isinstance(request.error, OF_ONE_THREAD):
                    job.abandon()
                request.outcome()
                job.committed()


class _Import:
    """One thread on its way in."""

    def __init__(self, inbound: Inbound, name: str) -> None:
        self._inbound, self._codec = inbound, inbound.codec
        self._load = inbound.serializer.loads_typed
        self.thread = self._open(name, is_new=inbound.was_empty)
        self._version, self._is_new = self.thread.version, not self.thread.version
        self._weight_limit = 0
        self._has_checkpoints: set[Key] = set()
        self._has_writes: set[tuple[str, str, str, int]] = set()
        self._mark: list[Any] = []
        self._is_read = self._has_changed = False
        self._owner = ""
        self._blobs: dict[str, tuple[Typed, Any]] = {}
        self._captured: list[tuple[CapturedCheckpoint | CapturedWrites, int]] = []  # each with its time
        self._checkpoints = self._writes = 0

    def _open(self, name: str, *, is_new: bool = False) -> Thread:
        """It is kept out of the database's cache, which a copy would only flush."""
        thread = Thread(self._inbound.store, name, self._codec.seal)
        thread.tenant = self._inbound.tenant
        if is_new:
            thread.is_sound = True  # its first commit checks that
        else:
            thread.refresh()
        return thread

    def plan(self) -> list[Key]:
        """The keys under which the source has something that the destination may lack."""
        thread = self.thread
        outline = self._inbound.source.outline(thread.name)
        if not outline.checkpoints:
            raise NotFound("the source has no such thread")
        self._mark = [max(id for _, id in outline.checkpoints), _digest(outline)]
        if self._is_new:
            return sorted({*outline.checkpoints, *[write[:2] for write in outline.writes]})
        record = thread.record(ROOT, COPIED_RECORD)
        if record and record.data == self._mark:
            return []
        page = thread.everything()
        self._has_checkpoints = set(page.checkpoints)
        self._has_writes = {
            (*key, writes.task, row[0]) for key, calls in page.writes.items() for writes in calls for row in writes.rows
        }
        keys = set(outline.checkpoints) - self._has_checkpoints
        keys.update(write[:2] for write in outline.writes if write[:4] not in self._has_writes)
        latest = thread.latest(ROOT)
        if latest is None:
            has_moved_on = bool(head_lists(thread).transcript)
        else:
            has_moved_on = (ROOT, latest.id) not in outline.checkpoints and not (record and latest.id <= record.data[0])
        if has_moved_on and keys:
            raise Conflict("the destination has its own steps in this thread, so nothing was changed")
        if not has_moved_on:
            keys.update(write[:2] for write in outline.writes if write[3] < 0)
        return sorted(keys)

    def steps(self, keys: list[Key]) -> Iterator[tuple[int, int]]:
        """Captures the rows one by one, and yields how many bytes and entries each had."""
        for row in self._inbound.source.rows(self.thread.name, keys):
            entries, size = len(self._captured), sum([len(write.data) for write in row.writes])
            if row.body is not None and row[:2] not in self._has_checkpoints:
                size += self._capture_checkpoint(row, row.body)
                time_us = self._captured[-1][1]
            else:
                stored = self.thread.checkpoint(row.ns, row.id)
                time_us = _time_us(stored and self._codec.loads(*stored.header).get("ts"))
            self._capture_writes(row, time_us)
            yield size, len(self._captured) - entries
        self._is_read = True

    def _capture_checkpoint(self, row: CheckpointRow, body: Typed | SplitCheckpoint) -> int:
        if isinstance(body, SplitCheckpoint):
            checkpoint, size = self._join(row, body)
        else:
            checkpoint, size = self._load(body), len(body[1])
        metadata, encoded = self._inbound.read_metadata(row.metadata)
        if not self._owner and (user := metadata.get("user_id")):
            self._owner = checked_name("user id", user)
        captured = CapturedCheckpoint(
            self._codec, self.thread, row.ns, row.parent, checkpoint, metadata, (), None, encoded
        )
        if captured.entry.id != row.id:
            raise Damaged(f"the row of checkpoint {row.id} holds checkpoint {captured.entry.id}")
        self._captured.append((captured, _time_us(checkpoint.get("ts"))))
        self._checkpoints += 1
        return size

    def _join(self, row: CheckpointRow, body: SplitCheckpoint) -> tuple[dict[str, Any], int]:
        """The checkpoint that `PostgresSaver` would return, and the size of its new blobs."""
        previous, self._blobs, size = self._blobs, {}, 0
        for channel, blob in body.blobs.items():
            if channel in previous and previous[channel][0] is blob:
                self._blobs[channel] = previous[channel]
            else:
                self._blobs[channel], size = (blob, self._load(blob)), size + len(blob[1])
        checkpoint = body.header
        values = (checkpoint.get("channel_values") or {}) | {name: blob[1] for name, blob in self._blobs.items()}
        if checkpoint["v"] < 4 and row.parent:  # its sends are kept only as its parent's writes
            (parent,) = self._inbound.source.rows(self.thread.name, [(row.ns, row.parent)])
            sends = sorted((w.path, w.task, w.position, w.tag, w.data) for w in parent.writes if w.channel == TASKS)
            if sends:
                values[TASKS] = [self._load(send[3:]) for send in sends]
                versions = checkpoint["channel_versions"]
                versions[TASKS] = max(versions.values(), default=f"{1:032}.0")
        return {**checkpoint, "channel_values": values}, size

    def _capture_writes(self, row: CheckpointRow, time_us: int) -> None:
        calls: defaultdict[tuple[str, str, bool], list[WriteRow]] = defaultdict(list)
        for write in row.writes:
            is_here = (row.ns, row.id, write.task, write.position) in self._has_writes
            if not is_here or (write.position < 0 and self._differs(row, write)):
                calls[write.task, write.path, write.position < 0].append(write)
        for (task, path, _), writes in calls.items():
            values = [(write.channel, self._load((write.tag, write.data))) for write in writes]
            positions = [write.position for write in writes]
            place = (row.ns, row.id, task, path)
            self._captured.append((CapturedWrites(self._codec, self.thread, place, 0, values, positions), time_us))
            self._writes += len(writes)

    def _differs(self, row: CheckpointRow, write: WriteRow) -> bool:
        thread, codec = self.thread, self._codec
        stored = [w.value for w in pending_writes(thread, row.ns, row.id) if (w.task, w.position) == write[:2]]
        (ours,) = codec.rebuild(thread, thread.decode(stored))
        return codec.dumps(ours) != codec.dumps(self._load((write.tag, write.data)))

    def change(self, draft: Draft) -> None:
        thread = draft.thread
        if thread.version != self._version:
            raise Conflict("the destination's thread was written to during the copy")
        draft.owner, times = self._owner, []
        draft.is_sealed |= self._codec.hides_values
        for captured, time_us in self._captured:
            captured.store(draft, time_us // 1000)
            if isinstance(captured, CapturedCheckpoint) and captured.entry.ns == ROOT:
                times.append(time_us)
        counts = [call for call in draft.calls if call[0] == threads.count_messages.name]
        draft.calls[:] = [call for call in draft.calls if call[0] != threads.count_messages.name] + counts[-1:]
        if times:
            draft.calls.append(moves.date_thread(thread.name, min(times), max(times)))
        if self._is_read:
            draft.add(Record(ROOT, COPIED_RECORD, (), self._mark))

    def committed(self) -> None:
        tally, self._version = self._inbound.tally, self.thread.version
        tally.report.checkpoints += self._checkpoints
        tally.report.writes += self._writes
        self._has_changed = self._has_changed or bool(self._captured)
        self._captured, self._checkpoints, self._writes = [], 0, 0
        if self._is_read:
            self.thread.derived.clear()  # they point back at it, and would keep it until the garbage collector came
            tally.finish(changed=self._has_changed)
        elif not self._weight_limit:  # one state of the thread must fit, however large it is
            self._weight_limit = THREAD_BYTES + self.thread.weight
        elif self.thread.weight > self._weight_limit:
            self.thread.derived.clear()
            self.thread, self._weight_limit = self._open(self.thread.name), 0

    def abandon(self) -> None:
        """Takes back a new thread, which would otherwise resume from an old step as if nothing were missing."""
        if self._is_new and self._version:
            self._inbound.store.run(self._inbound.tenant, moves.discard_thread, self.thread.name, self._version)


def _read_metadata(data: bytes) -> tuple[dict[str, Any], bytes]:
    """Without its credentials, and the same as it is stored."""
    metadata = {
        name: value
        for name, value in json.loads(data).items()
        if not (is_credential(name) and isinstance(value, str | int | float))
    }
    return metadata, encode(metadata)


def _digest(outline: Outline) -> bytes:
    return hashlib.sha256(ormsgpack.packb([sorted(outline.checkpoints), sorted(outline.writes)])).digest()[:16]


def _time_us(text: Any) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return now_us()
    return round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1e6)
