"""What upkeep says that it did, and what it found."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Problem(NamedTuple):
    """One fault that `check` found."""

    thread: str | None
    """`None` if it concerns no one thread."""

    message: str


@dataclass
class UpkeepReport:
    """What a pass did, or in a dry run would do."""

    deleted: list[str] = field(default_factory=list)
    """The ids of the sessions."""

    checkpoints_removed: int = 0
    events_removed: int = 0
    streams_closed: int = 0
    archived: int = 0
    archived_bytes: int = 0
    objects_deleted: int = 0
    orphans_found: int = 0
    freed_bytes: int = 0
    """By how much the database's file shrank."""

    sealed: list[str] = field(default_factory=list)
    """The threads whose checkpoints were left alone, for want of the serializer that wrote them."""

    problems: list[Problem] = field(default_factory=list)
    finished: bool = True
    """False if it reached its budget or limit with more to do."""


@dataclass
class CheckReport:
    """What `check` found."""

    threads: int = 0
    problems: list[Problem] = field(default_factory=list)
    sealed: list[str] = field(default_factory=list)
    """The threads of which only the checksums could be verified, for want of their key."""

    @property
    def ok(self) -> bool:
        """Whether it found no problem."""
        return not self.problems


class Part(NamedTuple):
    name: str
    rows: int
    bytes: int
    """Of the values in its rows, without indexes."""


@dataclass(frozen=True)
class Stats:
    """Where a database's space goes."""

    database_bytes: int
    free_bytes: int
    """Of those, what `maintain` would give back."""

    sessions: int
    messages: int
    parts: list[Part]
    """Largest first."""

    largest: dict[str, int]
    """The sessions whose history takes most of the database, with its bytes."""

    cold: str | None
    archived: int
    archived_bytes: int
    objects_queued: int
    """Objects that no thread needs any more, and that wait to be deleted."""
