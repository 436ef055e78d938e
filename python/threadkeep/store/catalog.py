"""Imports every module that declares tables, procedures or operations."""

from threadkeep.store import (
    contents,
    files,
    inbox,
    leases,
    moves,
    search,
    sessions,
    stream_upkeep,
    streams,
    threads,
    tokens,
    usage,
)

__all__ = [
    "contents",
    "files",
    "inbox",
    "leases",
    "moves",
    "search",
    "sessions",
    "stream_upkeep",
    "streams",
    "threads",
    "tokens",
    "usage",
]
