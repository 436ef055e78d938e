"""What every store offers, be it a database or a server in front of one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from threadkeep.errors import ThreadkeepError
from threadkeep.store.sql import PROCEDURES, Call, Operation, P, R, Tenant


class Write(NamedTuple):
    """Procedure calls that commit together or not at all."""

    tenant: Tenant
    calls: Sequence[Call]

    @property
    def threads(self) -> set[str]:
        return {call[1] for call in self.calls if PROCEDURES[call[0]].on_thread}


class Store(ABC):
    """Blocking, and safe to call from any thread."""

    user = ""
    """The only user whose threads it reaches, if it is limited to one."""

    origin = ""
    """What the threads written through it are marked with: see `threads.py`."""

    @abstractmethod
    def run(self, tenant: Tenant, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs one operation in one transaction."""

    @abstractmethod
    def commit(self, writes: Sequence[Write]) -> list[ThreadkeepError | None]:
        """Makes writes durable, together if it can, and returns what stopped each one, if anything.

        A write whose reply was lost is sent again, so it may be `Refused` by its own first attempt.
        """

    def reads_at_once(self) -> bool:
        """Whether a small read would now wait for neither a network nor another caller."""
        return False

    @abstractmethod
    def close(self) -> None: ...
