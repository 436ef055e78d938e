"""Bugs to plant in the workers. Each does no harm until a fault strikes."""

import threadkeep
from threadkeep.history import History
from threadkeep.sessions import run
from threadkeep.sessions.appending import Append
from threadkeep.sessions.inbox import Inbox
from threadkeep.store import inbox
from threadkeep.streams.writer import Writer


def torn_delivery():
    """Mail leaves the inbox in one commit, and enters the transcript in the next."""

    def receive(lease, shape):
        session, mailbox = lease.session, Inbox.of(lease.session)
        if waiting := mailbox.read(lease.token):
            mailbox.post([inbox.acknowledge_mail(session.id, ticket) for ticket in waiting])
            session._write(Append(session, [shape(mail) for mail in waiting.values()]).store)
        return list(waiting.values())

    run.receive = receive


def blind_retry():
    """A stream's writer does not recognise its own append after a lost reply."""
    Writer.wrote = lambda writer, address, event: False


def swallowed_error():
    """A write that the disk refused counts as done."""
    write = History.write

    def careless(*arguments):
        try:
            return write(*arguments)
        except threadkeep.DiskFull:
            return []

    History.write = careless


PLANTS = {plant.__name__: plant for plant in (torn_delivery, blind_retry, swallowed_error)}
