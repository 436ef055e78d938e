"""What a client is told when its request fails."""

import logging

from starlette.requests import Request
from starlette.responses import Response

from threadkeep import errors
from threadkeep.server.access import Unauthorized
from threadkeep.server.bodies import Compressed
from threadkeep.server.encoding import PRIVATE, as_json
from threadkeep.store.remote import wire

logger = logging.getLogger("threadkeep.server")

_STATUSES: dict[type, int] = {
    errors.InvalidInput: 400,
    errors.Unserializable: 400,
    errors.WrongFormat: 400,
    Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Busy: 409,
    errors.Conflict: 409,
    errors.Refused: 409,
    errors.Sealed: 409,
    errors.StreamClosed: 409,
    errors.Gone: 410,
    errors.TooLarge: 413,
    Compressed: 415,
    errors.Closed: 503,
    errors.DiskFull: 507,
}
_TROUBLES: dict[type, str] = {
    errors.StorageError: "failed",
    errors.DiskFull: "is out of room",
    errors.Damaged: "is damaged",
    errors.Closed: "has been closed",
}


def status_of(error: Exception) -> int:
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)


def describe(error: Exception) -> tuple[str, str]:
    """Its class and message. What may tell where the database is, or how the server works, is only logged."""
    if not isinstance(error, errors.ThreadkeepError):
        logger.error("a request failed", exc_info=error)
        return wire.describe(errors.StorageError("the server failed; its log has the cause"))
    kind, message = wire.describe(error)
    if trouble := _TROUBLES.get(type(error)):
        logger.error("%s", error)
        message = f"the server's database {trouble}; the server's log says more"
    return kind, message


def headers_for(error: Exception) -> dict[str, str]:
    return {"www-authenticate": "Bearer"} if isinstance(error, Unauthorized) else {}


def record(error: Exception) -> dict[str, str]:
    kind, message = describe(error)
    return {"error": kind, "message": message}


async def as_response(request: Request, error: Exception) -> Response:
    """The answer to an error that a route lets through."""
    return Response(as_json(record(error)), status_of(error), PRIVATE | headers_for(error), "application/json")
