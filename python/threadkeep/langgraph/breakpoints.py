"""A static breakpoint stores nothing that tells it from a crash, so a run listens for the graph to say so."""

from typing import Any, Self

from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent

from threadkeep.history import Draft, pauses
from threadkeep.history.entries import ROOT
from threadkeep.langgraph.appending import codecs_of, is_at_rest
from threadkeep.sessions.session import Session


class Breakpoints(GraphCallbackHandler):
    """Collects the ids of the checkpoints at which graphs have stopped."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_agent = ignore_retriever = ignore_retry = True
    ignore_custom_event = True

    def __init__(self, checkpoints: set[str]) -> None:
        self._checkpoints = checkpoints

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        if not event.interrupts:  # the saver knows of the others
            self._checkpoints.add(event.checkpoint_id)


def pause(session: Session, checkpoints: set[str], draft: Draft) -> None:
    """The change that pauses the session, if it still stands at one of these and a node is yet to run."""
    latest = draft.thread.latest(ROOT)
    if latest and latest.id in checkpoints and not is_at_rest(draft.thread, codecs_of(session)):
        pauses.note_breakpoint(draft, latest)
