"""One process's cached view of one stream's end, which turns events into procedure calls."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from threadkeep._core import EventEncoder, pack_block, unpack_block
from threadkeep.errors import Sealed
from threadkeep.store import Call, Store
from threadkeep.store import streams as stored
from threadkeep.store.sql import now_us
from threadkeep.streams.chunks import Wrapper
from threadkeep.streams.events import Address, Frozen
from threadkeep.streams.producers import Producer, Stamp

TAIL_ROWS = 512
"""A tail is folded into its pack at so many rows, and at more if the pack is large."""
PACK_BYTES_PER_TAIL_ROW = 512
TOUCH_US = 50_000
"""A stream's row is updated this seldom, so that most appends write a single page."""


def new_token() -> int:
    return int.from_bytes(os.urandom(7)) + 1


@dataclass(slots=True)
class Append:
    """A caller's request. Its result is the id of its last event."""

    address: Address
    events: list[Frozen]
    size: int
    stamp: Stamp | None = None
    guards: Sequence[Call] = ()
    """Calls that commit with the events. If one is `Refused`, so is the append."""
    closes: bool = False
    packs: bool = False
    then: Callable[[BaseException | None], None] | None = None
    """Is told how it ended, for a caller that does not wait."""


class Writer:
    """Planning a write moves it on, so it must be thrown away if that write does not commit."""

    def __init__(self, store: Store, wrapper: Wrapper, address: Address) -> None:
        row, packs, tail, is_sealed = store.run(address.tenant, stored.load_stream, address.key)
        if is_sealed and not wrapper.encrypts:
            raise Sealed(f"{address} needs its thread's encrypting serializer: pass it to `open` as `serde=`")
        head = stored.Head(*row)
        self._store, self._wrapper = store, wrapper
        self.author = new_token()
        self.born, self.version, self.last, self.base = head.born, head.version, head.last, head.base
        self.closed_at, self.touched_at, self.is_reserved = head.closed_at, head.touched_at, bool(head.reserved)
        self._producer: tuple[str, Producer] | None = None
        chunks = [self._wrapper.open(chunk[-1]) for chunk in (*packs, *tail)]
        self._encoder = EventEncoder(head.base + 1, chunks)

        # These cover what has been written since the restart.
        self._raw_bytes: int = sum(pack[0] for pack in packs) + sum(row[1] for row in tail)
        self._authors: list[list[int]] = _read_authors(packs[0][1]) if packs else []
        self._tail_room = _tail_room(len(packs[0][2]) if packs else 0) - len(tail)
        for after, row in zip([head.packed, *(row[0] for row in tail)], tail, strict=False):
            self._note_author(after + 1, row[2])

    def memory_bytes(self) -> int:
        return 4096 + 128 * len(self._authors) + self._encoder.memory_bytes()

    def producer(self, address: Address, name: str) -> Producer:
        if self._producer is None or self._producer[0] != name:
            state = self._store.run(address.tenant, stored.find_producer, address.key, name) if self.born else None
            self._producer = name, Producer.load(state)
        return self._producer[1]

    def plan(self, append: Append) -> list[Call]:
        address, now, after = append.address, now_us(), self.last
        calls = list(append.guards)  # first, since a thread is always locked before its stream
        if append.stamp:
            producer = self.producer(address, append.stamp.producer).accept(append.stamp, after + len(append.events))
            self._producer = append.stamp.producer, producer
        if not self.born:
            self.born, self.touched_at = new_token(), now
            self.version = self.born
            calls.append(creation(address, self.born))
        packs, tail = self._encode(append)

        if packs or not tail or append.stamp or self.is_reserved or not 0 <= now - self.touched_at < TOUCH_US:
            if append.events or append.closes:
                self.touched_at, self.closed_at = now, now if append.closes else 0
            known, self.version, self.is_reserved = self.version, new_token(), False
            calls.append(stored.claim_stream(address.key, known, after, self.version, self.touched_at, self.closed_at))
            calls += [stored.put_pack(address.key, self.version, *pack) for pack in packs]
        if tail:
            calls.append(stored.add_tail(address.key, self.version, *tail))
        if append.stamp:
            calls.append(stored.put_producer(address.key, self.version, append.stamp.producer, producer.dump()))
        return calls

    def _encode(self, append: Append) -> tuple[list[tuple[Any, ...]], tuple[Any, ...]]:
        """The arguments of the packs to put, and of the tail row to add if there is one."""
        packs, taken, count, raw_bytes = [], 0, 0, 0
        while taken < len(append.events):
            self._note_author(self.last + 1, self.author)
            count, raw_bytes, is_ripe = self._encoder.push(append.events, taken)
            taken, self.last, self._raw_bytes = taken + count, self.last + count, self._raw_bytes + raw_bytes
            if is_ripe:
                packs.append(self._pack(restart=True))
        if self.last == self.base:
            return packs, ()
        if append.closes or append.packs or self._tail_room <= 0:
            return [*packs, self._pack(restart=append.closes or append.packs)], ()
        if not count:
            return packs, ()
        self._tail_room -= 1
        chunk = self._wrapper.close(self._encoder.take_tail())
        return packs, (self.last - count, self.last, raw_bytes, self.author, chunk)

    def _pack(self, *, restart: bool) -> tuple[Any, ...]:
        data, raw_bytes = self._wrapper.close(self._encoder.pack()), self._raw_bytes
        authors = pack_block(json.dumps(self._authors).encode())
        self._tail_room = _tail_room(0 if restart else len(data))
        if restart:
            self._encoder.restart()
            self.base, self._raw_bytes, self._authors = self.last, 0, []
        return self.last, self.base, raw_bytes, authors, data

    def _note_author(self, first: int, author: int) -> None:
        if not self._authors or self._authors[-1][1] != author:
            self._authors.append([first, author])

    def wrote(self, address: Address, event: int) -> bool:
        """Whether the stored event with this id came from this writer."""
        found = self._store.run(address.tenant, stored.find_author, address.key, event)
        if isinstance(found, bytes):
            found = next(author for first, author in reversed(_read_authors(found)) if first <= event)
        return found == self.author


def creation(address: Address, born: int) -> Call:
    """Makes the stream, unless it exists."""
    create = stored.create_thread_stream if address.of_thread else stored.create_named_stream
    return create(address.name, born, now_us())


def _tail_room(pack_bytes: int) -> int:
    return TAIL_ROWS + pack_bytes // PACK_BYTES_PER_TAIL_ROW


def _read_authors(block: bytes) -> list[list[int]]:
    """`[first id, author]` for each change of author in a pack."""
    authors: list[list[int]] = json.loads(unpack_block(block))
    return authors
