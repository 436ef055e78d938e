"""`threadkeep serve`."""

import os
import signal
import socket
from contextlib import suppress
from urllib.parse import quote

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.limits import MAX_REQUEST_BYTES
from threadkeep.tokens import new_secret


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8737, show_default=True, help="0 picks a free one.")
@click.option(
    "--max-request-mib",
    type=click.IntRange(1),
    default=MAX_REQUEST_BYTES >> 20,
    show_default=True,
    help="The largest request to accept.",
)
@click.pass_obj
def command(context: Context, host: str, port: int, max_request_mib: int) -> None:
    """Serve the database over HTTP.

    Every request needs a token. The server's own is THREADKEEP_TOKEN, or else a new one, which it prints.
    """
    try:
        from threadkeep.server import create_app
        from threadkeep.server.running import allow_many_connections, make_server
    except ImportError as error:
        raise click.ClickException("this needs the `server` extra: pip install 'threadkeep[server]'") from error

    given = os.environ.get("THREADKEEP_TOKEN")
    token = given or new_secret()
    app = create_app(context.database, token=token, max_request_bytes=max_request_mib << 20)
    allow_many_connections()
    is_ipv6 = ":" in host
    with socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own
        url = f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}"
        # A browser keeps what follows the # to itself. A token that was given stays out of the logs.
        link = f"{url}/" if given else f"{url}/#token={quote(token)}"
        if context.json:
            output.as_json({"url": url, "link": link, "token": None if given else token})
        else:
            output.text(f"Serving at {link}")
        # uvicorn raises the signal again once it has stopped, and the database must still be closed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            make_server(app).run([listener])
