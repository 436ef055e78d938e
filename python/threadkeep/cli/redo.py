"""`threadkeep redo`."""

import click

from threadkeep.cli import changes
from threadkeep.cli.context import Context


@click.command()
@click.argument("id")
@changes.dry_run_option
@changes.force_option
@click.pass_obj
def command(context: Context, id: str, dry_run: bool, force: bool) -> None:
    """Take back a session's latest rewind."""
    plan = context.session(id).redo(force=force, dry_run=dry_run)
    changes.show_plan(plan, dry_run=dry_run, force=force, json=context.json)
