"""The conversation's side of a rewind and a redo, with or without a graph."""

from bisect import bisect_left, bisect_right
from operator import attrgetter
from typing import NamedTuple

from threadkeep.errors import Conflict, NotFound, Sealed
from threadkeep.history import Draft, Thread, pauses
from threadkeep.history.codec import Codec
from threadkeep.history.entries import ROOT, Checkpoint, Record
from threadkeep.history.transcript import Lists, announce, head_lists
from threadkeep.sessions import head
from threadkeep.sessions.turns import ancestry

LEFT_PREFIX = "left/"
"""Of the records that hold the conversation as a rewind found it."""

INPUT = "__start__"


class Restart(NamedTuple):
    """Where a graph stood when a turn came."""

    before: Checkpoint | None  # `None` if it had not begun
    first: Checkpoint  # the oldest one that holds the turn's message


class Restarts:
    """A graph's checkpoints on the way to its latest, oldest first."""

    def __init__(self, thread: Thread) -> None:
        self._line = [checkpoint for checkpoint in ancestry(thread, thread.latest(ROOT))[::-1] if not checkpoint.hidden]
        self._lengths = [len(thread.numbers(checkpoint.transcript)) for checkpoint in self._line]
        oldest = self._line[0]
        is_opening = INPUT in oldest.channels and self._lengths[0] <= len(thread.numbers(head.current(thread).lists[0]))
        # A graph that stores only the end of each run has no first checkpoint either, but has freed nothing.
        self._is_whole = is_opening or not thread.manifest.swept_bytes

    def length_at(self, checkpoint: str) -> int | None:
        """Of the transcript at this checkpoint, or at the next that was stored. `None` if that has been pruned."""
        index = min(bisect_left(self._line, checkpoint, key=attrgetter("id")), len(self._line) - 1)
        return self._lengths[index] if self._is_whole or self._line[0].id <= checkpoint else None

    def of(self, position: int) -> Restart | None:
        """For the turn that starts there. `None` if its checkpoint has been pruned."""
        end = first = min(bisect_right(self._lengths, position), len(self._line) - 1)
        for index in range(first - 1, -1, -1):
            if self._lengths[index] != self._lengths[first - 1]:
                break
            if INPUT in self._line[index].channels:  # the run's input, which holds the turn's message or fetched it
                end = index
                break
        if not (end or self._is_whole):
            return None
        return Restart(self._line[end - 1] if end else None, self._line[first])


def restart_at(thread: Thread, position: int) -> Restart:
    if restart := Restarts(thread).of(position):
        return restart
    raise NotFound(
        f"the checkpoint from before that turn of the session {thread.name!r} has been pruned,"
        " so only its files can be rewound"
    )


def check_header(checkpoint: Checkpoint, codec: Codec) -> None:
    if not codec.hides_values and checkpoint.header[0] != "msgpack":
        raise Sealed("these checkpoints were written through another serializer: give it to `threadkeep.open`")


def put_back(draft: Draft, position: int, codec: Codec) -> None:
    if not head.has_graph(draft.thread):
        return head.restore(draft, head.before(draft, position))
    from threadkeep.langgraph.rewinding import rewind_graph

    return rewind_graph(draft, position, codec)


def remember(draft: Draft, rewind: int) -> None:
    """Keeps the conversation as it is for `bring_back`."""
    name = f"{LEFT_PREFIX}{rewind:x}"
    latest = draft.thread.latest(ROOT)
    draft.add(Record(ROOT, name, (), latest.id) if latest else head.as_record(head.current(draft.thread), name))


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
        return head.restore(draft, head.Head(Lists(*record.encoded), *record.data or ()))
    # A copy of the old checkpoint would lose its pending tasks, whose ids derive from its own. So what hides it goes.
    lists, page = head_lists(thread), thread.everything()
    newer = {key for key, found in page.checkpoints.items() if (found.root or found.id) > record.data}
    draft.rewrite([entry for entry in page if isinstance(entry, Record) or entry[:2] not in newer])
    announce(draft, lists, head_lists(thread))
    return pauses.restate(draft)
