"""A copy of a session that goes its own way."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from threadkeep.errors import Conflict
from threadkeep.history import Draft, History, Thread, pauses, pruning
from threadkeep.history.checkpoints import STRAND_PREFIX
from threadkeep.history.codec import Codec
from threadkeep.history.entries import ROOT, Checkpoint
from threadkeep.history.transcript import HEAD_RECORD, announce, head_lists, read_cards
from threadkeep.sessions import annotations as message_meta
from threadkeep.sessions import head, restarts, turns
from threadkeep.sessions.rows import checked_id, new_id, no_such_session
from threadkeep.sessions.sealing import seal
from threadkeep.sessions.turns import TurnLike
from threadkeep.store import EVERYONE, connect, contents, files, sessions, threads
from threadkeep.store.sql import now_us

if TYPE_CHECKING:
    from threadkeep.sessions.session import Session

_CONVERSATION = (threads.THREADS.name, threads.BLOCKS.name, threads.RUNS.name, sessions.LABELS.name)
_TABLES = (*_CONVERSATION, files.STEPS.name, contents.COPIES.name)
"""The conversation and its tracked files. Mail and usage stay with the source."""


def fork(
    source: Session, turn: TurnLike | None, id: object, cut_files: Callable[[Session, threads.Dump, TurnLike], None]
) -> Session:
    store, tenant = source._engine.store, source._tenant
    name = new_id() if id is None else checked_id(id)
    if turn is not None:
        source._read(partial(turns.position_of, turn=turn))  # fails before anything is copied
    whole = store.run(tenant, threads.dump_thread, source.id)
    if whole is None:
        raise no_such_session(source.id)
    dump = {table: whole[table] for table in _TABLES}
    if turn is not None:
        cut_files(source, dump, turn)
        dump |= _conversation_before(source, dump, turn)
    dump["threads"][0].update(created_at=(now := now_us()), updated_at=now)
    store.run(tenant, threads.restore_thread, name, dump)
    made = source._scope.session(name)
    if made._row.created_us != now:  # it was there already, in this very state
        raise Conflict(f"the session {name!r} exists already")
    if source._engine.codec.seals and not made._row.sealed:
        seal(source._engine.history, tenant, name, source._engine.codec)
        made.refresh()
    return made


def _conversation_before(source: Session, dump: threads.Dump, turn: TurnLike) -> threads.Dump:
    """It is cut in memory, so that a crash cannot leave a fork with the turns that it was not to have."""

    def change(draft: Draft) -> None:
        draft.is_sealed = bool(dump["threads"][0]["sealed"])  # the mark would say that nothing is left in the clear
        _cut(draft, turn, source._codec)

    source._check_seal()
    with closing(connect(":memory:")) as scratch:
        scratch.run(EVERYONE, threads.restore_thread, source.id, {name: dump[name] for name in _CONVERSATION})
        History(scratch, 0).write(EVERYONE, Thread(scratch, source.id, source._engine.seal), change)
        cut = scratch.run(EVERYONE, threads.dump_thread, source.id)
    assert cut is not None
    return {name: cut[name] for name in _CONVERSATION}


def _cut(draft: Draft, turn: TurnLike, codec: Codec) -> None:
    """Leaves only what was there before the turn."""
    thread = draft.thread
    position, lists = turns.position_of(thread, turn), head_lists(thread)
    line = restarts.ancestry(thread, _last_checkpoint(draft, position, codec))
    earlier = head.before(draft, position)
    page = thread.everything()
    kept = {HEAD_RECORD, message_meta.RECORD, *head.stretches(thread, earlier)}
    page.records = {key: r for key, r in page.records.items() if r.id in kept or r.id.startswith(STRAND_PREFIX)}
    page.add(head.as_record(earlier))
    # What ran from the last checkpoint belongs to the turn, and so do the subgraphs that it called.
    finished = {checkpoint.id for checkpoint in line[1:]}
    survivors = {key: c for key, c in page.checkpoints.items() if c.ns != ROOT and c.root in finished}
    survivors |= {(ROOT, checkpoint.id): checkpoint for checkpoint in line}
    writes = [w for (ns, id) in survivors if ns != ROOT or id in finished for w in page.writes.get((ns, id), ())]
    pruning.keep_only(draft, page, survivors, writes)
    announce(draft, lists, head_lists(thread))
    keys = {card.key for card in read_cards(thread, thread.numbers(head_lists(thread).transcript))}
    message_meta.keep(draft, keys.__contains__)
    draft.sweep()
    pauses.restate(draft)


def _last_checkpoint(draft: Draft, position: int, codec: Codec) -> Checkpoint | None:
    """What a graph goes on from, if it had begun before the turn."""
    thread = draft.thread
    if not head.has_graph(thread):
        return None
    if not (restarts.Restarts(thread).of(position) or restarts.turns_since(thread, None, position)):
        return None  # what has been pruned came before the graph's first turn
    restart = restarts.restart_at(thread, position)
    if not restart.companions:
        return restart.before
    from threadkeep.langgraph.rewinding import rewind_graph

    rewind_graph(draft, position, codec)
    return thread.latest(ROOT)
