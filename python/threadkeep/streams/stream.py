"""What callers hold: a stream, its async twin, and the state that a database's streams share."""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Sequence
from typing import Any, Self

from threadkeep._core import Event
from threadkeep.errors import Forbidden, InvalidInput, NotFound
from threadkeep.history.codec import Codec
from threadkeep.limits import checked_name
from threadkeep.store import Call, Store, Tenant, Write
from threadkeep.store import streams as stored
from threadkeep.streams.appender import Appender
from threadkeep.streams.chunks import Wrapper
from threadkeep.streams.cursor import Cursor, checked_position
from threadkeep.streams.emitter import Emitter
from threadkeep.streams.events import Address, EventPage, StreamInfo, freeze
from threadkeep.streams.follower import afollow, follow, naming_damage
from threadkeep.streams.hub import Hub
from threadkeep.streams.producers import checked_stamp
from threadkeep.streams.writer import Append, creation, new_token
from threadkeep.workers import Workers

PAGE_BYTES = 8 << 20
LIST_ROWS = 1000


class Streams:
    """All the streams of one open database."""

    def __init__(self, store: Store, workers: Workers, codec: Codec) -> None:
        self.store, self.workers, self.wrapper = store, workers, Wrapper(codec, store.origin)
        self.hub = Hub(store, self.wrapper)
        self.batcher = Appender(store, self.wrapper, self.hub).batcher

    def named(self, tenant: Tenant, name: str) -> Stream:
        if name is None or not (name := checked_name("stream name", name)):
            raise InvalidInput("the stream name is empty")
        return Stream(self, Address.named(tenant, name))

    def of_thread(self, tenant: Tenant, thread: str, guards: Callable[[], Sequence[Call]] = tuple) -> Stream:
        """The stream that lives and dies with a thread. `guards` gives calls to commit with each append."""
        return Stream(self, Address.thread(tenant, checked_name("thread id", thread)), guards)

    def describe(self, tenant: Tenant, *, of_everyone: bool = False) -> list[StreamInfo]:
        rows = page = self.store.run(tenant, stored.list_streams, of_everyone, "", LIST_ROWS)
        while len(page) == LIST_ROWS:
            page = self.store.run(tenant, stored.list_streams, of_everyone, page[-1][0], LIST_ROWS)
            rows = rows + page
        return [StreamInfo.from_row(row) for row in rows]

    def close(self) -> None:
        self.batcher.close()
        self.hub.close()


class Stream:
    """An ordered, durable list of events. It is made by its first append, and ids count from 1.

    An event is bytes, a string or a JSON value. A batch that names its `producer`, and its `seq`
    from 0, is stored once however often it is sent; a higher `epoch` fences the lower ones.
    """

    def __init__(self, streams: Streams, address: Address, guards: Callable[[], Sequence[Call]] = tuple) -> None:
        self._streams, self._address, self._guards = streams, address, guards
        self._paging: dict[int | None, Cursor] = {}  # where the last `read` stopped
        self.name = address.name

    def __repr__(self) -> str:
        return f"Stream({self.name!r})"

    @property
    def aio(self) -> AsyncStream:
        """The same stream for async callers."""
        return AsyncStream(self)

    def append(self, event: Any, *, producer: str | None = None, epoch: int = 0, seq: int | None = None) -> int:
        """Makes one event durable, and returns its id."""
        last: int = self._streams.batcher.run(self._request((event,), producer, epoch, seq))
        return last

    def extend(
        self, events: Iterable[Any], *, producer: str | None = None, epoch: int = 0, seq: int | None = None
    ) -> int:
        """Makes events durable in one commit, all or none, and returns the id of the last."""
        last: int = self._streams.batcher.run(self._request(_batch(events), producer, epoch, seq))
        return last

    def close(
        self, events: Iterable[Any] = (), *, producer: str | None = None, epoch: int = 0, seq: int | None = None
    ) -> None:
        """Ends the stream for good, after any last `events`. Closing again does nothing."""
        self._streams.batcher.run(self._closing(events, producer, epoch, seq))

    def emitter(self) -> Emitter:
        """A way to append without waiting for each commit."""
        return Emitter(self._streams.batcher, self._address, self._guards)

    def read(
        self,
        after: int | str | None = None,
        *,
        last: int | None = None,
        limit: int | None = None,
        max_bytes: int = PAGE_BYTES,
    ) -> EventPage:
        """A page of events, without waiting: those that follow the id `after`, or the `last` few.

        It ends at `limit` events, or with the event that takes it past `max_bytes`.
        """
        for name, number in (("last", last), ("limit", limit), ("max_bytes", max_bytes)):
            if number is not None and (not isinstance(number, int) or not 0 < number < 2**62):
                raise InvalidInput(f"`{name}` must be a whole number from 1 up, not {number!r}")
        if last is not None and after is not None:
            raise InvalidInput("give `after` or `last`, not both")
        position = -last if last else checked_position(after)
        cursor = self._paging.pop(position, None)
        if cursor is None or not cursor.refresh():
            cursor = self._cursor(position)
        with naming_damage(self._address):
            events = cursor.take(limit or sys.maxsize, max_bytes)
        at_end = cursor.is_up_to_date
        self._paging = {} if at_end else {cursor.position: cursor}
        return EventPage(events, cursor=cursor.position, up_to_date=at_end, closed=at_end and cursor.head.closed_at > 0)

    def follow(self, after: int | str | None = None) -> Generator[Event, None, None]:
        """Yields the events after the id `after`, then each new one, until the stream is closed or deleted.

        By default it starts with the oldest that is kept. A negative `after` counts back from the end.
        """
        return follow(self._streams.hub, self._cursor(checked_position(after)), self._create)

    def info(self) -> StreamInfo:
        """Its length and size. Raises `NotFound` before the first append."""
        row = self._streams.store.run(self._address.tenant, stored.describe_stream, self._address.key)
        if row is None:
            raise NotFound(f"{self._address} does not exist")
        return StreamInfo.from_row(row)

    def delete(self) -> None:
        """Erases the stream and ends its followers. The name is then free."""
        self._refuse_for_thread("deleted")
        self._streams.store.run(self._address.tenant, stored.delete_stream, self._address.key)
        self._paging = {}
        self._streams.hub.publish(self._address.key, 0, 0, False, (), 0)

    def _request(self, events: Iterable[Any], producer: str | None, epoch: int, seq: int | None) -> Append:
        return Append(self._address, *freeze(events), checked_stamp(producer, epoch, seq), self._guards())

    def _closing(self, events: Iterable[Any], producer: str | None, epoch: int, seq: int | None) -> Append:
        self._refuse_for_thread("closed")
        request = self._request(_batch(events), producer, epoch, seq)
        request.closes = True
        return request

    def _cursor(self, after: int | None) -> Cursor:
        return Cursor(self._streams.store, self._streams.wrapper, self._address, after)

    def _create(self) -> None:
        call = creation(self._address, new_token())
        if error := self._streams.store.commit([Write(self._address.tenant, [call])])[0]:
            raise error

    def _refuse_for_thread(self, done: str) -> None:
        if self._address.of_thread:
            raise Forbidden(f"{self._address} lasts as long as its thread, and cannot be {done}")


class AsyncStream:
    """A `Stream` for async callers. A cancelled append may still commit."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._streams = stream, stream._streams
        self.name = stream.name

    def __repr__(self) -> str:
        return f"AsyncStream({self.name!r})"

    def __await__(self) -> Generator[None, None, Self]:
        """Getting a stream needs no `await`, and one does no harm."""
        yield from ()
        return self

    async def append(self, event: Any, *, producer: str | None = None, epoch: int = 0, seq: int | None = None) -> int:
        """As `Stream.append`."""
        last: int = await self._streams.batcher.arun(self._stream._request((event,), producer, epoch, seq))
        return last

    async def extend(
        self, events: Iterable[Any], *, producer: str | None = None, epoch: int = 0, seq: int | None = None
    ) -> int:
        """As `Stream.extend`."""
        last: int = await self._streams.batcher.arun(self._stream._request(_batch(events), producer, epoch, seq))
        return last

    async def close(
        self, events: Iterable[Any] = (), *, producer: str | None = None, epoch: int = 0, seq: int | None = None
    ) -> None:
        """As `Stream.close`."""
        await self._streams.batcher.arun(self._stream._closing(events, producer, epoch, seq))

    def emitter(self) -> Emitter:
        """As `Stream.emitter`."""
        return self._stream.emitter()

    async def read(
        self,
        after: int | str | None = None,
        *,
        last: int | None = None,
        limit: int | None = None,
        max_bytes: int = PAGE_BYTES,
    ) -> EventPage:
        """As `Stream.read`."""
        return await self._streams.workers.run(self._stream.read, after, last=last, limit=limit, max_bytes=max_bytes)

    def follow(self, after: int | str | None = None) -> AsyncGenerator[Event, None]:
        """While it waits, it holds no thread."""
        cursor = self._stream._cursor(checked_position(after))
        return afollow(self._streams.hub, cursor, self._stream._create, self._streams.workers, iter)

    async def info(self) -> StreamInfo:
        """As `Stream.info`."""
        return await self._streams.workers.run(self._stream.info)

    async def delete(self) -> None:
        """As `Stream.delete`."""
        await self._streams.workers.run(self._stream.delete)


def _batch(events: Iterable[Any]) -> Iterable[Any]:
    if isinstance(events, str | bytes | bytearray | dict):
        raise InvalidInput(f"expected several events, but got one {type(events).__name__}: put it in a list")
    return events
