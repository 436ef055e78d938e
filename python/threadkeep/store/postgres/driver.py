"""Operations and procedures as PostgreSQL transactions, in as few round trips as they allow."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from psycopg.pq.abc import PGresult

from threadkeep.store.local import Driver
from threadkeep.store.postgres import dialect, schema
from threadkeep.store.postgres.address import Address
from threadkeep.store.postgres.connection import Connection
from threadkeep.store.postgres.pool import Pool
from threadkeep.store.postgres.procedures import Procedures
from threadkeep.store.postgres.values import Statement, bind_arrays
from threadkeep.store.sql import Call, Operation, R, Row, Table, Tenant, Transaction

INSERT_BYTES = 8 << 20

_BEGIN_READ = [Statement(b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")]
_BEGIN_WRITE = [
    Statement(b"BEGIN ISOLATION LEVEL READ COMMITTED"),
    # The second timeout frees the locks of a client that has frozen.
    Statement(
        f"""SELECT {dialect.DURABLE}, set_config('lock_timeout', '{dialect.LOCK_TIMEOUT}', true),
            set_config('idle_in_transaction_session_timeout', '{dialect.LOCK_TIMEOUT}', true)""".encode()
    ),
]
_COMMIT = Statement(b"COMMIT")


class PostgresTransaction(Transaction):
    """Sends its BEGIN with its first statement, and if that is the only one, its COMMIT too."""

    dialect = "postgres"

    def __init__(self, connection: Connection, schema: str, tenant: Tenant, operation: Operation[..., Any]) -> None:
        self.tenant = tenant
        self._connection, self._schema, self._operation = connection, schema, operation
        self._has_begun = False

    def rows(self, sql: str, **parameters: Any) -> list[Row]:
        return self._connection.rows(self._run(sql, parameters))

    def change(self, sql: str, **parameters: Any) -> int:
        return self._run(sql, parameters).command_tuples or 0

    def insert(self, table: Table, rows: Iterable[Row]) -> None:
        sql, kinds = dialect.insert_arrays(table, self._schema), dialect.column_kinds(table)
        for chunk in _chunks(rows):
            self._execute(bind_arrays(sql, kinds, list(zip(*chunk, strict=True))))

    def commit(self) -> None:
        if self._has_begun:
            self._connection.execute(_COMMIT)

    def _run(self, sql: str, parameters: dict[str, Any]) -> PGresult:
        parameters["user"], parameters["project"] = self.tenant
        return self._execute(dialect.statement(sql, self._schema, parameters))

    def _execute(self, statement: Statement) -> PGresult:
        single, writes = self._operation.single, self._operation.writes
        if self._has_begun or (single and not writes):
            return self._connection.execute(statement)
        if single:
            return self._connection.execute_together([*_BEGIN_WRITE, statement, _COMMIT])[-2]
        self._has_begun = True
        return self._connection.execute_together([*(_BEGIN_WRITE if writes else _BEGIN_READ), statement])[-1]


class PostgresDriver(Driver):
    def __init__(self, url: str) -> None:
        self.address = Address(url)
        self._procedures = Procedures(self.address.schema)
        self._pool = Pool(self.address)
        try:
            # A server that has never answered is more likely misnamed than restarting.
            self._pool.run(
                lambda connection: schema.prepare(connection, self.address, self._procedures), reconnect=False
            )
        except BaseException:
            self.close()
            raise

    def transact(self, tenant: Tenant, operation: Operation[..., Any], work: Callable[[Transaction], R]) -> R:
        def run(connection: Connection) -> R:
            transaction = PostgresTransaction(connection, self.address.schema, tenant, operation)
            result = work(transaction)
            transaction.commit()
            return result

        return self._pool.run(run)

    def call(self, calls: Sequence[Call]) -> None:
        statement = self._procedures.statement(calls)

        def run(connection: Connection) -> None:
            if connection.reads_committed:
                connection.execute(statement)
            else:
                connection.execute_together([*_BEGIN_WRITE, statement, _COMMIT])

        self._pool.run(run)

    def close(self) -> None:
        self._pool.close()


def _chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += sum([len(value) if isinstance(value, bytes | str) else 8 for value in row])
        if size >= INSERT_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
