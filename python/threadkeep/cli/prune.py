"""`threadkeep prune`."""

from datetime import timedelta

import click

from threadkeep.cli import upkeep
from threadkeep.cli.context import Context
from threadkeep.cli.durations import duration


@click.command()
@click.option("--older-than", type=duration, help="Delete the sessions that have been idle for this long, as in 30d.")
@click.option("--keep-checkpoints", type=click.IntRange(1), metavar="N", help="Remove all but each one's newest N.")
@click.option("--dry-run", is_flag=True, help="Show what would go, and change nothing.")
@click.pass_obj
def command(context: Context, older_than: timedelta | None, keep_checkpoints: int | None, dry_run: bool) -> None:
    """Delete old sessions or checkpoints, and give the room back."""
    if older_than is None and keep_checkpoints is None:
        raise click.UsageError("say what is to go, with --older-than or --keep-checkpoints")
    report = upkeep.existing(context).scope.prune(older_than, keep_checkpoints=keep_checkpoints, dry_run=dry_run)
    upkeep.show(context, report, dry_run=dry_run)
