"""Holding a session: one holder at a time, renewed in the background, and fenced once it is replaced."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from threadkeep.errors import Busy, InvalidInput, Stopped, StorageError, ThreadkeepError
from threadkeep.forks import ForkAware
from threadkeep.history import Draft, pauses
from threadkeep.history.entries import key_of
from threadkeep.limits import LEASE_SECONDS, MAX_LEASE_SECONDS
from threadkeep.sessions import head
from threadkeep.sessions.calls import open_calls
from threadkeep.store import EVERYONE, Store, leases

if TYPE_CHECKING:
    from threadkeep.openai_agents.mail import MailQueue
    from threadkeep.sessions.session import Session
    from threadkeep.streams import Emitter

POLL_S = 0.05
RENEWALS_PER_LEASE = 3

HELD: weakref.WeakValueDictionary[int, Lease] = weakref.WeakValueDictionary()
"""This process's leases, by token."""


def new_token() -> int:
    return int.from_bytes(os.urandom(8)) >> 2 | 1


class Lease:
    """While it is held, every write through its `Session` commits only if it still is."""

    def __init__(self, session: Session, *, resume: bool = False, seconds: float = LEASE_SECONDS) -> None:
        if not isinstance(seconds, int | float) or not 0 < seconds <= MAX_LEASE_SECONDS:
            raise InvalidInput(f"a lease lasts more than 0 and at most {MAX_LEASE_SECONDS:,} s, not {seconds!r}")
        self.session, self.resume, self.seconds, self.token = session, resume, seconds, new_token()
        self.guard = leases.hold_lease(session.id, self.token)
        self.is_stopping = self.is_lost = self.has_written = self.has_looked = False
        self.input_queue: MailQueue | None = None
        self.emitter: Emitter | None = None  # its run's
        self.renewed_at = 0.0
        self.crashed = 0  # the token of a holder that never let go
        self.oldest_mail = 0  # the ticket of what waited longest when it was taken

    def __enter__(self) -> Self:
        self.take()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def take(self) -> None:
        session = self.session
        outcome, before = self._ask(dead=0)
        dead = before[0] if before and _has_died(*before[1:]) else 0
        if outcome == "running" and dead:
            outcome, before = self._ask(dead)
        if outcome == "paused" and not session._write(_is_still_paused(session)):
            outcome, before = self._ask(dead)
        if outcome == "paused":
            raise Busy(f"the session {session.id!r} is waiting for approval: answer it in `run(resume=True)`")
        if outcome == "running":
            raise Busy(f"the session {session.id!r} is being run already")
        self.crashed = before[0] if before else 0
        HELD[self.token] = session._lease = self
        session._engine.keeper.keep(self)

    def release(self) -> None:
        session = self.session
        session._engine.keeper.drop(self)
        HELD.pop(self.token, None)
        if session._lease is self:
            session._lease = None
        try:
            self.erase()
        except StorageError:  # left as it is, it would keep everybody out until it expired
            session._engine.keeper.erase_later(self)
            raise

    def erase(self) -> None:
        session = self.session
        session._engine.store.run(session._tenant, leases.release_lease, session.id, self.token)

    def check(self) -> None:
        """Raises if the run should not go on, from what is known already."""
        if self.is_lost:
            raise leases.fenced(self.session.id)
        if self.is_stopping:
            raise stopped(self.session.id)

    def _ask(self, dead: int) -> tuple[str, list[int]]:
        session, holder = self.session, (self.token, _machine(), os.getpid())
        self.renewed_at = time.monotonic()
        outcome, before, self.oldest_mail = session._engine.store.run(
            session._tenant, leases.take_lease, session.id, holder, int(self.seconds * 1e6), self.resume, dead
        )
        return outcome, before


def stopped(thread: str) -> Stopped:
    return Stopped(f"the run of the session {thread!r} was asked to stop")


def stop(session: Session) -> bool:
    token = session._engine.store.run(session._tenant, leases.request_stop, session.id)
    if lease := HELD.get(token):
        lease.is_stopping = True
    return bool(token)


def _is_still_paused(session: Session) -> Callable[[Draft], bool]:
    """The row only repeats what the history says, and the history may have been rewound since."""

    def change(draft: Draft) -> bool:
        thread = draft.thread
        is_paused = pauses.is_paused(thread) if head.has_graph(thread) else bool(open_calls(thread, session._load))
        if not is_paused:
            draft.calls.append(leases.pause_thread(thread.name, ""))
        return is_paused

    return change


@cache
def _machine() -> int:
    """Equal for processes that can see each other's ids, or 0 where that cannot be known."""
    try:
        return key_of(Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid"))
    except OSError:
        return 0


def _has_died(machine: int, process: int) -> bool:
    """So that a program that is started again need not wait for its own lease to run out."""
    if machine and machine == _machine() and 0 < process < 2**31:
        try:
            os.getpgid(process)
        except ProcessLookupError:
            return True
    return False


class Keeper(ForkAware):
    """One thread, alive while a database has leases, that renews them and watches for requests to stop.

    It also lets go of those whose holders could not, as soon as the database can be written again.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._leases: set[Lease] = set()
        self._unwanted: set[Lease] = set()
        self._thread: threading.Thread | None = None

    def keep(self, lease: Lease) -> None:
        self._add(self._leases, lease)

    def erase_later(self, lease: Lease) -> None:
        self._add(self._unwanted, lease)

    def _add(self, group: set[Lease], lease: Lease) -> None:
        with self._lock:
            group.add(lease)
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, name="threadkeep-leases", daemon=True)
                self._thread.start()

    def drop(self, lease: Lease) -> None:
        with self._lock:
            self._leases.discard(lease)

    def close(self) -> None:
        self._closed.set()
        if thread := self._thread:
            thread.join()

    def _watch(self) -> None:
        while not self._closed.wait(POLL_S):
            with self._lock:
                held = [lease for lease in self._leases if not lease.is_lost]
                unwanted = list(self._unwanted)
                if not (held or unwanted):
                    self._thread = None
                    return
            with suppress(ThreadkeepError):  # the next round tries again, and the guards hold meanwhile
                if held:
                    self._poll(held)
                    self._renew(held)
                for lease in unwanted:
                    if time.monotonic() - lease.renewed_at < lease.seconds:
                        lease.erase()
                    with self._lock:
                        self._unwanted.discard(lease)

    def _poll(self, held: list[Lease]) -> None:
        rows = self._store.run(EVERYONE, leases.read_leases, [lease.session.id for lease in held])
        stopping = {row[0]: row[1] for row in rows}
        for lease in held:
            lease.is_lost = lease.token not in stopping
            if stopping.get(lease.token):
                lease.is_stopping = True

    def _renew(self, held: list[Lease]) -> None:
        now = time.monotonic()
        if any(now - lease.renewed_at > lease.seconds / RENEWALS_PER_LEASE for lease in held):
            renewals = [(one.session.id, one.token, int(one.seconds * 1e6)) for one in held]
            self._store.run(EVERYONE, leases.renew_leases, renewals)
            for lease in held:
                lease.renewed_at = now
