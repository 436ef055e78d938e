"""Scanning the project, and storing whatever the scan had to read."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from threadkeep import _core
from threadkeep.errors import Conflict, StorageError
from threadkeep.files.contents import Contents
from threadkeep.store.contents import Object, upload_file_objects
from threadkeep.store.sql import R
from threadkeep.store.sqlite.file import database_files

BATCH_BYTES = 32 << 20
WRITE_BYTES = 16 << 20
ATTEMPTS = 4


class Omit(IntEnum):
    """What a scan leaves out below a named folder. See `rust/tree/walk.rs`."""

    EVERYTHING = 0
    IGNORED = 1
    IGNORED_EARLIER = 2
    NOTHING = 3


class Swept(Exception):
    """A write relied on a content that another process has just freed."""


def require(is_stored: bool) -> None:
    if not is_stored:
        raise Swept


def despite_sweeps(attempt: Callable[[int], R]) -> R:
    for number in range(ATTEMPTS):
        with suppress(Swept):
            return attempt(number)
    raise Conflict("other processes kept freeing file contents while they were being stored: try again")


class Scanner(NamedTuple):
    contents: Contents
    largest_file: int
    step: int  # the id of the one that will need what is saved

    def look(self, paths: Sequence[bytes], omit: Omit, earlier: _core.Listing | None = None) -> _core.Listing:
        """Stores nothing."""
        scan = self._start(paths, omit, earlier)
        while scan.listing is None:
            scan.read(BATCH_BYTES)
        return scan.listing

    def hold(self, paths: Sequence[bytes]) -> _core.Listing:
        """Keeps these files' contents in memory only."""
        scan = self._start(paths, Omit.EVERYTHING, None)
        while scan.listing is None:
            self.contents.hold(scan.read(BATCH_BYTES))
        return scan.listing

    def save(
        self, paths: Sequence[bytes], omit: Omit, earlier: _core.Listing | None = None
    ) -> tuple[_core.Listing, list[Object]]:
        """Returns the last objects unstored, for the caller to commit with the step that needs them."""
        scan = self._start(paths, omit, earlier)
        writes = self._writes(scan)
        last, following = next(writes), next(writes, None)
        if following is not None:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1, "threadkeep") as uploader:  # the next batch is read while this one syncs
                while following is not None:
                    upload = uploader.submit(
                        self.contents.run, upload_file_objects, self.contents.thread, self.step, last
                    )
                    last, following = following, next(writes, None)
                    require(upload.result())
        assert scan.listing is not None
        return scan.listing, last

    def _writes(self, scan: _core.Scan) -> Iterator[list[Object]]:
        rows: list[Object] = []
        size = 0
        while scan.listing is None:
            for row in self.contents.rows(scan.read(BATCH_BYTES)):
                if size >= WRITE_BYTES:
                    yield rows
                    rows, size = [], 0
                rows.append(row)
                size += len(row[2])
        yield rows

    def _start(self, paths: Sequence[bytes], omit: Omit, earlier: _core.Listing | None) -> _core.Scan:
        root = self.contents.project
        try:
            return _core.Scan(os.fsencode(root), paths, omit, earlier, self.largest_file, database_files())
        except OSError as error:
            raise StorageError(f"cannot open the project folder {root}: {error}") from error
