"""Bringing the index level with the transcripts. Any number of processes may do it at once."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from threadkeep import _core
from threadkeep._core import Numbers, Snapshot
from threadkeep.errors import Damaged, NotFound, Sealed
from threadkeep.history import History, Thread
from threadkeep.history.codec import INERT
from threadkeep.history.readable import UNREADABLE, read_message
from threadkeep.history.seal import NO_SEAL
from threadkeep.history.transcript import head_lists
from threadkeep.store import Store, Tenant, search
from threadkeep.store.search import SPAN_CARDS, Amendment, Unindexed

THREADS_PER_PAGE = 500
MESSAGES_PER_READ = 2048
BATCH_BYTES = 2 << 20
"""Of terms. Steps on SQLite wait while a batch is written."""


class _Plan(NamedTuple):
    version: int | None
    dropped: list[int]
    cards: list[int]
    messages: Snapshot


def catch_up(store: Store, tenant: Tenant, threads: list[str] | None = None) -> set[str]:
    """Indexes all that the tenant's threads, or these, held at the call. Returns those that cannot be read."""
    indexer = None
    for names in _pages(store, tenant) if threads is None else [threads]:
        while behind := [*map(Unindexed._make, store.run(tenant, search.read_spans, names))]:
            indexer = indexer or _Indexer(store, tenant)
            if not (names := indexer.advance(behind)):
                break
    return indexer.unreadable if indexer else set()


def _pages(store: Store, tenant: Tenant) -> Iterator[list[str]]:
    after = None
    while page := store.run(tenant, search.list_unindexed, after, THREADS_PER_PAGE):
        yield [thread for _, thread in page]
        if len(page) < THREADS_PER_PAGE:
            return
        after = (page[-1][0], page[-1][1])


class _Indexer:
    def __init__(self, store: Store, tenant: Tenant) -> None:
        self._store, self._tenant = store, tenant
        self._history = History(store, 0)  # so that indexing neither evicts the threads at work nor locks them
        self.unreadable: set[str] = set()

    def advance(self, behind: list[Unindexed]) -> list[str]:
        """Indexes some of each thread, and returns those that have more to index, or that another process changed."""
        batch: list[Amendment] = []
        size, finished = 0, set()
        for state in behind:
            try:
                batch.append(self._amendment(state))
            except NotFound:
                finished.add(state.thread)
            except (Damaged, Sealed):
                self.unreadable.add(state.thread)
            else:
                size += sum(sum(map(len, terms)) for _, terms in batch[-1].added)
            if batch and (size >= BATCH_BYTES or state is behind[-1]):
                finished |= self._commit(batch)
                batch, size = [], 0
        return [
            state.thread for state in behind if state.thread not in finished and state.thread not in self.unreadable
        ]

    def _amendment(self, state: Unindexed) -> Amendment:
        thread = self._history.thread(state.thread, NO_SEAL)
        plan = self._history.read(self._tenant, thread, partial(_plan, state))
        texts = [*map(_text, plan.messages.rebuild(INERT))]
        spans: list[tuple[int, list[bytes]]] = []
        for card, terms in zip(plan.cards, _core.terms_of(texts), strict=True):
            if not spans or card != spans[-1][0] + len(spans[-1][1]) or len(spans[-1][1]) == SPAN_CARDS:
                spans.append((card, []))
            spans[-1][1].append(terms)
        stamps = state.created_us, state.stamp, search.new_stamp()
        return Amendment(state.thread, *stamps, plan.version, plan.dropped, spans)

    def _commit(self, batch: list[Amendment]) -> set[str]:
        heeded, should_merge = self._store.run(self._tenant, search.amend_index, batch)
        if should_merge:
            self._store.run(self._tenant, search.merge_index)
        return {amendment.thread for amendment in batch if amendment.version is not None}.intersection(heeded)


def _plan(state: Unindexed, thread: Thread) -> _Plan:
    """A span goes whole once any of its cards has left the transcript, and the rest of them are indexed again."""
    entries = thread.numbers(head_lists(thread).transcript)
    spans = {span: range(card, card + cards) for span, card, cards in sorted(state.spans, key=lambda span: span[1])}
    indexed = Numbers([*chain.from_iterable(spans.values())])
    left = set((indexed - entries).tolist())
    dropped = [span for span, cards in spans.items() if not left.isdisjoint(cards)] if left else []
    missing = entries - (indexed - Numbers([card for span in dropped for card in spans[span]]))
    some = sorted(set(missing.part(0, MESSAGES_PER_READ).tolist()))
    cards = thread.fetching(thread.mirror.read_cards, Numbers(some))
    messages = thread.decode_items(Numbers([card[0] for card in cards]))
    return _Plan(thread.version if len(missing) <= MESSAGES_PER_READ else None, dropped, some, messages)


def _text(stored: Any) -> str:
    """Or more than its text, since hits are checked: plain content is taken as it is, in a tenth of the time."""
    if type(stored) is dict and type(content := stored.get("content")) is str and content:
        return content
    text = read_message(stored).text
    return "" if text == UNREADABLE else text
