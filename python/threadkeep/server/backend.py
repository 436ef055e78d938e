"""The store's operations and procedures, offered to clients that are not trusted. See `store/remote/wire.py`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from threadkeep.database import Database
from threadkeep.errors import Closed, Forbidden
from threadkeep.limits import checked_name
from threadkeep.server import arguments, failures
from threadkeep.server.access import OWN_TOKEN, Access, Grant
from threadkeep.server.bodies import read_body, unpack_body
from threadkeep.sessions.search import catch_up
from threadkeep.store import Tenant, Write, search, streams, threads, tokens
from threadkeep.store.remote import wire
from threadkeep.store.sql import PROCEDURES, Operation, Transaction
from threadkeep.workers import Batcher, Job

LARGE_BODY_BYTES = 64 << 10
"""Checking a longer one would hold up the event loop."""

_HEADERS = {wire.PROTOCOL_HEADER: wire.PROTOCOL, "content-type": wire.MEDIA_TYPE}
_RUN = arguments.check_for(tuple[Tenant, str, list[Any], dict[str, Any]])
_COMMIT = arguments.check_for(list[tuple[Tenant, list[list[Any]]]])
_BLOCK_WRITERS = {name for name, procedure in PROCEDURES.items() if "tk.blocks" in str(procedure.steps)}
_CHUNK_WRITERS = {name for name, procedure in PROCEDURES.items() if {"stream", "data"} <= procedure.parameters.keys()}

Answer = Callable[[Grant, bytes], Awaitable[bytes]]


class Backend:
    def __init__(self, db: Database, access: Access, max_request_bytes: int) -> None:
        self._store, self._workers = db._engine.store, db._engine.workers
        self._access, self._max_request_bytes = access, max_request_bytes
        self._batcher: Batcher[list[Write]] = Batcher(self._commit_together)

    def routes(self) -> list[Route]:
        answers = {wire.COMMIT: self._commit, wire.RUN: self._run, wire.HELLO: self._hello}
        return [Route(path, partial(self._respond, answer), methods=["POST"]) for path, answer in answers.items()]

    async def _respond(self, answer: Answer, request: Request) -> Response:
        try:
            grant = await self._access.grant(request)
            if (protocol := request.headers.get(wire.PROTOCOL_HEADER, "none")) != wire.PROTOCOL:
                raise wire.mismatch(protocol, wire.PROTOCOL)
            return Response(await answer(grant, await read_body(request, self._max_request_bytes)), 200, _HEADERS)
        except ClientDisconnect:
            return Response(None, 400)
        except Exception as error:
            headers = _HEADERS | failures.headers_for(error)
            return Response(wire.pack(failures.describe(error)), failures.status_of(error), headers)

    async def _hello(self, grant: Grant, body: bytes) -> bytes:
        return wire.pack((grant.user, grant.token_id, self._max_request_bytes))

    async def _run(self, grant: Grant, body: bytes) -> bytes:
        return await self._workers.run(self._run_blocking, grant, body)

    def _run_blocking(self, grant: Grant, body: bytes) -> bytes:
        claimed, *call = arguments.checked(_RUN, unpack_body(body), "the request")
        operation, given = arguments.checked_operation(*call)
        _check_allowed(grant, operation)
        if operation.writes and (written := arguments.threads_in(given)):
            operation = _marking(operation, written, grant.token_id)
        if "origin" in given:  # a client may lower the trust in what it writes, and never raise it
            given["origin"] = grant.token_id if given["origin"] in ("", grant.token_id) else threads.UNTRUSTED
        if grant.read_only and operation is search.read_spans:  # its holder cannot index them, so the server does
            given["threads"] = [*catch_up(self._store, _tenant(grant, claimed), given["threads"])]
        return wire.pack(self._store.run(_tenant(grant, claimed), operation, **given))

    async def _commit(self, grant: Grant, body: bytes) -> bytes:
        grant.check_writing()
        writes = _writes(grant, body) if len(body) < LARGE_BODY_BYTES else await self._workers.run(_writes, grant, body)
        outcomes = await self._batcher.arun(writes)
        for error in outcomes:
            if type(error) is Closed:
                raise error  # this server is going down, and the client will try the next
        return wire.pack([error and failures.describe(error) for error in outcomes])

    def _commit_together(self, jobs: list[Job[list[Write]]]) -> None:
        outcomes = iter(self._store.commit([write for job in jobs for write in job.request]))
        for job in jobs:
            job.result, job.done = [next(outcomes) for _ in job.request], True


def _tenant(grant: Grant, claimed: Tenant) -> Tenant:
    """A client may narrow what its token allows, and never widen it."""
    if grant.user and claimed.user not in ("", grant.user):
        raise Forbidden("this token is limited to another user")
    return Tenant(grant.user or checked_name("user id", claimed.user), checked_name("project folder", claimed.project))


def _check_allowed(grant: Grant, operation: Operation[..., Any]) -> None:
    if operation.writes:
        grant.check_writing()
    # Otherwise a token that is about to end could make itself a successor.
    is_reserved = (operation.admin and operation.writes) or operation.body.__module__ == tokens.__name__
    if is_reserved and grant.token_id != OWN_TOKEN:
        raise Forbidden(f"{operation.name} needs the server's own token")


def _marking(operation: Operation[..., Any], written: list[str], origin: str) -> Operation[..., Any]:
    """The operation, followed in its transaction by a note of who wrote its threads."""

    def body(tx: Transaction, /, **given: Any) -> Any:
        result = operation.body(tx, **given)
        for thread in written:
            threads.note_origin(tx, thread, origin, of_history=operation.admin or "dump" in given)
        return result

    return replace(operation, body=body, single=False)


def _writes(grant: Grant, body: bytes) -> list[Write]:
    writes = []
    for claimed, sent in arguments.checked(_COMMIT, unpack_body(body), "the request"):
        calls = [arguments.checked_call(call) for call in sent]
        write = Write(_tenant(grant, claimed), calls)
        mark = threads.mark_origin if any(call[0] in _BLOCK_WRITERS for call in calls) else threads.mark_side_origin
        calls += [mark(thread, grant.token_id) for thread in write.threads]
        appended_to = {call[1] for call in calls if call[0] in _CHUNK_WRITERS}
        calls += [streams.mark_stream_origin(stream, grant.token_id) for stream in appended_to]
        writes.append(write)
    return writes
