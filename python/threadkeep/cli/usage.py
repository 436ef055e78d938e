"""`threadkeep usage`."""

from datetime import datetime
from typing import Any

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.sessions.usage import Usage
from threadkeep.store.usage import Grouping

COUNTS = ("calls", "input", "cached", "output", "reasoning", "total", "unreported")
DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.option("--by", type=click.Choice(["model", "day", "session"]), help="A line for each of these.")
@click.option("--since", type=DAY, metavar="DAY", help="From this day on, as in 2026-01-31. Days are in UTC.")
@click.option("--until", type=DAY, metavar="DAY", help="Up to this day, which is left out.")
@click.pass_obj
def command(context: Context, by: Grouping | None, since: datetime | None, until: datetime | None) -> None:
    """Add up the tokens that model calls have used. A count that no call reported is blank."""
    first, end = since and since.date(), until and until.date()
    columns = [output.Column(count, "{:,}".format, right=True) for count in COUNTS]
    if by is not None:
        groups = context.scope.usage(by, since=first, until=end)
        records = [{by: key, **_record(usage)} for key, usage in groups.items()]
        output.table([output.Column(by), *columns], records, json=context.json)
    elif context.json:
        output.as_json(_record(context.scope.usage(since=first, until=end)))
    else:
        output.table(columns, [_record(context.scope.usage(since=first, until=end))])


def _record(usage: Usage) -> dict[str, Any]:
    return {count: getattr(usage, count) for count in COUNTS}
