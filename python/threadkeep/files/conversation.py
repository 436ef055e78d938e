"""The conversation's side of a rewind and a redo, with or without a graph."""

from threadkeep.errors import Conflict, NotFound, Sealed
from threadkeep.history import Draft, Thread, pauses
from threadkeep.history.codec import Codec
from threadkeep.history.entries import ROOT, Checkpoint, Record
from threadkeep.history.transcript import Lists, announce, head_lists
from threadkeep.sessions import head
from threadkeep.store.leases import pause_thread

LEFT_PREFIX = "left/"
"""Of the records that hold the conversation as a rewind found it."""


def check_header(checkpoint: Checkpoint, codec: Codec) -> None:
    if not codec.hides_values and checkpoint.header[0] != "msgpack":
        raise Sealed("these checkpoints were written through another serializer: give it to `threadkeep.open`")


def put_back(draft: Draft, position: int, codec: Codec) -> None:
    if not head.has_graph(draft.thread):
        head.restore(draft, head.before(draft, position))
        return pauses.restate(draft)
    from threadkeep.langgraph.rewinding import rewind_graph

    return rewind_graph(draft, position, codec)


def remember(draft: Draft, rewind: int, *, is_paused: bool) -> None:
    """Keeps the conversation as it is for `bring_back`. Without a graph, only the thread's row knows of a pause."""
    name = f"{LEFT_PREFIX}{rewind:x}"
    if latest := draft.thread.latest(ROOT):
        return draft.add(Record(ROOT, name, (), latest.id))
    lists, *rest = head.current(draft.thread)
    return draft.add(Record(ROOT, name, tuple(lists), (is_paused, *rest)))


def remembered(thread: Thread, rewind: int) -> Record:
    record = thread.record(ROOT, f"{LEFT_PREFIX}{rewind:x}")
    if record is None or isinstance(record.data, str) != head.has_graph(thread):
        raise Conflict(f"the session {thread.name!r} no longer has the conversation that was rewound")
    if isinstance(record.data, str) and not thread.checkpoint(ROOT, record.data):
        raise NotFound(f"the checkpoints that were rewound have been pruned from the session {thread.name!r}")
    return record


def bring_back(draft: Draft, rewind: int) -> None:
    thread = draft.thread
    record = remembered(thread, rewind)
    if not isinstance(record.data, str):
        was_paused, *rest = record.data
        draft.calls.append(pause_thread(thread.name, pauses.APPROVAL if was_paused else ""))
        return head.restore(draft, head.Head(Lists(*record.encoded), *rest))
    # A copy of the old checkpoint would lose its pending tasks, whose ids derive from its own. So what hides it goes.
    lists, page = head_lists(thread), thread.everything()
    newer = {key for key, found in page.checkpoints.items() if (found.root or found.id) > record.data}
    draft.rewrite([entry for entry in page if isinstance(entry, Record) or entry[:2] not in newer])
    announce(draft, lists, head_lists(thread))
    return pauses.restate(draft)
