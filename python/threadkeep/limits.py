"""The limits on what callers may store, and the checks that hold them."""

from datetime import timedelta

from threadkeep.errors import InvalidInput, TooLarge

MAX_NAME_BYTES = 1024
"""Ids and names become index keys, and PostgreSQL's end at 2,704 bytes."""

MAX_REQUEST_BYTES = 256 << 20
"""What a server accepts at once, unless told otherwise: one write, or a whole thread being copied, once compressed."""

MAX_REQUEST_VALUES = 4_000_000
"""One byte of a request can become an object of 60, so its values are counted before it is decoded."""

MAX_PAGE_LENGTH = 1000
"""Sessions, hits or messages in one answer of the JSON API."""

MAX_QUERY_CHARS = 1000
"""Of a search."""

MAX_MAIL_BYTES = 32 << 20
"""One message in an inbox, as JSON. A run reads all that waits before each call of the model."""

DEFAULT_FILE_BYTES = 100 << 20
MAX_FILE_BYTES = 1 << 30
"""A tracked file is read whole. A larger one than the caller allows is reported as skipped."""

DEFAULT_KEPT_TURNS = 100
"""Of a session's turns that changed files, how many can be rewound."""

COMPACT_AT = 0.85
"""The share of a context's budget past which it is summarised."""

LEASE_SECONDS = 30.0
"""How long a run that has gone silent holds its session."""

ARCHIVE_LIMIT = 10_000
"""Sessions moved to the cold tier in one call."""

DELETE_BATCH = 1000
"""Objects that one request deletes from the cold tier, which is all that S3 allows."""

GRACE = timedelta(days=7)
"""How long the cold tier keeps an object that only a backup may need."""


def check_request_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"the request is {size:,} bytes long or more; the server's limit is {limit:,}")


MAX_META_BYTES = 1 << 20
"""Of the JSON of one session's, message's or scope's metadata."""

MAX_IMPORT_CHARACTERS = 1 << 29
"""Of one chat in an imported file. A file may hold any number of chats."""


def checked_count(kind: str, count: object) -> int:
    if type(count) is not int or not 0 <= count < 1 << 62:
        raise InvalidInput(f"{kind} must be a whole number from 0 up, not {count!r}")
    return count


def checked_name(kind: str, name: object) -> str:
    """`name` as the text that both databases can keep in a key."""
    text = str(name)
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"the {kind} {text!r} holds a lone surrogate") from None
    if size > MAX_NAME_BYTES:
        raise InvalidInput(f"the {kind} is {size:,} bytes long; the limit is {MAX_NAME_BYTES:,}")
    if "\0" in text:
        raise InvalidInput(f"the {kind} {text!r} holds a NUL character")
    return text
