"""`threadkeep turns`."""

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.cli.output import Column

SHOWN_CHARS = 60

COLUMNS = [
    Column("number", right=True),
    Column("created_at", output.time),
    Column("text", lambda text: " ".join(text.split())[:SHOWN_CHARS]),
    Column("files", right=True),
    Column("rewinds"),
]


@click.command()
@click.argument("id")
@click.pass_obj
def command(context: Context, id: str) -> None:
    """List a session's turns, with how many files each changed and what can be rewound to it."""
    turns = context.session(id).turns()
    if context.json:
        return output.as_json([turn._asdict() for turn in turns])
    kept = {(False, False): "all", (True, False): "files", (False, True): "messages", (True, True): "nothing"}
    records = [
        turn._asdict() | {"files": len(turn.files), "rewinds": kept[turn.pruned, turn.expired]} for turn in turns
    ]
    return output.table(COLUMNS, records)
