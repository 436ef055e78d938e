"""The HTTP server, an ASGI app. It needs the `server` extra."""

from threadkeep.server.app import create_app

__all__ = ["create_app"]
