"""A write in the making."""

from collections.abc import Iterable

import ormsgpack

from threadkeep import _core
from threadkeep.errors import InvalidInput
from threadkeep.history.entries import Entry, flatten
from threadkeep.history.folding import BLOCK_BYTES, Fold
from threadkeep.history.thread import Thread
from threadkeep.store import Call, threads
from threadkeep.store.cold import records
from threadkeep.store.sql import now_us

LOG_ENTRIES = 96
"""A longer log is folded: it is what every cold read parses, and it is barely compressed."""

BULK_BYTES = BLOCK_BYTES // 4
"""A write with this many bytes of items is folded at once, or they would be compressed twice."""

COMPRESS_FROM_BYTES = 8192  # a fold compresses all of it soon, and far better


class Draft:
    """Changes to one thread that will commit together.

    They show in the thread at once, so that later ones in the same draft build on them. If the
    draft does not commit, the thread reads its log again and the changes are made anew.
    """

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.calls: list[Call] = []  # procedures to run in the same transaction, once the thread is locked
        self.owner = ""  # of a thread that this draft makes, if the tenant has no user
        self.is_sealed = thread.seal.cipher is not None
        self.version = 0  # what the thread's will be; 0 if the draft stores nothing
        self.must_fold = False
        self._entries: list[Entry] = []
        self._once: list[Call] = []
        self._swept = False
        self._listed = thread.manifest

    def add(self, entry: Entry) -> None:
        self.thread.add(entry)
        self._entries.append(entry)

    def call_once(self, call: Call) -> None:
        """Adds a call that only needs to have been made at some time."""
        if call not in self.thread.noted and call not in self._once:
            self._once.append(call)
            self.calls.append(call)

    def rewrite(self, entries: Iterable[Entry]) -> None:
        """Replaces all of the thread's entries."""
        self.thread.restart(entries)
        self._once.clear()
        self.must_fold = True

    def sweep(self) -> None:
        """Frees the items that no entry needs."""
        thread = self.thread
        thread.load_segments(thread.manifest.segments)
        values = {value for entry in thread.everything() for value in entry.values()}
        self._alter(thread.fetching(thread.mirror.sweep, list(values)))
        self._swept = True

    def replace_item(self, number: int, value: bytes) -> None:
        """Gives an item other content, wherever it is used."""
        self.thread.load_segments(self.thread.manifest.segments_of([number]))
        self.thread.mirror.replace(number, value)
        self._alter([number])

    def note_removal(self, *, erases: bool) -> None:
        """Lets it commit on a full disk. If it `erases`, the objects that once held the thread are deleted too."""
        if self.thread.version and (call := records.note_removal(self.thread.name, int(erases))) not in self.calls:
            self.calls.append(call)

    def _alter(self, numbers: list[int]) -> None:
        self.thread.altered.update(segment.key for segment in self.thread.manifest.segments_of(numbers))
        self.thread.derived.clear()
        self.must_fold = True

    def finish(self) -> list[Call]:
        """The calls that commit it. The thread is left as it will be once they have."""
        thread = self.thread
        items = thread.mirror.take_unsaved()
        if not (self._entries or items or (self.must_fold and thread.version)):
            return self.calls
        expected, self.version = thread.version, _core.random_number() | 1
        if self.is_sealed:
            self.call_once(threads.mark_sealed(thread.name))
        thread.noted.update(self._once)  # only now: the calls of a draft that stores nothing may never be made
        try:
            is_full = thread.tail_entries >= LOG_ENTRIES or thread.tail_bytes + len(items) >= BLOCK_BYTES
            if is_full or self.must_fold or len(items) >= BULK_BYTES:
                payload = self._fold(expected)
            else:
                payload = ormsgpack.packb((expected, self.version, items, flatten(self._entries), None))
                thread.advance(self.version, len(payload), is_fold=False)
        except ormsgpack.MsgpackEncodeError as error:
            raise InvalidInput(f"the names of channels, tasks and namespaces must be valid text: {error}") from error
        block = thread.seal.close(_core.pack_block(payload, compress=len(payload) >= COMPRESS_FROM_BYTES))
        now = now_us() if self._entries or not expected else 0
        append = threads.append_block(
            thread.name, expected, self.version, thread.base, thread.newest, thread.next_block, block, now
        )
        thread.next_block += 1
        thread.was_written = True
        if expected:
            return [append, *self.calls]
        thread.owner = thread.tenant.user or thread.owner or self.owner
        return [threads.create_thread(thread.name, self.owner, now), append, *self.calls]

    def _fold(self, expected: int) -> bytes:
        thread, name = self.thread, self.thread.name
        fold = Fold(thread, self._swept)
        kept = {listed[0] for listed in (*fold.manifest.segments, *fold.manifest.packs)}
        unlisted = {listed[0] for listed in (*self._listed.segments, *self._listed.packs)} - kept
        self.calls.append(threads.drop_blocks(name, thread.base, thread.next_block - 1))
        self.calls += [threads.drop_blocks(name, number, number) for number in unlisted]
        self.calls += [threads.add_block(name, number, block) for number, block in fold.blocks]
        thread.base = thread.next_block = thread.next_block + len(fold.blocks)
        thread.begin_log(fold.manifest)
        for entry in fold.carried:
            thread.add(entry)
        thread.advance(self.version, 0, is_fold=True)
        return ormsgpack.packb((expected, self.version, b"", flatten(fold.carried), fold.manifest.flatten()))
