"""`threadkeep stats`."""

from dataclasses import asdict

import click

from threadkeep.cli import output, upkeep
from threadkeep.cli.context import Context
from threadkeep.cli.output import Column, size
from threadkeep.cli.upkeep import count

_BYTES = Column("bytes", size, right=True)


@click.command()
@click.pass_obj
def command(context: Context) -> None:
    """Show where the space goes."""
    stats = upkeep.existing(context).database.stats()
    if context.json:
        return output.as_json(asdict(stats) | {"parts": [part._asdict() for part in stats.parts]})
    contents = f"{count(stats.sessions, 'session')}, {count(stats.messages, 'message')}"
    output.text(f"database: {size(stats.database_bytes)} ({size(stats.free_bytes)} free), {contents}")
    if stats.cold:
        held = f"{count(stats.archived, 'session')}, {count(stats.objects_queued, 'object')} waiting to be deleted"
        output.text(f"cold tier: {size(stats.archived_bytes)} in {stats.cold}, {held}")
    output.text("")
    parts = ({"part": part.name, "rows": part.rows, "bytes": part.bytes} for part in stats.parts if part.rows)
    output.table([Column("part"), Column("rows", "{:,}".format, right=True), _BYTES], parts)
    if stats.largest:
        output.text("")
        largest = ({"largest_sessions": name, "bytes": taken} for name, taken in stats.largest.items())
        output.table([Column("largest_sessions"), _BYTES], largest)
    return None
