"""A session as JSON Lines or Markdown.

JSON Lines start with the session, go on with a readable line for each message and then the thread's
rows, which an import is made from, and end with a line that shows the file to be whole.
"""

from __future__ import annotations

import json
import os
import re
from base64 import b64encode
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TextIO

from threadkeep._core import Opaque
from threadkeep.errors import InvalidInput
from threadkeep.sessions import details
from threadkeep.sessions.rows import no_such_session
from threadkeep.store import threads
from threadkeep.store.sql import FORMAT_VERSION

if TYPE_CHECKING:
    from threadkeep.sessions.reading import Message
    from threadkeep.sessions.session import Session

Format = Literal["jsonl", "markdown"]
Target = str | os.PathLike[str] | TextIO

MARK = "threadkeep"
"""The field that each line of an export has, and that says what the line is."""

TABLES = ("threads", "blocks", "runs", "ledger", "inbox", "receipts", "file_steps", "file_copies")

_PLAIN = frozenset([str, int, bool, type(None)])
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def export(session: Session, file: Target | None, format: Format | None) -> str:
    is_path = isinstance(file, str | os.PathLike)
    format = format or ("markdown" if is_path and str(file).lower().endswith((".md", ".markdown")) else "jsonl")
    if format not in ("jsonl", "markdown"):
        raise InvalidInput(f"unknown format {format!r}: use 'jsonl' or 'markdown'")
    session.refresh()
    session._check_seal()
    text = "".join(_markdown(session) if format == "markdown" else map(_line, _records(session)))
    if isinstance(file, str | os.PathLike):
        with open(file, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as opened:
            opened.write(text)
    elif file is not None:
        file.write(text)
    return text


def session_record(session: Session) -> dict[str, Any]:
    names = ("id", "title", "created_at", "updated_at", "message_count", "meta")
    return {name: getattr(session, name) for name in names}


def message_record(message: Message) -> dict[str, Any]:
    record = message._asdict() | {"tool_calls": [call._asdict() for call in message.tool_calls]}
    return dict(jsonable(record))


def _records(session: Session) -> Iterator[dict[str, Any]]:
    messages = session.messages()
    dump = session._engine.store.run(session._tenant, threads.dump_thread, session.id)
    if dump is None:
        raise no_such_session(session.id)
    dump["threads"][0].update(owner="", project="", origin="", history_origin="")
    chosen = details.unpack_from(session._engine, session._row.details, session._row.origin).get("title")
    yield jsonable({MARK: "session", "format": FORMAT_VERSION, **session_record(session), "chosen_title": chosen})
    yield from ({MARK: "message", **message_record(message)} for message in messages)
    yield from ({MARK: "row", "table": table, "row": jsonable(row)} for table in TABLES for row in dump[table])
    yield {MARK: "end", "rows": sum(len(dump[table]) for table in TABLES)}


def _line(record: dict[str, Any]) -> str:
    """Readable, but with nothing that a terminal obeys or that a reader of lines would split at."""
    text = _as_json(record)
    if text.isascii() and "\x7f" not in text:
        return text + "\n"
    return re.sub(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", lambda m: f"\\u{ord(m[0]):04x}", text) + "\n"


def jsonable(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, dict):
        return {str(name): jsonable(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [*map(jsonable, value)]
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Opaque):
        return {"serialized": value.tag, "data": jsonable(value.data)}
    if isinstance(value, float):
        return value if value - value == 0 else str(value)  # JSON has no NaN or infinity
    return value if isinstance(value, str | int | None) else repr(value)


def _markdown(session: Session) -> Iterator[str]:
    yield f"# {' '.join((session.title or session.id).split())}\n"
    for message in session.messages():
        speaker = "Summary" if message.kind == "summary" else " ".join(message.role.split()).capitalize()
        yield f"\n## {speaker} ({message.created_at:%Y-%m-%d %H:%M} UTC)\n"
        if message.thinking:
            yield "\n" + "".join(f"> {line}\n" for line in message.thinking.splitlines())
        if message.text:
            yield _fenced(message.text) if message.role == "tool" else f"\n{message.text}\n"
        for call in message.tool_calls:
            yield _fenced(f"{call.name}({call.arguments})")


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"\n{fence}\n{text}\n{fence}\n"
