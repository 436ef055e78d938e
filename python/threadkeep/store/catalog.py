"""Imports every module that declares tables, procedures or operations."""

from threadkeep.store import sessions, threads

__all__ = ["sessions", "threads"]
