"""`threadkeep export`."""

import sys

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.sessions.exchange.exporting import Format


@click.command()
@click.argument("id")
@click.option("-o", "--output", "file", type=click.Path(dir_okay=False), help="Write this file instead of printing.")
@click.option("--format", type=click.Choice(["jsonl", "markdown"]), help="Default: jsonl, or markdown for a .md file.")
@click.pass_obj
def command(context: Context, id: str, file: str | None, format: Format | None) -> None:
    """Write a session as JSON Lines, which can be imported, or as Markdown. ID may be the start of one, or "last"."""
    text = context.session(id).export(file, format=format)
    if file is None:
        text = output.harmless(text) if format == "markdown" else text
        sys.stdout.buffer.write(text.encode())  # UTF-8 whatever the locale, so that it can be imported
