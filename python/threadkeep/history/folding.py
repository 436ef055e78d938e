"""Folding a thread's log into segments and packs.

Neighbours compress far better together than apart, so a new block swallows the one before it while
they are of like size. Each byte is therefore rewritten only a few times, however long the thread.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

import ormsgpack

from threadkeep import _core
from threadkeep.history.entries import ROOT, Entry, Page, Record, flatten, mark
from threadkeep.history.manifest import LANE_STARTS, Manifest, Pack, Segment
from threadkeep.history.thread import Thread

BLOCK_BYTES = 256 << 10
SMALL_BLOCK_BYTES = 16 << 10
CARRIED_ENTRIES = 16
REMEMBERED_VERSIONS = 16


@dataclass
class _Span:
    """Items that make one segment: a stored one, or one that is yet to be written."""

    first: int
    end: int
    size: int
    stored: Segment | None


def _swallows(size: int, earlier_size: int) -> bool:
    return earlier_size <= max(2 * size, SMALL_BLOCK_BYTES) and earlier_size + size <= BLOCK_BYTES


class Fold:
    """The blocks that a fold adds, the manifest that lists them, and the entries that stay in the log."""

    def __init__(self, thread: Thread, swept: bool) -> None:
        self._thread = thread
        self.blocks: list[tuple[int, bytes]] = []
        self.carried = self._entries_to_carry()
        segments = self._fold_items()
        self.manifest = Manifest(
            segments,
            self._fold_entries(),
            thread.mirror.next_numbers,
            thread.versions[-REMEMBERED_VERSIONS:],
            thread.unpruned,
            sum(segment.size for segment in segments) if swept else thread.manifest.swept_bytes,
        )

    def _entries_to_carry(self) -> list[Entry]:
        """The latest checkpoint stays at hand, so that reading it fetches no pack."""
        tail = self._thread.tail
        latest = max([id for ns, id in tail.checkpoints if ns == ROOT], default=None)
        if latest is None:
            return []
        entries: list[Entry] = [e for e in tail if e.ns == ROOT and e.id >= latest and not isinstance(e, Record)]
        return entries if len(entries) <= CARRIED_ENTRIES else []

    def _add_block(self, payload: bytes) -> tuple[int, int, int]:
        block = self._thread.seal.close(_core.pack_block(payload))
        number = self._thread.next_block + len(self.blocks)
        self.blocks.append((number, block))
        return number, _core.block_key(block), len(payload)

    def _fold_items(self) -> list[Segment]:
        thread, mirror = self._thread, self._thread.mirror
        spans = [span for lane in range(len(LANE_STARTS)) for span in self._plan_lane(lane)]
        untouched = {span.stored for span in spans}
        thread.load_segments(segment for segment in thread.manifest.segments if segment not in untouched)
        segments = []
        for span in spans:
            if span.stored:
                segments.append(span.stored)
                continue
            for first, end, batch in mirror.segments(span.first, span.end, BLOCK_BYTES):
                segments.append(Segment(*self._add_block(batch), first, end))
                thread.loaded.add(segments[-1].key)
                thread.altered.discard(segments[-1].key)
        return segments

    def _plan_lane(self, lane: int) -> list[_Span]:
        thread, mirror = self._thread, self._thread.mirror
        unfolded, end = thread.manifest.next_numbers[lane], mirror.next_numbers[lane]
        parts = [
            _Span(s.first, s.end, mirror.size(s.first, s.end), None)
            if s.key in thread.altered
            else _Span(s.first, s.end, s.size, s)
            for s in thread.manifest.segments
            if LANE_STARTS[lane] <= s.first < unfolded
        ]
        if unfolded < end:
            parts.append(_Span(unfolded, end, mirror.size(unfolded, end), None))
        spans: list[_Span] = []
        for span in parts:
            while span.stored is None and spans and _swallows(span.size, spans[-1].size):
                earlier = spans.pop()
                span = _Span(earlier.first, span.end, earlier.size + span.size, None)
            spans.append(span)
        return spans

    def _fold_entries(self) -> list[Pack]:
        thread, packs = self._thread, list(self._thread.manifest.packs)
        carried = set(map(id, self.carried))
        entries = [entry for entry in thread.tail if id(entry) not in carried]
        if not entries:
            return packs
        size, kept = len(ormsgpack.packb(flatten(entries))), len(packs)
        while kept and _swallows(size, packs[kept - 1].size):
            kept -= 1
            size += packs[kept].size
        merged = Page([*(entry for page in thread.load_packs(packs[kept:]) for entry in page), *entries])
        del packs[kept:]
        for page in _split(merged, 1 + size // BLOCK_BYTES):
            keys = [*page.checkpoints, *page.writes]
            ids = [id for _, id in keys] or [""]
            marks = {mark(ns) for ns in {ns for ns, _ in keys}} | {mark(*key) for key in page.records}
            packs.append(Pack(*self._add_block(ormsgpack.packb(flatten(page))), min(ids), max(ids), sorted(marks)))
            thread.pages[packs[-1].key] = page
        return packs


def _split(page: Page, parts: int) -> Iterator[Page]:
    if parts == 1:
        yield page
        return
    entries = sorted(page, key=attrgetter("id"))
    length = -(-len(entries) // parts)
    for start in range(0, len(entries), length):
        yield Page(entries[start : start + length])
