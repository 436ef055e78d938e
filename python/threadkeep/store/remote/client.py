"""The store's calls as requests, sent again until the server has answered."""

import random
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import httptools

from threadkeep.errors import Closed, InvalidInput, StorageError, ThreadkeepError, WrongFormat
from threadkeep.forks import ForkAware
from threadkeep.limits import MAX_REQUEST_BYTES, check_request_size
from threadkeep.store.base import Store, Write
from threadkeep.store.remote import wire
from threadkeep.store.remote.address import Address
from threadkeep.store.remote.connection import Connection, Reply
from threadkeep.store.sql import Operation, P, R, Tenant

IDLE_CONNECTIONS = 16
FIRST_PAUSE_S = 0.005
LONGEST_PAUSE_S = 0.5
TRY_LATER = (408, 429, 502, 503, 504)  # what a proxy says while the server behind it restarts


class RemoteStore(Store, ForkAware):
    def __init__(self, url: str, token: str | None) -> None:
        self._address = address = Address(url, token)
        self._tls = ssl.create_default_context() if address.is_secure else None
        self._heads = {
            path: (
                f"POST {address.prefix}{path} HTTP/1.1\r\nhost: {address.authority}\r\n"
                f"authorization: Bearer {address.token}\r\n{wire.PROTOCOL_HEADER}: {wire.PROTOCOL}\r\n"
                f"content-type: {wire.MEDIA_TYPE}\r\ncontent-length: "
            ).encode()
            for path in (wire.HELLO, wire.RUN, wire.COMMIT)
        }
        self._idle: list[Connection] = []
        self._closed = False
        self._max_request_bytes = MAX_REQUEST_BYTES
        self._patience_s = 0  # a server that has never answered is more likely misnamed than restarting
        self.watch_forks()
        try:
            self.user, self.origin, self._max_request_bytes = self._ask(wire.HELLO, None)
        except BaseException:
            self.close()
            raise
        self._patience_s = address.reconnect_timeout_s

    def run(self, tenant: Tenant, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, self._ask(wire.RUN, (tuple(tenant), operation.name, args, kwargs)))

    def commit(self, writes: Sequence[Write]) -> list[ThreadkeepError | None]:
        try:
            failures = self._ask(wire.COMMIT, [(tuple(tenant), calls) for tenant, calls in writes])
        except ThreadkeepError as error:
            if isinstance(error, InvalidInput) and len(writes) > 1:  # too large together, or one is malformed
                middle = len(writes) // 2
                return self.commit(writes[:middle]) + self.commit(writes[middle:])
            return [error] * len(writes)
        return [failure and wire.revive(*failure) for failure in failures]

    def close(self) -> None:
        """Connections in use close when their request ends."""
        self._closed = True
        self._drop_idle()

    def after_fork_in_child(self) -> None:
        self._drop_idle()

    def _ask(self, path: str, question: object) -> Any:
        body = wire.pack(question)
        check_request_size(len(body), self._max_request_bytes)
        reply = self._deliver(b"%b%d\r\n\r\n%b" % (self._heads[path], len(body), body))
        if not reply.protocol:
            raise self._stranger(reply.status)
        if reply.protocol != wire.PROTOCOL:
            raise wire.mismatch(wire.PROTOCOL, reply.protocol)
        try:
            answer = wire.unpack(b"".join(reply.chunks))
        except ValueError:
            raise StorageError(f"{self._address} sent a malformed reply") from None
        if reply.status != 200:
            raise wire.revive(*answer)
        return answer

    def _stranger(self, status: int) -> ThreadkeepError:
        if status == 413:
            return InvalidInput(f"a proxy in front of {self._address} refuses a request this large")
        if status >= 500:
            return StorageError(f"{self._address} failed with status {status}")
        hint = "a redirect, which is not followed" if 300 <= status < 400 else "not as a threadkeep server"
        return WrongFormat(f"{self._address} answered with status {status}, {hint}: check the URL")

    def _deliver(self, request: bytes) -> Reply:
        """Every call of the store is safe to make again, so it does not matter whether a lost one arrived."""
        first_failure, pause_s = None, 0.0
        while True:
            try:
                reply = self._attempt(request)
            except (ssl.SSLCertVerificationError, httptools.HttpParserError) as error:
                raise StorageError(f"cannot talk to {self._address}: {error}") from None
            except OSError as error:
                self._drop_idle()
                cause = str(error)
            else:
                if reply.status not in TRY_LATER:
                    return reply
                cause = f"status {reply.status}"
            first_failure = first_failure or time.monotonic()
            # The first retry is owed in any case: a server may close a connection that has been idle.
            if pause_s and time.monotonic() - first_failure >= self._patience_s:
                raise StorageError(f"cannot reach {self._address}: {cause}")
            time.sleep(pause_s * random.uniform(0.5, 1))
            pause_s = min(2 * pause_s or FIRST_PAUSE_S, LONGEST_PAUSE_S)

    def _attempt(self, request: bytes) -> Reply:
        if self._closed:
            raise Closed(f"{self._address} has been closed")
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self._address, self._tls)
        try:
            reply = connection.exchange(request)
        except BaseException:
            connection.close()
            raise
        if reply.keeps_alive and len(self._idle) < IDLE_CONNECTIONS and not self._closed:
            self._idle.append(connection)
        else:
            connection.close()
        return reply

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
