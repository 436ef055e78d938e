"""`threadkeep import`."""

from typing import BinaryIO

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.cli.ls import COLUMNS
from threadkeep.sessions.exchange.exporting import session_record


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.pass_obj
def command(context: Context, file: BinaryIO) -> None:
    """Import exports, or chats in OpenAI's format, from FILE or "-". Importing again adds nothing."""
    output.table(COLUMNS, map(session_record, context.scope.import_(file)), json=context.json)
