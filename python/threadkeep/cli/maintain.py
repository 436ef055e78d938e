"""`threadkeep maintain`."""

from typing import Any

import click

from threadkeep.cli import upkeep
from threadkeep.cli.context import Context
from threadkeep.cli.durations import duration


@click.command()
@click.option("--delete-sessions", type=duration, help="Delete the sessions that have been idle for this long.")
@click.option("--prune-checkpoints", type=duration, help="Remove older checkpoints, but for each session's latest.")
@click.option("--keep-checkpoints", type=click.IntRange(1), metavar="N", help="Remove all but the newest N.")
@click.option("--expire-streams", type=duration, help="Remove older events of sessions and of closed streams.")
@click.option("--close-streams", type=duration, help="Close the streams that have been silent for this long.")
@click.option("--archive", type=duration, help="Move the sessions that have been idle for this long to the cold tier.")
@click.option("--cold", metavar="URL", help="Where the cold tier is: a folder or s3://bucket/prefix. It is remembered.")
@click.option("--grace", type=duration, default="7d", show_default=True, help="Keep unused objects for backups.")
@click.option("--budget", type=duration, help="Stop after about this long. Default: when done.")
@click.option("--dry-run", is_flag=True, help="Show what would go, and change nothing.")
@click.pass_obj
def command(context: Context, /, cold: str | None, **rules: Any) -> None:
    """Do the upkeep that is due. Nothing of yours goes unless an option says so.

    Durations are written as in 90s, 12h or 30d.
    """
    if cold is not None and rules["dry_run"]:
        raise click.UsageError("--cold changes the database, so it cannot be part of a dry run")
    upkeep.existing(context).cold = cold
    upkeep.show(context, context.database.maintain(**rules), dry_run=rules["dry_run"])
