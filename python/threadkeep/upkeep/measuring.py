"""Where the space goes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from threadkeep.store import upkeep as stored
from threadkeep.store.cold import chores
from threadkeep.store.cold.records import LOOSE
from threadkeep.upkeep.reports import Part, Stats

if TYPE_CHECKING:
    from threadkeep.database import Scope

LARGEST = 10

_PARTS = {
    "history": ("blocks", "runs"),
    "sessions": ("threads", "labels", "scopes"),
    "inbox": ("inbox", "receipts", "leases"),
    "streams": ("stream",),
    "search": ("search_",),
    "usage": ("ledger",),
    "files": ("file_",),
}
"""How the names of each part's tables start."""


def stats(scope: Scope) -> Stats:
    store, tenant = scope._engine.store, scope._tenant
    parts = {name: Part(name, 0, 0) for name in (*_PARTS, "other")}
    tables = store.run(tenant, stored.measure_tables)
    for table, rows, size in tables:
        name = next((name for name, starts in _PARTS.items() if table.startswith(starts)), "other")
        parts[name] = Part(name, parts[name].rows + rows, parts[name].bytes + size)
    (sessions, messages, archived, archived_bytes), largest = store.run(tenant, stored.measure_threads, LARGEST)
    database_bytes, free_bytes = store.run(tenant, stored.measure_space)
    return Stats(
        database_bytes=database_bytes,
        free_bytes=free_bytes,
        sessions=sessions,
        messages=messages,
        parts=sorted(parts.values(), key=lambda part: -part.bytes),
        largest={row[0]: row[1] for row in largest},
        cold=store.run(tenant, chores.locate_tier) or None,
        archived=archived,
        archived_bytes=archived_bytes,
        objects_queued=next(rows for table, rows, _ in tables if table == LOOSE.name),
    )
