"""Tells followers when their streams move.

An append in this process hands its events straight over. For the rest, one thread polls the store
and decodes each new event once for all who follow it. These are only hints: a follower that misses
one reads the store itself, so a slow follower holds up nobody and loses nothing.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakSet, WeakValueDictionary

from threadkeep.errors import Closed, ThreadkeepError
from threadkeep.forks import ForkAware
from threadkeep.store import EVERYONE, Store
from threadkeep.store.sql import now_us
from threadkeep.store.streams import Head, active_stream_heads, stream_heads
from threadkeep.streams.chunks import Wrapper
from threadkeep.streams.cursor import Cursor
from threadkeep.streams.events import Address, Frozen
from threadkeep.workers import Job, wake

POLL_S = 0.008
QUIET_POLL_S = 0.018
QUIET_AFTER_S = 2.0
"""Waking up is most of what idle followers cost, so polls are further apart once so long has brought no news."""
FEW_STREAMS = 16
"""Up to so many are polled by name. Beyond that, a poll asks which streams were active just now."""
ACTIVE_US = 3_000_000
SWEEP_S = 1.0
"""So often all are asked for by name, which finds deletions and writers whose clocks are behind."""
SWEEP_STREAMS = 100
"""A sweep takes so many at each poll, since all at once would keep followers waiting for the GIL."""
RECENT_BYTES = 1 << 20
_EVENT_OVERHEAD_BYTES = 64
_UNKNOWN = -1


class Channel:
    """What this process knows of one followed stream. It lives for as long as a follower holds it."""

    def __init__(self) -> None:
        self.born, self.last, self.closed = _UNKNOWN, 0, False
        self.changes = 0
        self.recent: deque[tuple[Sequence[Frozen], int]] = deque()  # batches that end at `last`, and their sizes
        self.recent_bytes = 0
        self.followers: WeakSet[Cursor] = WeakSet()
        self.waiting: set[Job[None]] = set()
        self.cursor: Cursor | None = None  # the poller's

    def forget_recent(self) -> None:
        self.recent.clear()
        self.recent_bytes = 0

    def changed(self) -> list[Job[None]]:
        """Returns those to wake."""
        self.changes += 1
        waiting, self.waiting = self.waiting, set()
        return list(waiting)


class Hub(ForkAware):
    def __init__(self, store: Store, wrapper: Wrapper) -> None:
        self._store, self._wrapper = store, wrapper
        self._channels: WeakValueDictionary[str, Channel] = WeakValueDictionary()
        self._closed = False
        self._heard_at = 0.0
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.RLock()  # a collected follower may withdraw while its thread holds this
        self._poller: threading.Thread | None = None
        for channel in self._channels.values():
            channel.waiting, channel.cursor, channel.born = set(), None, _UNKNOWN

    def subscribe(self, follower: Cursor) -> Channel:
        with self._lock:
            channel = self._channels.setdefault(follower.address.key, Channel())
            channel.followers.add(follower)
        return channel

    def enlist(self, channel: Channel, follower: Cursor, changes: int, waiter: Job[None]) -> bool:
        """Has `waiter` woken at the channel's next change. False if there has been one since `changes`."""
        with self._lock:
            if self._closed:
                raise Closed("the database has been closed")
            if channel.changes != changes:
                return False
            if channel.born != follower.head.born:  # one of them is out of date, and the next poll says which
                channel.born = _UNKNOWN
            channel.waiting.add(waiter)
            if self._poller is None:
                self._poller = threading.Thread(target=self._poll, name="threadkeep-poller", daemon=True)
                self._poller.start()
        return True

    def withdraw(self, channel: Channel, waiter: Job[None]) -> None:
        with self._lock:
            channel.waiting.discard(waiter)

    def news(self, channel: Channel, follower: Cursor) -> tuple[int, list[Frozen] | None, bool]:
        """The count of changes, the events that `follower` lacks if all are at hand, and whether they are the last."""
        with self._lock:
            if channel.born != follower.head.born:
                return channel.changes, None, False
            lacking, batches = channel.last - follower.position, []
            for batch, _ in reversed(channel.recent):
                if lacking <= 0:
                    break
                batches.append(batch[-lacking:])
                lacking -= len(batch)
            events = [event for batch in reversed(batches) for event in batch]
            return channel.changes, events if lacking <= 0 else None, channel.closed

    def publish(self, key: str, born: int, last: int, closed: bool, events: Sequence[Frozen], size: int) -> None:
        """Says where a stream ends, and what its newest events are if they are known."""
        if self._poller is None or (channel := self._channels.get(key)) is None:  # nobody waits
            return
        with self._lock:
            if channel.born == born and (last, closed) <= (channel.last, channel.closed):
                return
            follows_on = channel.born == born and channel.last == last - len(events)
            if not follows_on or len(channel.waiting) >= len(channel.followers):
                channel.forget_recent()
            channel.born, channel.last, channel.closed = born, last, closed
            size += _EVENT_OVERHEAD_BYTES * len(events)
            channel.recent.append((events, size))
            channel.recent_bytes += size
            while channel.recent_bytes > RECENT_BYTES:
                channel.recent_bytes -= channel.recent.popleft()[1]
            waiting = channel.changed()
        wake(waiting)

    def close(self) -> None:
        with self._lock:
            self._closed, poller = True, self._poller
        self._send_all_to_store()
        if poller is not None:
            poller.join()

    def _send_all_to_store(self) -> None:
        waiting = []
        with self._lock:
            for channel in list(self._channels.values()):
                channel.born = _UNKNOWN
                waiting += channel.changed()
        wake(waiting)

    def _poll(self) -> None:
        self._heard_at, swept, due = time.monotonic(), 0.0, list[str]()
        while True:
            time.sleep(POLL_S if time.monotonic() - self._heard_at < QUIET_AFTER_S else QUIET_POLL_S)
            with self._lock:
                if self._closed or not self._channels:
                    self._poller = None
                    return
                are_few = len(self._channels) <= FEW_STREAMS
                if are_few or (not due and time.monotonic() - swept > SWEEP_S):
                    swept, due = time.monotonic(), list(self._channels)
            keys, due = due[:SWEEP_STREAMS], due[SWEEP_STREAMS:]
            try:
                if not are_few:
                    self._ask(None)
                if keys:
                    self._ask(keys)
            except ThreadkeepError:  # each follower meets the failure itself, if it lasts
                self._send_all_to_store()

    def _ask(self, keys: list[str] | None) -> None:
        if keys is None:
            rows = self._store.run(EVERYONE, active_stream_heads, now_us() - ACTIVE_US)
        else:
            rows = self._store.run(EVERYONE, stream_heads, keys)
            rows = rows + [Head(key) for key in set(keys).difference(row[0] for row in rows)]
        for row in rows:
            key, born, last, closed_at = row[:4]
            channel = self._channels.get(key)
            if channel and (channel.born != born or channel.last < last or (closed_at and not channel.closed)):
                self._heard_at = time.monotonic()
                if channel.born == born and channel.last < last:
                    with suppress(Exception):  # followers then read for themselves, and are told what is wrong
                        self._relay(key, channel)
                self.publish(key, born, last, bool(closed_at), (), 0)

    def _relay(self, key: str, channel: Channel) -> None:
        cursor, channel.cursor = channel.cursor, None
        if cursor is None or cursor.position != channel.last:
            address = Address.from_key(EVERYONE, key)
            cursor = Cursor(self._store, self._wrapper, address, channel.last, lambda text: (text,))
        cursor.fetch()
        events, room = cursor.events.take(RECENT_BYTES, RECENT_BYTES)
        if room and cursor.position == cursor.head.last and not cursor.was_deleted:
            head, size = cursor.head, RECENT_BYTES - room - _EVENT_OVERHEAD_BYTES * len(events)
            self.publish(key, head.born, head.last, bool(head.closed_at), [event.data for event in events], size)
            channel.cursor = cursor
