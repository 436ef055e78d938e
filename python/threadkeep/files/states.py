"""What can be at a path, and how paths are spelled: as bytes, relative to the project, with `/`."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Self

from threadkeep.limits import MAX_PATH_BYTES


class Kind(IntEnum):
    """The numbers are part of the format, and `rust/tree/listing.rs` has them too."""

    ABSENT = 0
    FILE = 1
    LINK = 2
    FOLDER = 3
    IGNORED = 4
    TOO_LARGE = 5
    UNREADABLE = 6
    SPECIAL = 7
    DATABASE = 8
    OUTSIDE = 9
    IN_GIT = 10
    LOST = 11


UNSAVED = {
    Kind.IGNORED: "it is ignored",
    Kind.TOO_LARGE: "it is too large",
    Kind.UNREADABLE: "it cannot be read",
    Kind.SPECIAL: "it is a device, pipe or socket",
    Kind.DATABASE: "it is one of the database's files",
    Kind.OUTSIDE: "it is outside the project",
    Kind.IN_GIT: "it belongs to git",
    Kind.LOST: "a tracked edit of it never finished, and the snapshot from before is not in this database",
}
"""The kinds that cannot be brought back, and why."""


class State(NamedTuple):
    kind: Kind
    mode: int = 0
    size: int = 0
    hash: bytes = b""  # of a file's content or a link's target

    @classmethod
    def of(cls, plain: Sequence[Any]) -> Self:
        """From stored values, which may have come from anywhere."""
        kind, mode, size, hash = plain
        if type(hash) is not bytes or len(hash) != (16 if kind in (Kind.FILE, Kind.LINK) else 0):
            raise ValueError("a state has a malformed hash")
        return cls(Kind(kind), int(mode) & (0o7777 if kind == Kind.FOLDER else 0o777), int(size), hash)


ABSENT = State(Kind.ABSENT)


class Change(NamedTuple):
    path: bytes
    before: State
    after: State

    @classmethod
    def of(cls, plain: Sequence[Any]) -> Self:
        path, before, after = plain
        if type(path) is not bytes or len(path) > MAX_PATH_BYTES:
            raise ValueError("a change has a malformed path")
        if kind := forbidden(path):
            return cls(path, State(kind), State(kind))
        return cls(path, State.of(before), State.of(after))

    def plain(self) -> tuple[Any, ...]:
        return self.path, tuple(self.before), tuple(self.after)


def forbidden(path: bytes) -> Kind | None:
    """Why a rewind must not touch this path, if it must not."""
    names = path.lower().split(b"/")
    if b"\0" in path or not {b"", b".", b".."}.isdisjoint(names):
        return Kind.OUTSIDE
    return Kind.IN_GIT if b".git" in names else None


def ancestors(path: bytes) -> Iterator[bytes]:
    """From its folder outwards, without the project's own."""
    while path := path.rpartition(b"/")[0]:
        yield path
