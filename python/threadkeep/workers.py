"""How blocking code serves async callers, and how writes that wait together commit together."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from threadkeep.errors import Closed, StorageError
from threadkeep.forks import ForkAware

if TYPE_CHECKING:  # both take longer to import than a short command takes to run
    import asyncio
    from concurrent.futures import Future, ThreadPoolExecutor

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

WORKER_THREADS = 8


class Workers(ForkAware):
    """A database's threads. They start when first needed, and belong to no event loop."""

    def __init__(self) -> None:
        self._closed = False
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._executor: ThreadPoolExecutor | None = None

    def submit(self, work: Callable[[], R]) -> Future[R]:
        with self._lock:
            if self._closed:
                raise Closed("the database has been closed")
            if self._executor is None:
                from concurrent.futures import ThreadPoolExecutor

                self._executor = ThreadPoolExecutor(WORKER_THREADS, "threadkeep")
            return self._executor.submit(work)

    async def run(self, work: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Awaits `work` on a worker. Cancelling does not stop work that has begun."""
        import asyncio

        return await asyncio.wrap_future(self.submit(partial(work, *args, **kwargs)))

    def close(self) -> None:
        """Waits for the work that was submitted."""
        with self._lock:
            self._closed = True
        if self._executor is not None:
            self._executor.shutdown()


class Job(Generic[T]):
    """One caller's request in a batch. Whoever handles the batch sets `result` or `error`, and `done`."""

    __slots__ = ("done", "error", "future", "request", "result", "turn")

    def __init__(self, request: T) -> None:
        self.request = request
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = False
        self.turn: threading.Lock | None = None  # what a blocked caller waits on
        self.future: asyncio.Future[None] | None = None  # what an async caller waits on

    def outcome(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result


class Batcher(ForkAware, Generic[T]):
    """Group commit: hands `handle` all the jobs that arrived while it was busy, in order.

    Blocking callers take turns to handle a batch, so one that finds it idle pays for no thread switch.
    """

    def __init__(self, handle: Callable[[list[Job[T]]], None]) -> None:
        self._handle = handle
        self._worker = Workers()  # its own, so that commits never queue behind callers that wait for them
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[Job[T]] = []
        self._leader: object = None  # who handles the queue: a caller's job, the worker or nobody

    def run(self, request: T) -> Any:
        job = Job(request)
        try:
            with self._lock:
                self._waiting.append(job)
                if self._leader is None:
                    self._leader = job
                else:
                    job.turn = threading.Lock()
                    job.turn.acquire()
            if job.turn is not None:
                job.turn.acquire()
            if self._leader is job:
                self._handle_waiting()
        finally:
            self._leave(job)
        return job.outcome()

    async def arun(self, request: T) -> Any:
        """If the caller is cancelled, the job may still be done."""
        import asyncio

        job = Job(request)
        job.future = asyncio.get_running_loop().create_future()
        self._enqueue(job)
        await job.future
        return job.outcome()

    def post(self, request: T) -> None:
        """Has the job done without waiting for it."""
        self._enqueue(Job(request))

    def close(self) -> None:
        """Waits for the jobs that a worker has taken on."""
        self._worker.close()

    def _enqueue(self, job: Job[T]) -> None:
        with self._lock:
            self._waiting.append(job)
            if self._leader is not None:
                return
            self._leader = self._worker
        self._start_worker()

    def _leave(self, job: Job[T]) -> None:
        """Passes the lead on, if the caller has it."""
        with self._lock:
            job.turn = None  # so that one who was interrupted is not given it
            if self._leader is not job:
                return
            for waiting in self._waiting:
                if waiting.turn is not None:
                    self._leader = waiting
                    waiting.turn.release()
                    return
            self._leader = leader = self._worker if self._waiting else None
        if leader is not None:
            self._start_worker()

    def _start_worker(self) -> None:
        try:
            self._worker.submit(self._drain)
        except (Closed, RuntimeError):  # the database or the interpreter is shutting down
            self._drain()

    def _drain(self) -> None:
        while True:
            self._handle_waiting()
            with self._lock:
                if not self._waiting:
                    self._leader = None
                    return

    def _handle_waiting(self) -> None:
        with self._lock:
            jobs, self._waiting = self._waiting, []
        try:
            self._handle(jobs)
        except BaseException as error:
            is_interrupt = not isinstance(error, Exception)
            for job in jobs:
                if not job.done:
                    job.error = StorageError("the write was interrupted") if is_interrupt else error
            if is_interrupt:
                raise
        finally:
            wake(jobs)


def wake(jobs: list[Job[T]]) -> None:
    """Lets go the callers that wait on these jobs, with one call to each event loop."""
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for job in jobs:
        if job.future is not None:
            by_loop.setdefault(job.future.get_loop(), []).append(job.future)
        elif (turn := job.turn) is not None:
            turn.release()
    for loop, futures in by_loop.items():
        try:
            loop.call_soon_threadsafe(_resolve, futures)
        except RuntimeError:  # that loop has closed, so nobody is waiting
            continue


def _resolve(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
