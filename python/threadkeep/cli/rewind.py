"""`threadkeep rewind`."""

import click

from threadkeep.cli import changes
from threadkeep.cli.context import Context


@click.command(context_settings=changes.TAKES_NEGATIVE_NUMBERS)
@click.argument("id")
@click.argument("turn")
@changes.dry_run_option
@click.option("--only", type=click.Choice(["files", "messages"]), help="Leave the other as it is.")
@changes.force_option
@click.pass_obj
def command(context: Context, id: str, turn: str, dry_run: bool, only: str | None, force: bool) -> None:
    """Put files and conversation back to just before TURN: a number from `turns`, or `last`."""
    plan = context.session(id).rewind(
        changes.turn_in(turn), files=only != "messages", messages=only != "files", force=force, dry_run=dry_run
    )
    changes.show_plan(plan, dry_run=dry_run, force=force, json=context.json)
