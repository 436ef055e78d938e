"""`threadkeep adopt`."""

import click

from threadkeep.cli import output, upkeep
from threadkeep.cli.context import Context


@click.command()
@click.option("--cold", metavar="URL", help="Where the cold tier is now, if it has moved too.")
@click.pass_obj
def command(context: Context, cold: str | None) -> None:
    """Make a moved or restored database the owner of its cold tier.

    The database that it was copied from must be out of use: its objects will be deleted as orphans.
    """
    upkeep.existing(context).cold = cold
    location = context.database.adopt()
    if context.json:
        output.as_json({"cold": location})
    else:
        output.text(f"this database now owns {location}")
