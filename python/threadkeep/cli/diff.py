"""`threadkeep diff`."""

import click

from threadkeep.cli import changes
from threadkeep.cli.context import Context


@click.command(context_settings=changes.TAKES_NEGATIVE_NUMBERS)
@click.argument("id")
@click.argument("turn", required=False)
@click.pass_obj
def command(context: Context, id: str, turn: str | None) -> None:
    """Show how a session, or one TURN of it, changed files."""
    changes.show_diff(context.session(id).diff(None if turn is None else changes.turn_in(turn)), json=context.json)
