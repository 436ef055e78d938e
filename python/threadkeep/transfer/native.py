"""Between threadkeep databases. Rows move as they are, so an encrypted thread needs no key."""

from collections.abc import Iterable

from threadkeep.errors import NotFound
from threadkeep.store import moves
from threadkeep.transfer.places import Native
from threadkeep.transfer.report import Tally


def copy_threads(source: Native, dest: Native, names: Iterable[str], tally: Tally) -> None:
    for name in names:
        with tally.guarding(name):
            dump = source.store.run(source.tenant, moves.send_thread, name)
            if dump is None:
                raise NotFound("the source has no such thread")
            tally.finish(changed=dest.store.run(dest.tenant, moves.receive_thread, name, dump))
        tally.show()
