"""Adding messages to a thread that a graph owns, without the graph: a child checkpoint that starts no node."""

from __future__ import annotations

import json
import uuid
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage, convert_to_messages, messages_from_dict
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from threadkeep._core import Each, Numbers, Snapshot
from threadkeep.errors import Conflict, InvalidInput, Refused
from threadkeep.history import Draft, Thread
from threadkeep.history.checkpoints import add_checkpoint
from threadkeep.history.codec import INERT, Codec
from threadkeep.history.entries import ROOT, Checkpoint, Record
from threadkeep.history.messages import MESSAGES, key_of_id
from threadkeep.history.transcript import Transcript, head_lists
from threadkeep.langgraph import metadata as stored_metadata
from threadkeep.langgraph import strands, successors
from threadkeep.langgraph.trust import Codecs
from threadkeep.sessions.inbox import Inbox
from threadkeep.sessions.rows import new_id
from threadkeep.store import inbox

if TYPE_CHECKING:
    from threadkeep.sessions.appending import Append
    from threadkeep.sessions.session import Session

OWED = "owed"
"""The record of the appended cards that a run has overtaken. A thread has it from its first append on."""

COUNTERS = "counters_since_delta_snapshot"
SENDS = "__pregel_tasks"
TRIGGERS = ("branch:to:", "__start__")


def as_message(plain: dict[str, Any]) -> BaseMessage:
    """The LangChain message that a plain dict stands for."""
    try:
        if "additional_kwargs" in plain and "type" in plain:
            return messages_from_dict([{"type": plain["type"], "data": plain}])[0]
        return convert_to_messages([{"content": "", **plain}])[0]
    except (ValueError, KeyError, TypeError, NotImplementedError) as error:
        raise InvalidInput(f"a graph cannot take this as a message: {error}") from error


def codecs_of(session: Session) -> Codecs:
    return Codecs(session._engine.serde or JsonPlusSerializer(), trust=False)


def append_to_graph(append: Append) -> list[str]:
    """At rest it commits a child checkpoint. Otherwise the messages wait in the inbox, and pending work is left be."""
    session, adding = append.session, GraphAppend(append)
    for change in (adding.post,) if session._lease else (adding.store_if_quiet, adding.post):
        try:
            if session._write(change):
                break
        except Refused as refusal:
            if refusal.reason != inbox.IN_USE:
                raise
    return adding.ids


class GraphAppend:
    """The changes that add an `Append`'s messages, less those whose ids the transcript knows."""

    def __init__(self, append: Append) -> None:
        self._append, self._inbox = append, Inbox.of(append.session)
        self._codecs = codecs_of(append.session)
        self.ids = [str(message.get("id") or new_id()) for message in append.messages]
        self._plain = {id: {**message, "id": id} for id, message in zip(self.ids, append.messages, strict=True)}
        append.charge_as([*self._plain.values()])
        if "remove" in [as_message(message).type for message in self._plain.values()]:
            raise InvalidInput("only the graph can remove its messages: use its `update_state`")

    def post(self, draft: Draft) -> bool:
        draft.calls += [self._inbox.posting(id, self._plain[id]) for id in self._unknown(draft.thread)]
        draft.calls += self._append.calls
        return True

    def store_if_quiet(self, draft: Draft) -> bool:
        if is_stored := self.store(draft):
            draft.calls.append(inbox.require_quiet(draft.thread.name))
        return is_stored

    def store(self, draft: Draft) -> bool:
        """False, and nothing is changed, if the graph has work pending."""
        thread = draft.thread
        if thread.latest(ROOT) is None:
            raise Conflict(f"the session {thread.name!r} was replaced meanwhile")
        if not _has_messages_channel(thread):
            raise Conflict(f"the graph that owns the session {thread.name!r} has stored no `messages` to add to")
        if ids := self._unknown(thread):
            if not is_at_rest(thread, self._codecs):
                return False
            self._append.charges.store(draft)
            add_child(draft, self._codecs, {id: self._plain[id] for id in ids}, self._append.origin.time_ms)
        draft.calls += self._append.calls
        return True

    def _unknown(self, thread: Thread) -> list[str]:
        known = Transcript.at(thread, head_lists(thread))
        return [id for id in self._plain if key_of_id(id) not in known]


def add_child(draft: Draft, codecs: Codecs, plain: dict[str, dict[str, Any]], time_ms: int) -> None:
    """Adds these messages, by id, to a graph at rest, in the way of its kind of channel."""
    thread, parent = draft.thread, draft.thread.latest(ROOT)
    assert parent is not None
    child = _child_of(thread, parent, codecs.reading(thread.is_trusted), len(plain))
    is_strand = MESSAGES in (parent.strands or ())
    is_list = not (is_strand or MESSAGES in parent.deltas)
    as_dicts = is_list and _holds_dicts(thread, successors.listed_messages(thread, parent))
    messages = codecs.usual.capture(thread, [Each([one if as_dicts else as_message(one) for one in plain.values()])])
    if is_strand:
        pointer = _extend_strand(draft, child, [*plain], messages)
        child = child._replace(strands={**(parent.strands or {}), MESSAGES: pointer})
    else:
        child = successors.with_messages(draft, parent, child, thread.numbers(*messages.encode()))
    add_checkpoint(draft, child, time_ms)
    if thread.record(ROOT, OWED) is None:
        draft.add(Record(ROOT, OWED, ()))


def _has_messages_channel(thread: Thread) -> bool:
    """An empty transcript channel stores nothing but the writes that were made to it. It takes a plain list."""
    return any(
        MESSAGES in checkpoint.channels
        or MESSAGES in checkpoint.deltas
        or any(row[1] == MESSAGES for writes in thread.writes(ROOT, checkpoint.id) for row in writes.rows)
        for checkpoint in thread.newest_first(ROOT)
    )


def is_at_rest(thread: Thread, codecs: Codecs) -> bool:
    latest = thread.latest(ROOT)
    return latest is not None and not _has_pending_work(thread, latest, codecs.reading(thread.is_trusted))


def _has_pending_work(thread: Thread, latest: Checkpoint, codec: Codec) -> bool:
    if thread.writes(ROOT, latest.id) or any(name.startswith(TRIGGERS) for name in latest.channels):
        return True
    updated = codec.loads(*latest.header).get("updated_channels") or ()
    if any(name.startswith("join:") and name in latest.channels for name in updated):
        joins = [value for name, value in latest.channels.items() if name.startswith("join:")]
        if any(codec.rebuild(thread, thread.decode(joins))):
            return True
    return SENDS in latest.channels and bool(codec.rebuild(thread, thread.decode([latest.channels[SENDS]]))[0])


def _child_of(thread: Thread, parent: Checkpoint, codec: Codec, appended: int) -> Checkpoint:
    """What `update_state` would store, were no node to follow."""
    earlier = json.loads(parent.metadata)
    metadata = {
        "source": "update",
        "step": earlier.get("step", -1) + 1,
        "parents": {},
        stored_metadata.APPENDED: appended,
    }
    counters = dict(earlier.get(COUNTERS) or {})
    if MESSAGES in parent.deltas:
        counters[MESSAGES] = [count + 1 for count in counters.get(MESSAGES, (0, 0))]
    if counters:
        metadata[COUNTERS] = counters
    stamp = successors.new_stamp(thread)
    header = successors.with_new_messages_version(codec.loads(*parent.header)) | stamp
    encoded = stored_metadata.encode(metadata)
    return parent._replace(id=stamp["id"], parent=parent.id, header=codec.dumps(header), metadata=encoded, run=0)


def _extend_strand(draft: Draft, child: Checkpoint, ids: list[str], messages: Snapshot) -> tuple[str, int]:
    name, base = (child.strands or {})[MESSAGES]
    head = base + len(ids)
    write = strands.StrandWrite(name, base, head, None, list(range(base + 1, head + 1)), ids, messages)
    try:
        strands.store(draft, child, {MESSAGES: write}, [MESSAGES])
    except strands.StrandConflict:  # an abandoned branch went on from here
        write = write._replace(name=str(uuid.uuid4()), fork=[name, base])
        strands.store(draft, child, {MESSAGES: write}, [MESSAGES])
    return write.name, head


def _holds_dicts(thread: Thread, messages: Numbers) -> bool:
    """Such a graph's nodes would not know what to do with LangChain's messages."""
    last = thread.decode_items(messages.part(max(0, len(messages) - 1))).rebuild(INERT)
    return any(isinstance(message, dict) and "additional_kwargs" not in message for message in last)
