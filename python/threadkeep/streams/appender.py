"""Commits the appends that wait together in one statement, and settles races with other processes."""

import time
from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import groupby

from threadkeep.errors import Damaged, Refused, ThreadkeepError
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


Turn = tuple[Append, list[Job[Append]]]
"""One write to one stream, and the jobs that it does."""


class Appender(ForkAware):
    def __init__(self, store: Store, wrapper: Wrapper, hub: Hub) -> None:
        self._store, self._wrapper, self._hub = store, wrapper, hub
        self.batcher = Batcher(self._handle)
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        # Only the batch being handled touches these, so they need no lock.
        self._writers: OrderedDict[str, Writer] = OrderedDict()
        self._cached_bytes = 0
        self._races: dict[str, _Race] = {}

    def _handle(self, jobs: list[Job[Append]]) -> None:
        try:
            for turns in _rounds(jobs):
                while turns:
                    turns = self._attempt(turns)
        except BaseException as error:
            for job in jobs:
                if not job.done and job.request.then:
                    job.request.then(error)
            raise
        finally:
            self._races.clear()

    def _attempt(self, turns: list[Turn]) -> list[Turn]:
        """Returns those that must be tried again."""
        planned, writes, again = [], [], []
        for turn in turns:
            append = turn[0]
            try:
                writer = self._writer_for(append)
                if writer is None:
                    again.append(turn)
                elif (last := writer.earlier_result(append)) is not None:
                    _finish(turn, last, None)
                else:
                    writes.append(Write(append.address.tenant, writer.plan(append)))
                    planned.append((turn, writer))
            except Exception as error:
                _finish(turn, 0, Damaged(f"{append.address}: {error}") if isinstance(error, Damaged) else error)
        if not writes:
            if again:
                time.sleep(RETRY_S)
            return again
        for index, failure in enumerate(self._store.commit(writes)):
            turn, writer = planned[index]
            if not self._settle(turn, writer, failure):
                again.append(turn)
        return sorted(again, key=_key) if again else again

    def _writer_for(self, append: Append) -> Writer | None:
        """`None` while it is another process's turn."""
        address, stamp = append.address, append.stamp
        if writer := self._writers.pop(address.key, None):
            self._cached_bytes -= writer.memory_bytes
            # The store checks a write against the cache, but nothing would check an answer given without one.
            if not stamp or writer.producer(address, stamp.producer).expects(stamp):
                return writer
        return self._load(address)

    def _load(self, address: Address) -> Writer | None:
        race = self._races.setdefault(address.key, _Race())
        if race.losses >= LOSSES_BEFORE_RESERVING and not race.reserve(self._store, address):
            return None
        writer = Writer(self._store, self._wrapper, address)
        if writer.is_reserved and writer.version != race.token and not writer.closed_at:
            race.losses = max(race.losses, LOSSES_BEFORE_RESERVING)
            return None
        return writer

    def _settle(self, turn: Turn, writer: Writer, error: ThreadkeepError | None) -> bool:
        """False if it lost a race."""
        append = turn[0]
        key = append.address.key
        if error is None and not writer.closed_at:
            self._cached_bytes += writer.memory_bytes
            while self._cached_bytes > CACHE_BYTES and self._writers:
                self._cached_bytes -= self._writers.popitem(last=False)[1].memory_bytes
            self._writers[key] = writer
        elif isinstance(error, Refused):
            try:
                if append.events and writer.wrote(append.address, writer.last - len(append.events) + 1):
                    error = None  # it was refused by its own first attempt
                elif error.reason == MOVED:
                    race = self._races.setdefault(key, _Race())
                    race.losses, race.token = race.losses + 1, new_token()
                    return False
            except ThreadkeepError as unknown:
                error = unknown
        if error is None:
            self._hub.publish(key, writer.born, writer.last, writer.closed_at > 0, append.events, append.size)
        _finish(turn, writer.last, error)
        return True


def _finish(turn: Turn, last: int, error: Exception | None) -> None:
    for job in reversed(turn[1]):
        job.result, job.error, job.done = last, error, True
        last -= len(job.request.events)
        if job.request.then:
            job.request.then(error)


def _rounds(jobs: list[Job[Append]]) -> list[list[Turn]]:
    """Each has at most one turn for a stream, in order of key so that two processes lock them in the same order."""
    if len(jobs) == 1:
        return [[(jobs[0].request, jobs)]]
    queues: dict[str, list[Job[Append]]] = {}
    for job in jobs:
        queues.setdefault(job.request.address.key, []).append(job)
    by_stream = [_merged(queue) if queue[1:] else [(queue[0].request, queue)] for _, queue in sorted(queues.items())]
    rounds: list[list[Turn]] = [[] for _ in max(by_stream, key=len, default=())]
    for turns in by_stream:
        for number, turn in enumerate(turns):
            rounds[number].append(turn)
    return rounds


def _merged(queue: list[Job[Append]]) -> list[Turn]:
    """Plain appends that follow each other become one."""
    turns: list[Turn] = []
    for address, run in groupby(queue, lambda job: _is_plain(job.request) and job.request.address):
        jobs = list(run)
        if address:
            events = [event for job in jobs for event in job.request.events]
            turns.append((Append(address, events, sum(job.request.size for job in jobs)), jobs))
        else:
            turns += [(job.request, [job]) for job in jobs]
    return turns


def _is_plain(append: Append) -> bool:
    return not (append.stamp or append.guards or append.closes or append.packs)


def _key(turn: Turn) -> str:
    return turn[0].address.key
