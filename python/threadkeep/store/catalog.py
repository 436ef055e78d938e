"""Imports every module that declares tables, procedures or operations."""

from threadkeep.store import (
    contents,
    files,
    inbox,
    leases,
    moves,
    sealing,
    search,
    sessions,
    stream_upkeep,
    streams,
    threads,
    tokens,
    upkeep,
    usage,
)
from threadkeep.store.cold import records

__all__ = [
    "contents",
    "files",
    "inbox",
    "leases",
    "moves",
    "records",
    "sealing",
    "search",
    "sessions",
    "stream_upkeep",
    "streams",
    "threads",
    "tokens",
    "upkeep",
    "usage",
]
