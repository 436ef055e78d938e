"""Retention and checking, a bounded batch of streams at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from threadkeep.errors import Damaged, Gone, InvalidInput, Sealed
from threadkeep.store import Tenant
from threadkeep.store import stream_upkeep as stored
from threadkeep.store.sql import now_us
from threadkeep.store.threads import erase_freed
from threadkeep.streams.cursor import Cursor
from threadkeep.streams.events import Address
from threadkeep.streams.stream import Streams
from threadkeep.streams.writer import Append, new_token

BATCH_STREAMS = 100
PACK_IDLE = timedelta(minutes=10)


@dataclass
class StreamUpkeep:
    """How many streams were dealt with in each way, or in a dry run would be."""

    expired: int = 0
    trimmed: int = 0
    closed: int = 0
    packed: int = 0
    events_removed: int = 0
    finished: bool = True
    """False if it stopped at its limit with more to do."""
    last: str = ""
    """Then, where to go on `after`."""


def maintain_streams(
    streams: Streams,
    tenant: Tenant,
    *,
    expire_closed: timedelta | None = None,
    close_abandoned: timedelta | None = None,
    trim_threads: timedelta | None = None,
    pack_idle: timedelta | None = PACK_IDLE,
    limit: int | None = None,
    after: str = "",
    dry_run: bool = False,
) -> StreamUpkeep:
    """Applies retention to up to `limit` streams. A window of `None` turns its rule off.

    `expire_closed` removes the events of streams closed for that long; `close_abandoned` closes
    named streams without an append for that long; `trim_threads` removes threads' older events,
    in whole packs; `pack_idle` compresses the tails of quiet streams.
    """
    now, store, report = now_us(), streams.store, StreamUpkeep()
    closed, old, abandoned, idle = (_cutoff(now, w) for w in (expire_closed, trim_threads, close_abandoned, pack_idle))
    while rows := store.run(tenant, stored.streams_due, after, BATCH_STREAMS, closed, old, abandoned, idle):
        if limit is not None:
            rows, report.finished, limit = rows[:limit], len(rows) <= limit, max(0, limit - len(rows))
        to_remove = {key: events for key, _, events, _, _ in rows if events}
        to_close = [key for key, _, _, is_abandoned, _ in rows if is_abandoned]
        to_pack = [key for key, _, _, _, is_idle in rows if is_idle]
        if not dry_run:
            if to_remove:
                removed = store.run(tenant, stored.trim_streams, list(to_remove), closed, old, new_token())
                to_remove = {key: events or to_remove[key] for key, events in removed.items()}
            if to_close:
                to_close = store.run(tenant, stored.close_abandoned, to_close, abandoned, now, new_token())
            for key in to_pack:
                with suppress(Sealed, Damaged):  # one that cannot be read must not stop the rest; `check` names it
                    streams.batcher.run(Append(Address.from_key(tenant, key), [], 0, packs=True))
        trimmed = sum(bool(of_thread) for key, of_thread, *_ in rows if key in to_remove)
        report.trimmed += trimmed
        report.expired += len(to_remove) - trimmed
        report.events_removed += sum(to_remove.values())
        report.closed += len(to_close)
        report.packed += len(set(to_pack) - set(to_remove))
        report.last = after = rows[-1][0] if rows else after
        if not report.finished:
            break
    if report.packed and not dry_run:
        store.run(tenant, erase_freed)
    return report


def check_streams(streams: Streams, tenant: Tenant) -> Iterator[str]:
    """Decodes every event that is kept, and yields a line for each stream that fails.

    Streams sealed by a serializer that this database was not opened with are skipped.
    """
    after = ""
    while keys := streams.store.run(tenant, stored.all_streams, after, BATCH_STREAMS):
        for key in keys:
            cursor = Cursor(streams.store, streams.wrapper, Address.from_key(tenant, key), None)
            try:
                while cursor.take(1000, 1 << 20):
                    pass
            except (Gone, Sealed):
                continue
            except Damaged as error:
                yield f"{cursor.address}, after event {cursor.position}: {error}"
        after = keys[-1]


def _cutoff(now: int, window: timedelta | None) -> int:
    if window is None:
        return 0
    if window < timedelta(0):
        raise InvalidInput(f"a retention window cannot be negative: {window}")
    return max(0, now - window // timedelta(microseconds=1))
