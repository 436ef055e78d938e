"""The checks on a thread that somebody else wrote: a client of a server, or a file that was imported.

Its blocks may hold anything under a valid checksum, and a few bytes can unfold into gigabytes.
"""

import json
from collections.abc import Iterable
from itertools import pairwise

from threadkeep import _core
from threadkeep.errors import Damaged
from threadkeep.history.entries import Checkpoint, Entry, Record, Writes
from threadkeep.history.manifest import LANE_STARTS, Manifest
from threadkeep.limits import OBJECT_BYTES, UNTRUSTED_BYTES, UNTRUSTED_GROWTH

KEY_BYTES = 16
LANE_NUMBERS = LANE_STARTS[1] // 2


class Allowance:
    """The memory that one read may take: a fixed amount, and more for each byte that is really stored."""

    def __init__(self) -> None:
        self.stored_bytes = self.spent_bytes = 0
        self._counted: set[bytes] = set()

    @property
    def total_bytes(self) -> int:
        return UNTRUSTED_BYTES + UNTRUSTED_GROWTH * self.stored_bytes

    def count_once(self, blocks: Iterable[bytes]) -> None:
        """Or else a read that is refused would be allowed more each time that it was tried."""
        for block in blocks:
            if (key := block[:KEY_BYTES]) not in self._counted:
                self._counted.add(key)
                self.stored_bytes += len(block)

    def spend(self, size: int) -> None:
        self.spent_bytes += size
        if self.spent_bytes > self.total_bytes:
            raise Damaged("it unfolds past the limit for what somebody else wrote (a saver with trust=True has none)")


def check_entries(entries: Iterable[Entry], allowance: Allowance) -> None:
    for entry in entries:
        if not _is_well_made(entry):
            raise Damaged(f"an entry of the kind {type(entry).__name__} is malformed")
        if isinstance(entry, Checkpoint):
            tag, header = entry.header
            allowance.spend(_core.packed_weight(header) if tag == "msgpack" else 0)
            allowance.spend(OBJECT_BYTES * sum(map(entry.metadata.count, b"[{,")))
            if type(json.loads(entry.metadata.decode())) is not dict:
                raise Damaged("a checkpoint's metadata is malformed")


def check_manifest(manifest: Manifest) -> None:
    segments, packs = manifest.segments, manifest.packs
    listed = [*(segment[:3] for segment in segments), *(pack[:3] for pack in packs)]
    numbers = [number for segment in segments for number in (segment.first, segment.end)]
    if not (
        all(_are(int, block) and block[2] >= 0 for block in listed)
        and len({block[0] for block in listed}) == len(listed)
        and _are(int, [*numbers, *manifest.next_numbers, *manifest.versions, manifest.unpruned, manifest.swept_bytes])
        and all(before <= after for before, after in pairwise([0, *numbers, LANE_STARTS[-1] + LANE_NUMBERS]))
        and all(_are(str, (pack.first, pack.last)) and _are(int, pack.marks) for pack in packs)
        and all(0 <= n - start < LANE_NUMBERS for n, start in zip(manifest.next_numbers, LANE_STARTS, strict=True))
    ):
        raise Damaged("its list of blocks is malformed")


def _is_well_made(entry: Entry) -> bool:
    match entry:
        case Checkpoint(
            str(), str(), str() | None, [str(), bytes()], bytes(), dict(channels), list(deltas), dict() | None,
            int(), str(), bytes(), bytes(), bool(),
        ):  # fmt: skip
            return (
                _are(str, [*channels, *deltas])
                and _are(bytes, channels.values())
                and all([*map(type, pointer)] == [str, int] for pointer in (entry.strands or {}).values())
            )
        case Writes(str(), str(), str(), str(), int(), bool(), list(rows)):
            return all(map(_is_row, rows))
        case Record(str(), str(), list(encoded)):
            return _are(bytes, encoded)
    return False


def _is_row(row: object) -> bool:
    match row:
        case [int(), str(), bytes(), None | [bytes(), bool()]]:
            return True
    return False


def _are(kind: type, values: Iterable[object]) -> bool:
    return all(type(value) is kind for value in values)
