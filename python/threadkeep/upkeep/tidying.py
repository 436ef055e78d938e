"""Rewriting threads for upkeep, apart from the cache and the queue that the threads at work use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from threadkeep.errors import Sealed
from threadkeep.history import Draft, Thread, queue
from threadkeep.history.queue import Request
from threadkeep.history.seal import NO_SEAL
from threadkeep.store import Tenant
from threadkeep.workers import Job

if TYPE_CHECKING:
    from threadkeep.database import Engine

THREADS_PER_COMMIT = 16


def rewrite(
    engine: Engine, tenant: Tenant, names: Sequence[str], change: Callable[[Draft], Any]
) -> tuple[dict[str, Any], int]:
    """Makes one change to each thread. Returns its result or error for each, and about how many commits that took.

    The key is used only on a thread that cannot be read without it, lest a plain one come out encrypted.
    """
    outcomes: dict[str, Any] = {}
    commits = 0
    for seal in (NO_SEAL, engine.seal) if engine.seal.cipher else (NO_SEAL,):
        for start in range(0, len(names), THREADS_PER_COMMIT):
            some = names[start : start + THREADS_PER_COMMIT]
            batch = [Job(Request(tenant, Thread(engine.store, name, seal), change)) for name in some]
            queue.commit(engine.store, batch, lambda thread: None)
            commits += any(job.request.thread.was_written for job in batch)
            outcomes |= {job.request.thread.name: job.error or job.result for job in batch}
        names = [name for name in names if isinstance(outcomes[name], Sealed)]
    return outcomes, commits
