"""`threadkeep token`."""

from dataclasses import asdict
from datetime import timedelta
from typing import Any

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.cli.durations import duration
from threadkeep.tokens import Token

_COLUMNS = [
    output.Column("id"),
    output.Column("name"),
    output.Column("user"),
    output.Column("read_only", lambda value: "yes" if value else "no"),
    output.Column("created_at", output.time),
    output.Column("expires_at", output.time),
]


def _record(token: Token) -> dict[str, Any]:
    return {key: value for key, value in asdict(token).items() if key != "secret" or value}


@click.group()
def command() -> None:
    """Make, list and revoke the tokens that a server accepts."""


@command.command()
@click.option("--read-only", is_flag=True, help="It cannot write.")
@click.option("--expires", type=duration, help="As in 15m, 12h or 30d. Default: never.")
@click.option("--name", default="", help="A note of what it is for.")
@click.pass_obj
def create(context: Context, read_only: bool, expires: timedelta | None, name: str) -> None:
    """Print a new token, once. With --user it reaches only that user's data."""
    user, context.user = context.user, None
    token = context.database.tokens.create(user=user, read_only=read_only, expires_in=expires, name=name)
    if context.json:
        output.as_json(_record(token))
    else:
        output.text(token.secret)


@command.command("list")
@click.pass_obj
def list_valid(context: Context) -> None:
    """List the valid tokens, or with --user that user's."""
    user, context.user = context.user, None
    listed = [token for token in context.database.tokens.list() if user in (None, token.user)]
    output.table(_COLUMNS, map(_record, listed), json=context.json)


@command.command()
@click.argument("token")
@click.pass_obj
def revoke(context: Context, token: str) -> None:
    """End a token, given by its id or itself."""
    context.database.tokens.revoke(token)
