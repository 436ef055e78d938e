"""Mail: messages that wait, durably and in order, for whoever runs the session."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import ormsgpack

from threadkeep import _core
from threadkeep.errors import Damaged, Forbidden, InvalidInput, NotFound, Refused, Sealed, TooLarge, Unserializable
from threadkeep.history.codec import INERT, Codec
from threadkeep.history.entries import key_of
from threadkeep.history.messages import Kind, identify
from threadkeep.history.packed import value_in
from threadkeep.history.readable import read_message
from threadkeep.history.serializers import may_open
from threadkeep.limits import MAX_MAIL_BYTES, SERIALIZED_GROWTH, checked_name
from threadkeep.sessions.incoming import plain_message
from threadkeep.sessions.lease import new_token, stopped
from threadkeep.sessions.rows import moment, new_id, no_such_session, sealed
from threadkeep.store import Call, Tenant, Write, inbox, leases
from threadkeep.store.sql import now_us

if TYPE_CHECKING:
    from threadkeep.database import Engine
    from threadkeep.sessions.session import Session

COMPRESS_FROM_BYTES = 2048


class Mail(NamedTuple):
    """A message in the inbox."""

    id: str
    role: str
    text: str
    created_at: datetime
    original: dict[str, Any]

    def identified(self) -> dict[str, Any]:
        """The message as it enters the transcript: under the mail's id, unless it has one of its own."""
        return {**self.original, "id": self.original.get("id") or self.id}


class Inbox:
    """One thread's inbox. Reading removes nothing: mail leaves in the commit that puts it in the history."""

    def __init__(self, engine: Engine, tenant: Tenant, thread: str, codec: Codec | None = None) -> None:
        self._engine, self._store, self._codec = engine, engine.store, codec or engine.codec
        self._tenant, self.thread = tenant, thread

    @classmethod
    def of(cls, session: Session) -> Inbox:
        return cls(session._engine, session._tenant, session.id)

    def letter(self, given: Any, id: object) -> tuple[str, Call]:
        """The id of what a caller sends, and the call that posts it as it is now."""
        message = plain_message(given)
        read = read_message(message)
        is_speech = identify(message)[1] in (Kind.USER, Kind.SYSTEM, Kind.ASSISTANT)
        if not is_speech or read.calls or read.answers or not isinstance(message.get("content"), str | list):
            raise InvalidInput("mail is a user, system or assistant message with content, and no tool call or result")
        name = (read.id or new_id()) if id is None else _checked_id(id)
        return name, self.posting(name, message)

    def posting(self, id: str, message: dict[str, Any]) -> Call:
        packed = _pack(self._codec, id, now_us(), message)
        return inbox.post_mail(self.thread, key_of(id), new_token(), packed, int(self._codec.seals))

    def post(self, calls: Sequence[Call]) -> None:
        (error,) = self._store.commit([Write(self._tenant, calls)])
        if isinstance(error, NotFound):
            raise no_such_session(self.thread)
        if isinstance(error, Refused) and error.reason == inbox.SEALED:
            if not self._codec.seals:
                raise sealed(self.thread)
            from threadkeep.sessions.sealing import seal

            seal(self._engine.history, self._tenant, self.thread, self._codec)
            self.post(calls)
        elif error is not None:
            raise error

    def withdraw(self, id: object) -> bool:
        name = key_of(_checked_id(id))
        ticket = self._store.run(self._tenant, inbox.find_ticket, self.thread, name)
        return bool(ticket) and self._store.run(self._tenant, inbox.withdraw_mail, self.thread, name, ticket)

    def read(self, token: int = 0) -> dict[int, Mail]:
        """What waits, by ticket, oldest first. Given a run's token, it raises if that run should not go on."""
        holder, is_stopping, origin, rows = self._store.run(self._tenant, inbox.read_inbox, self.thread)
        if token and holder != token:
            raise leases.fenced(self.thread)
        if token and is_stopping:
            raise stopped(self.thread)
        is_trusted = origin in ("", self._store.origin)
        return {ticket: _unpack(self._codec, data, is_trusted) for ticket, data in rows}

    def take(self, mail: dict[int, Mail]) -> dict[int, Mail]:
        """Keeps this mail from being withdrawn, and returns what has not been already."""
        taken = set(self._store.run(self._tenant, inbox.take_mail, self.thread, list(mail))) if mail else ()
        return {ticket: one for ticket, one in mail.items() if ticket in taken}


def _checked_id(id: object) -> str:
    if not (name := checked_name("message id", id)):
        raise InvalidInput("the message id is empty")
    return name


def repacked(codec: Codec, block: bytes, is_trusted: bool) -> bytes:
    mail = _unpack(codec, block, is_trusted)
    return _pack(codec, mail.id, (mail.created_at - moment(0)) // timedelta(microseconds=1), mail.original)


def _pack(codec: Codec, id: str, sent_us: int, message: dict[str, Any]) -> bytes:
    try:
        text = json.dumps([id, sent_us, message], ensure_ascii=False, separators=(",", ":"))
        data = text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Unserializable(f"mail must be made of JSON values and valid text: {error}") from error
    if len(data) > MAX_MAIL_BYTES:
        raise TooLarge(f"the message is {len(data):,} bytes long; the limit for mail is {MAX_MAIL_BYTES:,}")
    _core.Mirror().capture(INERT, json.loads(text))  # what a transcript would refuse would block the inbox
    payload = ormsgpack.packb(codec.dumps(text) if codec.hides_values else (None, data))
    return codec.seal.close(_core.pack_block(payload, compress=len(payload) >= COMPRESS_FROM_BYTES))


def _unpack(codec: Codec, block: bytes, is_trusted: bool) -> Mail:
    try:
        tag, data = value_in(codec.seal.open(block), SERIALIZED_GROWTH * MAX_MAIL_BYTES)
        if tag is not None and not codec.hides_values:
            raise Sealed("this mail was written through a serializer: pass it to `open` as `serde=`")
        if tag is not None and not may_open(codec, is_trusted=is_trusted):
            raise Forbidden("this session was imported or written by somebody else, so its sealed mail is not opened")
        id, sent_us, message = json.loads(data if tag is None else codec.loads(tag, data))
        read = read_message(message)
        return Mail(id, read.role, read.text, moment(sent_us), read.fields)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise Damaged(f"the inbox holds malformed mail: {error}") from error
