"""One connection, driven through libpq directly: a call gives up the GIL once and builds no cursor."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import generators
from psycopg.abc import Buffer
from psycopg.adapt import Transformer
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import NumericBinaryLoader

from threadkeep.store.postgres.address import Address
from threadkeep.store.postgres.values import Statement
from threadkeep.store.sql import Row

MAX_PREPARED = 256

_BINARY = Format.BINARY
_FAILED = ExecStatus.FATAL_ERROR


class _Handle(psycopg.Connection[Any]):
    def __del__(self) -> None:  # type: ignore[override]
        """A forked child must drop its parent's connections unclosed, which deserves no warning."""


class _NumberLoader(NumericBinaryLoader):
    """The SUM of integers is an int and their AVG a float, as on SQLite."""

    def load(self, data: Buffer) -> Any:
        number = super().load(data)
        return float(number) if "." in str(number) else int(number)


class Connection:
    """Raises psycopg's errors. It sets nothing on the session, which a pooler may share."""

    def __init__(self, address: Address) -> None:
        self._handle = _Handle.connect(autocommit=True, **address.parameters)
        self._handle.adapters.register_loader("numeric", _NumberLoader)
        self._loader = Transformer(self._handle)
        self._libpq = self._handle.pgconn
        self._prepared: dict[tuple[bytes, tuple[int, ...]], bytes] = {}
        self._may_prepare = False
        ((process, isolation),) = self.query("SELECT pg_backend_pid(), current_setting('transaction_isolation')")
        # A pooler greets its clients with a made-up process id, and may lose prepared statements.
        self._may_prepare = process == self._libpq.backend_pid
        self.reads_committed: bool = isolation == "read committed"

    def execute(self, statement: Statement) -> PGresult:
        sql, values, oids = statement
        if name := self._prepared.get((sql, oids)):
            return _checked(self._libpq.exec_prepared(name, values, [_BINARY] * len(values), _BINARY))
        if self._may_prepare and len(self._prepared) < MAX_PREPARED:
            return self.execute_together([statement])[0]
        return _checked(self._libpq.exec_params(sql, values, oids, [_BINARY] * len(values), _BINARY))

    def execute_together(self, statements: Sequence[Statement]) -> list[PGresult]:
        """Runs statements in one round trip, preparing new ones on the way. An error skips the rest."""
        libpq = self._libpq
        libpq.enter_pipeline_mode()
        prepared = dict(self._prepared)
        sent: list[tuple[bytes, tuple[int, ...]] | None] = []  # per reply: what it prepares, if anything
        for sql, values, oids in statements:
            if (sql, oids) not in prepared and self._may_prepare and len(prepared) < MAX_PREPARED:
                prepared[sql, oids] = b"threadkeep_%d" % len(prepared)
                libpq.send_prepare(prepared[sql, oids], sql, oids)
                sent.append((sql, oids))
            if name := prepared.get((sql, oids)):
                libpq.send_query_prepared(name, values, [_BINARY] * len(values), _BINARY)
            else:
                libpq.send_query_params(sql, values, oids, [_BINARY] * len(values), _BINARY)
            sent.append(None)
        libpq.pipeline_sync()
        results = []
        for key, reply in zip(sent, self._replies(len(sent)), strict=True):
            _checked(reply)
            if key is None:
                results.append(reply)
            else:
                self._prepared[key] = prepared[key]
        return results

    def script(self, sql: str) -> None:
        _checked(self._libpq.exec_(sql.encode()))

    def query(self, sql: str) -> list[Row]:
        """For what is asked once, and so not worth preparing."""
        return self.rows(_checked(self._libpq.exec_params(sql.encode(), None, result_format=_BINARY)))

    def rows(self, result: PGresult) -> list[Row]:
        self._loader.set_pgresult(result)
        rows: list[Row] = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)  # or an idle connection would keep it in memory
        return rows

    def roll_back(self) -> bool:
        """Ends what a failure left open. False if the connection is of no more use."""
        if self._libpq.status != ConnStatus.OK or self._libpq.pipeline_status:
            return False
        if self._libpq.transaction_status != TransactionStatus.IDLE:
            with suppress(psycopg.Error):
                self.script("ROLLBACK")
        return self._libpq.transaction_status == TransactionStatus.IDLE

    def close(self) -> None:
        self._handle.close()

    def _replies(self, count: int) -> list[PGresult]:
        replies: list[PGresult] = []
        self._handle.wait(generators.send(self._libpq))
        while self._libpq.status == ConnStatus.OK:
            # `get_result` would wait holding the GIL, which the owner of a row's lock may need.
            reply = self._handle.wait(generators.fetch(self._libpq))  # None comes between statements
            if reply is not None and reply.status == ExecStatus.PIPELINE_SYNC:
                self._libpq.exit_pipeline_mode()
                return replies
            if reply is not None:
                replies.append(reply)
            if len(replies) > count:  # only the news of a failed connection comes unasked
                break
        self.close()
        for reply in replies:
            _checked(reply)
        raise psycopg.OperationalError("the connection was lost")


def _checked(result: PGresult) -> PGresult:
    if result.status != _FAILED:
        return result
    if result.error_field(DiagnosticField.SQLSTATE) is None:  # from libpq itself
        raise psycopg.OperationalError(result.get_error_message())
    raise psycopg.errors.error_from_result(result)
