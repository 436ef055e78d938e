"""Every error that threadkeep raises."""


class ThreadkeepError(Exception):
    """The base of all of them."""


class InvalidInput(ThreadkeepError, ValueError):
    """An argument is malformed or past a limit."""


class TooLarge(InvalidInput):
    """A request is more than its server accepts."""


class Unserializable(ThreadkeepError, TypeError):
    """A value cannot be stored."""


class NotFound(ThreadkeepError, LookupError):
    """There is no such thing, or it belongs to another user."""


class Forbidden(ThreadkeepError):
    """This scope or token may not do that."""


class Conflict(ThreadkeepError):
    """The change would overwrite somebody else's, so nothing was changed."""


class Fenced(Conflict):
    """A newer writer has taken this one's place."""


class OutOfOrder(Conflict):
    """A producer skipped a sequence number."""


class Gone(ThreadkeepError):
    """Retention has removed the events that follow this cursor."""


class Busy(ThreadkeepError):
    """Somebody else is running the session."""


class Stopped(ThreadkeepError):
    """Somebody asked this run to stop."""


class Undelivered(ThreadkeepError):
    """A whole run ignored the mail that was waiting for it. The mail is still in the inbox."""


class Sealed(ThreadkeepError):
    """The thread was written through a serializer that this caller does not have."""


class Damaged(ThreadkeepError):
    """Stored bytes are missing or fail their check."""


class WrongFormat(ThreadkeepError):
    """The database is not one that this release can open."""


class Closed(ThreadkeepError):
    """What was called has been closed."""


class StreamClosed(Closed):
    """The stream has ended, so nothing can be appended to it."""


class StorageError(ThreadkeepError):
    """The file system or the database server failed."""


class DiskFull(StorageError):
    """There was no room for the write. Everything acknowledged before it is intact."""


class Refused(ThreadkeepError):
    """A procedure's guard stopped a write. The capability that sent it gives `reason` its meaning."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
