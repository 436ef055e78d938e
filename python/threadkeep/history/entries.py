"""What a thread stores besides items. Values in them are encoded, and may name items."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

from threadkeep._core import key_of as key_of

ROOT = ""
"""The namespace of the outermost graph."""

Key = tuple[str, str]
"""A namespace and an id."""


class Checkpoint(NamedTuple):
    ns: str
    id: str
    parent: str | None
    header: Sequence[Any]  # the serializer's tag and bytes for all but the channels' values
    metadata: bytes  # JSON
    channels: dict[str, bytes]
    deltas: Sequence[str] = ()  # channels whose value is the writes of the ancestors
    strands: dict[str, Sequence[Any]] | None = None  # channels whose value is a strand's id and a length
    run: int = 0
    root: str = ""  # in a subgraph, the root checkpoint that called it
    transcript: bytes = b""
    context: bytes = b""
    hidden: bool = False  # it stands in for removed ancestors, and is never listed

    def values(self) -> Iterable[bytes]:
        return (*self.channels.values(), self.transcript, self.context)


class Writes(NamedTuple):
    """One call's pending writes. Each row is a position, a channel, a value, and its `Listed` or `None`."""

    ns: str
    id: str
    task: str
    path: str
    run: int
    replaces: bool  # whether its rows win over earlier ones in the same positions
    rows: Sequence[Sequence[Any]]

    def values(self) -> Iterable[bytes]:
        return [value for row in self.rows for value in (row[2], row[3][0] if row[3] else b"")]


Listed = tuple[bytes, bool]
"""The messages in a write to the root's `messages` channel, and whether they overwrite it."""


class Record(NamedTuple):
    """Any other named state. The newest one of a name is the only one."""

    ns: str
    id: str
    encoded: Sequence[bytes]
    data: Any = None

    def values(self) -> Iterable[bytes]:
        return self.encoded


Entry = Checkpoint | Writes | Record
_KINDS: tuple[type[Entry], ...] = (Checkpoint, Writes, Record)
_TAGS = {kind: (tag,) for tag, kind in enumerate(_KINDS)}


def flatten(entries: Iterable[Entry]) -> list[tuple[Any, ...]]:
    return [_TAGS[type(entry)] + entry for entry in entries]


def unflatten(rows: Iterable[Sequence[Any]]) -> list[Entry]:
    return [_KINDS[row[0]]._make(row[1:]) for row in rows]


@lru_cache(maxsize=256)
def mark(ns: str, record: str = "") -> int:
    """What a pack's listing says if it may hold this namespace's checkpoints, or this record."""
    return crc32(f"{ns}\0{record}".encode(errors="surrogatepass"))


class Page:
    """Some entries, found by key."""

    __slots__ = ("checkpoints", "records", "writes")

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.checkpoints: dict[Key, Checkpoint] = {}
        self.writes: dict[Key, list[Writes]] = {}
        self.records: dict[Key, Record] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        key = entry[:2]
        if isinstance(entry, Checkpoint):
            self.checkpoints[key] = entry
        elif isinstance(entry, Writes):
            self.writes.setdefault(key, []).append(entry)
        else:
            self.records[key] = entry

    def __iter__(self) -> Iterator[Entry]:
        yield from self.checkpoints.values()
        for writes in self.writes.values():
            yield from writes
        yield from self.records.values()
