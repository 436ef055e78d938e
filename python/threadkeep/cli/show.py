"""`threadkeep show`."""

import textwrap

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.sessions.exchange.exporting import message_record, session_record
from threadkeep.sessions.reading import Message

COLOURS = {"user": "cyan", "assistant": "green", "tool": "yellow"}


@click.command()
@click.argument("id")
@click.option("-n", "--last", type=click.IntRange(min=0), help="Only so many of the newest messages.")
@click.option("--call", metavar="CALL", help="What a subagent said during this tool call.")
@click.option("--thinking", is_flag=True, help="Show the model's thinking too.")
@click.pass_obj
def command(context: Context, id: str, last: int | None, call: str | None, thinking: bool) -> None:
    """Show a session's transcript. ID may be the start of one, or "last"."""
    session = context.session(id)
    messages = session.messages(last=last, call=call)
    if context.json:
        output.as_json(session_record(session) | {"messages": [*map(message_record, messages)]})
        return
    output.heading(session.title or session.id)
    for message in messages:
        output.text("")
        speaker = "summary" if message.kind == "summary" else message.role
        output.heading(f"{speaker}  {output.time(message.created_at)}  {message.id}", COLOURS.get(speaker))
        # Indented, so that no text can pass for another message's heading.
        output.text(textwrap.indent(output.harmless(_body(message, thinking)), "  "))


def _body(message: Message, thinking: bool) -> str:
    parts = [textwrap.indent(message.thinking, "> ") if thinking else "", message.text]
    return "\n".join(filter(None, [*parts, *(f"-> {call.name}({call.arguments})" for call in message.tool_calls)]))
