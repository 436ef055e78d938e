"""`threadkeep ls`."""

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.sessions.exchange.exporting import session_record

COLUMNS = [
    output.Column("id"),
    output.Column("updated_at", output.time),
    output.Column("message_count", "{:,}".format, right=True),
    output.Column("title"),
]


@click.command()
@click.option("-n", "--limit", type=click.IntRange(min=0), default=50, show_default=True, help="At most so many.")
@click.option("--offset", type=click.IntRange(min=0), default=0, help="Pass over so many first.")
@click.option("--exclude-prefix", default="", metavar="TEXT", help="Leave out the ids that start with this.")
@click.pass_obj
def command(context: Context, limit: int, offset: int, exclude_prefix: str) -> None:
    """List sessions, newest first."""
    page = context.scope.sessions(limit, offset=offset, exclude_prefix=exclude_prefix)
    output.table(COLUMNS, map(session_record, page), json=context.json)
    if page.cursor:
        output.warn(f"there are more: go on with --offset {offset + limit}")
