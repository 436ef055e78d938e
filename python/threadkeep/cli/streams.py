"""`threadkeep streams`."""

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.cli.output import Column

COLUMNS = [
    Column("name"),
    Column("owner"),
    Column("events", right=True),
    Column("closed", lambda closed: "yes" if closed else "no"),
    Column("raw_bytes", output.size, right=True),
    Column("stored_bytes", output.size, right=True),
    Column("updated_at", output.time),
]


@click.command()
@click.pass_obj
def command(context: Context) -> None:
    """List event streams, with raw and stored bytes."""
    scope = context.scope
    infos = scope._engine.streams.describe(scope._tenant, of_everyone=True)
    output.table(COLUMNS, (info._asdict() for info in infos), json=context.json)
