"""Keeps a thread's row told of whether its graph waits for a person, so that a listing need not load it."""

from threadkeep.history.draft import Draft
from threadkeep.history.entries import ROOT, Checkpoint, Writes
from threadkeep.history.thread import Thread
from threadkeep.store.leases import pause_thread, unpause_thread

INTERRUPT = "__interrupt__"
APPROVAL = "approval"
"""Where a thread without checkpoints is paused."""


def _is_interrupt(writes: Writes) -> bool:
    return writes.replaces and (writes.task == INTERRUPT or any(row[1] == INTERRUPT for row in writes.rows))


def _is_paused_at(thread: Thread, checkpoint: Checkpoint) -> bool:
    return any(map(_is_interrupt, thread.writes(ROOT, checkpoint.id)))


def is_paused(thread: Thread) -> bool:
    latest = thread.latest(ROOT)
    return latest is not None and _is_paused_at(thread, latest)


def note_writes(draft: Draft, writes: Writes) -> None:
    """An interrupt may be stored before its checkpoint is, so the row says which one it belongs to."""
    if writes.ns == ROOT and _is_interrupt(writes):
        latest = draft.thread.latest(ROOT)
        if latest is None or writes.id >= latest.id:
            draft.calls.append(pause_thread(draft.thread.name, writes.id))


def note_breakpoint(draft: Draft, latest: Checkpoint) -> None:
    """Writes without rows are never seen by a graph."""
    if not _is_paused_at(draft.thread, latest):
        draft.add(Writes(ROOT, latest.id, INTERRUPT, "", 0, True, []))
        restate(draft)


def note_checkpoint(draft: Draft, latest: Checkpoint, successor: str) -> None:
    if _is_paused_at(draft.thread, latest):
        draft.calls.append(unpause_thread(draft.thread.name, successor))


def restate(draft: Draft) -> None:
    """For a change that may have removed the latest checkpoint."""
    thread, latest = draft.thread, draft.thread.latest(ROOT)
    draft.calls.append(pause_thread(thread.name, latest.id if latest and _is_paused_at(thread, latest) else ""))
