"""The parts of a root checkpoint that is made without its graph, by an append or a rewind."""

import uuid
from datetime import UTC, datetime
from typing import Any

from langgraph.checkpoint.base.id import uuid6

from threadkeep._core import Numbers
from threadkeep.errors import Conflict
from threadkeep.history import Draft, Thread
from threadkeep.history.entries import ROOT, Checkpoint, Writes
from threadkeep.history.messages import MESSAGES
from threadkeep.history.thread import NO_NUMBERS
from threadkeep.langgraph.versions import next_version

Header = dict[str, Any]
"""A LangGraph checkpoint without its values."""


def new_stamp(thread: Thread) -> dict[str, str]:
    """The `id` and `ts` of a checkpoint that comes after all others."""
    id = str(uuid6())
    if id <= thread.newest:  # its writer's clock was ahead of this one
        id = str(uuid.UUID(int=uuid.UUID(thread.newest).int + 1))
    return {"id": id, "ts": datetime.now(UTC).isoformat()}


def with_new_messages_version(header: Header) -> Header:
    versions = header["channel_versions"]
    version = next_version(max(versions.values(), default=None))
    return header | {"channel_versions": {**versions, MESSAGES: version}, "updated_channels": [MESSAGES]}


def listed_messages(thread: Thread, checkpoint: Checkpoint) -> Numbers:
    """The items in a `messages` channel that is stored whole."""
    value = checkpoint.channels.get(MESSAGES)
    held = thread.fetching(thread.mirror.read_numbers, value) if value else NO_NUMBERS
    if held is None:
        raise Conflict(f"the `messages` of the graph that owns the session {thread.name!r} are not a list")
    return held


def with_messages(draft: Draft, parent: Checkpoint, child: Checkpoint, messages: Numbers) -> Checkpoint:
    """`child`, whose list or delta channel is its parent's with these items added."""
    thread, write = draft.thread, draft.thread.mirror.write_numbers
    if MESSAGES in child.deltas:
        value = write(messages)
        draft.add(Writes(ROOT, parent.id, child.id, "", 0, False, [(0, MESSAGES, value, (value, False))]))
        return child._replace(channels={name: held for name, held in child.channels.items() if name != MESSAGES})
    return child._replace(channels={**child.channels, MESSAGES: write(listed_messages(thread, parent) + messages)})
