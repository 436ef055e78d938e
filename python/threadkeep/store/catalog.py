"""Imports every module that declares tables, procedures or operations."""

from threadkeep.store import inbox, leases, moves, search, sessions, stream_upkeep, streams, threads, tokens, usage

__all__ = ["inbox", "leases", "moves", "search", "sessions", "stream_upkeep", "streams", "threads", "tokens", "usage"]
