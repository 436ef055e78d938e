"""Which messages the search index holds, and which of them a tenant's search finds.

A *span* is up to 32 consecutive cards of one transcript. A thread's `is_indexed` is 0 from when its
transcript changes until its spans are right again. Its `index_stamp` is replaced whenever they
change, so that of two processes that index it at once only one is heeded.
"""

import os
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from threadkeep.errors import Damaged, InvalidInput
from threadkeep.limits import MAX_QUERY_CHARS
from threadkeep.store.postings import Postings, discard
from threadkeep.store.sessions import in_scope, select_sessions
from threadkeep.store.sql import Row, Table, Transaction, operation
from threadkeep.store.threads import BEFORE_DELETE, VISIBLE

SPAN_CARDS = 32
LOOK_UP_SPANS = 1000
"""With more matching spans than this, it is quicker to go through the newest threads until enough have one."""

FIRST_PAGE_THREADS = 32
LONGEST_PAGE_THREADS = 8192


def _erase(tx: Transaction, threads: list[str]) -> None:
    """Takes locked threads out of the index."""
    sql = "DELETE FROM tk.search_spans WHERE thread IN :threads RETURNING span"
    if spans := [span for (span,) in tx.rows(sql, threads=threads)]:
        try:
            postings = Postings(tx, lock=True)
            postings.remove(spans)
            postings.save()
        except Damaged:
            _start_over(tx)


def _start_over(tx: Transaction) -> None:
    """The index only repeats the transcripts, so the next search makes it again."""
    tx.change("UPDATE tk.threads SET is_indexed = 0, index_stamp = :stamp", stamp=new_stamp())
    discard(tx)
    tx.change("DELETE FROM tk.search_spans")


SPANS = Table(
    "search_spans",
    {"span": "INTEGER NOT NULL", "thread": "TEXT NOT NULL", "card": "INTEGER NOT NULL", "cards": "INTEGER NOT NULL"},
    key="span",
    indexes=["(thread)"],
    dumped=False,
)
BEFORE_DELETE.append(_erase)


class Unindexed(NamedTuple):
    thread: str
    created_us: int
    stamp: int
    spans: list[tuple[int, int, int]]  # each with its first card and how many it has


class Amendment(NamedTuple):
    """A change to one thread's spans, heeded only if they are still as they were listed."""

    thread: str
    created_us: int
    stamp: int
    new_stamp: int
    version: int | None  # of the thread, if this brings the index level with it
    dropped: list[int]
    added: list[tuple[int, list[bytes]]]  # a first card, and the terms of each card from there


def new_stamp() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


def _behind(tx: Transaction, *, sealed: bool) -> str:
    # The project is not spelled as `in_scope` does, since its index would have every thread read.
    owner = "AND owner = :user" if tx.tenant.user else ""
    return f"is_indexed = 0 AND sealed = {sealed:d} {owner} AND (:project = '' OR project = :project)"


@operation(single=True)
def list_unindexed(tx: Transaction, after: tuple[str, str] | None, limit: int) -> list[Row]:
    """A page of `(owner, thread)` for the threads that the index lags behind."""
    owner, thread = after or ("", "")
    return tx.rows(
        f"""SELECT owner, thread FROM tk.threads WHERE {_behind(tx, sealed=False)}
            {"AND (owner, thread) > (:owner, :thread)" if after else ""} ORDER BY owner, thread LIMIT :limit""",
        owner=owner,
        thread=thread,
        limit=limit,
    )


@operation(single=True)
def read_spans(tx: Transaction, threads: list[str]) -> list[Row]:
    """An `Unindexed` for each of these threads that the index still lags behind."""
    rows = tx.rows(
        f"""SELECT thread, created_at, index_stamp, span, card, cards FROM tk.threads
            LEFT JOIN tk.search_spans USING (thread)
            WHERE thread IN :threads AND is_indexed + sealed = 0 AND {VISIBLE} ORDER BY thread""",
        threads=threads,
    )
    groups = groupby(rows, itemgetter(0, 1, 2))
    return [(*head, [tuple(row[3:]) for row in spans if row[3] is not None]) for head, spans in groups]


@operation(writes=True)
def amend_index(tx: Transaction, amendments: list[Amendment]) -> tuple[list[str], bool]:
    """The threads whose amendments were heeded, and whether `merge_index` has work to do."""
    rows = tx.rows(
        f"""SELECT thread, created_at, index_stamp, version FROM tk.threads
            WHERE thread IN :threads AND sealed + 0 = 0 AND {VISIBLE} ORDER BY thread FOR UPDATE""",
        threads=[amendment.thread for amendment in amendments],
    )
    states = {thread: state for thread, *state in rows}
    postings = Postings(tx, lock=True)
    heeded: list[str] = []
    dropped: list[int] = []
    added: list[tuple[str, int, list[bytes]]] = []
    for one in amendments:
        *seen, version = states.pop(one.thread, [None])
        if seen != [one.created_us, one.stamp]:
            continue
        heeded.append(one.thread)
        tx.change(
            "UPDATE tk.threads SET index_stamp = :stamp, is_indexed = :indexed WHERE thread = :thread",
            thread=one.thread,
            stamp=one.new_stamp,
            indexed=int(one.version == version),
        )
        if one.dropped:
            sql = "DELETE FROM tk.search_spans WHERE span IN :spans AND thread = :thread RETURNING span"
            dropped += [span for (span,) in tx.rows(sql, thread=one.thread, spans=one.dropped)]
        added += [(one.thread, card, terms) for card, terms in one.added if 0 <= card < 1 << 62]
    numbered = enumerate(added, postings.next_span)
    tx.insert(SPANS, [(span, thread, card, len(terms)) for span, (thread, card, terms) in numbered])
    postings.remove(dropped)
    postings.add([terms for _, _, terms in added])
    postings.save()
    return heeded, bool(postings.due_for_merging())


@operation(writes=True)
def merge_index(tx: Transaction) -> None:
    """Apart from `amend_index`, so that no thread stays locked meanwhile."""
    postings = Postings(tx, lock=True)
    postings.merge()
    postings.save()


@operation(admin=True)
def verify_index(tx: Transaction) -> None:
    """Raises `Damaged` unless it is sound."""
    try:
        Postings(tx).verify()
    except Damaged as error:
        raise Damaged(f"the search index is damaged, and is made again when a search finds that: {error}") from None


@operation(writes=True)
def discard_damaged_index(tx: Transaction) -> None:
    """Changes nothing if it is sound."""
    try:
        Postings(tx).verify()
    except Damaged:
        _start_over(tx)


@operation(erases=True)
def unindex(tx: Transaction, threads: list[str]) -> None:
    """Erases these threads' words, and defeats any indexing of them under way. Run it once text has been removed."""
    sql = f"SELECT thread FROM tk.threads WHERE thread IN :threads AND {VISIBLE} ORDER BY thread FOR UPDATE"
    own = [thread for (thread,) in tx.rows(sql, threads=threads)]
    sql = "UPDATE tk.threads SET is_indexed = 0, index_stamp = :stamp WHERE thread IN :threads"
    tx.change(sql, threads=own, stamp=new_stamp())
    _erase(tx, own)


@operation()
def find_terms(tx: Transaction, terms: list[int], thread: str | None, limit: int) -> tuple[list[Row], int]:
    """Up to `limit` cards that hold every term, as `(session's row, cards)`, newest first; and how many
    threads are sealed, and so were not searched."""
    if len(terms) > 20 * MAX_QUERY_CHARS or not all(0 <= term < 1 << 32 for term in terms):
        raise InvalidInput("these are not the terms of a query")
    only = "" if thread is None else "AND thread = :thread"
    masks = Postings(tx).match(terms)
    is_common = thread is None and len(masks) > LOOK_UP_SPANS
    spans = _newest_spans(tx) if is_common else _spans_among(tx, thread, [*masks])
    found: dict[str, list[int]] = {}
    for name, matching in groupby((span for span in spans if span[0] in masks), itemgetter(1)):
        cards = [card + bit for span, _, card in matching for bit in range(SPAN_CARDS) if masks[span] >> bit & 1]
        found[name] = sorted(cards, reverse=True)[:limit]
        if (limit := limit - len(cards)) <= 0:
            break
    rows = {row[0]: row for row in tx.rows(f"{select_sessions(tx)} WHERE thread IN :threads", threads=[*found])}
    sql = f"SELECT count(*) FROM tk.threads WHERE {_behind(tx, sealed=True)} {only}"
    return [(rows[name], cards) for name, cards in found.items()], tx.rows(sql, thread=thread or "")[0][0]


def _spans_among(tx: Transaction, thread: str | None, spans: list[int]) -> Iterator[Row]:
    if spans:
        yield from tx.rows(
            f"""SELECT span, thread, card FROM tk.search_spans JOIN tk.threads USING (thread)
                WHERE {"span IN :spans" if thread is None else "thread = :thread"} AND sealed + 0 = 0 AND {VISIBLE}
                    AND (:project = '' OR project = :project)
                ORDER BY updated_at + 0 DESC, thread DESC""",
            thread=thread or "",
            spans=spans if thread is None else [],
        )


def _newest_spans(tx: Transaction) -> Iterator[Row]:
    below: Row = ()
    length = FIRST_PAGE_THREADS
    while rows := tx.rows(
        f"""SELECT span, thread, card, updated_at FROM (
                SELECT thread, updated_at FROM tk.threads WHERE {in_scope(tx)} AND sealed + 0 = 0
                    {"AND (updated_at, thread) < (:time, :thread)" if below else ""}
                ORDER BY updated_at DESC, thread DESC LIMIT :limit
            ) AS newest LEFT JOIN tk.search_spans USING (thread) ORDER BY updated_at DESC, thread DESC""",
        thread=below[1] if below else "",
        time=below[3] if below else 0,
        limit=length,
    ):
        yield from (row[:3] for row in rows)
        below, length = rows[-1], min(4 * length, LONGEST_PAGE_THREADS)
