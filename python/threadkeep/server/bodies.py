"""Reading a request's body, within limits."""

from typing import Any

from starlette.requests import Request

from threadkeep import _core
from threadkeep.errors import Damaged, InvalidInput, TooLarge
from threadkeep.limits import MAX_REQUEST_VALUES, check_request_size
from threadkeep.store.remote import wire


class Compressed(InvalidInput):
    """The body has a content encoding, under which a small one could stand for any size."""


async def read_body(request: Request, max_bytes: int) -> bytes:
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Compressed("a request's body must not be compressed")
    check_request_size(int(request.headers.get("content-length", 0)), max_bytes)
    chunks, size = [], 0
    async for chunk in request.stream():
        check_request_size(size := size + len(chunk), max_bytes)
        chunks.append(chunk)
    return b"".join(chunks)


def unpack_body(body: bytes) -> Any:
    """Plain values only, and no more of them than fit in memory."""
    try:
        if _core.count_values(body, MAX_REQUEST_VALUES) <= MAX_REQUEST_VALUES:
            return wire.unpack(body)
    except (Damaged, ValueError, TypeError) as error:
        raise InvalidInput(f"the request is not valid MessagePack: {error}") from None
    raise TooLarge(f"the request holds more than {MAX_REQUEST_VALUES:,} values")
