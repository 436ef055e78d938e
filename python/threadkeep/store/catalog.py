"""Imports every module that declares tables, procedures or operations."""

from threadkeep.store import inbox, leases, moves, sessions, threads, tokens

__all__ = ["inbox", "leases", "moves", "sessions", "threads", "tokens"]
