"""`threadkeep tail`."""

import base64
import json
from itertools import takewhile

import click

from threadkeep import Event
from threadkeep.cli import output
from threadkeep.cli.context import Context


@click.command()
@click.argument("name")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the stream ends.")
@click.option("-n", "--last", type=click.IntRange(min=1), default=10, show_default=True, help="How many to start with.")
@click.option("--after", type=click.IntRange(min=0), metavar="ID", help="Start after this event instead.")
@click.pass_obj
def command(context: Context, name: str, follow: bool, last: int, after: int | None) -> None:
    """Print a stream's latest events, one to a line."""
    stream = context.scope.stream(name)
    start = -last if after is None else after
    if follow:
        for event in stream.follow(start):
            _show(event, as_json=context.json)
        return
    end = stream.info().last_id
    while page := stream.read(start):
        for event in takewhile(lambda event: event.id <= end, page):
            _show(event, as_json=context.json)
        if (start := page.cursor) >= end:
            return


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
