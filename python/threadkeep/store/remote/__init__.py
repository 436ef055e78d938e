"""A store behind `threadkeep serve`. It offers the same operations and procedures, one request each."""

from threadkeep.store.remote.client import RemoteStore

__all__ = ["RemoteStore"]
