"""One pass of upkeep. Every step is safe beside writers, beside other passes, and to be cut short."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from threadkeep._core import random_number
from threadkeep.errors import Closed, Damaged, DiskFull, Forbidden, InvalidInput, NotFound, Sealed, ThreadkeepError
from threadkeep.files.upkeep import free_contents
from threadkeep.history import Draft, pruning
from threadkeep.history.history import fold
from threadkeep.sessions.search.indexing import catch_up
from threadkeep.store import EVERYONE, threads
from threadkeep.store import upkeep as stored
from threadkeep.store.cold import chores
from threadkeep.store.cold.tier import PREFIXES
from threadkeep.store.sql import now_us
from threadkeep.streams.upkeep import maintain_streams
from threadkeep.upkeep import tidying
from threadkeep.upkeep.pace import Pace, Task
from threadkeep.upkeep.policy import Policy, check_duration, cutoff
from threadkeep.upkeep.reports import Problem, UpkeepReport

if TYPE_CHECKING:
    from threadkeep.database import Scope

GIVE_BACK_BYTES = 32 << 10  # for each thread of a batch
THREADS_PER_PREFIX = 16  # listing a prefix costs about as much as this many threads


def maintain(scope: Scope, policy: Policy, budget: timedelta | None, dry_run: bool) -> UpkeepReport:
    check_duration("budget", budget)
    if scope._tenant.user:
        raise Forbidden("maintain concerns the whole database, not one user")
    upkeep = _Pass(scope, policy, dry_run, math.inf if budget is None else budget.total_seconds())
    # The first two give back all free room at once, so they come before those that leave much.
    tasks = [upkeep.expire_streams(), upkeep.free_files(), upkeep.delete_sessions(), upkeep.prune_checkpoints()]
    tasks = [upkeep.guarded(task) for task in tasks]
    if policy.archive is not None or upkeep.store.run(scope._tenant, chores.locate_tier):
        tasks.append(upkeep.guarded(upkeep.archive(), upkeep.sweep(), upkeep.delete_objects()))
    return upkeep.run(tasks)


def archive(scope: Scope, policy: Policy, dry_run: bool) -> UpkeepReport:
    upkeep = _Pass(scope, policy, dry_run)
    return upkeep.run([upkeep.archive()])


def prune(scope: Scope, policy: Policy, dry_run: bool) -> UpkeepReport:
    if policy.delete_sessions is None and not policy.prunes:
        raise InvalidInput("say what is to go, with older_than or keep_checkpoints")
    upkeep = _Pass(scope, policy, dry_run)
    return upkeep.run([upkeep.delete_sessions(), upkeep.prune_checkpoints()])


class _Pass:
    def __init__(self, scope: Scope, policy: Policy, dry_run: bool, budget_s: float = math.inf) -> None:
        self.scope = scope
        self.engine, self.tenant, self.store = scope._engine, scope._tenant, scope._engine.store
        self.policy, self.dry_run, self.has_budget = policy, dry_run, budget_s != math.inf
        self.pace, self.report, self.now = Pace(self.store, budget_s), UpkeepReport(), now_us()
        self._deleted: set[str] = set()

    def run(self, tasks: list[Task]) -> UpkeepReport:
        report = self.report
        if not self.pace.run(tasks if self.dry_run else [*tasks, self.give_back()]):
            report.finished = False
        has_removed = report.deleted or report.checkpoints_removed or report.archived or report.freed_bytes
        if has_removed and not self.dry_run:
            if report.finished:  # a task may have gone on after the last one was done
                self.pace.run([self.give_back()])
            self.store.run(self.tenant, threads.erase_freed)
        return report

    def guarded(self, *tasks: Task) -> Task:
        """These in turn. What stops one, such as a full disk or a tier that is away, is reported and stops no other."""
        for task in tasks:
            try:
                yield from task
            except (Closed, Forbidden, InvalidInput):
                raise
            except ThreadkeepError as error:
                self._note(None, error)

    def _note(self, thread: str | None, error: Exception | str) -> None:
        if (problem := Problem(thread, str(error))) not in self.report.problems:
            self.report.problems.append(problem)

    def _due(self, task: stored.Task, age: timedelta, after: str | None = None) -> Iterator[dict[str, bool]]:
        """Batches of threads, each with whether it is sealed."""
        while rows := self.store.run(
            self.tenant, stored.threads_due, task, cutoff(self.now, age), after, self.pace.batch
        ):
            after = rows[-1][0]
            if batch := {name: bool(is_sealed) for name, is_sealed in rows if name not in self._deleted}:
                yield batch

    def delete_sessions(self) -> Task:
        if (age := self.policy.delete_sessions) is None:
            return
        for batch in self._due("sessions", age):
            names = list(batch)
            if not self.dry_run:
                before_us, token = cutoff(self.now, age), random_number()
                names = self.store.run(self.tenant, stored.delete_idle_threads, names, before_us, token)
                self.engine.history.evict(names)
            self.report.deleted += names
            self._deleted.update(names)
            yield

    def prune_checkpoints(self) -> Task:
        """Nothing says which threads have some to spare, so a pass with a budget goes on where the last stopped."""
        if not self.policy.prunes:
            return
        keeps_place = self.has_budget and not self.dry_run
        place = self.store.run(self.tenant, stored.read_place) if keeps_place else ""
        for batch in self._due("checkpoints", timedelta(0), place or None):
            self._tidy(batch, self._prune)
            if keeps_place:
                self.store.run(self.tenant, stored.keep_place, place := list(batch)[-1])
            yield
        if place:
            self.store.run(self.tenant, stored.keep_place, "")

    def _prune(self, draft: Draft) -> int:
        age = self.policy.prune_checkpoints
        before_us = None if age is None else cutoff(self.now, age)
        if self.dry_run:
            return pruning.count_old(draft.thread, self.policy.keep_checkpoints, before_us)
        return pruning.prune_old(draft, self.policy.keep_checkpoints, before_us)

    def _prune_and_fold(self, draft: Draft) -> int:
        removed = self._prune(draft) if self.policy.prunes else 0
        # A server would mark the thread as written by this token, and others would then trust it less.
        if draft.thread.tail_entries and not self.store.origin:
            fold(draft)
            draft.note_removal(erases=False)
        return removed

    def _tidy(self, batch: dict[str, bool], change: Callable[[Draft], int]) -> list[str]:
        """Returns the threads that are not known to be damaged."""
        locked = {name for name, is_sealed in batch.items() if is_sealed and self.engine.serde is None}
        outcomes, commits = tidying.rewrite(self.engine, self.tenant, [n for n in batch if n not in locked], change)
        self.pace.own_writes += commits
        for name, outcome in outcomes.items():
            if isinstance(outcome, Sealed):
                locked.add(name)
            elif isinstance(outcome, Damaged):
                self._note(name, outcome)
            elif isinstance(outcome, int):
                self.report.checkpoints_removed += outcome
            elif not isinstance(outcome, NotFound):
                raise outcome
        if self.policy.prunes and locked:
            self.report.sealed = sorted(locked.union(self.report.sealed))
        return [name for name in batch if not isinstance(outcomes.get(name), Damaged)]

    def expire_streams(self) -> Task:
        policy, after = self.policy, ""
        while True:
            done = maintain_streams(
                self.engine.streams,
                self.tenant,
                expire_closed=policy.expire_streams,
                trim_threads=policy.expire_streams,
                close_abandoned=policy.close_streams,
                limit=self.pace.batch,
                after=after,
                dry_run=self.dry_run,
            )
            self.report.events_removed += done.events_removed
            self.report.streams_closed += done.closed
            self.pace.own_writes += 0 if self.dry_run else done.packed
            if done.finished:
                return
            after = done.last
            yield

    def free_files(self) -> Task:
        for _ in () if self.dry_run else free_contents(self.scope):
            yield

    def archive(self) -> Task:
        if (age := self.policy.archive) is None:
            return
        self.store.run(self.tenant, chores.require_own_tier)
        report, limit = self.report, self.policy.limit
        is_searched = self.store.run(self.tenant, stored.has_index)
        for batch in self._due("archive", age):
            if limit is not None and len(batch) > limit - report.archived:
                batch, report.finished = dict(list(batch.items())[: limit - report.archived]), False
            if self.dry_run:
                report.archived += len(batch)
            elif batch:
                sound = self._tidy(batch, self._prune_and_fold)
                if is_searched:  # indexed now, they need not be fetched for it later
                    with suppress(DiskFull):
                        catch_up(self.store, self.tenant, sound)
                count, size, damaged = self.store.run(self.tenant, chores.archive_threads, sound)
                report.archived += count
                report.archived_bytes += size
                for name in damaged:
                    self._note(name, f"the thread {name!r} has a damaged block")
            if not report.finished:
                return
            yield

    def sweep(self) -> Task:
        written_before = cutoff(self.now, self.policy.grace)
        if self.dry_run:
            position = self.store.run(self.tenant, chores.sweep_position)
            for prefix in range(position, len(PREFIXES)) if position is not None else ():
                orphans = self.store.run(self.tenant, chores.find_orphans, prefix, prefix + 1, written_before)
                self.report.orphans_found += len(orphans)
                yield
            return
        while True:
            prefixes = self.pace.batch // THREADS_PER_PREFIX
            if (found := self.store.run(self.tenant, chores.sweep_orphans, written_before, prefixes)) is None:
                return
            self.report.orphans_found += found
            yield

    def delete_objects(self) -> Task:
        self.store.run(self.tenant, chores.require_own_tier)  # even with nothing due, so that it is noticed early
        retired_before = cutoff(self.now, self.policy.grace)
        if self.dry_run:
            due = self.store.run(self.tenant, chores.count_due_objects, retired_before)
            self.report.objects_deleted += due + self.report.orphans_found
            return
        while self.store.run(self.tenant, chores.count_due_objects, retired_before):
            self.report.objects_deleted += self.store.run(self.tenant, chores.delete_due_objects, retired_before)
            yield

    def give_back(self) -> Task:
        with suppress(Forbidden):  # to most of a server's tokens, for which `erase_freed` does it in one go
            while freed := self.store.run(EVERYONE, chores.give_back, self.pace.batch * GIVE_BACK_BYTES):
                self.report.freed_bytes += freed
                yield
