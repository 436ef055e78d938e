"""What a client and a server say to each other: POSTs of MessagePack, with a bearer token.

| Path     | Request                                | Reply                                  |
|----------|----------------------------------------|----------------------------------------|
| `HELLO`  | nil                                    | `[user, origin, max_request_bytes]`    |
| `RUN`    | `[tenant, operation, args, kwargs]`    | the operation's result                 |
| `COMMIT` | `[[tenant, calls], ...]`               | a failure or nil for each write        |

A failure is `[class, message]`, and is also the body of any reply whose status is not 200.
"""

from typing import Any

import ormsgpack

from threadkeep import errors
from threadkeep.errors import InvalidInput, StorageError, ThreadkeepError
from threadkeep.store.sql import FORMAT_VERSION

HELLO, RUN, COMMIT = "/store/hello", "/store/run", "/store/commit"
MEDIA_TYPE = "application/vnd.msgpack"

PROTOCOL_HEADER = "threadkeep-protocol"
PROTOCOL = f"1.{FORMAT_VERSION}"
"""Both sides send it every time. It includes the format's version, since clients encode what is stored."""

_ERRORS = {
    name: kind for name, kind in vars(errors).items() if isinstance(kind, type) and issubclass(kind, ThreadkeepError)
}


def pack(value: object) -> bytes:
    try:
        return ormsgpack.packb(value, default=_plain, option=ormsgpack.OPT_NON_STR_KEYS)
    except ormsgpack.MsgpackEncodeError as error:
        raise InvalidInput(f"this cannot be sent over HTTP: {error}") from None


def unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, option=ormsgpack.OPT_NON_STR_KEYS)


def _plain(value: object) -> list[Any]:
    if isinstance(value, tuple):  # a named one
        return list(value)
    raise TypeError


def describe(error: ThreadkeepError) -> tuple[str, str]:
    kind = next(kind for kind in type(error).__mro__ if _ERRORS.get(kind.__name__) is kind)
    return kind.__name__, str(error)


def revive(kind: str, message: str) -> ThreadkeepError:
    return _ERRORS.get(kind, StorageError)(message)


def mismatch(client: str, server: str) -> errors.WrongFormat:
    return errors.WrongFormat(
        f"the client speaks version {client} of threadkeep's protocol and the server version {server}:"
        " install the same release on both"
    )
