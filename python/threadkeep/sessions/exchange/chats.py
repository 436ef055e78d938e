"""Importing a plain chat: messages in OpenAI's format."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from threadkeep._core import Numbers
from threadkeep.errors import InvalidInput
from threadkeep.history import Draft
from threadkeep.history.messages import Kind, identify
from threadkeep.history.openai_style import TIME_FIELDS
from threadkeep.history.transcript import Lists, Origin, Transcript
from threadkeep.sessions import details, head
from threadkeep.sessions.incoming import capture_messages
from threadkeep.store.sql import now_us
from threadkeep.store.threads import UNTRUSTED, mark_origin

if TYPE_CHECKING:
    from threadkeep.database import Scope
    from threadkeep.sessions.session import Session

ROLES = "system, developer, user, assistant or tool"
EARLIEST_MS = 10**11
"""A smaller time is in seconds: as milliseconds it would be before 1974."""


def derived_id(scope: Scope, *identity: Any) -> str:
    """The same for the same import into the same scope, which is what makes it safe to repeat."""
    return blake2b(json.dumps([*scope._tenant, *identity], sort_keys=True).encode(), digest_size=16).hexdigest()


class ChatImporter:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._seen: Counter[str] = Counter()  # a file may hold the same chat twice

    def add(self, about: dict[str, Any], messages: list[Any]) -> Session:
        """`about` is what the file says beside the messages: a title, and anything else as metadata."""
        for number, message in enumerate(messages, 1):
            if not (isinstance(message, dict) and _is_message(message)):
                raise InvalidInput(f'its message {number} needs a "role", and "content" or "tool_calls"')
            if "role" in message and identify(message)[1] in (Kind.OTHER, Kind.REMOVAL):
                raise InvalidInput(f"its message {number} has the role {message['role']!r}, not {ROLES}")
        title = about["title"] if isinstance(about.get("title"), str) else None
        meta = details.checked({name: part for name, part in about.items() if name != "messages" and part is not title})
        content = derived_id(self._scope, title, meta, messages)
        self._seen[content] += 1
        id = derived_id(self._scope, content, self._seen[content])
        self._store(id, messages)
        session = self._scope.session(id)
        if (title or meta) and not session._row.details:
            session.update(title=title, meta=meta)
        return session

    def _store(self, id: str, messages: list[dict[str, Any]]) -> None:
        engine, now_ms = self._scope._engine, now_us() // 1000
        thread = engine.history.thread(id, engine.seal)
        snapshot = capture_messages(engine.codec, thread, messages)
        ids = [str(message["id"]) for message in messages if message.get("id") is not None]
        by_id = len(set(ids)) == len(ids)  # else one would be taken for an edit of another

        def change(draft: Draft) -> None:
            if thread.version:
                return
            draft.is_sealed |= engine.codec.hides_values
            transcript, items = Transcript.at(thread, Lists()), thread.numbers(snapshot.encode()[0])
            for position, item in enumerate(items.tolist()):
                origin = Origin(f"{id}/{position}", _time_ms(messages[position]) or now_ms)
                transcript.add(Numbers([item]), origin, by_id=by_id)
            head.restore(draft, head.Head(transcript.save()))
            if not engine.codec.hides_values:  # in which case every byte is the user's own serializer's
                draft.calls.append(mark_origin(id, UNTRUSTED))

        engine.history.write(self._scope._tenant, thread, change)


def _is_message(message: dict[str, Any]) -> bool:
    if "role" in message:
        said = ("content", "tool_calls", "function_call", "refusal", "audio")
        return isinstance(message["role"], str) and any(name in message for name in said)
    return isinstance(message.get("type"), str) and not message.keys().isdisjoint(("content", "call_id", "id"))


def _time_ms(message: dict[str, Any]) -> int | None:
    """ISO 8601, in UTC unless it says otherwise, or a count since 1970. Any other spelling stays in the original."""
    given = next((message[name] for name in TIME_FIELDS if name in message), None)
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(given, str):
            moment = datetime.fromisoformat(given.strip())
            return round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp())
        if isinstance(given, int | float):
            seconds = given if given < EARLIEST_MS else given / 1000
            return round(1000 * datetime.fromtimestamp(seconds, UTC).timestamp())
    return None
