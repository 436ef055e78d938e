"""Changing the folder. Every name is reached from the project's own folder without following a link."""

import errno
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from threadkeep.errors import DiskFull, StorageError
from threadkeep.files.contents import Contents
from threadkeep.files.states import ABSENT, Change, Kind, State

UNFINISHED_FOLDER = State(Kind.FOLDER, 0o700)

_OWNER_WRITES = stat.S_IWUSR | stat.S_IXUSR


def is_temporary(name: bytes) -> bool:
    return re.fullmatch(rb"\.threadkeep-[0-9a-f]{16}\.tmp", name) is not None


class Applier:
    """Each path changes at once, so a kill leaves it old, new or, between a folder and a file, absent."""

    def __init__(self, contents: Contents, step: int) -> None:
        self._contents, self._root = contents, os.fsencode(contents.project)
        self._temporary = b".threadkeep-%016x.tmp" % abs(step)

    def apply(self, moves: Sequence[Change]) -> None:
        """They are in order of path, and on the disk when it returns."""
        path = b""
        try:
            if moves:
                os.makedirs(self._root, exist_ok=True)
            for path, before, after in reversed(moves):
                if before != ABSENT and (
                    after == ABSENT or (before.kind == Kind.FOLDER) != (after.kind == Kind.FOLDER)
                ):
                    with self._beside(path) as (folder, name):
                        (os.rmdir if before.kind == Kind.FOLDER else os.unlink)(name, dir_fd=folder)
            for path, before, after in self._contents.prefetching(moves, befores=False):
                if after != ABSENT and not before.kind == after.kind == Kind.FOLDER:
                    with self._beside(path) as (folder, name):
                        self._make(folder, name, after)
            modes = {path: after.mode for path, _, after in moves if after.kind == Kind.FOLDER}
            gone = {path for path, _, after in moves if after.kind != Kind.FOLDER}
            for path in sorted({*modes, *(move.path.rpartition(b"/")[0] for move in moves)} - gone, reverse=True):
                with self._opened(path) as folder:
                    if path in modes:
                        os.fchmod(folder, modes[path])
                    os.fsync(folder)
        except OSError as error:
            failure = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else StorageError
            raise failure(f"cannot restore {os.fsdecode(path)}: {error.strerror}") from error

    def tidy(self, moves: Sequence[Change]) -> None:
        """Removes the half-written file that a kill may have left."""
        for path in {move.path.rpartition(b"/")[0]: move.path for move in moves}.values():
            with suppress(OSError), self._beside(path) as (folder, _):
                os.unlink(self._temporary, dir_fd=folder)

    def _make(self, folder: int, name: bytes, state: State) -> None:
        if state.kind == Kind.FOLDER:
            return os.mkdir(name, UNFINISHED_FOLDER.mode, dir_fd=folder)
        if state.kind == Kind.LINK:
            os.symlink(self._contents.read(state), self._temporary, dir_fd=folder)
        else:
            handle = os.open(self._temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            with open(handle, "wb") as file:
                file.writelines(self._contents.chunks(state))
                file.flush()
                with suppress(FileNotFoundError, PermissionError):  # it keeps its owner, where that is allowed
                    old = os.lstat(name, dir_fd=folder)
                    os.fchown(handle, old.st_uid, old.st_gid)
                os.fchmod(handle, state.mode)
                os.fsync(handle)
        return os.replace(self._temporary, name, src_dir_fd=folder, dst_dir_fd=folder)

    @contextmanager
    def _beside(self, path: bytes) -> Iterator[tuple[int, bytes]]:
        """Its folder, open and for the time being writable, and its name in that."""
        parent, _, name = path.rpartition(b"/")
        with self._opened(parent) as folder:
            found = os.fstat(folder)
            is_locked = found.st_uid == os.geteuid() and found.st_mode & _OWNER_WRITES != _OWNER_WRITES
            if is_locked:
                os.fchmod(folder, stat.S_IMODE(found.st_mode) | _OWNER_WRITES)
            try:
                yield folder, name
            finally:
                if is_locked:
                    os.fchmod(folder, stat.S_IMODE(found.st_mode))

    @contextmanager
    def _opened(self, path: bytes) -> Iterator[int]:
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        folder = os.open(self._root, flags)
        try:
            for name in path.split(b"/") if path else ():
                outer, folder = folder, os.open(name, flags, dir_fd=folder)
                os.close(outer)
            yield folder
        finally:
            os.close(folder)
