"""Following: subscribe, read what is stored, then wait. `_steps` decides; each kind of caller carries it out."""

import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TypeVar

from threadkeep._core import Event
from threadkeep.errors import Damaged, NotFound
from threadkeep.streams.cursor import Cursor
from threadkeep.streams.events import Address, thaw
from threadkeep.streams.hub import Channel, Hub
from threadkeep.workers import Job, Workers

T = TypeVar("T")
Step = Iterable[Event] | Callable[[], None] | int
"""Events to hand over, blocking work to do, or the channel's count of changes to wait beyond."""


@contextmanager
def naming_damage(address: Address) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise Damaged(f"{address}: {error}") from None


def _steps(hub: Hub, channel: Channel, cursor: Cursor, open_stream: Callable[[], None]) -> Iterator[Step]:
    while True:
        changes = channel.changes
        yield cursor.fetch
        if cursor.was_deleted:
            return
        if not cursor.head.born and cursor.address.of_thread:
            yield open_stream  # with a row of its own, the thread's deletion can be seen
            continue
        if not cursor.head.born and cursor.position:
            raise NotFound(f"{cursor.address} does not exist, so cannot go on after event {cursor.position}")
        yield cursor.events
        if not cursor.is_up_to_date:
            continue
        closed = bool(cursor.head.closed_at)
        while not closed:
            yield changes
            changes, events, closed = hub.news(channel, cursor)
            if events is None:
                break
            if events:
                first = cursor.position + 1
                cursor.move_to(cursor.position + len(events))
                yield map(Event, count(first), map(thaw, events))
        else:
            return


def follow(hub: Hub, cursor: Cursor, open_stream: Callable[[], None]) -> Generator[Event, None, None]:
    channel = hub.subscribe(cursor)
    with naming_damage(cursor.address):
        for step in _steps(hub, channel, cursor, open_stream):
            if isinstance(step, int):
                waiter = Job(None)
                waiter.turn = threading.Lock()
                waiter.turn.acquire()
                if hub.enlist(channel, cursor, step, waiter):
                    waiter.turn.acquire()
            elif callable(step):
                step()
            else:
                yield from step


async def afollow(
    hub: Hub,
    cursor: Cursor,
    open_stream: Callable[[], None],
    workers: Workers,
    shape: Callable[[Iterable[Event]], Iterable[T]],
) -> AsyncGenerator[T, None]:
    """Yields what `shape` makes of each run of events that are at hand together."""
    import asyncio

    channel = hub.subscribe(cursor)
    with naming_damage(cursor.address):
        for step in _steps(hub, channel, cursor, open_stream):
            if isinstance(step, int):
                waiter = Job(None)
                waiter.future = asyncio.get_running_loop().create_future()
                if hub.enlist(channel, cursor, step, waiter):
                    try:
                        await waiter.future
                    finally:
                        hub.withdraw(channel, waiter)
            elif callable(step):
                await workers.run(step)
            else:
                for shaped in shape(step):
                    yield shaped
