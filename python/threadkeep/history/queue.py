"""Committing the changes that wait together: one block per thread, and one transaction for them all."""

import random
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from threadkeep.errors import Conflict, Refused, ThreadkeepError
from threadkeep.history.draft import Draft
from threadkeep.history.thread import Moved, Thread
from threadkeep.store import Store, Tenant, Write
from threadkeep.store.leases import explained
from threadkeep.store.threads import STALE
from threadkeep.workers import Job

GIVE_UP_S = 60
LONGEST_PAUSE_S = 0.05


class Request(NamedTuple):
    tenant: Tenant
    thread: Thread
    change: Callable[[Draft], Any]


class Line:
    """One thread's jobs, in order, and the attempt being made on the first of them."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.jobs: list[Job[Request]] = []
        self.conflicts = 0
        self._taken: list[Job[Request]] = []
        self._singly = False  # after a failure, so that it is pinned on the job that caused it
        self._version = 0
        self.must_refresh = False

    def stage(self) -> Write | None:
        """Makes the next jobs' changes. `None` if that settled them, or if they must be made again."""
        thread = self.thread
        thread.tenant = tenant = self.jobs[0].request.tenant
        self._taken = self.jobs[:1]
        if not self._singly and all(job.request.tenant == tenant for job in self.jobs):
            self._taken = self.jobs[:]
        # What the cache says is checked by the commit. A failure or a change of nothing commits
        # nothing, so it only counts if the thread has just been read.
        is_strangers = thread.version != 0 and tenant.user not in ("", thread.owner)
        is_fresh, self.must_refresh = self.must_refresh or is_strangers or not thread.is_sound, False
        try:
            if is_fresh:
                thread.refresh()
            thread.is_sound = False
            draft = Draft(thread)
            for job in self._taken:
                job.result = job.request.change(draft)
            calls, self._version = draft.finish(), draft.version
        except Moved as error:
            self._recover(error)
            return None
        except Exception as error:
            if is_fresh:
                self._fail(error)
            return None
        if not (self._version or is_fresh):
            thread.is_sound = self.must_refresh = True
            return None
        if not calls:
            self.settle(None)
            return None
        return Write(tenant, calls)

    def settle(self, error: ThreadkeepError | None) -> None:
        if error is None:
            self.thread.is_sound = True
            self._finish(None)
        elif isinstance(error, Refused):
            self._recover(error)
        else:
            self._fail(error)

    def _recover(self, error: ThreadkeepError) -> None:
        """Finds out whether another process came between, or this very write has committed already."""
        thread, assumed = self.thread, self.thread.version
        try:
            thread.refresh()
        except ThreadkeepError as failure:
            return self._finish(failure)
        if isinstance(error, Refused) and self._version in thread.versions:
            self._finish(None)
        elif error.reason == STALE if isinstance(error, Refused) else thread.version != assumed:
            self.conflicts += 1
        else:
            self._fail(error)
        return None

    def _fail(self, error: Exception) -> None:
        if len(self._taken) > 1:
            self._singly = True
        else:
            self._finish(explained(error, self.thread.name))

    def _finish(self, error: Exception | None) -> None:
        for job in self._taken:
            job.error, job.done = error, True
        del self.jobs[: len(self._taken)]


def commit(store: Store, jobs: list[Job[Request]], touch: Callable[[Thread], None]) -> None:
    by_thread: dict[Thread, Line] = {}
    for job in jobs:
        thread = job.request.thread
        if thread not in by_thread:
            by_thread[thread] = Line(thread)
        by_thread[thread].jobs.append(job)
    lines = list(by_thread.values())
    if len(lines) > 1:  # every process takes row locks in the same order
        lines.sort(key=lambda line: line.thread.name)
    deadline, locked = time.monotonic() + GIVE_UP_S, []
    try:
        for thread in by_thread:
            thread.lock.acquire()
            locked.append(thread)
        while True:
            staged = [(line, write) for line in lines if (write := line.stage())]
            if staged:
                for (line, _), error in zip(staged, store.commit([write for _, write in staged]), strict=True):
                    line.settle(error)
            if not (lines := [line for line in lines if line.jobs]):
                break
            _back_off(lines, deadline)
        for thread in locked:
            touch(thread)
    finally:
        for thread in locked:
            thread.lock.release()


def _back_off(lines: list[Line], deadline: float) -> None:
    conflicts = min(line.conflicts for line in lines)
    if conflicts > 1:
        if time.monotonic() > deadline:
            raise Conflict(f"other writers kept changing the thread {lines[0].thread.name!r} for {GIVE_UP_S} s")
        time.sleep(random.random() * min(LONGEST_PAUSE_S, 0.0005 * conflicts))
        for line in lines:
            line.must_refresh = True  # the pause has made it stale again
