"""A reader's place in a stream, with the decoder that makes reading on from there cheap."""

from collections.abc import Callable
from typing import Any

from threadkeep._core import Event, EventDecoder
from threadkeep.errors import Damaged, Gone, InvalidInput
from threadkeep.store import Store
from threadkeep.store.streams import Head, read_stream, stream_heads
from threadkeep.streams.chunks import Wrapper
from threadkeep.streams.events import Address, read_json

_MAX_ID = 2**62


def checked_position(after: int | str | None) -> int | None:
    """An id may come as text, as it does in a `Last-Event-ID` header."""
    if after is None or after == "":
        return None
    try:
        number = int(after) if isinstance(after, str) else after
    except ValueError:
        number = None
    if not isinstance(number, int) or abs(number) > _MAX_ID:
        raise InvalidInput(f"`after` must be an event's id, not {after!r}")
    return number


class Cursor:
    """`fetch` feeds `events`, which yields what follows `position` without reaching the database."""

    def __init__(
        self,
        store: Store,
        wrapper: Wrapper,
        address: Address,
        after: int | None,
        read_json: Callable[[str], Any] = read_json,
    ) -> None:
        self._store, self._wrapper, self._read_json = store, wrapper, read_json
        self.address, self.head = address, Head(address.key)
        self.was_deleted = False
        self.move_to(after or 0)
        self._start = after
        self._has_started = after is not None and after >= 0

    def move_to(self, position: int) -> None:
        self.events = EventDecoder(max(position, 0), self._read_json)
        self._fetched = 0

    @property
    def position(self) -> int:
        return self.events.position

    @property
    def is_up_to_date(self) -> bool:
        return self.position >= self.head.last

    def fetch(self) -> None:
        """Call only when `events` has run out."""
        if self._fetched > self.position:
            raise Damaged(f"stored data is damaged: the events after {self.position} are missing")
        after = self.position if self._has_started else self._start
        row, after, chunks = self._store.run(
            self.address.tenant, read_stream, self.address.key, after, after == self._fetched
        )
        head, known = Head(*row), self.head.born
        if known and head.born != known:
            self.was_deleted = True
            return
        if not self._has_started:
            self._has_started = True
            self.move_to(after)
        if after < head.gone:
            raise Gone(f"{self.address} no longer keeps events up to id {head.gone}, so cannot go on after {after}")
        if after < head.last and (not chunks or chunks[-1][0] <= after):
            raise Damaged(f"stored data is damaged: the events after {after} are missing")
        self.head = head
        if chunks:
            self.events.feed([self._wrapper.open(data, head.origin) for _, data in chunks])
            self._fetched = chunks[-1][0]

    def take(self, limit: int, max_bytes: int) -> list[Event]:
        """The next events, fetching as needed but never waiting for more."""
        events, max_bytes = self.events.take(limit, max_bytes)
        while len(events) < limit and max_bytes and not (self.head.born and self.is_up_to_date):
            self.fetch()
            if self.was_deleted or not self.head.born:
                break
            more, max_bytes = self.events.take(limit - len(events), max_bytes)
            events += more
        return events

    def refresh(self) -> bool:
        """Learns where the stream ends now. False if what was fetched earlier has been removed since."""
        rows = self._store.run(self.address.tenant, stream_heads, [self.address.key])
        known, self.head = self.head.born, Head(*rows[0]) if rows else Head(self.address.key)
        return self.head.born == known and self.head.gone <= self.position
