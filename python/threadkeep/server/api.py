"""The JSON API. Each answer is a blocking function, which a worker runs and encodes. See docs/http-api.md."""

from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any, cast

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from threadkeep.database import Database, Scope
from threadkeep.errors import Forbidden
from threadkeep.limits import MAX_MAIL_BYTES, MAX_PAGE_LENGTH
from threadkeep.server.access import Access
from threadkeep.server.bodies import read_body, read_letter
from threadkeep.server.encoding import PRIVATE, as_json
from threadkeep.server.parameters import Parameters
from threadkeep.sessions.exchange.exporting import message_record, session_record
from threadkeep.sessions.reading import Message
from threadkeep.sessions.session import Session
from threadkeep.sessions.usage import Usage, add_up
from threadkeep.store.usage import Grouping

Record = dict[str, Any]
Answer = Callable[[Scope, Parameters], Record]


def sessions(scope: Scope, given: Parameters) -> Record:
    page = scope.sessions(given.number("limit", 1, MAX_PAGE_LENGTH) or 50, cursor=given.text("cursor"))
    return {"sessions": [*map(_session_record, page)], "cursor": page.cursor, "total": page.total}


def search(scope: Scope, given: Parameters) -> Record:
    limit = given.number("limit", 1, MAX_PAGE_LENGTH) or 20
    hits = scope.search(given.required("q"), limit=limit, session=given.text("session"))
    records = [
        {"session": _session_record(session), "message": _message_record(message), "snippet": snippet}
        for session, message, snippet in hits
    ]
    return {"hits": records, "skipped": hits.skipped}


def session(scope: Scope, given: Parameters) -> Record:
    return _session_record(_session(scope, given))


def messages(scope: Scope, given: Parameters) -> Record:
    call, last = given.text("call"), given.number("last", 1, MAX_PAGE_LENGTH)
    page = _session(scope, given).messages(
        last=last or (100 if call is None else None),
        after=given.text("after"),
        before=given.number("before"),
        call=call,
    )
    record = message_record if given.flag("original") else _message_record
    return {"messages": [*map(record, page)], "cursor": page.cursor, "reset": page.reset}


def inbox(scope: Scope, given: Parameters) -> Record:
    return {"mail": [mail._asdict() for mail in _session(scope, given).inbox()]}


def turns(scope: Scope, given: Parameters) -> Record:
    return {"turns": [turn._asdict() for turn in _session(scope, given).turns()]}


def diff(scope: Scope, given: Parameters) -> Record:
    found = _session(scope, given).diff(given.number("turn", -(10**15)))
    skipped = [{"path": str(path), "reason": path.reason} for path in found.skipped]
    return {"files": [file._asdict() for file in found.files], "skipped": skipped}


def usage(scope: Scope, given: Parameters) -> Record:
    by = cast(Grouping | None, given.text("by"))
    only = None if given.text("session") is None else _session(scope, given).id
    found = add_up(scope, only, by, given.day("since"), given.day("until"))
    if isinstance(found, Usage):
        return _usage_record(found)
    keyed = ((key.isoformat() if isinstance(key, date) else key, group) for key, group in found.items())
    return {"groups": [{by: key, **_usage_record(group)} for key, group in keyed]}


def streams(scope: Scope, given: Parameters) -> Record:
    return {"streams": [info._asdict() for info in scope._engine.streams.describe(scope._tenant)]}


def stats(scope: Scope, given: Parameters) -> Record:
    if not isinstance(scope, Database):
        raise Forbidden("storage is measured for the whole database, and this token is limited to one user")
    found = scope.stats()
    shown = ("database_bytes", "free_bytes", "sessions", "messages", "archived", "archived_bytes")
    return {name: getattr(found, name) for name in shown} | {
        "parts": [part._asdict() for part in found.parts],
        "largest": [{"session": id, "bytes": size} for id, size in found.largest.items()],
    }


def send(body: bytes, scope: Scope, given: Parameters) -> Record:
    """Only text is taken, so the thread holds nothing that its readers must be wary of."""
    letter = read_letter(body)
    recipient = scope.session(given.required("session"), create=given.flag("create"))
    return {"id": recipient.send(letter["text"], id=letter.get("id"))}


def _session(scope: Scope, given: Parameters) -> Session:
    return scope.session(given.required("session"))


def _session_record(session: Session) -> Record:
    return session_record(session) | {"status": session.status, "owner": session.owner, "project": session.project}


def _message_record(message: Message) -> Record:
    """Without `original`, which repeats the text and may hold whole images."""
    record = message_record(message._replace(original={}))
    del record["original"]
    return record


def _usage_record(usage: Usage) -> Record:
    return usage._asdict() | {"total": usage.total}


READS: dict[Answer, tuple[str, ...]] = {
    sessions: ("limit", "cursor"),
    search: ("q", "limit", "session"),
    session: ("session",),
    messages: ("session", "last", "after", "before", "call", "original"),
    inbox: ("session",),
    turns: ("session",),
    diff: ("session", "turn"),
    usage: ("session", "by", "since", "until"),
    streams: (),
    stats: (),
}
"""Each is served under its own name, and takes these parameters."""


class Api:
    def __init__(self, db: Database, access: Access, max_request_bytes: int) -> None:
        self._workers, self._access = db._engine.workers, access
        self._max_body_bytes = min(max_request_bytes, MAX_MAIL_BYTES)

    def routes(self) -> list[Route]:
        reads = [Route(f"/api/{answer.__name__}", partial(self._read, answer)) for answer in READS]
        return [*reads, Route("/api/send", self._send, methods=["POST"])]

    async def _read(self, answer: Answer, request: Request) -> Response:
        grant = await self._access.grant(request)
        return await self._respond(answer, grant.scope, Parameters(request, READS[answer]))

    async def _send(self, request: Request) -> Response:
        grant = await self._access.grant(request)
        grant.check_writing()
        given = Parameters(request, ("session", "create"))
        try:
            body = await read_body(request, self._max_body_bytes)
        except ClientDisconnect:
            return Response(None, 400)
        return await self._respond(partial(send, body), grant.scope, given)

    async def _respond(self, answer: Answer, scope: Scope, given: Parameters) -> Response:
        content = await self._workers.run(lambda: as_json(answer(scope, given)))
        return Response(content, headers=PRIVATE, media_type="application/json")
