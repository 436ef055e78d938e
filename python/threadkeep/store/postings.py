"""The search index's words: *volumes* of postings, cut into shards. `rust/search` has their bytes.

A volume covers a range of *spans*, the numbered groups of messages that `search.py` ties to threads.
Each batch of indexing adds a volume, and neighbours are merged up to a size, so a search reads one
shard per word from a few of them. Volumes mix all users' threads, and so never leave the store.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from threadkeep import _core
from threadkeep.errors import Damaged
from threadkeep.store.sql import Row, Table, Transaction

VOLUME_BYTES = 2 << 20
"""Larger volumes would make searches read fewer rows, and deletions rewrite more."""

MERGE_VOLUMES = 6
SHARD_BITS = 16
_NO_VOLUMES = "[0,[]]"  # the next span, and the volumes

SHARDS = Table("search_shards", {"shard": "INTEGER NOT NULL", "data": "BLOB NOT NULL"}, key="shard", small_rows=False)


class Volume(NamedTuple):
    first: int
    end: int
    shards: int
    size: int

    def shard_of(self, term: int) -> int:
        return self.first << SHARD_BITS | (term * self.shards) >> 32


def _closed(shards: Iterable[tuple[int, bytes]]) -> list[Row]:
    return [(shard, _core.pack_block(data, compress=False)) for shard, data in shards if data]


def _opened(rows: list[Row]) -> dict[int, bytes]:
    return {shard: _core.unpack_block(block) for shard, block in rows}


def discard(tx: Transaction) -> None:
    """Empties the index without reading it."""
    tx.change("UPDATE tk.settings SET value = :empty WHERE name = 'search'", empty=_NO_VOLUMES)
    tx.change("DELETE FROM tk.search_shards")


class Postings:
    """The index within one transaction. One that changes it must `lock` it, after any threads, and `save`."""

    def __init__(self, tx: Transaction, *, lock: bool = False) -> None:
        self._tx = tx
        if lock:
            tx.change("INSERT INTO tk.settings VALUES ('search', :empty) ON CONFLICT DO NOTHING", empty=_NO_VOLUMES)
        row = tx.row(f"SELECT value FROM tk.settings WHERE name = 'search'{' FOR UPDATE' * lock}")
        try:
            self.next_span, volumes = json.loads(row[0] if row else _NO_VOLUMES)
            self._volumes = [*map(Volume._make, volumes)]
        except (ValueError, TypeError) as error:
            raise Damaged(f"the search index has lost its list of volumes: {error}") from error

    def verify(self) -> None:
        for volume in self._volumes:
            self._read(volume)

    def save(self) -> None:
        listing = json.dumps([self.next_span, self._volumes], separators=(",", ":"))
        self._tx.change("UPDATE tk.settings SET value = :listing WHERE name = 'search'", listing=listing)

    def match(self, terms: Sequence[int]) -> dict[int, int]:
        """The spans with messages that hold every term, each with a mask of those messages."""
        wanted = [[volume.shard_of(term) for term in terms] for volume in self._volumes]
        sql = "SELECT shard, data FROM tk.search_shards WHERE shard IN :shards"
        found = _opened(self._tx.rows(sql, shards=[s for shards in wanted for s in shards]))
        masks: dict[int, int] = {}
        for volume, shards in zip(self._volumes, wanted, strict=True):
            masks.update(_core.match_terms(volume.first, terms, [found.get(shard, b"") for shard in shards]))
        return masks

    def add(self, spans: list[list[bytes]]) -> None:
        """Numbers these spans from `next_span` on."""
        if spans:
            first, self.next_span = self.next_span, self.next_span + len(spans)
            self._volumes.append(self._write(first, self.next_span, _core.build_volume(spans)))

    def remove(self, spans: Sequence[int]) -> None:
        for position, volume in enumerate(self._volumes):
            if held := [span - volume.first for span in spans if volume.first <= span < volume.end]:
                shards = self._read(volume)
                rewritten = zip(shards, _core.without_spans([*shards.values()], held), strict=True)
                changed = {shard: data for shard, data in rewritten if data is not None}
                self._tx.change("DELETE FROM tk.search_shards WHERE shard IN :shards", shards=[*changed])
                self._tx.insert(SHARDS, _closed(changed.items()))
                self._volumes[position] = volume._replace(size=sum(map(len, (shards | changed).values())))
        self._volumes = [volume for volume in self._volumes if volume.size]

    def due_for_merging(self) -> list[Volume]:
        """The newest volumes, once enough are of a like size. So a posting is rewritten only a few times."""
        due: list[Volume] = []
        size = 0
        for volume in reversed(self._volumes):
            is_full = 2 * volume.size > VOLUME_BYTES
            if is_full or size > VOLUME_BYTES or (len(due) >= MERGE_VOLUMES - 1 and volume.size > size):
                break
            due.insert(0, volume)
            size += volume.size
        return due if len(due) >= MERGE_VOLUMES or size > VOLUME_BYTES else []

    def merge(self) -> None:
        if due := self.due_for_merging():
            first, end = due[0].first, due[-1].end
            shards = [(volume.first - first, data) for volume in due for data in self._read(volume).values()]
            self._tx.change(
                "DELETE FROM tk.search_shards WHERE shard >= :first AND shard < :end",
                first=first << SHARD_BITS,
                end=end << SHARD_BITS,
            )
            self._volumes[-len(due) :] = [self._write(first, end, _core.merge_volumes(shards))]

    def _read(self, volume: Volume) -> dict[int, bytes]:
        sql = "SELECT shard, data FROM tk.search_shards WHERE shard >= :first AND shard < :end ORDER BY shard"
        rows = self._tx.rows(sql, first=volume.first << SHARD_BITS, end=volume.end << SHARD_BITS)
        return _opened(rows)

    def _write(self, first: int, end: int, shards: list[bytes]) -> Volume:
        self._tx.insert(SHARDS, _closed(enumerate(shards, first << SHARD_BITS)))
        return Volume(first, end, len(shards), sum(map(len, shards)))
