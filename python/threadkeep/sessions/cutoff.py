"""deepagents' kind of summary: the messages stay in the state, and an event says how many of them it stands for."""

from typing import Any, NamedTuple

from threadkeep._core import Numbers
from threadkeep.history import Thread
from threadkeep.history.codec import INERT
from threadkeep.history.entries import ROOT
from threadkeep.history.readable import Load
from threadkeep.history.transcript import head_lists

SUMMARY_EVENT = "_summarization_event"


class Cutoff(NamedTuple):
    length: int  # how many of the context's first messages the model is no longer sent
    summary: Any


def encoded_event(thread: Thread) -> bytes | None:
    latest = thread.latest(ROOT)
    return latest.channels.get(SUMMARY_EVENT) if latest else None


def find_cutoff(thread: Thread, load: Load | None) -> Cutoff | None:
    if not (encoded := encoded_event(thread)):
        return None
    event: Any = thread.decode([encoded]).rebuild(INERT)[0]
    if not isinstance(event, dict):
        event = load(event) if load and event is not None else None
    if isinstance(event, dict) and isinstance(length := event.get("cutoff_index"), int):
        return Cutoff(max(0, length), event.get("summary_message"))
    return None


def sent_cards(thread: Thread, load: Load | None) -> Numbers:
    """The cards of the context, less those that such a summary stands for."""
    context, cutoff = thread.numbers(head_lists(thread).context), find_cutoff(thread, load)
    return context.part(min(cutoff.length, len(context))) if cutoff else context
