"""Imports every module that declares tables, procedures or operations."""

from threadkeep.store import threads

__all__ = ["threads"]
