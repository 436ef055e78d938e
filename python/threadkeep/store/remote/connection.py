"""One kept-alive HTTP/1.1 connection.

It reads replies with llhttp, since `http.client` takes longer over the headers than the server does over a step.
It follows no redirect, and uses a proxy only as a tunnel for TLS, so only the host that was named sees the token.
"""

import socket
import ssl
from base64 import b64encode
from collections.abc import Callable
from urllib.parse import SplitResult, unquote

import httptools

from threadkeep.store.remote import wire
from threadkeep.store.remote.address import Address

CONNECT_TIMEOUT_S = 10
SILENCE_TIMEOUT_S = 300  # longer than a server waits for a lock
CHUNK_BYTES = 64 << 10

_PROTOCOL_HEADER = wire.PROTOCOL_HEADER.encode()


class Reply:
    """A reply as it arrives. The parser calls the `on_` methods."""

    def __init__(self) -> None:
        self.status = 0
        self.protocol = ""  # empty if something other than a threadkeep server answered
        self.is_complete = self.keeps_alive = False
        self.chunks: list[bytes] = []
        self.on_body: Callable[[bytes], None] = self.chunks.append
        self.parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == _PROTOCOL_HEADER:
            self.protocol = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        assert self.parser is not None
        self.status = self.parser.get_status_code()
        self.keeps_alive = bool(self.protocol) and self.parser.should_keep_alive()
        self.is_complete = not self.protocol and self.status >= 200  # a stranger's body is of no use

    def on_message_complete(self) -> None:
        self.is_complete = self.status >= 200


class Connection:
    def __init__(self, address: Address, tls: ssl.SSLContext | None) -> None:
        target = (address.host, address.port)
        self._socket = (
            _tunnel(address.proxy, *target) if address.proxy else socket.create_connection(target, CONNECT_TIMEOUT_S)
        )
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls is not None:
            self._socket = tls.wrap_socket(self._socket, server_hostname=address.host)
        self._socket.settimeout(SILENCE_TIMEOUT_S)

    def exchange(self, request: bytes) -> Reply:
        """Raises `OSError` if the connection fails, and `httptools.HttpParserError` if the peer is not HTTP."""
        unsent = memoryview(request)
        while unsent:  # `sendall` would apply the timeout to the whole
            unsent = unsent[self._socket.send(unsent) :]
        reply = Reply()
        assert reply.parser is not None
        while not reply.is_complete:
            if not (data := self._socket.recv(CHUNK_BYTES)):
                raise ConnectionError("the connection was closed")
            reply.parser.feed_data(data)
        reply.parser = None  # each holds the other, which would keep the body until a collection
        return reply

    def close(self) -> None:
        """Says nothing to the peer, so a forked child may close its copy."""
        self._socket.close()


def _tunnel(proxy: SplitResult, host: str, port: int) -> socket.socket:
    from http.client import HTTPConnection, HTTPException

    login = b64encode(f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode()).decode()
    connection = HTTPConnection(proxy.hostname or "", proxy.port, CONNECT_TIMEOUT_S)
    connection.set_tunnel(host, port, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else None)
    try:
        connection.connect()
    except (OSError, HTTPException) as error:
        connection.close()
        raise ConnectionError(f"the proxy {proxy.hostname} opened no tunnel: {error}") from None
    tunnel: socket.socket = connection.sock
    return tunnel
