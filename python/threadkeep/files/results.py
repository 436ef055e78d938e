"""What callers get back from a diff, a rewind and a redo."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self


class NotedPath(str):
    """A path, with the `reason` why it is listed."""

    reason: str

    @classmethod
    def listed(cls, reasons: dict[bytes, str]) -> list[Self]:
        paths = []
        for path, reason in sorted(reasons.items()):
            paths.append(cls(os.fsdecode(path)))
            paths[-1].reason = reason
        return paths


class FileChange(NamedTuple):
    path: str  # a folder's ends with a slash
    action: Literal["added", "changed", "removed"]
    patch: str


class Diff(str):
    """The text of a unified diff. `files` has its parts, and `skipped` the paths that it cannot show."""

    files: list[FileChange]
    skipped: list[NotedPath]

    @classmethod
    def of(cls, files: Sequence[FileChange] = (), skipped: Sequence[NotedPath] = ()) -> Self:
        """The diff that is made of these files' patches."""
        diff = cls("".join(file.patch for file in files))
        diff.files, diff.skipped = list(files), list(skipped)
        return diff


class Plan(NamedTuple):
    """What a rewind or a redo did to the files, or would do."""

    diff: Diff
    conflicts: list[NotedPath]  # what stops it, unless it is forced
    skipped: list[NotedPath]  # what it leaves as it is
