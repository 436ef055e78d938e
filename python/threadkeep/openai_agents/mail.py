"""A session's inbox as the SDK's queue of live input."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from agents import RunInputQueue, UserError

from threadkeep.sessions.inbox import Inbox, Mail

if TYPE_CHECKING:
    from threadkeep.sessions.lease import Lease


class MailQueue(RunInputQueue):
    """The queue holds bare text, so this remembers which mail each text is until the runner has saved it."""

    def __init__(self, lease: Lease) -> None:
        super().__init__()
        self._lease, self._inbox = lease, Inbox.of(lease.session)
        self._queued: dict[int, str] = {}  # by ticket
        lease.input_queue = self

    def fetch(self) -> dict[int, Mail]:
        """Blocks. The mail that is not in the queue yet."""
        waiting = self._inbox.read(self._lease.token)
        return self._inbox.take({ticket: mail for ticket, mail in waiting.items() if ticket not in self._queued})

    def feed(self, mail: dict[int, Mail]) -> None:
        """Stops at the first that the queue cannot hold, to keep the order. A later turn or run takes it."""
        for ticket, one in mail.items():
            text = one.original.get("content")
            if one.role != "user" or not isinstance(text, str):
                return
            try:
                self.add_input(text)
            except (UserError, UnicodeEncodeError):
                return
            self._queued[ticket] = text

    def tickets_in(self, items: list[Any]) -> list[int]:
        """The mail among items that are being saved: only what the runner has taken from the queue can be."""
        taken, untaken = dict(self._queued), Counter(self.pending_input)
        for ticket, text in reversed(self._queued.items()):
            if untaken[text]:
                untaken[text] -= 1
                del taken[ticket]
        tickets = []
        for item in items if taken else ():
            if item.get("role") == "user":
                ticket = next((ticket for ticket, text in taken.items() if text == item.get("content")), 0)
                if taken.pop(ticket, None) is not None:
                    tickets.append(ticket)
        return tickets

    def forget(self, tickets: list[int]) -> None:
        for ticket in tickets:
            del self._queued[ticket]
