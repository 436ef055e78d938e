"""Opening blocks that anybody may have stored. A checksum shows that a block is whole, not that it is well made."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ormsgpack

from threadkeep import _core
from threadkeep.errors import Damaged, ThreadkeepError

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
"""What Python raises on meeting data of the wrong shape."""


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Whatever goes wrong with the data is `Damaged`, and names `what`."""
    try:
        yield
    except Damaged as error:
        raise Damaged(f"cannot read {what}: {error}") from error
    except ThreadkeepError:
        raise
    except MALFORMED as error:
        raise Damaged(f"{what} is malformed: {error}") from error


def value_in(block: bytes, most_bytes: int) -> Any:
    """The MessagePack in a block, unless it would take more memory than this."""
    if _core.payload_size(block) > most_bytes or _core.packed_weight(payload := _core.unpack_block(block)) > most_bytes:
        raise Damaged(f"a block unfolds past its limit of {most_bytes:,} bytes")
    return ormsgpack.unpackb(payload)
