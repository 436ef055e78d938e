"""`threadkeep send`."""

import sys

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.errors import InvalidInput
from threadkeep.limits import MAX_MAIL_BYTES


@click.command()
@click.argument("name", metavar="ID")
@click.argument("text")
@click.option("--id", metavar="MESSAGE_ID", help="Name the message, so that sending it again adds nothing.")
@click.pass_obj
def command(context: Context, name: str, text: str, id: str | None) -> None:
    """Put a message in a session's inbox. A TEXT of - is read from standard input."""
    session = context.session(name)
    if text == "-":
        text = _piped_text()
    if not text.strip():
        raise InvalidInput("the message is empty")
    sent = session.send(text, id=id)
    if context.json:
        output.as_json({"session": session.id, "id": sent})
    else:
        output.text(sent)


def _piped_text() -> str:
    data = sys.stdin.buffer.read(MAX_MAIL_BYTES + 1)
    if len(data) > MAX_MAIL_BYTES:
        raise InvalidInput(f"standard input is longer than {MAX_MAIL_BYTES:,} bytes, the limit for mail")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"standard input is not UTF-8: {error}") from None
