"""`threadkeep rm`."""

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.cli.ls import COLUMNS
from threadkeep.sessions.exchange.exporting import session_record


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.pass_obj
def command(context: Context, ids: tuple[str, ...]) -> None:
    """Erase sessions for good, and list them. An ID may be the start of one, or "last"."""
    sessions = {session.id: session for session in map(context.session, ids)}  # all are found before any is erased
    for session in sessions.values():
        session.delete()
    output.table(COLUMNS, map(session_record, sessions.values()), json=context.json)
