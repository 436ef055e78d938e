"""Tokens spent: recording a call that no stored message accounts for, and adding them all up."""

from __future__ import annotations

import os
from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from threadkeep.errors import InvalidInput
from threadkeep.history import Draft, ledger
from threadkeep.history.messages import Kind, identify, key_of_id
from threadkeep.history.reports import is_reported, message_charge, model_of, reported_charge
from threadkeep.sessions.rows import no_such_session
from threadkeep.store import Call
from threadkeep.store.sql import now_us
from threadkeep.store.usage import DAY_S, END_OF_TIME_S, Charge, Grouping, charge, record_charges, sum_usage

if TYPE_CHECKING:
    from threadkeep.database import Scope
    from threadkeep.sessions.session import Session


class Usage(NamedTuple):
    """Sums over model calls. A count is `None` if there were calls and none of them reported it."""

    input: int | None = 0
    output: int | None = 0
    cached: int | None = 0  # part of the input
    reasoning: int | None = 0  # part of the output
    calls: int = 0
    unreported: int = 0  # calls that came without counts

    @property
    def total(self) -> int | None:
        """Input and output together, or `None` if neither was reported."""
        return None if self.input is None and self.output is None else (self.input or 0) + (self.output or 0)


def add_up(
    scope: Scope, session: str | None, by: Grouping | None, since: date | None, until: date | None
) -> Usage | dict[Any, Usage]:
    if by is not None and by not in get_args(Grouping):
        raise InvalidInput(f"usage is grouped by 'session', 'model' or 'day', not {by!r}")
    period = _seconds("since", since, 0), _seconds("until", until, END_OF_TIME_S + 1)
    rows = scope._engine.store.run(scope._tenant, sum_usage, session, by, *period)
    groups = {
        datetime.fromtimestamp(key * DAY_S, UTC).date() if by == "day" else key or None: Usage._make(
            (*counts, calls, unreported)
        )
        for key, calls, unreported, *counts in rows
        if calls
    }
    if session is not None and not groups:
        scope.session(session)  # which raises if it has been deleted
    return groups if by else groups.get(None, Usage())


def _seconds(name: str, moment: date | None, default: int) -> int:
    if moment is None:
        return default
    if not isinstance(moment, date):
        raise InvalidInput(f"{name} must be a date or a datetime, not {moment!r}")
    return int((moment if isinstance(moment, datetime) else datetime.combine(moment, time(), UTC)).timestamp())


def record_usage(session: Session, usage: object, id: object = None, model: str | None = None) -> None:
    found = _charge(session, usage, id, model)
    if not session._engine.store.run(session._tenant, record_charges, session.id, [found], None):
        raise no_such_session(session.id)


def usage_call(session: Session, usage: object, id: object = None, model: str | None = None) -> Call:
    """The same as a procedure, to commit with other changes. The same `id` never counts twice."""
    return charge(session.id, *_charge(session, usage, id, model))


def _charge(session: Session, usage: object, id: object, model: str | None) -> Charge:
    key = key_of_id(os.urandom(8).hex() if id in (None, "") else id)
    found = reported_charge(key, now_us() // 1000, usage, model)
    return found._replace(model="") if session._engine.codec.seals else found


class AppendedCharges:
    """What one `append` costs, as its arguments stood at the call. `usage` belongs to the last reply."""

    def __init__(self, session: Session, messages: list[dict[str, Any]], usage: object, time_ms: int) -> None:
        self._load = session._load
        replies = [
            (key, message) for message in messages for key, kind in [identify(message)] if kind == Kind.ASSISTANT
        ]
        self.calls: list[Call] = []
        if usage is not None:
            reply = replies.pop()[1] if replies else {}
            self.calls.append(usage_call(session, usage, reply.get("id"), model_of(reply)))
        self._own = []
        for key, message in replies:
            own = message_charge(key or key_of_id(os.urandom(8).hex()), time_ms, message)
            # Reasoning and calls may be items of their own, but they come from one model call.
            if is_reported(own) or (usage is None and message.get("type", "ai") in ("ai", "message")):
                self._own.append(own)

    def store(self, draft: Draft) -> None:
        """Charges what the messages say of themselves. Call it before they enter the transcript."""
        for own in self._own:
            ledger.charge_unless_inherited(draft, own, self._load)
