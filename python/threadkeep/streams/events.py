"""The values that streams take and give."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from threadkeep._core import Event, freeze_events
from threadkeep.store import Tenant
from threadkeep.store.sql import Row
from threadkeep.store.streams import named_key, thread_key

Frozen = bytes | str | tuple[str]
"""An event that nobody can change: a JSON value is its text, in a tuple."""

_write_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_scan_json = json.JSONDecoder().raw_decode


def freeze(events: Iterable[Any]) -> tuple[list[Frozen], int]:
    """The events and their size in bytes."""
    return freeze_events(events, _write_json)


def read_json(text: str) -> Any:
    return _scan_json(text)[0]


def thaw(event: Frozen) -> Any:
    return read_json(event[0]) if isinstance(event, tuple) else event


class Address(NamedTuple):
    """A stream, and who is asking for it. A thread's stream has the thread's id as its name."""

    tenant: Tenant
    key: str
    name: str
    of_thread: bool

    @classmethod
    def named(cls, tenant: Tenant, name: str) -> Self:
        return cls(tenant, named_key(tenant.user, name), name, False)

    @classmethod
    def thread(cls, tenant: Tenant, thread: str) -> Self:
        return cls(tenant, thread_key(thread), thread, True)

    @classmethod
    def from_key(cls, tenant: Tenant, key: str) -> Self:
        if key.startswith(prefix := thread_key("")):
            return cls.thread(tenant, key.removeprefix(prefix))
        owner_length, _, rest = key[1:].partition(":")
        return cls(tenant, key, rest[int(owner_length) :], False)

    def __str__(self) -> str:
        return f"the stream {'of thread ' * self.of_thread}{self.name!r}"


class EventPage(list[Event]):
    """Events in order. Pass `cursor` as `after` to read on."""

    def __init__(self, events: Iterable[Event], *, cursor: int, up_to_date: bool, closed: bool) -> None:
        super().__init__(events)
        self.cursor = cursor
        self.up_to_date = up_to_date
        """Nothing followed these events when they were read."""
        self.closed = closed
        """Nothing ever will."""


class StreamInfo(NamedTuple):
    """What a stream holds now: `events` of them, ending with `last_id`."""

    name: str
    owner: str
    events: int
    last_id: int
    closed: bool
    created_at: datetime
    updated_at: datetime
    raw_bytes: int
    stored_bytes: int

    @classmethod
    def from_row(cls, row: Row) -> Self:
        """From the store's description of a stream."""
        key, owner, gone, last, closed_at, created_at, touched_at, raw_bytes, stored_bytes = row
        name = Address.from_key(Tenant(owner), key).name
        created, updated = (datetime.fromtimestamp(time / 1e6, UTC) for time in (created_at, touched_at))
        return cls(name, owner, last - gone, last, bool(closed_at), created, updated, raw_bytes, stored_bytes)
