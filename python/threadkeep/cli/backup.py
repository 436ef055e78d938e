"""`threadkeep backup`."""

import click

from threadkeep.cli import output, upkeep
from threadkeep.cli.context import Context


@click.command()
@click.argument("dest")
@click.pass_obj
def command(context: Context, dest: str) -> None:
    """Copy the database as it is at one moment, while writers go on.

    DEST is a new file, or the URL of an empty PostgreSQL schema. Archived sessions stay in the cold tier.
    """
    upkeep.existing(context).database.backup(dest)
    if context.json:
        output.as_json({"ok": True})
    else:
        output.text("the backup is complete")
