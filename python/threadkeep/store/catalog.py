"""Imports every module that declares tables, procedures or operations."""

from threadkeep.store import inbox, leases, moves, sessions, stream_upkeep, streams, threads, tokens

__all__ = ["inbox", "leases", "moves", "sessions", "stream_upkeep", "streams", "threads", "tokens"]
