"""Commits the appends that wait together in one statement, and settles races with other processes."""

import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from threadkeep.errors import Damaged, Refused, StreamClosed, ThreadkeepError
from threadkeep.forks import ForkAware
from threadkeep.store import Store, Write
from threadkeep.store.streams import MOVED, reserve_stream
from threadkeep.streams.chunks import Wrapper
from threadkeep.streams.events import Address
from threadkeep.streams.hub import Hub
from threadkeep.streams.writer import Append, Writer, new_token
from threadkeep.workers import Batcher, Job

CACHE_BYTES = 128 << 20
LOSSES_BEFORE_RESERVING = 2
PATIENCE_S = 0.5
RETRY_S = 0.001


@dataclass(slots=True)
class _Race:
    """A writer that keeps losing reserves the next write, or a faster one could starve it for ever."""

    losses: int = 0
    token: int = field(default_factory=new_token)
    holder: int = 0
    held_since: float = 0

    def reserve(self, store: Store, address: Address) -> bool:
        is_overdue = time.monotonic() - self.held_since > PATIENCE_S * self.losses  # its holder may have died
        holder = store.run(address.tenant, reserve_stream, address.key, self.token, self.holder * is_overdue)
        if holder != self.holder:
            self.holder, self.held_since = holder, time.monotonic()
        return holder == self.token


class _Attempt(NamedTuple):
    jobs: list[Job[Append]]
    append: Append
    writer: Writer
    write: Write


class Appender(ForkAware):
    def __init__(self, store: Store, wrapper: Wrapper, hub: Hub) -> None:
        self._store, self._wrapper, self._hub = store, wrapper, hub
        self.batcher = Batcher(self._handle)
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        # Only the batch being handled touches these, so they need no lock.
        self._writers: OrderedDict[str, tuple[Writer, int]] = OrderedDict()
        self._cached_bytes = 0
        self._races: dict[str, _Race] = {}

    def _handle(self, jobs: list[Job[Append]]) -> None:
        queues: dict[str, deque[Job[Append]]] = {}
        for job in jobs:
            queues.setdefault(job.request.address.key, deque()).append(job)
        try:
            while queues:
                self._round(queues)
        except BaseException as error:
            for job in jobs:
                if not job.done and job.request.then:
                    job.request.then(error)
            raise
        finally:
            self._races.clear()

    def _round(self, queues: dict[str, deque[Job[Append]]]) -> None:
        """One write for each stream, in order of key so that two processes lock them in the same order."""
        attempts, waiting = [], 0
        for key in sorted(queues):
            jobs, append = _merge(queues[key])
            try:
                outcome = self._prepare(jobs, append)
            except Exception as error:
                named = Damaged(f"{append.address}: {error}") if isinstance(error, Damaged) else error
                self._finish(queues, jobs, 0, named)
                continue
            if isinstance(outcome, _Attempt):
                attempts.append(outcome)
            elif outcome is None:
                waiting += 1
            else:
                self._finish(queues, jobs, outcome, None)
        if attempts:
            for attempt, failure in zip(attempts, self._store.commit([a.write for a in attempts]), strict=True):
                self._settle(queues, attempt, failure)
        elif waiting:
            time.sleep(RETRY_S)

    def _prepare(self, jobs: list[Job[Append]], append: Append) -> _Attempt | int | None:
        """The write to try, or the result if none is needed, or None while it is another process's turn."""
        address, stamp = append.address, append.stamp
        writer = self._take_cached(address.key)
        # The store checks a write against the cache, but nothing would check an answer given without one.
        if writer is None or (stamp and not writer.producer(address, stamp.producer).expects(stamp)):
            writer = self._load(address)
            if writer is None:
                return None
        if stamp and not (producer := writer.producer(address, stamp.producer)).expects(stamp):
            return producer.earlier_id(stamp)
        if append.packs:
            if writer.last == writer.base:
                return writer.last
        elif writer.closed_at:
            if append.closes and not append.events:
                return writer.last
            raise StreamClosed(f"{address} is closed, so nothing can be appended to it")
        return _Attempt(jobs, append, writer, Write(address.tenant, writer.plan(append)))

    def _load(self, address: Address) -> Writer | None:
        race = self._races.setdefault(address.key, _Race())
        if race.losses >= LOSSES_BEFORE_RESERVING and not race.reserve(self._store, address):
            return None
        writer = Writer(self._store, self._wrapper, address)
        if writer.is_reserved and writer.version != race.token and not writer.closed_at:
            race.losses = max(race.losses, LOSSES_BEFORE_RESERVING)
            return None
        return writer

    def _settle(self, queues: dict[str, deque[Job[Append]]], attempt: _Attempt, error: ThreadkeepError | None) -> None:
        jobs, append, writer, _ = attempt
        key, first = append.address.key, writer.last - len(append.events) + 1
        if error is None and not writer.closed_at:
            self._cache(key, writer)
        elif isinstance(error, Refused):
            try:
                if append.events and writer.wrote(append.address, first):  # refused by its own first attempt
                    error = None
                elif error.reason == MOVED:
                    race = self._races.setdefault(key, _Race())
                    race.losses, race.token = race.losses + 1, new_token()
                    return
            except ThreadkeepError as unknown:
                error = unknown
        if error is None:
            self._hub.publish(key, writer.born, writer.last, bool(writer.closed_at), append.events, append.size)
        self._finish(queues, jobs, writer.last, error)

    def _finish(
        self, queues: dict[str, deque[Job[Append]]], jobs: list[Job[Append]], last: int, error: Exception | None
    ) -> None:
        key = jobs[0].request.address.key
        for job in reversed(jobs):
            job.result, job.error, job.done = last, error, True
            last -= len(job.request.events)
            queues[key].popleft()
            if job.request.then:
                job.request.then(error)
        if not queues[key]:
            del queues[key]

    def _take_cached(self, key: str) -> Writer | None:
        writer, size = self._writers.pop(key, (None, 0))
        self._cached_bytes -= size
        return writer

    def _cache(self, key: str, writer: Writer) -> None:
        size = writer.memory_bytes()
        self._cached_bytes += size
        while self._cached_bytes > CACHE_BYTES and self._writers:
            self._take_cached(next(iter(self._writers)))
        self._writers[key] = writer, size


def _merge(queue: deque[Job[Append]]) -> tuple[list[Job[Append]], Append]:
    """The jobs at the front of a stream's queue that can be one append, and that append."""
    first = queue[0].request
    if len(queue) == 1 or not _is_plain(first):
        return [queue[0]], first
    jobs, merged = [], Append(first.address, [], 0)
    for job in queue:
        if not _is_plain(job.request) or job.request.address != first.address:
            break
        jobs.append(job)
        merged.events += job.request.events
        merged.size += job.request.size
    return jobs, merged


def _is_plain(append: Append) -> bool:
    return not (append.stamp or append.guards or append.closes or append.packs)
