"""Telling apart the chats and exports in a file. Each is stored whole or not at all, before the next is read."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

from threadkeep.errors import InvalidInput, Unserializable
from threadkeep.limits import MAX_IMPORT_CHARACTERS
from threadkeep.sessions.exchange.chats import ChatImporter
from threadkeep.sessions.exchange.dumps import import_export
from threadkeep.sessions.exchange.exporting import MARK
from threadkeep.sessions.exchange.json_values import Source, Value, too_long, values_in

if TYPE_CHECKING:
    from threadkeep.database import Scope
    from threadkeep.sessions.session import Session


def import_sessions(scope: Scope, source: Source) -> list[Session]:
    chats, imported = ChatImporter(scope), []
    for (kind, _), group in groupby(map(_with_known_case, values_in(source)), _Grouping()):
        values = list(_within_limit(group))
        first = values[0].value
        try:
            if kind == "export":
                imported.append(import_export(scope, [value.value for value in values]))
            elif kind == "messages":
                imported.append(chats.add({}, [value.value for value in values]))
            else:
                about, messages = (first, first["messages"]) if isinstance(first, dict) else ({}, first)
                imported.append(chats.add(about, [*map(_lower_case, messages)]))
        except (InvalidInput, Unserializable) as error:
            raise InvalidInput(f"cannot import the chat that starts on line {values[0].line}: {error}") from error
    if not imported:
        raise InvalidInput("there is no chat in the file")
    return imported


class _Grouping:
    """Gives the values that make one session the same key."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, found: Value) -> tuple[str, int]:
        value = found.value
        if isinstance(value, dict) and MARK in value:
            self._count += value[MARK] == "session"
            return "export", self._count
        if isinstance(value, list) or (isinstance(value, dict) and isinstance(value.get("messages"), list)):
            self._count += 1
            return "chat", self._count
        if isinstance(value, dict) and ("role" in value or "type" in value):
            return "messages", found.array
        raise InvalidInput(f'line {found.line} holds neither a message with a "role" nor a chat with "messages"')


def _within_limit(values: Iterator[Value]) -> Iterator[Value]:
    size = 0
    for value in values:
        if (size := size + value.size) > MAX_IMPORT_CHARACTERS:
            raise too_long(value.line)
        yield value


def _with_known_case(found: Value) -> Value:
    return found._replace(value=_lower_case(found.value))


def _lower_case(value: Any) -> Any:
    """Some programs write "Role": "User"."""
    if not isinstance(value, dict) or MARK in value:
        return value
    known = ("role", "content", "messages", "title", "id", "name", "tool_calls", "tool_call_id")
    value = {name.lower() if name.lower() in known else name: part for name, part in value.items()}
    return value | {"role": value["role"].strip().lower()} if isinstance(value.get("role"), str) else value
