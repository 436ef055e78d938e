"""`threadkeep search`."""

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context

COLUMNS = [
    output.Column("session"),
    output.Column("created_at", output.time),
    output.Column("role"),
    output.Column("snippet"),
]


@click.command()
@click.argument("text", nargs=-1, required=True)
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True, help="Show this many at most.")
@click.pass_obj
def command(context: Context, text: tuple[str, ...], limit: int) -> None:
    """Find the messages that hold every word of TEXT, newest first."""
    hits = context.scope.search(" ".join(text), limit=limit)
    records = (
        {
            "session": session.id,
            "message": message.id,
            "position": message.position,
            "created_at": message.created_at,
            "role": message.role,
            "snippet": snippet,
        }
        for session, message, snippet in hits
    )
    output.table(COLUMNS, records, json=context.json)
    if hits.skipped:
        output.warn(f"sessions not searched, being sealed or damaged: {hits.skipped:,}")
