"""What the stock SQLite and PostgreSQL schemas have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Key = tuple[str, str]
"""A namespace and a checkpoint's id."""

Typed = tuple[str, bytes]
"""A serializer's tag and bytes."""

THREADS_PER_PAGE = 1000


class WriteRow(NamedTuple):
    task: str
    position: int  # negative for an error, an interrupt or a resume, which a later one replaces
    path: str
    channel: str
    tag: str
    data: bytes


class SplitCheckpoint(NamedTuple):
    """A checkpoint as PostgreSQL holds it."""

    header: dict[str, Any]  # with the primitive values
    blobs: dict[str, Typed]  # by channel. On the way out, only those that are new


class CheckpointRow(NamedTuple):
    """A checkpoint and its pending writes. Writes may come first, so there may be no `body` yet."""

    ns: str
    id: str
    parent: str | None
    body: Typed | SplitCheckpoint | None
    metadata: bytes  # JSON
    writes: Sequence[WriteRow]


class Outline(NamedTuple):
    """What a thread holds, found without reading its checkpoints."""

    checkpoints: list[Key]
    writes: list[tuple[str, str, str, int, bytes | None]]  # a key, a task, a position, and the data if replaceable


class StockReader(ABC):
    """Never writes, and holds no transaction between calls, so a live saver is not held up."""

    @abstractmethod
    def count_threads(self) -> int: ...

    @abstractmethod
    def threads_from(self, first: str) -> list[str]:
        """A page of names, in order."""

    @abstractmethod
    def outline(self, thread: str) -> Outline:
        """It lists the writes after the checkpoints, so none that a listed checkpoint builds on is missed."""

    @abstractmethod
    def rows(self, thread: str, keys: Sequence[Key]) -> Iterator[CheckpointRow]:
        """One for each key, in their order, fetched a few at a time."""

    @abstractmethod
    def close(self) -> None: ...

    def threads(self) -> Iterator[str]:
        page = self.threads_from("")
        while len(page) == THREADS_PER_PAGE:
            yield from page[:-1]
            page = self.threads_from(page[-1])
        yield from page


class StockWriter(ABC):
    splits: bool
    """Whether a body must be a `SplitCheckpoint`."""

    @abstractmethod
    def outline(self, thread: str) -> Outline: ...

    @abstractmethod
    def put(self, thread: str, rows: Sequence[CheckpointRow]) -> None:
        """Stores them in one transaction. What is there already stays, but for replaceable writes."""

    @abstractmethod
    def close(self) -> None: ...
