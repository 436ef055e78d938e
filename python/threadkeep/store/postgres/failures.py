"""What PostgreSQL's errors mean to a caller."""

import psycopg

from threadkeep.errors import Damaged, DiskFull, InvalidInput, Refused, StorageError, ThreadkeepError
from threadkeep.store.postgres.address import Address
from threadkeep.store.postgres.dialect import LOCK_TIMEOUT
from threadkeep.store.postgres.procedures import REFUSED


def is_collision(error: psycopg.Error) -> bool:
    """Whether the server rolled the transaction back to let another through."""
    return isinstance(error, psycopg.errors.DeadlockDetected | psycopg.errors.SerializationFailure)


def is_disconnection(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith("08") or error.diag.severity_nonlocalized in ("FATAL", "PANIC")


def explain(error: psycopg.Error, address: Address) -> ThreadkeepError:
    state = error.sqlstate or ""
    message = error.diag.message_primary or " ".join(str(error).split())
    if state == REFUSED:
        return Refused(message)
    if isinstance(error, psycopg.errors.DiskFull):
        return DiskFull(f"cannot write to {address}: the server's disk is full ({message})")
    if isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted):
        return Damaged(f"{address} is damaged: {message}")
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return StorageError(f"the role of {address} lacks a right that the schema {address.schema!r} needs: {message}")
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return StorageError(f"another process kept a row of {address} locked for {LOCK_TIMEOUT}")
    if state.startswith(("22", "23", "54")):  # bad data, a constraint, a limit
        return InvalidInput(f"the database cannot hold this: {message}")
    return StorageError(f"cannot use {address}: {message}")
