"""Server-Sent Events for streams and sessions. See docs/http-api.md.

Nothing is queued for a client. It reads the stream at the pace of its socket, from wherever it has got to.
"""

import asyncio
from base64 import b64encode
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, suppress
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from threadkeep import database
from threadkeep.errors import Gone, InvalidInput, NotFound
from threadkeep.server import failures
from threadkeep.server.access import Access
from threadkeep.server.encoding import PRIVATE, as_json
from threadkeep.server.followers import Dismissal, Followers
from threadkeep.server.parameters import Parameters, take_token
from threadkeep.streams import Event, Stream
from threadkeep.streams.cursor import Cursor, checked_position
from threadkeep.streams.follower import afollow

KEEP_ALIVE_S = 15.0
FAREWELL_S = 2.0
"""How long a client that has stopped reading is given to take the end of its response."""
CHUNK_BYTES = 32 << 10

_HEADERS = PRIVATE | {"content-type": "text/event-stream; charset=utf-8", "x-accel-buffering": "no"}


class Events:
    def __init__(self, db: database.Database, access: Access) -> None:
        self._engine, self._access, self._followers = db._engine, access, Followers(db)

    def routes(self) -> list[Route]:
        return [Route("/api/events", self._follow)]

    async def _follow(self, request: Request) -> Response:
        secret = take_token(request)  # an `EventSource` cannot set headers
        grant = await (self._access.grant(request) if secret is None else self._access.grant_for(secret))
        given, workers = Parameters(request, ("session", "stream", "after")), self._engine.workers
        after = checked_position(request.headers.get("last-event-id") or given.text("after"))
        stream = await workers.run(_stream, grant.scope, given)
        cursor = await workers.run(_place, stream, after)
        if cursor.head.closed_at and cursor.is_up_to_date:
            return Response(None, 204, PRIVATE)  # which stops an `EventSource` from trying again
        if request.method == "HEAD":
            return Response(None, 200, _HEADERS)
        chunks = afollow(self._engine.streams.hub, cursor, stream._create, workers, _chunks)
        return _Following(chunks, cursor.position, self._followers, grant.token_id)


def _stream(scope: database.Scope, given: Parameters) -> Stream:
    session, name = given.text("session"), given.text("stream")
    if (session is None) == (name is None):
        raise InvalidInput("give either `session` or `stream`")
    return scope.session(session)._stream() if name is None else scope.stream(name)


def _place(stream: Stream, after: int | None) -> Cursor:
    """Where to start. What is wrong with `after` is found here, while it can still be the response's status."""
    probe = stream._cursor(None)
    probe.refresh()
    head = probe.head
    if after is None or after < 0:
        after = head.gone if after is None else max(head.gone, head.last + after)
    if after and not head.born:
        raise NotFound(f"{probe.address} does not exist, so cannot go on after event {after}")
    if not head.gone <= after <= head.last:
        raise Gone(f"{probe.address} can go on after the ids {head.gone} to {head.last}, and not after {after}")
    cursor = stream._cursor(after)
    cursor.head = head
    return cursor


def _chunks(events: Iterable[Event]) -> Iterator[bytes]:
    """JSON has no line breaks, so no text can pass for a field, and every CR and LF arrives as it was."""
    frames, size = [], 0
    for event in events:
        if isinstance(event.data, bytes):
            frames.append(b"id: %d\nevent: binary\ndata: %b\n\n" % (event.id, b64encode(event.data)))
        else:
            frames.append(b"id: %d\ndata: %b\n\n" % (event.id, as_json(event.data)))
        if (size := size + len(frames[-1])) >= CHUNK_BYTES:
            yield b"".join(frames)
            frames, size = [], 0
    if frames:
        yield b"".join(frames)


def _failure(error: Exception) -> bytes:
    """Not named `error`, which an `EventSource` uses for a lost connection."""
    return b"event: failure\ndata: %b\n\n" % as_json(failures.record(error))


class _Following(Response):
    def __init__(self, chunks: AsyncGenerator[bytes, None], after: int, followers: Followers, token_id: str) -> None:
        self._chunks, self._after, self._followers, self._token_id = chunks, after, followers, token_id
        self.status_code = 200
        self.init_headers(_HEADERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        with suppress(OSError), self._followers.attending(self._token_id) as dismissal:  # a client left or stalled
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            # With an id from the start, a client that reconnects before its first event misses none.
            await self._write(b"retry: 1000\nid: %d\n\n" % self._after)
            if (farewell := await self._serve(receive, dismissal)) is not None:
                async with asyncio.timeout(FAREWELL_S):
                    await send({"type": "http.response.body", "body": farewell})

    async def _serve(self, receive: Receive, dismissal: Dismissal) -> bytes | None:
        """Returns the last words, unless the client has left."""
        relaying, leaving = asyncio.create_task(self._relay()), asyncio.create_task(_until_disconnected(receive))
        tasks = (relaying, leaving, asyncio.create_task(self._keep_alive()))
        try:
            endings: list[asyncio.Future[Any]] = [*tasks, dismissal]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if dismissal.done():
                return _failure(error) if (error := dismissal.result()) else b""
            return relaying.result() if relaying.done() else None
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _relay(self) -> bytes:
        try:
            async with aclosing(self._chunks) as chunks:
                async for chunk in chunks:
                    await self._write(chunk)
                    if len(chunk) >= CHUNK_BYTES:
                        await asyncio.sleep(0)  # a long replay takes turns with everybody else
        except OSError:
            raise
        except Exception as error:
            return _failure(error)
        return b"event: end\ndata: {}\n\n"

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_S)
            await self._write(b": keep-alive\n\n")

    async def _write(self, chunk: bytes) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})


async def _until_disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
