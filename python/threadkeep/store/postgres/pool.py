"""A bounded set of connections, and work on them that outlasts a restart of the server.

psycopg's own pool connects on background threads, which do not survive a fork and which report
every failure as a timeout. Here the caller connects, and so learns the cause. The connection used
last is used next, so that its plans are warm.
"""

import random
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

import psycopg

from threadkeep.errors import Closed
from threadkeep.forks import ForkAware
from threadkeep.store.postgres.address import Address
from threadkeep.store.postgres.connection import Connection
from threadkeep.store.postgres.failures import explain, is_collision, is_disconnection
from threadkeep.store.sql import R

COLLISION_TIMEOUT_S = 60
FIRST_PAUSE_S = 0.005
LONGEST_PAUSE_S = 0.5


class _Slot:
    connection: Connection | None = None
    era = 0

    def close(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None


class Pool(ForkAware):
    def __init__(self, address: Address) -> None:
        self._address = address
        self._closed = False
        self._era = 0  # one lost connection casts doubt on all that are as old
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        # Closing the parent's connections would end its sessions. psycopg does not, when they are dropped.
        self._lock = threading.Lock()
        self._free = [_Slot() for _ in range(self._address.pool_size)]
        self._permits: SimpleQueue[None] = SimpleQueue()  # a semaphore, and several times quicker than `threading`'s
        for _ in self._free:
            self._permits.put(None)

    def run(self, work: Callable[[Connection], R], *, reconnect: bool = True) -> R:
        """Runs `work`, and runs it again after a deadlock or a lost connection."""
        first_failure, pause_s = None, 0.0
        while True:
            try:
                return self._attempt(work)
            except psycopg.Error as error:
                failure = explain(error, self._address)
                patience_s = COLLISION_TIMEOUT_S if is_collision(error) else 0
                if reconnect and is_disconnection(error):
                    self._era += 1
                    patience_s = self._address.reconnect_timeout_s
            first_failure = first_failure or time.monotonic()
            if time.monotonic() - first_failure >= patience_s:
                raise failure  # not chained: psycopg's error carries the password
            time.sleep(pause_s * random.uniform(0.5, 1))
            pause_s = min(2 * pause_s or FIRST_PAUSE_S, LONGEST_PAUSE_S)

    def close(self) -> None:
        """Connections in use close when their work ends."""
        self._closed = True
        with self._lock:
            for slot in self._free:
                slot.close()

    def _attempt(self, work: Callable[[Connection], R]) -> R:
        self._permits.get()
        with self._lock:
            slot = self._free.pop()
        try:
            if self._closed:
                raise Closed(f"{self._address} has been closed")
            if slot.connection is None or slot.era != self._era:
                slot.close()
                slot.era, slot.connection = self._era, Connection(self._address)
            return work(slot.connection)
        except BaseException as error:
            # An interrupt can strike anywhere, and a primary that turned read-only has been replaced.
            is_spent = not isinstance(error, Exception) or isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
            if slot.connection is not None and (is_spent or not slot.connection.roll_back()):
                slot.close()
            raise
        finally:
            self._free.append(slot)
            self._permits.put(None)
            if self._closed:
                self.close()
