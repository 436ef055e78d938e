"""What people call things: a session's title and metadata, and a message's metadata."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from threadkeep.errors import Damaged, InvalidInput, NotFound, Sealed
from threadkeep.history import Draft, Thread
from threadkeep.history.codec import INERT
from threadkeep.sessions import details
from threadkeep.sessions.details import Meta
from threadkeep.store import sessions

if TYPE_CHECKING:
    from threadkeep.sessions.session import Session


def read(session: Session) -> tuple[str | None, Meta]:
    """The title and the metadata. Only a sealed thread is opened, since its row has no automatic title."""
    row = session._row
    try:
        chosen = details.unpack_from(session._engine, row.details, row.origin)
        title = chosen.get("title") or (_sealed_title(session) if row.sealed else row.automatic_title)
    except (Sealed, Damaged):  # one such session must not spoil a list
        from threadkeep.history.readable import UNREADABLE

        return UNREADABLE, {}
    meta = chosen.get("meta")
    return title if title and isinstance(title, str) else None, meta if isinstance(meta, dict) else {}


def _sealed_title(session: Session) -> str:
    from threadkeep.history.titles import automatic_title
    from threadkeep.history.transcript import head_lists, opening

    def look(thread: Thread) -> list[Any]:
        found = opening(thread, thread.numbers(head_lists(thread).transcript))
        return thread.decode_items(found.message).rebuild(INERT)

    first = session._engine.history.read(session._tenant, session._thread(), look)
    return automatic_title(first[0], session._load) if first else ""


def update(session: Session, title: str | None, meta: Mapping[str, Any] | None) -> None:
    patch: Meta = {} if meta is None else {"meta": details.checked(meta)}
    if title is not None:
        if not isinstance(title, str):
            raise InvalidInput(f"a title must be text, not a {type(title).__name__}")
        patch["title"] = title or None

    def stored() -> tuple[bytes, str]:
        session._fetch_row()
        session._check_seal()
        return session._row.details or b"", session._row.origin

    def swap(old: bytes, new: bytes) -> bool:
        store, seals = session._engine.store, session._engine.codec.seals
        return store.run(session._tenant, sessions.swap_session_details, session.id, old, new, seals)

    details.patch_stored(session._engine, patch, stored, swap)
    session.refresh()


def annotate(session: Session, message_id: str, meta: Mapping[str, Any]) -> None:
    from threadkeep.history.messages import key_of_id
    from threadkeep.history.transcript import Transcript, head_lists
    from threadkeep.sessions import annotations as message_meta

    key, packed = key_of_id(message_id), details.pack(session._engine.codec, details.checked(meta))

    def change(draft: Draft) -> None:
        if key not in Transcript.at(draft.thread, head_lists(draft.thread)):
            raise NotFound(f"the session {session.id!r} has no message {message_id!r}")
        message_meta.add(draft, key, packed)

    session._write(change)
