"""Reading a request's body, within limits."""

import json
import re
from typing import Any

from starlette.requests import Request

from threadkeep import _core
from threadkeep.errors import Damaged, InvalidInput, TooLarge
from threadkeep.limits import MAX_REQUEST_VALUES, check_request_size
from threadkeep.store.remote import wire

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_FLAT_OBJECT = re.compile(rf'\s*+\{{(?:[^"\[{{]++|{_STRING}){{0,16}}+')
"""An object of a few fields with nothing nested, so that no body grows when it is parsed."""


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


def read_letter(body: bytes) -> dict[str, Any]:
    """The `text` of a message to send, and its `id` if it has one."""
    try:
        text = body.decode("utf-8-sig")
        letter = dict(json.loads(text)) if _FLAT_OBJECT.fullmatch(text) else {}
    except ValueError as error:
        raise InvalidInput(f"the body is not valid JSON in UTF-8: {error}") from None
    has_strings = isinstance(letter.get("text"), str) and isinstance(letter.get("id"), str | None)
    if not has_strings or letter.keys() - {"text", "id"}:
        raise InvalidInput('the body must be a JSON object with the string "text", and at most the string "id" besides')
    return letter
