"""The threads that stay in memory."""

import threading
import weakref
from collections import OrderedDict

from threadkeep.history.seal import Seal
from threadkeep.history.thread import Thread
from threadkeep.store import Store


class Cache:
    """Holds the most recently used threads that fit in a budget, and the very latest in any case."""

    def __init__(self, store: Store, budget_bytes: int) -> None:
        self._store, self._budget_bytes = store, budget_bytes
        self._lock = threading.Lock()
        # A thread that was evicted while a write to it waits is found again, so both share one queue.
        self._alive: weakref.WeakValueDictionary[tuple[str, int], Thread] = weakref.WeakValueDictionary()
        self._weights: OrderedDict[Thread, tuple[int, int]] = OrderedDict()  # now, and when it was admitted
        self.weight = 0

    def thread(self, name: str, seal: Seal) -> Thread:
        key = (name, id(seal.cipher))
        with self._lock:
            thread = self._alive.get(key)
            if thread is None:
                thread = self._alive[key] = Thread(self._store, name, seal)
            return thread

    def touch(self, thread: Thread) -> None:
        weight = thread.weight
        with self._lock:
            before, admitted = self._weights.get(thread, (0, weight))
            self._weights[thread] = (weight, admitted)
            self._weights.move_to_end(thread)
            self.weight += weight - before
            # A lone thread gathers values that it no longer uses, so it too is dropped in the end.
            if weight > self._budget_bytes + 3 * admitted:
                self._drop(thread)
            while self.weight > self._budget_bytes and len(self._weights) > 1:
                self._drop(next(iter(self._weights)))

    def evict(self, names: set[str]) -> None:
        with self._lock:
            for thread in [thread for thread in self._weights if thread.name in names]:
                self._drop(thread)

    def clear(self) -> None:
        self.evict({thread.name for thread in self.recent()})

    def _drop(self, thread: Thread) -> None:
        self.weight -= self._weights.pop(thread)[0]
        thread.derived = {}  # these point back at it, and would keep it until the garbage collector came

    def recent(self) -> list[Thread]:
        with self._lock:
            return list(reversed(self._weights))
