"""Recognising a schema as ours, and making what it lacks."""

from threadkeep.errors import WrongFormat
from threadkeep.store.postgres.address import Address
from threadkeep.store.postgres.connection import Connection
from threadkeep.store.postgres.dialect import DURABLE, LOCK_TIMEOUT, create_table, identifier, literal
from threadkeep.store.postgres.procedures import Procedures
from threadkeep.store.sql import FORMAT_VERSION, TABLES

MARKER = "threadkeep_format"
"""The table that says whose the schema is, and holds the format's version."""

_SET_UP_LOCK = int.from_bytes(b"thkp")


def prepare(connection: Connection, address: Address, procedures: Procedures) -> None:
    """Only reads, unless something is missing."""
    if _missing(connection, address, procedures):
        # IF NOT EXISTS does not hold against a concurrent CREATE, so look again under a lock.
        connection.script(
            f"""BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}';
                SELECT {DURABLE}, pg_advisory_xact_lock({_SET_UP_LOCK}, hashtext({literal(address.schema)}))"""
        )
        connection.script(";".join([*_missing(connection, address, procedures), "COMMIT"]))


def _missing(connection: Connection, address: Address, procedures: Procedures) -> list[str]:
    """The statements that would complete the schema."""
    schema = identifier(address.schema)
    found = connection.query(
        f"""SELECT ARRAY(SELECT relname::text FROM pg_class WHERE relnamespace = n.oid AND relkind IN ('r', 'p', 'v')),
                EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid AND proname = '{procedures.name}')
            FROM pg_namespace n WHERE nspname = {literal(address.schema)}"""
    )
    tables, has_procedures = found[0] if found else ([], False)
    statements = [] if found else [f"CREATE SCHEMA {schema}"]
    if MARKER in tables:
        ((version,),) = connection.query(f"SELECT coalesce(max(version), 0) FROM {schema}.{MARKER}")
        if version > FORMAT_VERSION:
            raise WrongFormat(
                f"the schema {address.schema!r} of {address} has format {version},"
                f" and this release reads up to {FORMAT_VERSION}: upgrade threadkeep"
            )
    elif tables:
        raise WrongFormat(
            f"the schema {address.schema!r} of {address} holds another program's tables, such as {min(tables)!r}:"
            " choose another with ?schema=NAME"
        )
    else:
        statements.append(f"CREATE TABLE {schema}.{MARKER} AS SELECT {FORMAT_VERSION} AS version")
    for table in TABLES.values():
        if table.name not in tables:
            statements += create_table(table, address.schema)
    if not has_procedures:
        statements.append(procedures.create)
    return statements
