"""Every limit on size and nesting, and the checks that several layers share. docs/limits.md has them as a table.

Those that the core holds are repeated in rust/limits.rs, and a test keeps the two equal.
"""

from datetime import timedelta

from threadkeep.errors import InvalidInput, TooLarge

# Values

MAX_NAME_BYTES = 1024
"""Ids and names become index keys, and PostgreSQL's end at 2,704 bytes."""

MAX_VALUE_BYTES = 900 << 20
"""One string, one serialized object or one block. Both databases refuse a row of 1 GB."""

MAX_DEPTH = 200
"""Of an event, and of a value that is taken apart. A saver hands a deeper one whole to its serializer."""

MAX_LIST_ITEMS = 1 << 24
"""Of a list that is taken apart. A longer one also goes to the serializer."""

MAX_UNFOLDED_BYTES = 16 << 30
"""Of a value that is taken apart, counting what it repeats each time."""

OBJECT_BYTES = 64
"""What each list, dict, string or number counts for in limits on memory, besides its text."""

MAX_PACKED_DEPTH = 1024
"""Of a serializer's MessagePack from somebody else, counting the objects within objects. Decoders recurse."""

MAX_MEASURED_DEPTH = 500
"""Of a value whose tokens are estimated, or whose carry is capped."""

UNTRUSTED_BYTES = 256 << 20
UNTRUSTED_GROWTH = 256
"""One read of a thread that somebody else wrote may unfold to the first, plus the second times its stored bytes."""

# Sessions

MAX_META_BYTES = 1 << 20
"""Of the JSON of one session's, message's or scope's metadata."""

MAX_MAIL_BYTES = 32 << 20
"""One message in an inbox, as JSON. A run reads all that waits before each call of the model."""

SERIALIZED_GROWTH = 8
"""How many times longer a custom serializer may make those two."""

MAX_IMPORT_CHARACTERS = 1 << 29
"""Of one chat in an imported file. A file may hold any number of chats."""

MAX_QUERY_CHARS = 1000
"""Of a search."""

MAX_CALL_TOKENS = 1 << 36
"""Each count of one call of a model, so that sums fit in 64 bits."""

MAX_LEASE_SECONDS = 86_400

MAX_EVENT_BYTES = 64 << 20
"""One event of a stream."""

# Files

DEFAULT_FILE_BYTES = 100 << 20
MAX_FILE_BYTES = 1 << 30
"""A tracked file is read whole. A larger one than the caller allows is reported as skipped."""

MAX_DIFF_BYTES = 4 << 20
"""A larger file's lines are not shown in a diff."""

MAX_PATH_BYTES = 16 << 10
"""Longer than any that a system opens."""

MAX_CONTENT_LEVELS = 24
MAX_LISTING_PAGES = 4_000_000
"""Of the trees in which a file and a folder's listing are stored."""

DEFAULT_KEPT_TURNS = 100
"""Of a session's turns that changed files, how many can be rewound."""

# Servers

MAX_REQUEST_BYTES = 256 << 20
"""What a server accepts at once, unless told otherwise: one write, or a whole thread being copied, once compressed."""

MAX_REQUEST_VALUES = 4_000_000
"""One byte of a request can become an object of 60, so its values are counted before it is decoded."""

MAX_PAGE_LENGTH = 1000
"""Sessions, hits or messages in one answer of the JSON API."""

MAX_STATEMENT_BYTES = 1000 << 20
"""PostgreSQL hangs up on a message of 1 GiB."""

MAX_SCHEMA_BYTES = 63
"""PostgreSQL would silently cut a longer name, and so merge two schemas."""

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
