"""The limits on what callers may store, and the checks that hold them."""

from threadkeep.errors import InvalidInput

MAX_NAME_BYTES = 1024
"""Ids and names become index keys, and PostgreSQL's end at 2,704 bytes."""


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
