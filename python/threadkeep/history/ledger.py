"""Charging for the model calls whose messages a write stores, in that same write.

So nothing has to be derived later: pruning cannot lose a call, and a fork, which stores nothing anew,
is charged for none.
"""

from collections.abc import Sequence
from typing import Any

from threadkeep._core import Numbers, new_replies
from threadkeep.history.codec import INERT
from threadkeep.history.draft import Draft
from threadkeep.history.manifest import CARD_LANE
from threadkeep.history.messages import Kind
from threadkeep.history.readable import Load, opened
from threadkeep.history.reports import is_reported, message_charge
from threadkeep.history.thread import Thread
from threadkeep.history.transcript import Transcript, head_lists
from threadkeep.store import usage
from threadkeep.store.usage import Charge


def add_charge(draft: Draft, charge: Charge) -> None:
    """The name of a model comes from a message, so a sealed thread's ledger has only counts."""
    draft.calls.append(usage.charge(draft.thread.name, *(charge._replace(model="") if draft.is_sealed else charge)))


def charge_new_messages(draft: Draft, since: Sequence[int], time_ms: int, load: Load | None) -> None:
    """For the replies numbered from `since` on, wherever they sit. Call it before they enter the transcript."""
    for key, reply in draft.thread.fetching(new_replies, draft.thread.mirror, INERT, since):
        charge_unless_inherited(draft, message_charge(key, time_ms, opened(reply, load)), load)


def charge_new_cards(draft: Draft, since: Sequence[int], load: Load | None) -> None:
    """For replies without an id, which only their place in the transcript tells apart."""
    thread = draft.thread
    first, end = since[CARD_LANE], thread.mirror.next_numbers[CARD_LANE]
    if first != end:
        for message, key, kind, time_ms, _ in thread.mirror.read_cards(thread.mirror.present(first, end)):
            if key < 0 and kind == Kind.ASSISTANT:
                charge = message_charge(key, time_ms, _fields(thread, message, load))
                if is_reported(charge):
                    add_charge(draft, charge)


def charge_unless_inherited(draft: Draft, charge: Charge, load: Load | None) -> None:
    """A message in the transcript has been charged, here or where this was forked from, unless it had no counts."""
    thread = draft.thread
    transcript = thread.derived.get(Transcript)
    if not isinstance(transcript, Transcript):
        transcript = Transcript.at(thread, head_lists(thread))
    if (message := transcript.message(charge.call_key)) is not None:
        earlier = message_charge(0, 0, _fields(thread, message, load))
        if is_reported(earlier) or not is_reported(charge):
            return
    add_charge(draft, charge)


def _fields(thread: Thread, message: int, load: Load | None) -> dict[str, Any]:
    return opened(thread.decode_items(Numbers([message])).rebuild(INERT)[0], load)
