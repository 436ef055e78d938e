"""The saver's part in a run: its writes are fenced, and its checkpoints acknowledge the mail that they hold."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

from threadkeep.history import Draft
from threadkeep.history.entries import ROOT
from threadkeep.sessions.run import LEASE_KEY
from threadkeep.store.inbox import acknowledge_mail
from threadkeep.store.leases import hold_lease

CURSOR = "threadkeep_delivered"
"""The state key that lists the tickets of mail that is in the state, and may still be in the inbox."""

Change = Callable[[Draft], None]


def token_in(config: RunnableConfig) -> int:
    """The run's token, or 0. A graph that a tool calls on another thread inherits the key but not the lease."""
    configurable = config["configurable"]
    held = configurable.get(LEASE_KEY)
    return held[1] if held and held[0] == str(configurable["thread_id"]) else 0


def within_run(change: Change, config: RunnableConfig, ns: str, values: Mapping[str, Any] | None = None) -> Change:
    """The saver's change with what a run adds to it. `values` are those of a checkpoint, never of pending writes."""
    token = token_in(config)
    tickets = tuple(values[CURSOR]) if values and CURSOR in values and ns == ROOT else ()
    if not (token or tickets):
        return change

    def extended(draft: Draft) -> None:
        thread = draft.thread
        change(draft)
        if token and (guard := hold_lease(thread.name, token)) not in draft.calls:
            draft.calls.append(guard)
        if tickets and (CURSOR, tickets[-1]) not in thread.noted:
            thread.noted.add((CURSOR, tickets[-1]))
            draft.calls += [acknowledge_mail(thread.name, ticket) for ticket in tickets]

    return extended
