"""A command that uses every part of the frame. `python -m tests.cli.probe` runs the program with it."""

from datetime import UTC, datetime

import click

from threadkeep.cli import output
from threadkeep.cli.frame import Program
from threadkeep.errors import NotFound

TITLE = "[bold]a\tb\n\x1b]0;x\x07\x9b\u202e\ud800北"
program = Program({"probe": "tests.cli.probe", "unused": "tests.cli.no_such_module"}, help="")


@click.command()
@click.argument("action")
@click.pass_obj
def command(context, action):
    match action:
        case "scope":
            output.as_json(context.scope._tenant)
        case "database":
            output.text(type(context.database).__name__)
        case "table":
            columns = [output.Column("title"), output.Column("bytes", output.size), output.Column("at", output.time)]
            record = {"title": TITLE, "bytes": 1536, "at": datetime(2030, 1, 2, tzinfo=UTC)}
            output.table(columns, [record], json=context.json)
        case "flood":
            while True:
                output.text("line")
        case "fail":
            raise NotFound("no\nsuch \x1b[2Jthing")


if __name__ == "__main__":
    program()
