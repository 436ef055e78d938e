"""The way in to threads: reads that check the cache, and writes that queue."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NoReturn, TypeVar, cast

from threadkeep.errors import ThreadkeepError
from threadkeep.forks import ForkAware
from threadkeep.history import queue
from threadkeep.history.cache import Cache
from threadkeep.history.draft import Draft
from threadkeep.history.packed import MALFORMED
from threadkeep.history.queue import Request
from threadkeep.history.seal import Seal
from threadkeep.history.thread import Moved, Thread
from threadkeep.limits import checked_name
from threadkeep.store import Store, Tenant, threads, usage
from threadkeep.workers import Batcher, Job

R = TypeVar("R")

DEFAULT_CACHE_BYTES = 256 << 20
THREADS_PER_PAGE = 5000
FOLD_ON_CLOSE_THREADS = 16
FOLD_ON_CLOSE_ENTRIES = 16


class Detour(Exception):
    """Raised by a change that must wait for other writes. Its argument makes them, and the change is then run again."""


class History(ForkAware):
    def __init__(self, store: Store, cache_bytes: int) -> None:
        self.store, self._cache_bytes = store, cache_bytes
        self._batcher = Batcher(self._commit)
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._cache = Cache(self.store, self._cache_bytes)

    def thread(self, name: object, seal: Seal) -> Thread:
        """A handle to read or write with. Getting it costs no I/O."""
        return self._cache.thread(checked_name("thread id", name), seal)

    def read(self, tenant: Tenant, thread: Thread, look: Callable[[Thread], R]) -> R:
        """Runs `look` on the thread as it is now. It may run again, and should leave rebuilding for afterwards."""
        with thread.lock:
            thread.tenant = tenant
            thread.refresh()
            while True:
                try:
                    result = look(thread)
                except Moved:
                    assumed = thread.version
                    thread.refresh()
                    if thread.version == assumed:
                        raise
                except MALFORMED as error:
                    _blame(thread, error)
                else:
                    self._cache.touch(thread)
                    return result

    def write(self, tenant: Tenant, thread: Thread, change: Callable[[Draft], R]) -> R:
        """Makes a change durable. After a conflict `change` runs again, so it must not read live objects."""
        try:
            return cast(R, self._batcher.run(Request(tenant, thread, change)))
        except MALFORMED as error:
            _blame(thread, error)
        except Detour as detour:
            detour.args[0]()
        return self.write(tenant, thread, change)

    async def awrite(self, tenant: Tenant, thread: Thread, change: Callable[[Draft], R]) -> R:
        try:
            return cast(R, await self._batcher.arun(Request(tenant, thread, change)))
        except MALFORMED as error:
            _blame(thread, error)
        except Detour as detour:
            import asyncio

            await asyncio.to_thread(detour.args[0])
        return await self.awrite(tenant, thread, change)

    def _commit(self, jobs: list[Job[Request]]) -> None:
        queue.commit(self.store, jobs, self._cache.touch)

    def threads(self, tenant: Tenant) -> Iterator[tuple[str, str]]:
        """Each thread's name, with an id that none of its checkpoints exceeds."""
        after = None
        while page := self.store.run(tenant, threads.list_threads, after, THREADS_PER_PAGE):
            yield from ((name, newest) for name, newest in page)
            after = page[-1][0]

    def delete(self, tenant: Tenant, names: list[str]) -> None:
        self.store.run(tenant, threads.delete_threads, names)
        self.evict(names)

    def evict(self, names: list[str]) -> None:
        self._cache.evict(set(names))

    def copy(self, tenant: Tenant, source: str, target: str) -> bool:
        """False if there is no such source."""
        dump = self.store.run(tenant, threads.dump_thread, source)
        if dump is not None:
            del dump[usage.LEDGER.name]  # the source has paid for these calls
            self.store.run(tenant, threads.restore_thread, target, dump)
        return dump is not None

    def close(self) -> None:
        """Folds the logs just written to, so that they take less room and the next process reads them sooner."""
        written = [thread for thread in self._cache.recent() if thread.was_written]
        with suppress(ThreadkeepError):  # all is stored already, and a server that is away is waited for only once
            for thread in written[:FOLD_ON_CLOSE_THREADS]:
                if thread.tail_entries >= FOLD_ON_CLOSE_ENTRIES:
                    self.write(thread.tenant, thread, fold)
        self._batcher.close()
        self._cache.clear()


def _blame(thread: Thread, error: Exception) -> NoReturn:
    """What a record holds is checked only by being used, and somebody else may have put anything there."""
    if thread.is_trusted:
        raise error
    with thread.parsing():
        raise error


def fold(draft: Draft) -> None:
    """The change that only tidies a thread's log away."""
    draft.must_fold = draft.must_fold or draft.thread.tail_entries > 0
