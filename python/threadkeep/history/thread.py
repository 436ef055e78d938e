"""What this process knows of one thread, and how it learns more."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeVar, TypeVarTuple

import ormsgpack

from threadkeep import _core
from threadkeep.errors import Damaged
from threadkeep.history.entries import ROOT, Checkpoint, Entry, Page, Record, Writes, mark, unflatten
from threadkeep.history.manifest import CHUNK_LANE, LANE_STARTS, Manifest, Pack, Segment
from threadkeep.history.packed import parsing
from threadkeep.history.seal import Seal
from threadkeep.history.vetting import Allowance, check_entries, check_manifest
from threadkeep.store import EVERYONE, Store
from threadkeep.store.sql import Row
from threadkeep.store.threads import read_blocks, read_log

A = TypeVarTuple("A")
R = TypeVar("R")

THREAD_BYTES = 4096
PARSED_FACTOR = 4  # how much larger entries are as Python objects than packed
FETCH_BLOCKS = 64
NO_NUMBERS = _core.Numbers([])


class Moved(Damaged):
    """A listed block is not in the store. Either another process has folded the thread, or it is damage."""


class Attachment(Protocol):
    """Something that a higher layer caches beside a thread."""

    @property
    def weight(self) -> int: ...


class Commit(NamedTuple):
    """One block of the log."""

    previous: int
    version: int
    items: bytes
    entries: list[Entry]
    manifest: Manifest | None
    size: int


class Thread:
    """A cache, checked against the store by every read and every write. Hold `lock` to use it.

    Only `mirror.capture` and a snapshot's `rebuild` need no lock.
    """

    def __init__(self, store: Store, name: str, seal: Seal) -> None:
        self.store, self.name, self.seal = store, name, seal
        self.lock = threading.Lock()
        self.mirror = _core.Mirror()
        self.tenant = EVERYONE  # whoever holds the lock
        self.owner = ""
        self.is_trusted = True  # false if somebody with other rights than this process's has written it
        self.is_vouched_for = False  # by a caller who trusts it whoever wrote it
        self._is_limited, self._allowance = False, Allowance()
        self.is_sound = False  # false until it is read, and after a write that did not commit
        self.was_written = False
        self.version = self.base = self.next_block = 0
        self.lasting: dict[object, Attachment] = {}  # what depends on no item's number
        # Blocks in memory go by key, since that stays true whatever happens to the thread.
        self.pages: dict[int, Page] = {}
        self.loaded: set[int] = set()
        self.altered: set[int] = set()  # loaded segments whose items have changed since
        self.begin_log(Manifest())
        self._forget_derived()

    def begin_log(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.versions = list(manifest.versions)
        self.unpruned = manifest.unpruned
        self.tail = Page()
        self.tail_entries = self.tail_bytes = 0
        self.pages = {pack.key: self.pages[pack.key] for pack in manifest.packs if pack.key in self.pages}
        self.loaded = (self.loaded - self.altered) & {segment.key for segment in manifest.segments}
        self.altered = set()
        self.newest_packed = self.newest = max([pack.last for pack in manifest.packs], default="")
        self._page_bytes = sum(pack.size for pack in manifest.packs if pack.key in self.pages)
        self._head: list[Checkpoint | None] = []  # empty until it has been looked up

    def _forget_derived(self) -> None:
        self.derived: dict[object, Attachment] = {}  # what is void once item numbers may have changed
        self.noted: set[object] = set()  # work that need not be done again

    def restart(self, entries: Iterable[Entry]) -> None:
        """Makes these the thread's only entries."""
        self.tail, self.pages, self._head = Page(entries), {}, []
        self.manifest = self.manifest._replace(packs=())
        self.newest_packed = ""
        self._forget_derived()

    @property
    def weight(self) -> int:
        weight = THREAD_BYTES + self.mirror.weight + PARSED_FACTOR * (self.tail_bytes + self._page_bytes)
        for attachment in (*self.derived.values(), *self.lasting.values()):
            weight += attachment.weight
        return weight

    # Following the log

    def refresh(self) -> None:
        """Catches up with the store, in one request unless the thread has been replaced."""
        since = self.next_block if self.is_sound else 0
        version, base, self.owner, rows, origin = self.store.run(self.tenant, read_log, self.name, since)
        self.is_trusted = origin in ("", self.store.origin)
        if self._is_limited or not self.is_trusted:
            self._is_limited, self._allowance.spent_bytes = not (self.is_trusted or self.is_vouched_for), 0
            self.mirror.allow(self._allowance.total_bytes if self._is_limited else None)
        if self.is_sound and version == self.version:
            return None
        was_sound, self.is_sound = self.is_sound, False
        commits = self._parse_log(rows)
        if not (was_sound and base == self.base and commits and commits[0].previous == self.version):
            if since and base < since and version:
                return self.refresh()
            if rows and (rows[0][0] != base or (commits[0].previous and not commits[0].manifest)):
                raise Damaged(f"the thread {self.name!r} has lost the start of its log")
            self._start_over(commits[0] if commits else None)
        for commit in commits:
            self._follow(commit)
        if self.version != version:
            raise Damaged(f"the thread {self.name!r} has lost part of its log")
        self.base, self.next_block, self.is_sound = base, rows[-1][0] + 1 if rows else 0, True
        return None

    def _parse_log(self, rows: list[Row]) -> list[Commit]:
        commits = []
        with self.parsing():
            for payload in map(_core.unpack_block, self._open([block for _, block in rows])):
                previous, version, items, entries, listing = self._unpack(payload)
                manifest = None if listing is None else Manifest.unflatten(listing)
                if manifest and self._is_limited:
                    check_manifest(manifest)
                if not (type(previous) is type(version) is int and type(items) is bytes):
                    raise Damaged("a block of its log is malformed")
                commits.append(Commit(previous, version, items, self._entries(entries), manifest, len(payload)))
        return commits

    def _start_over(self, first: Commit | None) -> None:
        self.begin_log((first and first.manifest) or Manifest())
        self._forget_derived()
        kept = [(segment.first, segment.end) for segment in self.manifest.segments if segment.key in self.loaded]
        with self.parsing():
            self.mirror.reset(kept, self.manifest.next_numbers)
        self.version = first.previous if first else 0

    def _follow(self, commit: Commit) -> None:
        if commit.previous != self.version:
            raise Damaged(f"the thread {self.name!r} has lost part of its log")
        self.mirror.absorb(commit.items)
        for entry in commit.entries:
            self.add(entry)
        self.advance(commit.version, commit.size, is_fold=commit.manifest is not None)

    def add(self, entry: Entry) -> None:
        self.tail.add(entry)
        self.tail_entries += 1
        if isinstance(entry, Checkpoint):
            self.unpruned += 1
            self.newest = max(self.newest, entry.id)
            if entry.ns == ROOT and self._head and not entry.hidden:
                head = self._head[0]
                self._head[0] = entry if head is None or entry.id >= head.id else head

    def advance(self, version: int, size: int, *, is_fold: bool) -> None:
        self.version = version
        self.versions.append(version)
        if is_fold:  # what a fold carries over does not bring the next one nearer
            self.tail_entries, self.unpruned = 0, self.manifest.unpruned
        else:
            self.tail_bytes += size

    def parsing(self) -> AbstractContextManager[None]:
        return parsing(f"the thread {self.name!r}")

    def _open(self, stored: list[bytes]) -> list[bytes]:
        """Decrypts blocks, and sees that unpacking them is allowed."""
        blocks = [*map(self.seal.open, stored)]
        if self._is_limited:
            self._allowance.count_once(stored)
            self.mirror.allow(self._allowance.total_bytes)
            self._allowance.spend(sum(map(_core.payload_size, blocks)))
        else:  # somebody else may write it yet
            self._allowance.stored_bytes += sum(map(len, stored))
        return blocks

    def _unpack(self, payload: bytes) -> Any:
        if self._is_limited:
            self._allowance.spend(_core.packed_weight(payload) - len(payload))
        return ormsgpack.unpackb(payload)

    def _entries(self, rows: Any) -> list[Entry]:
        entries = unflatten(rows)
        if self._is_limited:
            check_entries(entries, self._allowance)
        return entries

    # Fetching folded blocks

    def _fetch(self, wanted: Sequence[Segment | Pack]) -> list[bytes]:
        found = {
            row[0]: row[1] for row in self.store.run(self.tenant, read_blocks, self.name, [w.block for w in wanted])
        }
        for listed in wanted:
            if type(found.get(listed.block)) is not bytes or _core.block_key(found[listed.block]) != listed.key:
                raise Moved(f"block {listed.block} of the thread {self.name!r} is missing or damaged")
        with self.parsing():
            return self._open([found[listed.block] for listed in wanted])

    def load_segments(self, segments: Iterable[Segment]) -> bool:
        """False if they were all here already."""
        wanted = [segment for segment in segments if segment.key not in self.loaded]
        for start in range(0, len(wanted), FETCH_BLOCKS):
            some = wanted[start : start + FETCH_BLOCKS]
            blocks = self._fetch(some)
            with self.parsing():
                self.mirror.absorb_blocks(blocks)
            self.loaded.update(segment.key for segment in some)
        return bool(wanted)

    def load_packs(self, packs: Sequence[Pack]) -> list[Page]:
        wanted = [pack for pack in packs if pack.key not in self.pages]
        for start in range(0, len(wanted), FETCH_BLOCKS):
            some = wanted[start : start + FETCH_BLOCKS]
            for pack, block in zip(some, self._fetch(some), strict=True):
                with self.parsing():
                    self.pages[pack.key] = Page(self._entries(self._unpack(_core.unpack_block(block))))
                self._page_bytes += pack.size
        return [self.pages[pack.key] for pack in packs]

    def fetching(self, read: Callable[[*A], R], *arguments: *A) -> R:
        """Calls something that reads the mirror, first fetching whatever items it lacks."""
        while True:
            try:
                return read(*arguments)
            except _core.Missing as missing:
                wanted = self.manifest.segments_of(missing.args[0])
                # Long strings' chunks only turn out to be missing later; a few are cheaper than a second request.
                chunks = [segment for segment in self.manifest.segments if segment.first >= LANE_STARTS[CHUNK_LANE]]
                if 2 * sum(segment.size for segment in chunks) < sum(segment.size for segment in wanted):
                    wanted = list(dict.fromkeys(wanted + chunks))
                if not self.load_segments(wanted):
                    raise Damaged(f"the thread {self.name!r} has lost an item") from None

    def decode(self, values: Sequence[bytes]) -> _core.Snapshot:
        return self.fetching(self.mirror.decode, values)

    def decode_items(self, numbers: _core.Numbers) -> _core.Snapshot:
        return self.fetching(self.mirror.decode_items, numbers)

    def numbers(self, value: bytes) -> _core.Numbers:
        """The items of an encoded list of items. No bytes mean none."""
        return (self.fetching(self.mirror.read_numbers, value) if value else None) or NO_NUMBERS

    def lane(self, lane: int, since: int = 0) -> _core.Numbers:
        """Fetches a lane's items, from the number `since` on if that is in the lane."""
        first, end = max(since, LANE_STARTS[lane]), self.mirror.next_numbers[lane]
        self.load_segments(segment for segment in self.manifest.segments if segment.end > first and segment.first < end)
        return self.mirror.present(first, end)

    # Finding entries

    def _pages_for(self, ns: str, id: str) -> list[Page]:
        """Those that may hold a checkpoint's entries, oldest first."""
        pages = []
        if id <= self.newest_packed:
            for pack in self.manifest.packs:
                if pack.first <= id <= pack.last and mark(ns) in pack.marks:
                    pages.append(self.pages.get(pack.key) or self.load_packs([pack])[0])
        return [*pages, self.tail]

    def checkpoint(self, ns: str, id: str) -> Checkpoint | None:
        found = self.tail.checkpoints.get((ns, id))
        if found is None:
            for page in self._pages_for(ns, id):
                found = page.checkpoints.get((ns, id), found)
        return found

    def writes(self, ns: str, id: str) -> list[Writes]:
        """In order of arrival."""
        return [writes for page in self._pages_for(ns, id) for writes in page.writes.get((ns, id), ())]

    def ancestry(self, ns: str, id: str | None) -> Iterator[tuple[Checkpoint, list[Writes]]]:
        """This checkpoint and then each one's parent, with their writes."""
        passed = set()
        while id and id not in passed:
            passed.add(id)
            key, checkpoint = (ns, id), None
            writes: list[Writes] = []
            for page in self._pages_for(ns, id):
                checkpoint = page.checkpoints.get(key, checkpoint)
                writes += page.writes.get(key, ())
            if checkpoint is None:
                return
            yield checkpoint, writes
            id = checkpoint.parent

    def record(self, ns: str, name: str) -> Record | None:
        if found := self.tail.records.get((ns, name)):
            return found
        wanted = mark(ns, name)
        for pack in reversed(self.manifest.packs):
            if wanted in pack.marks and (found := self.load_packs([pack])[0].records.get((ns, name))):
                return found
        return None

    def latest(self, ns: str) -> Checkpoint | None:
        if ns != ROOT:
            return next(self.newest_first(ns), None)
        if not self._head:
            self._head = [next(self.newest_first(ROOT), None)]
        return self._head[0]

    def newest_first(self, ns: str | None, below: tuple[str, str] | None = None) -> Iterator[Checkpoint]:
        """The checkpoints of one namespace or of all, from below an `(id, ns)`. Packs load as they are reached."""
        ranks = {pack.block: rank for rank, pack in enumerate(self.manifest.packs)}
        wanted = mark(ns or ROOT)
        unread = [
            pack
            for pack in sorted(self.manifest.packs, key=attrgetter("last"))
            if (ns is None or wanted in pack.marks) and (below is None or pack.first <= below[0])
        ]
        waiting: list[tuple[Any, ...]] = []

        def admit(page: Page, rank: int) -> None:
            waiting.extend(
                (id, space, rank, checkpoint)
                for (space, id), checkpoint in page.checkpoints.items()
                if ns in (None, space) and (below is None or (id, space) < below)
            )
            waiting.sort()

        admit(self.tail, len(ranks))
        while waiting or unread:
            if unread and (not waiting or unread[-1].last >= waiting[-1][0]):
                pack = unread.pop()
                admit(self.load_packs([pack])[0], ranks[pack.block])
                continue
            id, space, _, checkpoint = waiting.pop()
            while waiting and waiting[-1][:2] == (id, space):  # what it overwrote
                waiting.pop()
            if not checkpoint.hidden:
                yield checkpoint

    def everything(self) -> Page:
        return Page(entry for page in (*self.load_packs(self.manifest.packs), self.tail) for entry in page)
