"""Changes as people read them: a unified diff in git's style."""

import os
from collections.abc import Sequence
from typing import Literal

from threadkeep import _core
from threadkeep.files.contents import Contents
from threadkeep.files.results import FileChange
from threadkeep.files.states import ABSENT, Change, Kind, State
from threadkeep.limits import MAX_DIFF_BYTES

TEXT_BYTES_PER_DIFF = 64 << 20


def describe(contents: Contents, changes: Sequence[Change]) -> list[FileChange]:
    files, budget = [], TEXT_BYTES_PER_DIFF
    for change in contents.prefetching(changes, befores=True):
        for path, before, after in _by_kind(change):
            action: Literal["added", "changed", "removed"]
            action = "added" if before == ABSENT else "removed" if after == ABSENT else "changed"
            if Kind.FOLDER in (before.kind, after.kind):
                files.append(FileChange(os.fsdecode(path) + "/", action, ""))
                continue
            is_shown = max(before.size, after.size) <= min(MAX_DIFF_BYTES, budget)
            budget -= (before.size + after.size) * is_shown
            files.append(FileChange(os.fsdecode(path), action, _patch(contents, path, before, after, is_shown)))
    return files


def _by_kind(change: Change) -> list[Change]:
    """What becomes another kind of thing is removed and then added."""
    path, before, after = change
    if before.kind == after.kind or ABSENT in (before, after):
        return [change]
    return [Change(path, before, ABSENT), Change(path, ABSENT, after)]


def _patch(contents: Contents, path: bytes, before: State, after: State, is_shown: bool) -> str:
    old, new = _quoted(b"a/" + path), _quoted(b"b/" + path)
    header = f"diff --git {old} {new}\n"
    if before == ABSENT:
        header, old = f"{header}new file mode {_mode(after)}\n", "/dev/null"
    elif after == ABSENT:
        header, new = f"{header}deleted file mode {_mode(before)}\n", "/dev/null"
    elif before.mode != after.mode:
        header += f"old mode {_mode(before)}\nnew mode {_mode(after)}\n"
    if before.hash == after.hash:
        return header
    if not is_shown:
        return f"{header}Large files {old} and {new} differ\n"
    texts = [contents.read(state) if state.hash else b"" for state in (before, after)]
    if any(b"\0" in text for text in texts):
        return f"{header}Binary files {old} and {new} differ\n"
    hunks = _core.diff_hunks(*texts).decode(errors="backslashreplace")
    return f"{header}--- {old}\n+++ {new}\n{hunks}" if hunks else header


def _mode(state: State) -> str:
    return "120000" if state.kind == Kind.LINK else f"100{state.mode:03o}"


def _quoted(path: bytes) -> str:
    """As git does it, so that no name can pass for a line of the diff."""
    text = path.decode(errors="surrogateescape")
    if text.isprintable() and not {'"', "\\"} & set(text):
        return text
    return (
        '"' + "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in path) + '"'
    )
