"""A store that talks to its database itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from threadkeep.errors import DiskFull, Forbidden, InvalidInput, NotFound, Refused, StorageError, ThreadkeepError
from threadkeep.store import catalog  # noqa: F401 - registers the tables before a driver creates them
from threadkeep.store.base import Store, Write
from threadkeep.store.sql import PROCEDURES, Call, Operation, P, R, Tenant, Transaction
from threadkeep.store.threads import NOT_OWNED, any_foreign, check_owner


class Driver(ABC):
    """What differs between databases. It raises only `ThreadkeepError`s of its own."""

    @abstractmethod
    def transact(self, tenant: Tenant, operation: Operation[..., Any], work: Callable[[Transaction], R]) -> R:
        """Runs `work` in the kind of transaction that `operation` asks for."""

    @abstractmethod
    def call(self, calls: Sequence[Call]) -> None:
        """Runs procedures in order, in one durable transaction. A guard raises `Refused`."""

    def reads_at_once(self) -> bool:
        return False

    @abstractmethod
    def close(self) -> None: ...

    def give_back(self, most_bytes: int) -> int:
        """Returns free room to the file system, unless a server sees to that, and says how much."""
        return 0

    def outside_writes(self) -> int:
        """A number that changes when another process writes, where writers wait for each other."""
        return 0


class LocalStore(Store):
    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def run(self, tenant: Tenant, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        if operation.admin and tenant.user:
            raise Forbidden(f"{operation.name} concerns the whole database, not one user")
        return self.driver.transact(tenant, operation, lambda tx: operation.body(tx, *args, **kwargs))

    def commit(self, writes: Sequence[Write]) -> list[ThreadkeepError | None]:
        try:
            self.driver.call([call for write in writes for call in _confined(write)])
        except ThreadkeepError as error:
            if len(writes) == 1:
                return [NotFound("this user has no such thread") if self._trespassed(writes[0], error) else error]
            if isinstance(error, StorageError) and not isinstance(error, DiskFull):
                return [error] * len(writes)
            middle = len(writes) // 2  # halving finds the culprit while the others still share commits
            return self.commit(writes[:middle]) + self.commit(writes[middle:])
        return [None] * len(writes)

    def _trespassed(self, write: Write, error: ThreadkeepError) -> bool:
        """A guard or a key may stop a write before its owner is checked, and would describe another's thread."""
        if isinstance(error, Refused) and error.reason == NOT_OWNED:
            return True
        if not write.tenant.user or not isinstance(error, Refused | InvalidInput):
            return False
        try:
            return self.run(write.tenant, any_foreign, list(write.threads))
        except ThreadkeepError:
            return False

    def reads_at_once(self) -> bool:
        return self.driver.reads_at_once()

    def close(self) -> None:
        self.driver.close()


def _confined(write: Write) -> list[Call]:
    """The write's calls with their tenant filled in, then a check of each thread that they touched.

    The check comes last so that it sees a thread that the write made, with its row locked.
    """
    tenant, calls = write
    filled = [(*call, *tenant) if PROCEDURES[call[0]].takes_tenant else call for call in calls]
    if tenant.user:
        filled += [check_owner(thread, *tenant) for thread in write.threads]
    return filled
