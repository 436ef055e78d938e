"""A local store whose archived threads read and write like any other."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Concatenate, cast

from threadkeep.errors import Conflict, Damaged, Forbidden, InvalidInput, Refused, ThreadkeepError
from threadkeep.forks import ForkAware
from threadkeep.limits import DELETE_BATCH
from threadkeep.store.base import Write
from threadkeep.store.cold import records
from threadkeep.store.local import Driver, LocalStore
from threadkeep.store.sql import EVERYONE, OPERATIONS, Operation, P, R, Tenant, Transaction
from threadkeep.store.threads import STALE, Archived

if TYPE_CHECKING:
    from threadkeep.store.cold.tier import Blocks, Tier

CACHE_BYTES = 32 << 20


class Chore(Operation[P, R]):
    """Work on the whole database that takes several transactions. A server does it for its clients."""


def chore(*, writes: bool) -> Callable[[Callable[Concatenate[TieredStore, P], R]], Operation[P, R]]:
    """Registers a function of the store as an operation. Like any other, it must be safe to run again."""

    def register(body: Callable[Concatenate[TieredStore, P], R]) -> Operation[P, R]:
        made: Chore[P, R] = Chore(body.__name__, cast(Any, body), writes, single=False, admin=True, erases=False)
        OPERATIONS[made.name] = made
        return made

    return register


class TieredStore(LocalStore, ForkAware):
    """It looks for the tier only when the database says that a thread is there, so a hot thread pays nothing."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self.commits = 0  # roughly; upkeep watches it to see whether anybody is writing
        self._tier: Tier | None = None
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._fetched: OrderedDict[str, tuple[Blocks, int]] = OrderedDict()
        self._fetched_bytes = 0

    def run(self, tenant: Tenant, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        if type(operation) is Chore:
            if tenant.user:
                raise Forbidden(f"{operation.name} concerns the whole database, not one user")
            return cast(R, operation.body(cast(Any, self), *args, **kwargs))
        try:
            result = super().run(tenant, operation, *args, **kwargs)
        except Archived as archived:
            result = self._run_on_objects(archived, tenant, operation, *args, **kwargs)
        if operation.erases:
            with suppress(ThreadkeepError):  # they stay in the queue
                while self.delete_doomed() == DELETE_BATCH:
                    pass
        return result

    def _run_on_objects(
        self, wanted: Archived, tenant: Tenant, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Runs it again with the objects that it asked for at hand."""
        at_hand: dict[str, Blocks] = {}
        unreadable: dict[str, Damaged] = {}

        def body(tx: Transaction, /, *args: P.args, **kwargs: P.kwargs) -> R:
            tx.objects = at_hand
            return operation.body(tx, *args, **kwargs)

        # An object may be gone because its thread has moved on. It is damage only if it is asked for again.
        while wanted.name not in unreadable:
            try:
                at_hand[wanted.name] = self._fetch(wanted.thread, wanted.name)
            except Damaged as error:
                unreadable[wanted.name] = error
            try:
                return super().run(tenant, replace(operation, body=body), *args, **kwargs)
            except Archived as archived:
                wanted = archived
        raise unreadable[wanted.name]

    def commit(self, writes: Sequence[Write]) -> list[ThreadkeepError | None]:
        self.commits += 1
        outcomes = super().commit(writes)
        if len(writes) == 1 and isinstance(refusal := outcomes[0], Refused) and refusal.reason == STALE:
            try:  # a batch that is refused comes here in halves, down to single writes
                if self._thaw(writes[0]):
                    return super().commit(writes)
            except ThreadkeepError as error:
                return [error]
        return outcomes

    def _thaw(self, write: Write) -> bool:
        archived = self.run(write.tenant, records.find_archived, list(write.threads))
        for thread, name in archived:
            try:
                self.run(EVERYONE, records.thaw, thread, name, self._fetch(thread, name))
            except Damaged:
                if (thread, name) in map(tuple, self.run(EVERYONE, records.find_archived, [thread])):
                    raise
            self.forget_objects([name])
        return bool(archived)

    def _fetch(self, thread: str, name: str) -> Blocks:
        with self._lock:
            if name in self._fetched:
                self._fetched.move_to_end(name)
                return self._fetched[name][0]
        blocks = self.tier().read(thread, name)
        with self._lock:
            if name not in self._fetched:
                self._fetched[name] = blocks, sum(map(len, blocks.values())) + 100 * len(blocks)
                self._fetched_bytes += self._fetched[name][1]
            while self._fetched_bytes > CACHE_BYTES and len(self._fetched) > 1:
                self._fetched_bytes -= self._fetched.popitem(last=False)[1][1]
        return blocks

    def forget_objects(self, names: list[str] | None = None) -> None:
        """Drops these from memory, or all."""
        with self._lock:
            for name in list(self._fetched) if names is None else names:
                self._fetched_bytes -= self._fetched.pop(name, (None, 0))[1]

    def tier(self) -> Tier:
        """As it is now, since another process may have set or moved it."""
        from threadkeep.store.cold.tier import Tier

        settings, tier = self.run(EVERYONE, records.read_tier), self._tier
        if not settings.location:
            raise InvalidInput("this database has no cold tier: open it once with cold=, or use `maintain --cold`")
        if tier is None or tier.settings != settings:
            tier = self._tier = Tier(settings)
        return tier

    def own_tier(self) -> Tier:
        """The tier, to change. Of the databases that share it, one alone knows which objects are in use."""
        tier = self.tier()
        if not self.run(EVERYONE, records.is_at_home):
            trouble = "this database was copied, moved or restored"
        elif tier.is_claimed_by_another():
            trouble = "a copy of this database has adopted the cold tier"
        else:
            return tier
        raise Conflict(f"{trouble}, so it only reads {tier.settings.location} until you run `threadkeep adopt`")

    def delete_doomed(self) -> int:
        """Deletes one batch of objects, and returns how many."""
        names = self.run(EVERYONE, records.list_doomed, DELETE_BATCH)
        if names:
            self.forget_objects(names)
            tier = self.own_tier()
            try:
                tier.delete(names)
            except ThreadkeepError:
                self.run(EVERYONE, records.settle_deletes, names, succeeded=False)
                raise
            self.run(EVERYONE, records.settle_deletes, names, succeeded=True)
        return len(names)

    def place_tier(self, given: str | os.PathLike[str]) -> None:
        """Remembers where the tier is. It can move only to where its objects are."""
        from threadkeep.store.cold.objects import Folder, canonical, objects_at
        from threadkeep.store.cold.tier import Tier

        location = canonical(given)
        while (settings := self.run(EVERYONE, records.read_tier)).location != location:
            if sample := self.run(EVERYONE, records.sample_objects):
                there = Tier(settings._replace(location=location))
                if not any(map(there.has, sample)):
                    raise InvalidInput(
                        f"this database's archived threads are in {settings.location}, and not in {location}:"
                        " copy the objects there first, or leave out cold="
                    )
            if isinstance(folder := objects_at(location), Folder):
                folder.create()
            self.run(EVERYONE, records.place_tier, location, os.urandom(8).hex(), sample)
