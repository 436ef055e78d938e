"""A search: candidates from the index, checked against their transcripts."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from threadkeep._core import Numbers, Query
from threadkeep.errors import Damaged, InvalidInput, NotFound, Sealed
from threadkeep.history import Thread
from threadkeep.history.transcript import head_lists
from threadkeep.limits import MAX_QUERY_CHARS
from threadkeep.sessions.reading import Excerpt, Message, excerpt
from threadkeep.sessions.rows import SessionRow
from threadkeep.sessions.search.indexing import catch_up
from threadkeep.sessions.session import Session
from threadkeep.store.search import discard_damaged_index, find_terms

if TYPE_CHECKING:
    from threadkeep.database import Scope

S = TypeVar("S")

NO_LIMIT = 1 << 60


class Hit(NamedTuple, Generic[S]):
    """A message that a search found, and its session."""

    session: S
    message: Message
    snippet: str  # a line of its text around the match


class Hits(list[Hit[S]]):
    """What a search found. `skipped` counts the sessions that it could not read, being sealed or damaged."""

    def __init__(self, hits: Iterable[Hit[S]] = (), skipped: int = 0) -> None:
        super().__init__(hits)
        self.skipped = skipped


def find(scope: Scope, text: str, limit: int | None, session: object = None) -> Hits[Session]:
    query, wanted = _checked_query(text), _checked_limit(limit)
    only = None if session is None else scope.session(session).id
    try:
        return _find(scope, query, wanted, only)
    except Damaged:  # the index itself, since a damaged session is only skipped
        scope._engine.store.run(scope._tenant, discard_damaged_index)
        return _find(scope, query, wanted, only)


def _find(scope: Scope, query: Query, wanted: int, only: str | None) -> Hits[Session]:
    store, tenant = scope._engine.store, scope._tenant
    unreadable = catch_up(store, tenant, None if only is None else [only])
    most = wanted
    while True:
        candidates, sealed = store.run(tenant, find_terms, query.terms, only, most)
        hits: list[Hit[Session]] = []
        for row, cards in candidates:
            found = Session(scope, SessionRow(*row))
            try:
                with suppress(NotFound):  # it has been deleted since
                    hits += _matches(found, cards, query, wanted - len(hits))
            except (Damaged, Sealed):
                unreadable.add(found.id)
            if len(hits) == wanted:
                break
        if len(hits) == wanted or sum(len(cards) for _, cards in candidates) < most:
            return Hits(hits, sealed + len(unreadable))
        most *= 4


def _matches(session: Session, cards: list[int], query: Query, most: int) -> list[Hit[Session]]:
    messages = session._read(partial(_still_there, session, cards)).records(session._codec)
    return [Hit(session, message, snippet) for message in messages if (snippet := query.snippet(message.text))][:most]


def _still_there(session: Session, cards: list[int], thread: Thread) -> Excerpt:
    entries = thread.numbers(head_lists(thread).transcript)
    positions = {card: position for card in cards if (position := entries.position(card)) is not None}
    return excerpt(thread, Numbers([*positions]), positions.values(), session._load)


def _checked_query(text: str) -> Query:
    if not isinstance(text, str):
        raise InvalidInput(f"a search is a string, not a {type(text).__name__}")
    if len(text) > MAX_QUERY_CHARS:
        raise InvalidInput(f"the search is {len(text):,} characters long; the limit is {MAX_QUERY_CHARS:,}")
    return Query(text)


def _checked_limit(limit: int | None) -> int:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InvalidInput(f"limit must be a number of hits or None, not {limit!r}")
    return NO_LIMIT if limit is None else min(limit, NO_LIMIT)
