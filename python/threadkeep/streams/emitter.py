"""Appends that do not wait: a model's next token should not wait for the disk."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from threadkeep.forks import ForkAware
from threadkeep.store import Call
from threadkeep.streams.events import Address, Frozen, freeze
from threadkeep.streams.writer import Append
from threadkeep.workers import Batcher, Job, wake

BUFFER_BYTES = 4 << 20
_EVENT_OVERHEAD_BYTES = 64


class Emitter(ForkAware):
    """Commits events in the background, in order, for blocking and async callers alike.

    A commit starts at once, and whatever is emitted meanwhile goes in the next. Once a commit has
    failed, every call raises its error, so the stream never has a hole in it.
    """

    def __init__(self, batcher: Batcher[Append], address: Address, guards: Callable[[], Sequence[Call]]) -> None:
        self._batcher, self._address, self._guards = batcher, address, guards
        self._error: BaseException | None = None
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        """Starts afresh in a forked child. It is called for you."""
        self._lock = threading.Lock()
        self._buffer: list[Frozen] = []
        self._buffer_bytes = 0
        self._emitted = self._sent = self._committed = 0
        self._waiting: list[Job[int]] = []  # each until so many events are committed

    def emit(self, event: Any) -> None:
        """Returns at once, unless the buffer is full."""
        if target := self._add(event):
            self._wait(target)

    async def aemit(self, event: Any) -> None:
        """As `emit`, for async callers."""
        if target := self._add(event):
            await self._await(target)

    def flush(self) -> None:
        """Waits until all that has been emitted is durable."""
        self._wait(self._emitted)

    async def aflush(self) -> None:
        """As `flush`, for async callers."""
        await self._await(self._emitted)

    def _add(self, event: Any) -> int:
        """Returns how many events must be committed before the caller goes on."""
        frozen, size = freeze((event,))
        with self._lock:
            self._check()
            self._buffer += frozen
            self._buffer_bytes += size
            self._emitted += 1
            is_full = self._buffer_bytes + _EVENT_OVERHEAD_BYTES * len(self._buffer) > BUFFER_BYTES
            target, append = self._sent * is_full, self._next_append()
        self._send(append)
        return target

    def _next_append(self) -> Append | None:
        if self._sent > self._committed or not self._buffer:
            return None
        append = Append(self._address, self._buffer, self._buffer_bytes, then=self._finished)
        self._buffer, self._buffer_bytes, self._sent = [], 0, self._emitted
        return append

    def _send(self, append: Append | None) -> None:
        if append is not None:
            try:
                append.guards = self._guards()
            except Exception as error:
                self._finished(error)
            else:
                self._batcher.post(append)

    def _finished(self, error: BaseException | None) -> None:
        with self._lock:
            if error is None:
                self._committed = self._sent
            else:
                self._error, self._buffer = error, []
            ready = [job for job in self._waiting if error or job.request <= self._committed]
            self._waiting = [job for job in self._waiting if job not in ready]
            append = self._next_append()
        wake(ready)
        self._send(append)

    def _enlist(self, waiter: Job[int]) -> bool:
        with self._lock:
            must_wait = self._error is None and waiter.request > self._committed
            if must_wait:
                self._waiting.append(waiter)
        return must_wait

    def _wait(self, target: int) -> None:
        waiter = Job(target)
        waiter.turn = threading.Lock()
        waiter.turn.acquire()
        if self._enlist(waiter):
            waiter.turn.acquire()
        self._check()

    async def _await(self, target: int) -> None:
        import asyncio

        waiter = Job(target)
        waiter.future = asyncio.get_running_loop().create_future()
        if self._enlist(waiter):
            await waiter.future
        self._check()

    def _check(self) -> None:
        if self._error is not None:
            raise self._error
