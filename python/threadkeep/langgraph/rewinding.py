"""Putting a graph back to before a turn, without the graph: its old checkpoint is stored again as the latest."""

from collections.abc import Callable

import ormsgpack

from threadkeep._core import Numbers
from threadkeep.history import Draft, Thread, pauses
from threadkeep.history.codec import Codec
from threadkeep.history.entries import ROOT, Checkpoint
from threadkeep.history.messages import MESSAGES
from threadkeep.history.thread import NO_NUMBERS
from threadkeep.history.transcript import announce, head_lists, read_cards
from threadkeep.langgraph import successors
from threadkeep.langgraph.successors import Header
from threadkeep.sessions import head
from threadkeep.sessions.restarts import SEED_PREFIX, restart_at

FIRST_METADATA = b'{"source": "update", "step": -1, "parents": {}}'
NO_STATE: Header = {"channel_versions": {}, "versions_seen": {}, "updated_channels": None}


def rewind_graph(draft: Draft, position: int, codec: Codec) -> None:
    thread, lists = draft.thread, head_lists(draft.thread)
    before, first, companions = restart_at(thread, position)
    if before is None:
        empty = _beginning(thread, first, position)
        # A graph carries only those channels on to its next checkpoint that have a version.
        state = successors.with_new_messages_version(NO_STATE) if empty.channels else NO_STATE
        copy = _renewed(thread, empty, codec, lambda header: header | state)
    else:
        # It keeps its parent. As the old one's child, it would replay the delta writes that came after that.
        copy = _renewed(thread, before, codec, dict)
    draft.add(copy)
    if companions:
        child = _renewed(thread, copy, codec, successors.with_new_messages_version)
        draft.add(_with_companions(draft, copy, child, first, companions))
    announce(draft, lists, head_lists(thread))
    pauses.restate(draft)


def _beginning(thread: Thread, first: Checkpoint, position: int) -> Checkpoint:
    """No state but a `messages` channel of the kind that `first` has, with what was said before the graph came."""
    write = thread.mirror.write_numbers
    if first.id.startswith(SEED_PREFIX):
        transcript = thread.numbers(first.transcript)
        context = thread.numbers(first.context) - transcript.part(position)
        channels = {MESSAGES: write(Numbers([card.message for card in read_cards(thread, context)]))}
        return first._replace(channels=channels, transcript=write(transcript.part(0, position)), context=write(context))
    own = thread.numbers(head.current(thread).lists.transcript).part(0, position)  # from before the graph came
    empty = Checkpoint(ROOT, "", None, first.header, FIRST_METADATA, {}, transcript=write(own))
    if pointer := (first.strands or {}).get(MESSAGES):
        return empty._replace(channels={MESSAGES: first.channels[MESSAGES]}, strands={MESSAGES: (pointer[0], 0)})
    if MESSAGES in first.deltas:
        return empty._replace(deltas=[MESSAGES])
    return empty._replace(channels={MESSAGES: write(NO_NUMBERS)}) if MESSAGES in first.channels else empty


def _renewed(thread: Thread, checkpoint: Checkpoint, codec: Codec, change: Callable[[Header], Header]) -> Checkpoint:
    """With a changed header, and an id above all others."""
    stamp = successors.new_stamp(thread)
    if codec.hides_values:
        header = codec.dumps(change(codec.loads(*checkpoint.header)) | stamp)
    else:  # whatever else it holds is carried over unopened, so that no stored code runs
        fields = ormsgpack.unpackb(checkpoint.header[1], ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)
        header = ("msgpack", ormsgpack.packb(change(fields) | stamp, option=ormsgpack.OPT_NON_STR_KEYS))
    return checkpoint._replace(id=stamp["id"], header=header)


def _with_companions(
    draft: Draft, parent: Checkpoint, child: Checkpoint, first: Checkpoint, cards: Numbers
) -> Checkpoint:
    """`child` with the earlier turns that came in one step with the rewound one. They start no node."""
    thread, write = draft.thread, draft.thread.mirror.write_numbers
    messages = Numbers([card.message for card in read_cards(thread, cards)])
    transcript, context = (write(thread.numbers(value) + cards) for value in (parent.transcript, parent.context))
    child = child._replace(parent=parent.id, transcript=transcript, context=context)
    if pointer := (first.strands or {}).get(MESSAGES):
        strands = parent.strands or {}
        length = min(pointer[1], strands.get(MESSAGES, ("", 0))[1] + len(messages))
        channels = {**child.channels, MESSAGES: first.channels[MESSAGES]}
        return child._replace(channels=channels, strands={**strands, MESSAGES: (pointer[0], length)})
    if MESSAGES in first.deltas:
        child = child._replace(deltas=[*dict.fromkeys((*child.deltas, MESSAGES))])
    return successors.with_messages(draft, parent, child, messages)
