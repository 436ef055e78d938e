"""Sharing a pass's time among its tasks, and the database with its writers."""

import math
import time
from collections.abc import Iterator

from threadkeep.store import EVERYONE, Store
from threadkeep.store.cold import chores

Task = Iterator[None]
"""Work that yields after each short step, and can be dropped there."""

FIRST_BATCH = 2
BUSY_BATCH = 16
QUIET_BATCH = 128
BUSY_FOR_S = 2.0
REST_PER_WORK = 12
LONGEST_REST_S = 1.0


class Pace:
    """Steps grow while nobody else writes. Otherwise they stay small, with rests in between."""

    def __init__(self, store: Store, budget_s: float = math.inf) -> None:
        self._store = store
        self._deadline = time.monotonic() + budget_s
        self.batch = FIRST_BATCH
        """How many threads the next step may take on."""
        self.own_writes = 0
        self._seen, self._busy_until = self._others_writes(), 0.0

    def run(self, tasks: list[Task]) -> bool:
        """Gives each task a step at least and its share of the time, so that none starves. False if some is left."""
        while True:
            waiting, tasks = tasks, []
            for position, task in enumerate(waiting):
                now = time.monotonic()
                if not self._advance(task, now + (self._deadline - now) / (len(waiting) - position)):
                    tasks.append(task)
            if not tasks or time.monotonic() >= self._deadline:
                return not tasks

    def _advance(self, task: Task, until: float) -> bool:
        began = time.monotonic()
        for _ in task:
            now = time.monotonic()
            if (writes := self._others_writes()) > self._seen:
                self._busy_until = now + BUSY_FOR_S
            self._seen = writes
            if now < self._busy_until:
                self.batch = BUSY_BATCH
                time.sleep(max(0, min(REST_PER_WORK * (now - began), LONGEST_REST_S, self._deadline - now)))
            elif now - began < (self._deadline - now) / 8:
                self.batch = min(2 * self.batch, QUIET_BATCH)
            if (began := time.monotonic()) >= until:
                return False
        return True

    def _others_writes(self) -> int:
        if self._store.user:  # a user's token is told nothing of others
            return 0
        return self._store.run(EVERYONE, chores.count_writes) - self.own_writes
