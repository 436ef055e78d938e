"""One process's cached view of one stream's end, which turns events into procedure calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ormsgpack

from threadkeep._core import EventEncoder, pack_block, random_number, unpack_block
from threadkeep.errors import Sealed, StreamClosed
from threadkeep.store import Call, Store
from threadkeep.store import streams as stored
from threadkeep.store.sql import now_us
from threadkeep.streams.chunks import Wrapper
from threadkeep.streams.events import Address, Frozen
from threadkeep.streams.producers import Producer, Stamp

NEWEST_BYTES = 256
"""A chunk that has grown past this leaves the stream's row for one of its own."""
TAIL_ROWS = 128
"""A tail is folded into its pack at so many rows, and at more if the pack is large."""
PACK_BYTES_PER_TAIL_ROW = 512
TOUCH_US = 200_000
"""A stream's time is indexed, and is updated this seldom so that most appends write a single page."""


def new_token() -> int:
    return (random_number() >> 7) + 1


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
        row, packs, tail, newest, is_sealed = store.run(address.tenant, stored.load_stream, address.key)
        if is_sealed and not wrapper.seals:
            raise Sealed(f"{address} needs its thread's serializer: pass it to `open` as `serde=`")
        head, tail = stored.Head(*row), [*tail, *newest]
        self._store, self._wrapper = store, wrapper
        self.author = new_token()
        self.born, self.version, self.last, self.base = head.born, head.version, head.last, head.base
        self.closed_at, self.touched_at, self.is_reserved = head.closed_at, head.touched_at, bool(head.reserved)
        self._producer: tuple[str, Producer] | None = None
        chunks = [wrapper.open(chunk[-1], head.origin) for chunk in (*packs, *tail)]
        self._encoder = EventEncoder(head.base, head.last, chunks)
        self._inherited = newest  # a chunk has one author, so this writer begins another

        # These cover what has been written since the restart.
        self._raw_bytes: int = sum(pack[0] for pack in packs) + sum(row[1] for row in tail)
        self._authors: list[list[int]] = _read_authors(packs[0][1]) if packs else []
        self._tail_room = _tail_room(len(packs[0][2]) if packs else 0) - len(tail)
        for after, row in zip([head.packed, *(row[0] for row in tail)], tail, strict=False):
            if not self._authors or self._authors[-1][1] != row[2]:
                self._authors.append([after + 1, row[2]])
        self._authors.append([head.last + 1, self.author])
        self._raw_bytes_before_newest = self._raw_bytes
        self.memory_bytes = self._loaded_bytes = 4096 + 128 * len(self._authors)

    def producer(self, address: Address, name: str) -> Producer:
        if self._producer is None or self._producer[0] != name:
            state = self._store.run(address.tenant, stored.find_producer, address.key, name) if self.born else None
            self._producer = name, Producer.load(state)
        return self._producer[1]

    def earlier_result(self, append: Append) -> int | None:
        """What to answer, if the append has been done before and so needs no write."""
        if (stamp := append.stamp) and not (producer := self.producer(append.address, stamp.producer)).expects(stamp):
            return producer.earlier_id(stamp)
        if append.packs:
            return self.last if self.last == self.base else None
        if self.closed_at and (append.events or not append.closes):
            raise StreamClosed(f"{append.address} is closed, so nothing can be appended to it")
        return self.last if self.closed_at else None

    def plan(self, append: Append) -> list[Call]:
        address, stamp, now = append.address, append.stamp, now_us()
        calls = [*append.guards]  # first, since a thread is always locked before its stream
        if stamp:
            producer = self.producer(address, stamp.producer).accept(stamp, self.last + len(append.events))
            self._producer = stamp.producer, producer
        if not self.born:
            self.born, self.touched_at = new_token(), now
            self.version = self.born
            calls.append(creation(address, self.born))
            if address.of_thread and not self._wrapper.seals:  # sealing moves only a stream that exists
                calls.append(stored.require_clear_thread(address.name))
        after = self.last
        packs = self._encode(append)

        is_plain = append.events and not (stamp or append.closes or self.is_reserved)
        if not (is_plain and 0 <= now - self.touched_at < TOUCH_US):
            if append.events or append.closes:
                self.touched_at, self.closed_at = now, now if append.closes else 0
            known, self.version, self.is_reserved = self.version, new_token(), False
            calls.append(stored.claim_stream(address.key, known, after, self.version, self.touched_at, self.closed_at))
        for put, last, *pack in packs:
            calls.append(put(address.key, self.version, after, last, *pack))
            after = last
        if self.last > after:
            if self._inherited:
                calls.append(stored.add_tail(address.key, self.version, after, *self._inherited.pop()))
            calls.append(self._put_chunk(address.key, after))
        if stamp:
            calls.append(stored.put_producer(address.key, self.version, stamp.producer, producer.dump()))
        self.memory_bytes = self._loaded_bytes + self._encoder.memory_bytes()
        return calls

    def _encode(self, append: Append) -> list[tuple[Any, ...]]:
        """Returns the packs to put: for each a procedure, and its arguments from `last` on."""
        packs, taken = [], 0
        while taken < len(append.events):
            count, raw_bytes, is_ripe = self._encoder.push(append.events, taken)
            taken += count
            self.last += count
            self._raw_bytes += raw_bytes
            if is_ripe:
                packs.append(self._pack(restart=True))
        if (append.closes or append.packs or self._tail_room <= 0) and self.last > self.base:
            packs.append(self._pack(restart=append.closes or append.packs))
        return packs

    def _put_chunk(self, key: str, after: int) -> Call:
        chunk, put = self._encoder.newest(), stored.put_newest
        raw_bytes = self._raw_bytes - self._raw_bytes_before_newest
        if len(chunk) > NEWEST_BYTES:
            self._encoder.end_chunk()
            self._raw_bytes_before_newest, self._tail_room, put = self._raw_bytes, self._tail_room - 1, stored.add_tail
        return put(key, self.version, after, self.last, raw_bytes, self.author, self._wrapper.close(chunk))

    def _pack(self, *, restart: bool) -> tuple[Any, ...]:
        data, raw_bytes = self._wrapper.close(self._encoder.pack()), self._raw_bytes
        authors = pack_block(ormsgpack.packb(self._authors), compress=len(self._authors) > 1)
        self._tail_room = _tail_room(0 if restart else len(data))
        if restart:
            self._encoder.restart()
            self.base, self._raw_bytes, self._authors = self.last, 0, [[self.last + 1, self.author]]
        self._inherited, self._raw_bytes_before_newest = [], self._raw_bytes
        return stored.put_pack_and_restart if restart else stored.put_pack, self.last, raw_bytes, authors, data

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
    authors: list[list[int]] = ormsgpack.unpackb(unpack_block(block))
    return authors
