"""Putting a graph back to before a turn, without the graph: its old checkpoint is stored again as the latest."""

from typing import Any

import ormsgpack

from threadkeep._core import Numbers
from threadkeep.history import Draft, Thread, pauses
from threadkeep.history.codec import Codec
from threadkeep.history.entries import ROOT, Checkpoint
from threadkeep.history.messages import MESSAGES
from threadkeep.history.transcript import announce, head_lists, read_cards
from threadkeep.langgraph import successors
from threadkeep.sessions import head
from threadkeep.sessions.restarts import restart_at

FIRST_METADATA = b'{"source": "update", "step": -1, "parents": {}}'
NO_STATE: dict[str, Any] = {"channel_versions": {}, "versions_seen": {}, "updated_channels": None}


def rewind_graph(draft: Draft, position: int, codec: Codec) -> None:
    thread, lists = draft.thread, head_lists(draft.thread)
    before, first, companions = restart_at(thread, position)
    if before is None:
        own = thread.numbers(head.current(thread).lists.transcript).part(0, position)  # from before the graph came
        empty = Checkpoint(
            ROOT, "", None, first.header, FIRST_METADATA, {}, transcript=thread.mirror.write_numbers(own)
        )
        copy = _renewed(thread, empty, codec, NO_STATE)
    else:
        # It keeps its parent. As the old one's child, it would replay the delta writes that came after that.
        copy = _renewed(thread, before, codec, {})
    draft.add(copy)
    if companions:
        draft.add(_with_companions(draft, copy, _renewed(thread, first, codec, {}), companions))
    announce(draft, lists, head_lists(thread))
    pauses.restate(draft)


def _renewed(thread: Thread, checkpoint: Checkpoint, codec: Codec, changes: dict[str, Any]) -> Checkpoint:
    """With an id above all others."""
    changes = changes | successors.new_stamp(thread)
    if codec.hides_values:
        header = codec.dumps(codec.loads(*checkpoint.header) | changes)
    else:  # whatever else it holds is carried over unopened, so that no stored code runs
        fields = ormsgpack.unpackb(checkpoint.header[1], ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)
        header = ("msgpack", ormsgpack.packb(fields | changes, option=ormsgpack.OPT_NON_STR_KEYS))
    return checkpoint._replace(id=changes["id"], header=header)


def _with_companions(draft: Draft, parent: Checkpoint, child: Checkpoint, cards: Numbers) -> Checkpoint:
    """For a turn that came in one step with earlier ones: `child` with only those added to its parent's messages."""
    thread, write = draft.thread, draft.thread.mirror.write_numbers
    messages = Numbers([card.message for card in read_cards(thread, cards)])
    transcript, context = (write(thread.numbers(value) + cards) for value in (parent.transcript, parent.context))
    child = child._replace(parent=parent.id, transcript=transcript, context=context)
    if child.strands and MESSAGES in child.strands:
        (name, length), (_, start) = child.strands[MESSAGES], (parent.strands or {}).get(MESSAGES, ("", 0))
        return child._replace(strands={**child.strands, MESSAGES: (name, min(length, start + len(messages)))})
    return successors.with_messages(draft, parent, child, messages)
