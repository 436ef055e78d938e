"""Real HTTP servers on loopback, on threads of the test process."""

import socket
import threading
import uuid
from contextlib import contextmanager

from starlette.applications import Starlette
from starlette.routing import Mount

import threadkeep
from tests.servers import HOST, free_port
from threadkeep.server import create_app
from threadkeep.server.running import make_server

TOKEN = "the-test-server's-own-token"


class Running:
    """Serves an ASGI app at `url`. After `stop` it can `start` again on the same port."""

    def __init__(self, app, **settings):
        self._app, self._settings, self.port = app, settings, free_port()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        listener = socket.create_server((HOST, self.port))
        self.url = f"http://{HOST}:{self.port}/"
        self._server = make_server(self._app)
        vars(self._server.config).update(self._settings)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


class Host(Running):
    """One server for many tests, with each test's database mounted under a path of its own."""

    def __init__(self):
        super().__init__(Starlette())

    @contextmanager
    def serving(self, location, **options):
        """Yields the URL of the database at `location`."""
        with threadkeep.open(location) as db:
            mount = Mount(f"/{uuid.uuid4().hex}", create_app(db, token=TOKEN, **options))
            self._app.routes.append(mount)
            try:
                yield f"{self.url}{mount.path[1:]}"
            finally:
                self._app.routes.remove(mount)
