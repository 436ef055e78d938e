"""Reading everything that is stored, to find what is damaged."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from threadkeep import _core
from threadkeep.errors import Damaged, NotFound, Sealed
from threadkeep.files.upkeep import check_contents
from threadkeep.history import History, Thread
from threadkeep.history.transcript import head_lists, read_cards
from threadkeep.store import search, threads
from threadkeep.store import upkeep as stored
from threadkeep.store.cold import chores
from threadkeep.streams.upkeep import check_streams
from threadkeep.upkeep.reports import CheckReport, Problem

if TYPE_CHECKING:
    from threadkeep.database import Scope


def check(scope: Scope) -> CheckReport:
    engine, tenant, report = scope._engine, scope._tenant, CheckReport()
    store, problems = engine.store, report.problems
    history = History(store, 0)  # what this process has cached proves nothing

    @contextmanager
    def noting(thread: str | None) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            problems.append(Problem(thread, str(error)))
        except NotFound:  # it has been deleted meanwhile
            pass

    store.run(tenant, chores.forget_objects)
    with noting(None):
        problems += [Problem(None, f"the file is damaged: {fault}") for fault in store.run(tenant, stored.check_pages)]
    with noting(None):
        for name, _ in engine.history.threads(tenant):
            report.threads += 1
            with noting(name):
                try:
                    history.read(tenant, Thread(store, name, engine.seal), _read_all)
                except Sealed:
                    report.sealed.append(name)
                    _check_sums(name, store.run(tenant, threads.dump_thread, name))
    with noting(None):
        for table, name in store.run(tenant, stored.find_strays):
            problems.append(Problem(name, f"{table} has rows of the thread {name!r}, which does not exist"))
    with noting(None):
        for what, thread in store.run(tenant, stored.find_damaged_values):
            problems.append(Problem(thread, f"{what} does not match its checksum"))
    with noting(None):
        problems += [Problem(None, fault) for fault in check_streams(engine.streams, tenant)]
    with noting(None):
        problems += [Problem(name, str(error)) for name, error in check_contents(scope) if isinstance(error, Damaged)]
    with noting(None):
        store.run(tenant, search.verify_index)
    return report


def _read_all(thread: Thread) -> None:
    """Fetching a block verifies it, and every item that an entry leads to must be in one."""
    thread.load_segments(thread.manifest.segments)
    values = {value for entry in thread.everything() for value in entry.values()}
    thread.fetching(thread.mirror.require, list(values))
    cards = read_cards(thread, thread.numbers(head_lists(thread).transcript))
    thread.decode_items(_core.Numbers([card.message for card in cards]))


def _check_sums(name: str, dump: threads.Dump | None) -> None:
    for row in dump[threads.BLOCKS.name] if dump else ():
        try:
            _core.unpack_block(row["data"])
        except Damaged as error:
            raise Damaged(f"cannot read block {row['number']} of the thread {name!r}: {error}") from None
