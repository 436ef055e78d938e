"""Between threadkeep databases. Rows move as they are, so an encrypted thread needs no key."""

from collections.abc import Iterable

from threadkeep.errors import NotFound
from threadkeep.store import moves, streams
from threadkeep.transfer.places import Native
from threadkeep.transfer.report import Tally

PAGE_ROWS = 500


def copy_threads(source: Native, dest: Native, names: Iterable[str], tally: Tally) -> None:
    for name in names:
        with tally.guarding(name):
            dump = source.store.run(source.tenant, moves.send_thread, name)
            if dump is None:
                raise NotFound("the source has no such thread")
            tally.finish(changed=dest.store.run(dest.tenant, moves.receive_thread, name, dump))
        tally.show()


def copy_streams(source: Native, dest: Native, tally: Tally) -> None:
    """Those that belong to no thread."""
    after = ""
    while page := source.store.run(source.tenant, moves.list_named_streams, after, PAGE_ROWS):
        for key, owner in page:
            name = key.removeprefix(streams.named_key(owner, ""))
            with tally.guarding(f"stream {name}{_of(owner)}"):
                dump = source.store.run(source.tenant, moves.send_stream, owner, name)
                if dump[streams.STREAMS.name]:  # else it has just been deleted
                    tally.report.streams += dest.store.run(dest.tenant, moves.receive_stream, owner, name, dump)
        after = page[-1][0]


def copy_scopes(source: Native, dest: Native, tally: Tally) -> None:
    """The metadata of the database, its users and its projects."""
    after = None
    while page := source.store.run(source.tenant, moves.send_scopes, after, PAGE_ROWS):
        for owner, project, details, origin in page:
            with tally.guarding(f"metadata{_of(project)}{_of(owner)}"):
                dest.store.run(dest.tenant, moves.receive_scope, owner, project, details, origin)
        after = (page[-1][0], page[-1][1])


def _of(name: str) -> str:
    return f" of {name}" if name else ""
