"""Reaching every message and value that a thread has stored, in order to store something else in its place."""

from collections.abc import Callable

from threadkeep._core import Numbers
from threadkeep.history import Thread
from threadkeep.history.codec import Codec
from threadkeep.history.entries import Checkpoint, Entry, Writes
from threadkeep.history.manifest import CARD_LANE, MESSAGE_LANES
from threadkeep.history.messages import MESSAGES
from threadkeep.history.transcript import read_cards
from threadkeep.sessions.redaction import STAND_INS

INPUT_CHANNELS = (MESSAGES, "__start__")
SHAPED = STAND_INS.dialect(Codec(None).dump)


def message_items(thread: Thread) -> Numbers:
    """A long string given as a message may have been numbered among the values first."""
    page, known = thread.everything(), Numbers([])
    for lane in MESSAGE_LANES:
        known += thread.lane(lane)
    items = {*known.tolist(), *(card.message for card in read_cards(thread, thread.lane(CARD_LANE)))}
    lists = {checkpoint.channels.get(MESSAGES, b"") for checkpoint in page.checkpoints.values() if not checkpoint.ns}
    lists |= {row[3][0] for calls in page.writes.values() for writes in calls for row in writes.rows if row[3]}
    for value in lists:
        items.update((thread.numbers(value) - known).tolist())
    return Numbers(sorted(items))


def lists_only(thread: Thread, value: bytes, items: Numbers) -> bool:
    """Whether the value is a list of these items, and so changes with them."""
    listed = thread.fetching(thread.mirror.read_numbers, value)
    return listed is not None and not listed - items


def with_values(entry: Entry, change: Callable[[bytes, bool], bytes]) -> Entry:
    """`change` is given each value of a channel or a write, and whether that channel takes the graph's input."""
    if isinstance(entry, Checkpoint):
        return entry._replace(channels={name: change(v, name in INPUT_CHANNELS) for name, v in entry.channels.items()})
    if isinstance(entry, Writes):
        return entry._replace(rows=[(*row[:2], change(row[2], row[1] in INPUT_CHANNELS), row[3]) for row in entry.rows])
    return entry
