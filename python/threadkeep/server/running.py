"""Running the app on its own, under uvicorn."""

import asyncio
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

KEEP_ALIVE_S = 75  # an agent is often silent for a model call's length
GRACE_S = 5
STALLED_S = 1.0
OPEN_FILES = 10_240  # the most that macOS grants


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(STALLED_S, self._drop_stalled)
        await super().shutdown(sockets)

    def _drop_stalled(self) -> None:
        """A client that has stopped reading would use up the whole grace."""
        for connection in list(self.server_state.connections):
            if connection.transport.get_write_buffer_size():
                connection.transport.abort()


def allow_many_connections() -> None:
    """Each follower holds a file descriptor, and a shell usually allows only 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:  # a negative limit is none
            resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES if hard < 0 else min(hard, OPEN_FILES), hard))


def make_server(app: ASGIApp) -> uvicorn.Server:
    """It logs no requests, and spends nothing on headers that no client reads."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=GRACE_S,
    )
    return _Server(config)
