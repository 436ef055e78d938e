"""Throwaway servers on loopback, for tests and benchmarks: PostgreSQL, PgBouncer and a counting proxy.

`with Postgres(durable=True) as server:` gives a benchmark a server that syncs, at `server.url`.
"""

import atexit
import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.patience import PATIENCE_S

HOST = "127.0.0.1"


class NotInstalled(Exception):
    """A server's program is not on this machine."""


_RESERVED = ExitStack()
atexit.register(_RESERVED.close)


def free_port():
    """It stays bound, so that no other socket is given it while its server is down."""
    holder = _RESERVED.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((HOST, 0))
    port = holder.getsockname()[1]
    if sys.platform != "linux":  # elsewhere no server could listen beside it
        holder.close()
    return port


def with_port(url, port):
    """`url` as reached through a pooler or proxy on `port`."""
    return url.replace(f":{urlsplit(url).port}/", f":{port}/", 1)


def _program(name, package):
    folders = [*os.get_exec_path(), *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), "/usr/sbin"]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise NotInstalled(f"{package} is not installed: found no `{name}` program")


class _Server:
    """A child process with a folder and a port of its own."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.url = f"postgresql://postgres@{HOST}:{self.port}/postgres"
        self.folder = Path(tempfile.mkdtemp(prefix="threadkeep-server-"))
        self._process = None
        self._account = {"cwd": self.folder}
        if os.geteuid() == 0:  # neither server runs as root
            shutil.chown(self.folder, "nobody")
            self._account["user"] = "nobody"

    def __enter__(self):
        try:
            self.command = self._configure()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(self.command, stdout=output, stderr=output, **self._account)
        deadline = time.monotonic() + PATIENCE_S
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                self.sql("SELECT 1")
                return
            time.sleep(0.02)
        raise RuntimeError(f"{self.command[0]} did not start:\n{log.read_text()}")

    def stop(self):
        if self._process is not None:
            self._process.send_signal(self.stop_signal)
            self._process.wait()

    def restart(self):
        self.stop()
        self.start()

    def sql(self, statement, parameters=None):
        """Runs a statement as the superuser, and returns its rows if it has any."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None


class Postgres(_Server):
    """`postgres` needs no password and every other role does. Stopping it is a crash, so `restart` recovers."""

    stop_signal = signal.SIGQUIT

    def __init__(self, *, durable=False, **settings):
        self._initdb = Path(_program("initdb", "PostgreSQL")).resolve()
        self._settings = {"listen_addresses": HOST, "unix_socket_directories": "", "fsync": durable, **settings}
        super().__init__()

    def _configure(self):
        data = self.folder / "data"
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run([self._initdb, *options, data], check=True, stdout=subprocess.DEVNULL, **self._account)
        (data / "pg_hba.conf").write_text(f"host all postgres {HOST}/32 trust\nhost all all {HOST}/32 scram-sha-256\n")
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        return [self._initdb.with_name("postgres"), "-D", data, "-p", str(self.port), *settings]


class PgBouncer(_Server):
    """Pools `server` by transaction, and hands out its connections in turn so that session state shows."""

    stop_signal = signal.SIGKILL

    def __init__(self, server):
        self._pgbouncer, self._server = _program("pgbouncer", "PgBouncer"), server
        super().__init__()

    def _configure(self):
        settings = self.folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host={HOST} port={self._server.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )
        settings.chmod(0o644)
        return [self._pgbouncer, settings]


class Proxy:
    """Forwards the loopback server at `url` to `self.url`, counting `trips` and the bytes `sent` and `received`."""

    def __init__(self, url):
        self._target = urlsplit(url).port
        self._listener = socket.create_server((HOST, free_port()))
        self.url = with_port(url, self._listener.getsockname()[1])
        self._lock = threading.Lock()
        self._sockets, self._threads = [], []
        self._closed = False
        self._reply_to_drop = None
        self.reset()

    def __enter__(self):
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._closed = True
        socket.create_connection(self._listener.getsockname()).close()  # wakes the acceptor
        self._acceptor.join()
        self.cut()
        for thread in self._threads:
            thread.join()
        for end in [self._listener, *self._sockets]:
            end.close()

    def reset(self):
        self.trips = self.sent = self.received = self.dropped = 0

    def drop_reply(self, *, after=0):
        """Lets `after` more replies through. The next request reaches the server, but its client is cut off."""
        self._reply_to_drop = self.trips + after + 1

    def cut(self):
        """Breaks every open connection."""
        _shut(*self._sockets)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            self._sockets.append(client)
            if self._closed:
                return
            try:
                server = socket.create_connection((HOST, self._target))
            except OSError:
                _shut(client)
                continue
            self._sockets.append(server)
            awaiting_reply = threading.Event()
            for source, sink in (client, server), (server, client):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                arguments = (source, sink, source is client, awaiting_reply)
                self._threads.append(threading.Thread(target=self._forward, args=arguments, daemon=True))
                self._threads[-1].start()

    def _forward(self, source, sink, is_request, awaiting_reply):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                with self._lock:
                    if is_request:
                        self.sent += len(data)
                        awaiting_reply.set()
                    else:
                        self.received += len(data)
                        self.trips += awaiting_reply.is_set()
                        awaiting_reply.clear()
                        if self.trips == self._reply_to_drop:
                            self._reply_to_drop = None
                            self.dropped += 1
                            break
                sink.sendall(data)
        _shut(source, sink)


def _shut(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
