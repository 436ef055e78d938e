"""`threadkeep tail`."""

import base64
import json
from itertools import takewhile

import click

from threadkeep import Event, NotFound, Stream
from threadkeep.cli import output
from threadkeep.cli.context import Context


@click.command()
@click.argument("name")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the stream ends.")
@click.option("-n", "--last", type=click.IntRange(min=1), default=10, show_default=True, help="How many to start with.")
@click.option("--after", type=click.IntRange(min=0), metavar="ID", help="Start after this event instead.")
@click.pass_obj
def command(context: Context, name: str, follow: bool, last: int, after: int | None) -> None:
    """Print the latest events of a stream, or else of a session, one to a line."""
    stream = _find(context, name, may_come=follow)
    start = -last if after is None else after
    if follow:
        for event in stream.follow(start):
            _show(event, as_json=context.json)
        return
    end = _last_id(stream)
    if end is None:  # a session that has never been run
        return
    while page := stream.read(start):
        for event in takewhile(lambda event: event.id <= end, page):
            _show(event, as_json=context.json)
        if (start := page.cursor) >= end:
            return


def _find(context: Context, name: str, *, may_come: bool) -> Stream:
    stream = context.scope.stream(name)
    if _last_id(stream) is not None:
        return stream
    try:
        return context.session(name)._stream()
    except NotFound:
        if may_come:
            return stream
        raise NotFound(f"{name!r} does not exist, as a stream or as a session") from None


def _last_id(stream: Stream) -> int | None:
    try:
        return stream.info().last_id
    except NotFound:
        return None


def _show(event: Event, *, as_json: bool) -> None:
    data = event.data
    if as_json:
        fields = {"base64": base64.b64encode(data).decode()} if isinstance(data, bytes) else {"data": data}
        output.as_json({"id": event.id} | fields)
        return
    if isinstance(data, bytes):
        data = data.decode(errors="backslashreplace")
    elif not isinstance(data, str):
        data = json.dumps(data, ensure_ascii=False)
    output.text(f"{event.id}\t{output.harmless(data, one_line=True)}")
