"""Looking after stored file contents: freeing what nothing needs, and checking the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from threadkeep.errors import Damaged, NotFound, Sealed
from threadkeep.files.contents import Contents
from threadkeep.files.journal import Journal
from threadkeep.store import files as stored

if TYPE_CHECKING:
    from threadkeep.database import Scope

THREADS_PER_PAGE = 1000


def free_contents(scope: Scope) -> Iterator[int]:
    """Erases the contents that no step and no baseline needs, and yields their bytes for each space in turn."""
    store, tenant = scope._engine.store, scope._tenant
    for owner, project in store.run(tenant, stored.list_file_spaces):
        yield store.run(tenant, stored.sweep_file_space, owner, project)


def check_contents(scope: Scope) -> Iterator[tuple[str, Damaged | Sealed]]:
    """Reads all that a rewind could need against its hashes. Yields each session that fails, with the reason."""
    store, after = scope._engine.store, ""
    while threads := store.run(scope._tenant, stored.list_tracking_threads, after, THREADS_PER_PAGE):
        for thread in threads:
            try:
                _check(Contents(scope, thread))
            except (Damaged, Sealed) as error:
                yield thread, error
            except NotFound:  # it has been deleted meanwhile
                continue
        after = threads[-1]


def _check(contents: Contents) -> None:
    """A sweep may take what has just expired or been replaced, so a loss counts only if it is still needed."""
    needed = _needed(contents)
    while True:
        try:
            seen, level = set(needed), needed
            while level:
                level = {link for _, links, _ in contents.objects([*level]) for link in links} - seen
                seen |= level
        except Damaged:
            if needed == (needed := _needed(contents)):
                raise
        else:
            return


def _needed(contents: Contents) -> set[bytes]:
    needed = {hash for step in Journal(contents).steps for hash in step.body.needs()}
    for _, thread, data in contents.run(stored.read_file_baselines, contents.thread):
        if thread == contents.thread:
            secret, top = contents.unpack(data)
            contents.other_secrets.add(secret)
            needed.add(top)
    return needed
